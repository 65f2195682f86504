//! Everyday tools on a real repository: the mount against the disk under the store.

use ramet_tests::{Outcome, python_repository};

use crate::measure::{medians, start, time, time_command};
use crate::report::{Report, Target};

pub fn run(report: &mut Report) {
    let ramet = start();
    let local = ramet.dir().join("local");
    python_repository(&ramet, &local);
    ramet.sh("", "sync -f .");

    let [import, copy] = medians(3, |contestant, round| match contestant {
        0 => time_command(&ramet, format!("create app-{round} --from local")),
        _ => time(|| ramet.sh("", &format!("cp -a local copy-{round} && sync -f ."))),
    });
    report.row(
        "create --from the repository",
        import,
        "local disk: cp -a, sync",
        copy,
        Target::None,
    );

    let roots = [ramet.path("app-0/main"), local];
    let status = |contestant: usize, _| {
        let mut git = ramet.program("git");
        git.args(["status", "--porcelain"]).current_dir(&roots[contestant]);
        time(|| assert_eq!(Outcome::of(&mut git).ok(), ""))
    };
    // The first runs refresh git's index and fill the kernel's caches.
    medians::<2>(3, status);
    let [ours, theirs] = medians(51, status);
    report.row("warm git status", ours, "local disk", theirs, Target::Ratio(1.2));
}
