//! Real build tools on the mount. None of them needs the network.

use ramet_tests::for_each_user;

use crate::posix::empty_volume;

for_each_user! {
    fn a_second_cargo_build_does_nothing() {
        let (ramet, main) = empty_volume();
        let build = "env -u CARGO_TARGET_DIR cargo build --offline --color never 2>&1";
        let first = ramet.sh(&main, &format!("cargo init -q --vcs none --name hello && {build} && target/debug/hello"));
        assert!(first.contains("Compiling hello") && first.contains("Hello, world!"), "{first}");
        ramet.restart();
        let second = ramet.sh(&main, build);
        assert!(second.contains("Finished") && !second.contains("Compiling"), "{second}");
    }

    fn pip_installs_into_a_venv_twice() {
        let (ramet, main) = empty_volume();
        let output = ramet.sh(
            &main,
            r#"/usr/bin/python3 -m venv venv
               mkdir -p wheel/greet-1.0.dist-info && cd wheel
               echo 'def main(): print("hello")' > greet.py
               printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' > greet-1.0.dist-info/METADATA
               printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > greet-1.0.dist-info/WHEEL
               printf '[console_scripts]\ngreet = greet:main\n' > greet-1.0.dist-info/entry_points.txt
               touch greet-1.0.dist-info/RECORD
               ../venv/bin/python -m zipfile -c ../greet-1.0-py3-none-any.whl *
               cd ..
               for round in 1 2; do
                   venv/bin/pip install -q --no-index --disable-pip-version-check --force-reinstall greet-*.whl
                   venv/bin/greet
               done"#,
        );
        assert_eq!(output, "hello\nhello\n");
    }

    fn npm_installs_a_package_twice() {
        let (ramet, main) = empty_volume();
        let output = ramet.sh(
            &main,
            r#"export npm_config_cache=$PWD/cache npm_config_offline=true npm_config_update_notifier=false
               mkdir greet project && cd greet
               echo '{"name": "greet", "version": "1.0.0", "bin": "index.js"}' > package.json
               printf '#!/usr/bin/env node\nconsole.log("hello")\n' > index.js
               npm pack --silent > /dev/null
               cd ../project && echo '{}' > package.json
               for round in 1 2; do
                   npm install --silent --no-audit --no-fund ../greet/greet-1.0.0.tgz
                   node_modules/.bin/greet
               done"#,
        );
        assert_eq!(output, "hello\nhello\n");
    }
}
