//! A real guest's way out, to a server on the host's loopback.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use ramet_tests::Outcome;
use ramet_tests::web::{Request, Web, reply};

use crate::lab::{Lab, debian, eventually};

const SECRET: &str = "k3y-that-no-guest-may-see";

/// A package index, an apt repository and a git repository, in `site`.
const SITE: &str = r#"
    mkdir -p site/simple/demo site/apt wheel/demo-1.0.dist-info
    cd wheel
    echo 'print("from the wheel")' >demo.py
    printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' >demo-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >demo-1.0.dist-info/WHEEL
    touch demo-1.0.dist-info/RECORD
    python3 -m zipfile -c ../site/demo-1.0-py3-none-any.whl *
    cd ../site
    echo "<a href='https://files.test:PORT/demo-1.0-py3-none-any.whl'>demo</a>" >simple/demo/index.html
    printf 'Package: demo\nVersion: 1.0\nArchitecture: all\nFilename: demo.deb\nSize: 1\n' >apt/Packages
    git init -q repo && echo 'from the repository' >repo/README
    git -C repo add README && git -C repo commit -qm Start"#;

/// A registry for npm and one for cargo, in `site`.
const REGISTRIES: &str = r#"
    mkdir -p site/npm site/cargo/de/mo package demo-1.0.0/src
    echo '{"name": "demo", "version": "1.0.0"}' >package/package.json
    echo 'from the package' >package/README
    tar -czf site/demo.tgz package
    jq '{name, versions: {(.version): (. + {dist: {tarball: "https://files.test:PORT/demo.tgz"}})}}' \
        package/package.json >site/npm/demo
    printf '[package]\nname = "demo"\nversion = "1.0.0"\n' >demo-1.0.0/Cargo.toml
    echo '// from the crate' >demo-1.0.0/src/lib.rs
    tar -czf site/demo.crate demo-1.0.0
    echo '{"dl": "https://files.test:PORT/{crate}.crate"}' >site/cargo/config.json
    jq -cn --arg cksum "$(sha256sum <site/demo.crate | cut -c-64)" \
        '{name: "demo", vers: "1.0.0", deps: [], features: {}, $cksum}' >site/cargo/de/mo/demo"#;

/// This host's node, npm, cargo and rustc with their libraries, in the workspace. Debian's would triple the image.
const TOOLCHAINS: &str = r#"
    tools=store.mnt/app/main/tools
    mkdir -p $tools/bin $tools/lib
    for program in "$(command -v node)" "$(rustc --print sysroot)"/bin/{cargo,rustc}; do
        cp "$program" $tools/bin
        ldd "$program" | awk '$3 ~ /^\// && $3 !~ /^\/(usr\/)?lib/ {print $3}' | xargs -r cp -t $tools/lib
    done
    cp -r "$(dirname "$(realpath "$(command -v npm)")")/.." $tools/npm
    ln -s ../npm/bin/npm-cli.js $tools/bin/npm"#;

/// Restarts the daemon so that it knows `web` alone.
pub fn attach(lab: &Lab, web: &Web) {
    lab.ok("stop");
    web.serve(lab, "debug,fuser=info");
}

/// Posts a new id, and keeps the reply in the guest's memory. It goes by the proxy's own port.
fn post(lab: &Lab, branch: &str, url: &str) -> Outcome {
    let script = format!(
        r#"request="POST {url} HTTP/1.0\r\nContent-Length: 36\r\n\r\n$(cat /proc/sys/kernel/random/uuid)"
           nc 127.0.0.1 3128 -e sh -c "printf '$request'; cat >/dev/shm/reply"
           head -n 1 /dev/shm/reply | tee /dev/stderr | grep -q ' 200 '; tail -n 1 /dev/shm/reply"#
    );
    lab.try_in(branch, &script)
}

