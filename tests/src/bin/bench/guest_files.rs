//! Everyday tools inside a Debian guest: in `/workspace`, beside its root disk.

use std::time::Duration;

use ramet_tests::{Ramet, python_repository, repository};

use crate::measure::{medians, start};
use crate::report::{Report, Target};

const PLACES: [&str; 2] = ["/workspace", "/srv"];

pub fn run(report: &mut Report) {
    let ramet = start();
    println!("  under {}", ramet.json("status")["machines"]["name"]);
    python_repository(&ramet, &ramet.dir().join("library"));
    // Packed objects and no bytecode keep an emulated guest's share of the work to minutes.
    let tools = repository().join("target/tools");
    let prepare = format!(
        "git -C library rm -rq --ignore-unmatch '*.pyc'; git -C library commit -q --allow-empty -m 'No bytecode'
         git clone -q --depth 1 file://$PWD/library clone
         git -C clone branch moved $(git -C clone commit-tree -m Moved $(printf '040000 tree %s\\tmoved' $(git -C clone rev-parse HEAD:) | git -C clone mktree))
         tar -C clone --exclude=./.git -cf library.tar .; tar -C clone -cf git.tar .git
         mkdir site; (cd site; echo '{{}}' >package.json; {tools:?}/node/bin/node {tools:?}/node/bin/npm install --silent --cache ../cache --omit-lockfile-registry-resolved=false express@4.21.2 lodash@4.17.21)
         tar -cf npm.tar cache site/package*.json -C {tools:?} node/bin node/lib
         ramet create app; ramet vm create app --memory 1G --image {tools:?}/debian.tar
         for name in library git; do ramet vm exec app -- sh -c \"cat >/dev/shm/$name.tar\" <$name.tar; done
         ramet vm exec app -- tar --no-same-owner -xC /opt <npm.tar"
    );
    ramet.sh("", &prepare);
    let mut row = |what: &str, rounds: usize, [before, work]: [&str; 2], target: Target| {
        let [ours, theirs] = medians(rounds, |place, _| time_inside(&ramet, place, before, work));
        report.row(what, ours, "its root disk", theirs, target);
    };
    let both = |work: &str| (0..2).for_each(|place| _ = time_inside(&ramet, place, ":", work));

    let untar = ["find -delete; sync", "tar --no-same-owner -xf /dev/shm/library.tar; sync -f ."];
    row("untar the library and sync", 3, untar, Target::Ratio(3.5));

    // The first run reads every file, and so also checks the untar.
    let status = r#"changes=$(git status --porcelain); test -z "$changes""#;
    both(&format!("tar --no-same-owner -xf /dev/shm/git.tar; {status}; {status}"));
    row("warm git status", 7, [":", status], Target::None);

    // There, back, and there again.
    let choose = format!("{status}; to=moved; test ! -d moved || to=-; sync");
    let checkout = [&choose, "git checkout -q $to; sync -f ."];
    row("git checkout of another tree, and sync", 3, checkout, Target::Ratio(2.0));
    both(&format!("{status}; test -f moved/os.py; mkdir site; cp /opt/site/* site"));

    let clean = "cd site; export PATH=/opt/node/bin:$PATH npm_config_cache=/opt/cache
                 rm -rf node_modules; npm --version >&2; sync";
    let install = [clean, "npm install --offline --no-audit >&2; sync -f ."];
    row("npm install from a local cache, and sync", 3, install, Target::Ratio(2.0));
    both("test -f site/node_modules/lodash/zip.js");
}

/// The time of `work` in a place's copy of the library, by the guest's clock: without that of `vm exec`, or of `before`.
fn time_inside(ramet: &Ramet, place: usize, before: &str, work: &str) -> Duration {
    let script = format!(
        "mkdir -p library; cd library; {before}; began=$EPOCHREALTIME; {work}; echo $began $EPOCHREALTIME"
    );
    let shown = ramet.ok(["vm", "exec", "app", "-C", PLACES[place], "--", "bash", "-ec", &script]);
    let (began, ended) = shown.trim().split_once(' ').unwrap();
    Duration::from_secs_f64(ended.parse::<f64>().unwrap() - began.parse::<f64>().unwrap())
}
