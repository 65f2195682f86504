//! A temporary directory that is cleaned up however its test ends.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// A temporary directory, with a watchdog. When the sandbox is dropped, or its test dies or passes the deadline,
/// the watchdog kills what was started in it, unmounts all that is mounted in it, and removes it.
pub struct Sandbox {
    root: PathBuf,
    watchdog: Child,
}

impl Sandbox {
    /// A sandbox whose test is killed after `deadline`.
    pub fn new(deadline: Duration) -> Self {
        let root = tempfile::Builder::new()
            .prefix("ramet-")
            .tempdir()
            .unwrap()
            .keep()
            .canonicalize()
            .unwrap();
        let watchdog = Command::new("bash")
            .args(["-c", include_str!("watchdog.sh"), "watchdog"])
            .args([root.as_os_str(), deadline.as_secs().to_string().as_ref()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // Out of reach of the signal with which a test runner ends the test's group.
            .process_group(0)
            .spawn()
            .unwrap();
        Self { root, watchdog }
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// `program`, set to run in the directory. It ends with the sandbox, and so does all that it starts.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).stdin(Stdio::null()).env("RAMET_TEST_SANDBOX", &self.root);
        command
    }

    /// Has the watchdog kill `pid`, whatever its environment. Its command line must name a path in the sandbox.
    pub fn adopt(&self, pid: u32) {
        std::fs::write(self.root.join(format!("{pid}.pid")), format!("{pid}\n")).unwrap();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the watchdog's standard input, which sets it to work.
        let _ = self.watchdog.wait();
    }
}