fn serve_site(site: &Path, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let upload_pack = |kind: &str, prefix: &str, flags: &[&str]| -> io::Result<(String, Vec<u8>)> {
        let mut git = Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"]).args(flags).arg(site.join("repo"));
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        git.stdin.take().unwrap().write_all(&request.body)?;
        let body = [prefix.as_bytes(), &git.wait_with_output()?.stdout].concat();
        Ok((format!("200 OK\r\nContent-Type: application/x-git-upload-pack-{kind}"), body))
    };
    let (head, body) = match request.path.as_str() {
        "/echo" => ("200 OK".into(), request.head.clone().into()),
        "/repo/git-upload-pack" => upload_pack("result", "", &[])?,
        "/repo/info/refs?service=git-upload-pack" => upload_pack(
            "advertisement",
            "001e# service=git-upload-pack\n0000",
            &["--advertise-refs"],
        )?,
        path => match fs::read(site.join(&path[1..]).join("index.html")) {
            Ok(page) => ("200 OK\r\nContent-Type: text/html".into(), page),
            Err(_) => fs::read(site.join(&path[1..]))
                .map_or(("404 Not Found".into(), Vec::new()), |file| ("200 OK".into(), file)),
        },
    };
    reply(out, &head, &body)
}

#[test]
fn unchanged_tools_reach_listed_hosts_alone_with_a_secret_that_the_guest_never_holds() {
    let lab = Lab::new("--hypervisor qemu");
    let site = lab.dir().join("site");
    let web = Web::start(move |request, out| serve_site(&site, request, out));
    let with_port = |text: &str| text.replace("PORT", &web.port.to_string());
    lab.sh("", &with_port(SITE));
    attach(&lab, &web);
    lab.ok(format!("vm create app --hypervisor qemu --image {}", debian().display()));

    let clone = with_port("git clone -q https://api.test:PORT/repo");
    let needed = with_port("ramet egress allow app/main api.test:PORT");
    lab.try_in("main", &clone).says(128, &[&needed]);
    assert_eq!(lab.inside("main", "ls /sys/class/net"), "lo\nramet0");
    assert!(web.requests("").is_empty());
    assert!(lab.ok("egress log app/main").contains(&needed));

    lab.ok(format!("egress allow app {}", web.hosts()));
    lab.sh("", &with_port(&format!("echo {SECRET} | ramet secret set key --host api.test:PORT")));
    let tools = format!(
        "{clone}; cat repo/README
         pip install -q --disable-pip-version-check --target /srv/lib -i https://api.test:PORT/simple demo
         python3 /srv/lib/demo.py
         echo 'deb [trusted=yes] https://api.test:PORT/apt/ /' >/etc/apt/sources.list
         apt-get update -qq >&2; apt-cache pkgnames demo
         curl -sSf https://api.test:PORT/echo | tee echo /srv/echo /dev/shm/echo | grep -i ^authorization"
    );
    let masked = format!("authorization: Bearer {}", "*".repeat(SECRET.len()));
    let expected = ["from the repository", "from the wheel", "demo", &masked];
    assert_eq!(lab.inside("main", &with_port(&tools)).lines().collect::<Vec<_>>(), expected);
    let sent = format!("Bearer {SECRET}");
    assert_eq!(web.requests("/echo")[0].header("authorization"), Some(&*sent));
    assert_eq!(web.requests("/demo")[0].header("authorization"), None);
    assert_eq!(lab.ok("--json ledger list app"), "[]\n");

    // The store holds memory, root disk and workspace as they are. The masked echo shows that the search sees them.
    lab.ok("stop");
    let holders = |text: &str| lab.try_sh("", &format!("grep -rlaF -D skip '{text}' store")).stdout;
    assert_eq!(holders(SECRET), "store/egress/secrets.json\n");
    assert_ne!(holders(&masked), "");
}

