//! The harness of the end-to-end tests and the benchmarks: the real `ramet` binary on a store in a temporary
//! directory, with a deadline, and with nothing left running or mounted afterwards.

// A harness reports a fault by panicking.
#![allow(clippy::unwrap_used)]

pub mod awkward;
mod azurite;
mod bucket;
mod minio;
mod outcome;
mod proxy;
mod ramet;
mod sandbox;
mod team;
pub mod user;
pub mod web;

use std::time::{Duration, Instant};

pub use crate::azurite::Azurite;
pub use crate::bucket::Bucket;
pub use crate::minio::{Minio, free_address};
pub use crate::outcome::{Arguments, Outcome};
pub use crate::proxy::{Fate, Proxy};
pub use crate::ramet::{Ramet, binary};
pub use crate::sandbox::Sandbox;
pub use crate::team::Team;

/// Makes `dir` a git repository of CPython's library: several thousand real files, which `tests/run` installs.
pub fn python_repository(ramet: &Ramet, dir: &std::path::Path) {
    std::fs::create_dir_all(dir).unwrap();
    ramet.sh(
        dir,
        r#"library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
           test -f "$library/test/test_os.py" || { echo 'libpython3-testsuite is missing: run tests/run' >&2; exit 1; }
           cp -a "$library/." .
           git init -q && git -c core.compression=1 add -A && git commit -qm "Add the library""#,
    );
}

/// The root of this repository.
pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The first block of code in that language, on a page of the manual.
pub fn example(page: &str, language: &str) -> String {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split_once(&format!("```{language}\n")).unwrap().1.split("```").next().unwrap().into()
}

/// Waits until `holds` does, and panics with `what` if it does not within half a minute.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
