//! Running a test as an ordinary user, since root passes every permission check and mounts without `fusermount3`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::{Outcome, Sandbox, binary};

/// The user and group `nobody`.
const NOBODY: u32 = 65534;

/// Declares each test twice: `NAME::as_invoker`, and `NAME::as_ordinary_user`.
#[macro_export]
macro_rules! for_each_user {
    ($(fn $name:ident() $body:block)*) => {$(
        fn $name() $body

        mod $name {
            #[test]
            fn as_invoker() {
                super::$name();
            }

            #[test]
            fn as_ordinary_user() {
                $crate::user::as_ordinary_user(concat!(module_path!(), "::as_ordinary_user"), super::$name);
            }
        }
    )*};
}

/// Runs `body` if this is not root. Root runs the test at the module path `test` again, as `nobody`.
///
/// That user may be unable to reach root's files, so it is lent the programs and, for a test with `cargo` in its
/// name, the Rust toolchain.
pub fn as_ordinary_user(test: &str, body: impl FnOnce()) {
    if !rustix::process::geteuid().is_root() {
        return body();
    }
    let sandbox = Sandbox::new(Duration::from_secs(280));
    let (lent, home) = (sandbox.path(), sandbox.path().join("home"));
    fs::set_permissions(lent, Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(&home).unwrap();
    chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    lend(&std::env::current_exe().unwrap(), &lent.join("test"));
    lend(&binary(), &lent.join("ramet"));
    if test.contains("cargo") {
        let sysroot = Outcome::of(Command::new("rustc").args(["--print", "sysroot"])).ok();
        ["bin", "lib"]
            .into_iter()
            .for_each(|part| lend(&Path::new(sysroot.trim()).join(part), &lent.join(part)));
    }

    let name = test.split_once("::").map_or(test, |(_crate, name)| name);
    let mut again = Command::new(lent.join("test"));
    again
        .args(["--exact", name, "--nocapture"])
        .uid(NOBODY)
        .gid(NOBODY)
        .current_dir(&home)
        .env_clear();
    again.env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", lent.display()));
    again.env("HOME", &home).env("TMPDIR", &home).env("RAMET_BINARY", lent.join("ramet"));
    again.envs(std::env::var("RAMET_SOAK_SECONDS").map(|seconds| ("RAMET_SOAK_SECONDS", seconds)));
    let output = Outcome::of(&mut again).ok();
    assert!(output.contains("1 passed"), "{name} did not run:\n{output}");
}

/// Links where it can, and copies where it must.
fn lend(from: &Path, to: &Path) {
    let script = r#"cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1" && cp -a "$0" "$1"; }"#;
    Outcome::of(Command::new("sh").args(["-c", script]).args([from, to])).ok();
}