#[test]
fn npm_and_cargo_fetch_through_the_proxy_with_no_setting_but_the_registry() {
    let lab = Lab::new("--hypervisor qemu");
    let site = lab.dir().join("site");
    let web = Web::start(move |request, out| serve_site(&site, request, out));
    let with_port = |text: &str| text.replace("PORT", &web.port.to_string());
    lab.sh("", &with_port(REGISTRIES));
    lab.sh("", TOOLCHAINS);
    attach(&lab, &web);
    lab.ok(format!("vm create app --hypervisor qemu --image {}", debian().display()));
    lab.ok(format!("egress allow app {}", web.hosts()));

    let script = r#"export PATH=/workspace/tools/bin:$PATH CARGO_REGISTRIES_SITE_INDEX=sparse+https://api.test:PORT/cargo/
        mkdir -p /srv/project/src; cd /srv/project; touch src/lib.rs
        npm install --no-audit --registry https://api.test:PORT/npm demo >&2
        printf '[package]\nname = "user"\n[dependencies]\ndemo = { version = "1", registry = "site" }\n' >Cargo.toml
        cargo fetch
        node -e 'fetch("https://api.test:PORT/cargo/config.json").then(reply => process.exit(+!reply.ok))'
        cat node_modules/demo/README ~/.cargo/registry/src/*/demo-1.0.0/src/lib.rs"#;
    assert_eq!(lab.inside("main", &with_port(script)), "from the package\n// from the crate");
}

/// The bytes of every object in a directory remote: as they are, and then each zstd frame unpacked.
fn unpack_remote(lab: &Lab) -> Vec<u8> {
    const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    lab.sh("", "find remote -type f -exec cat {} + >objects");
    let objects = fs::read(lab.dir().join("objects")).unwrap();
    let (mut unpacked, mut rest) = (objects.clone(), &objects[..]);
    while let Some(start) = rest.windows(4).position(|bytes| bytes == FRAME_MAGIC) {
        let frame = zstd::Decoder::with_buffer(&rest[start..]).unwrap();
        // Raw bytes may only look like a frame.
        let _ = io::copy(&mut frame.single_frame(), &mut unpacked);
        rest = &rest[start + 4..];
    }
    unpacked
}

#[test]
fn no_remote_shows_a_secret_and_an_encrypted_one_shows_neither_memory_nor_ledger() {
    let lab = Lab::new("--hypervisor qemu");
    let web = Web::start(|request, out| reply(out, "200 OK", request.head.as_bytes()));
    attach(&lab, &web);
    lab.create("--disk-size 32M");
    lab.ok(format!("egress allow app {}", web.hosts()));
    lab.sh("", &format!("echo {SECRET} | ramet secret set key --host api.test:{}", web.port));
    post(&lab, "main", &format!("https://api.test:{}/", web.port)).ok();
    assert_eq!(web.requests("/")[0].header("authorization"), Some(&*format!("Bearer {SECRET}")));

    lab.sh("", "ramet vm suspend app; ramet stop; mv store unpublished");
    // Only the guest's memory has the masked echo, and only the ledger has the entry.
    let (echo, entry) = (format!("Bearer {}", "*".repeat(SECRET.len())), r#""branch":"app/main""#);
    let published = |flags: &str| {
        lab.sh("", "rm -rf store remote; cp -a unpublished store");
        lab.start_daemon();
        lab.sh("", &format!("ramet remote set file://$PWD/remote {flags}; ramet sync; ramet stop"));
        fs::write(lab.dir().join("unpacked"), unpack_remote(&lab)).unwrap();
        [SECRET, &echo, entry]
            .map(|text| lab.try_sh("", &format!("grep -qaF '{text}' unpacked")).status == 0)
    };
    assert_eq!(published(""), [false, true, true]);
    assert_eq!(published("--key-file key"), [false; 3]);
}

pub fn a_guest_pays_once_across_rollbacks_forks_and_crashes(lab: &Lab) {
    let crash = Arc::new(Barrier::new(2));
    let server_crash = crash.clone();
    let web = Web::start(move |request, out| {
        if request.path == "/pay/slowly" {
            server_crash.wait();
        }
        reply(out, "200 OK", b"paid")
    });
    attach(lab, &web);
    lab.create("");
    lab.ok(format!("egress allow app {}", web.hosts()));
    let try_pay = |branch: &str, path: &str| {
        post(lab, branch, &format!("http://pay.test:{}{path}", web.port))
    };
    let pay = |branch: &str| try_pay(branch, "/pay");
    let payments = || web.requests("/pay").len();

    lab.sh("", "ramet vm start app; ramet checkpoint app before");
    assert_eq!([pay("main").ok(), pay("main").ok()], ["paid"; 2]);
    lab.run("rollback app/main").says(0, &["has not seen POST pay.test/pay", "answered 200"]);
    pay("main").says(1, &["409", "ramet ledger ack app/main"]);
    assert_eq!(payments(), 2);
    lab.ok("ledger ack app/main");
    pay("main").ok();
    assert_eq!(payments(), 3);

    let has_seen_all =
        |branch: &str| lab.ok(format!("--json ledger list app/{branch} --unseen")) == "[]\n";
    eventually("main has seen it", || has_seen_all("main"));
    lab.sh(
        "",
        "ramet branch app try --count 2; ramet vm start app/try-1; ramet vm start app/try-2",
    );
    let mut outcomes = thread::scope(|scope| {
        ["try-1", "try-2"].map(|fork| scope.spawn(move || pay(fork))).map(|it| it.join().unwrap())
    });
    let payer = if outcomes[0].status == 0 { "try-1" } else { "try-2" };
    outcomes.sort_by_key(|outcome| outcome.status);
    assert_eq!(outcomes[0].stdout, "paid");
    outcomes[1].says(1, &["409"]);
    assert_eq!(payments(), 4);

    eventually("the fork has seen it", || has_seen_all(payer));
    pay("main").says(1, &["409"]);
    lab.ok(format!("promote app/{payer} --machine source"));
    lab.sh("", "ramet delete app/try-1 app/try-2; ramet checkpoint app");
    thread::scope(|scope| {
        scope.spawn(|| try_pay("main", "/pay/slowly"));
        eventually("the server has it", || payments() == 5);
        lab.kill();
        crash.wait();
    });
    web.serve(lab, "debug,fuser=info");
    lab.run("vm start app").says(0, &["/pay/slowly", "outcome unknown"]);
    pay("main").says(1, &["409"]);
    assert_eq!(payments(), 5);
    lab.ok("ledger ack app/main");
    pay("main").ok();
}

#[test]
fn bad_requests_from_a_guest_are_refused_in_bounded_memory_and_a_download_outlasts_a_checkpoint() {
    let lab = Lab::new("--hypervisor qemu");
    let half_way = Arc::new(Barrier::new(2));
    let server_half_way = half_way.clone();
    let web = Web::start(move |_, out| {
        let half = vec![b'a'; 2 << 20];
        write!(out, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", half.len() * 2)?;
        out.write_all(&half)?;
        (0..2).for_each(|_| _ = server_half_way.wait());
        out.write_all(&half)
    });
    attach(&lab, &web);
    lab.create("");
    lab.ok(format!("egress allow app {}", web.hosts()));
    lab.ok("vm start app");
    let resident_kib = || {
        let script = format!("awk '/^RssAnon/ {{print $2}}' /proc/{}/status", lab.pid());
        lab.sh("", &script).trim().parse::<u64>().unwrap()
    };

    let before = resident_kib();
    let post = format!(r"POST http://api.test:{}/ HTTP/1.1\r\n", web.port);
    for (sender, status) in [
        (r"printf 'no http\0\r\n\r\n'".into(), "400"),
        (format!(r"printf '{post}Content-Length: 99999999999\r\n\r\n'"), "413"),
        (format!(r"printf '{post}A: '; head -c 70000 /dev/zero | tr '\0' a"), "431"),
    ] {
        let script = format!("({sender}; sleep 3) | nc 127.0.0.1 3128 | head -n 1");
        assert!(lab.inside("main", &script).contains(status), "{sender}");
    }
    // These end only because the proxy hangs up.
    let endless = format!(r"(printf '{post}A: '; tr '\0' a </dev/zero) | nc 127.0.0.1 3128");
    lab.inside("main", &format!("for n in $(seq 16); do {endless} >/dev/null 2>&1 & done; wait"));
    assert!(resident_kib() < before + (64 << 10));
    assert!(web.requests("").is_empty());

    let script = format!("wget -qO- http://api.test:{}/ | wc -c", web.port);
    thread::scope(|scope| {
        let download = scope.spawn(|| lab.inside("main", &script));
        half_way.wait();
        lab.ok("checkpoint app");
        half_way.wait();
        assert_eq!(download.join().unwrap(), (4 << 20).to_string());
    });
}
