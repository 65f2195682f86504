//! One store, used through the real binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::Value;

use crate::{Arguments, Outcome, Sandbox};

const DEADLINE: Duration = Duration::from_secs(240);

/// The binary under test: `$RAMET_BINARY`, else the one that was built with this program.
pub fn binary() -> PathBuf {
    std::env::var_os("RAMET_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let program = std::env::current_exe().unwrap();
        let mut candidates = program.ancestors().skip(1).take(2).map(|dir| dir.join("ramet"));
        candidates
            .find(|path| path.is_file())
            .expect("ramet is not built: select the tests with --workspace")
    })
}

/// A store in a sandbox of its own, with the whole store mounted at its default place.
pub struct Ramet {
    sandbox: Sandbox,
}

impl Ramet {
    /// A new store with a running daemon.
    pub fn start() -> Self {
        let ramet = Self::unstarted();
        ramet.serve("");
        ramet
    }

    /// A store that does not exist yet.
    pub fn unstarted() -> Self {
        Self::with_deadline(DEADLINE)
    }

    /// A store that does not exist yet, for work that takes longer than most.
    pub fn with_deadline(deadline: Duration) -> Self {
        Self { sandbox: Sandbox::new(deadline) }
    }

    /// The sandbox, which can adopt other processes.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// A local directory for the test's own files. Commands run in it.
    pub fn dir(&self) -> &Path {
        self.sandbox.path()
    }

    /// The store's directory.
    pub fn store(&self) -> PathBuf {
        self.dir().join("store")
    }

    /// Where `VOLUME/REF/PATH` is on the mount of the whole store.
    pub fn path(&self, address: &str) -> PathBuf {
        self.dir().join("store.mnt").join(address)
    }

    /// Starts the daemon with these flags of `serve`, and waits until it is ready.
    #[track_caller]
    pub fn serve(&self, flags: impl Arguments) {
        let mut flags = flags.words();
        // Tests run side by side, and must not take turns at the default port.
        if !flags.iter().any(|flag| flag == "--s3" || flag == "--no-s3") {
            flags.extend("--s3 127.0.0.1:0".words());
        }
        if !flags.iter().any(|flag| flag == "--listen" || flag == "--no-listen") {
            flags.extend("--listen 127.0.0.1:0".words());
        }
        Outcome::of(self.command("serve --detach").args(flags)).ok();
    }

    /// The daemon's process id.
    pub fn pid(&self) -> u32 {
        std::fs::read_to_string(self.store().join("daemon.pid")).unwrap().trim().parse().unwrap()
    }

    /// How many of the daemon's threads have this name.
    pub fn threads(&self, name: &str) -> usize {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let names =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
        names.filter(|found| found.trim_end() == name).count()
    }

    /// Sends the daemon `signal`, and waits until it has ended.
    pub fn signal(&self, signal: Signal) {
        let process =
            pidfd_open(Pid::from_raw(self.pid().cast_signed()).unwrap(), PidfdFlags::empty())
                .unwrap();
        pidfd_send_signal(&process, signal).unwrap();
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], None))
            .unwrap();
    }

    /// Kills the daemon as a crash would. Its mounts stay behind, dead.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Stops the daemon and starts it again.
    #[track_caller]
    pub fn restart(&self) {
        self.ok("stop");
        self.serve("");
    }

    /// `program`, set to run in the sandbox, with `ramet` on its path and this store as its default.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = binary()
            .parent()
            .map(Path::to_owned)
            .into_iter()
            .chain(std::env::split_paths(&inherited));
        let mut command = self.sandbox.program(program);
        command.env("PATH", std::env::join_paths(path).unwrap()).env("RAMET_STORE", self.store());
        command.env_remove("RAMET_URL").env_remove("RAMET_TOKEN");
        // Whoever runs the tests may have a git configuration, or none.
        command.env("GIT_CONFIG_GLOBAL", Path::new("/dev/null")).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        command
    }

    /// A `ramet` command on this store, not yet run.
    pub fn command(&self, arguments: impl Arguments) -> Command {
        let mut command = self.program(binary());
        command.arg("--store").arg(self.store()).args(arguments.words());
        command
    }

    /// Runs a `ramet` command.
    #[track_caller]
    pub fn run(&self, arguments: impl Arguments) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs a `ramet` command that must succeed, and returns its output.
    #[track_caller]
    pub fn ok(&self, arguments: impl Arguments) -> String {
        self.run(arguments).ok()
    }

    /// Runs a `ramet` command that must fail.
    #[track_caller]
    pub fn fails(&self, arguments: impl Arguments) -> Outcome {
        let outcome = self.run(arguments);
        assert_ne!(outcome.status, 0, "{outcome:#?}");
        outcome
    }

    /// Runs a `ramet --json` command that must succeed, and parses its output.
    #[track_caller]
    pub fn json(&self, arguments: impl Arguments) -> Value {
        serde_json::from_str(&Outcome::of(self.command("--json").args(arguments.words())).ok())
            .unwrap()
    }

    /// The names in what a `ramet --json` command lists.
    #[track_caller]
    pub fn names(&self, arguments: impl Arguments) -> Vec<String> {
        let listed = self.json(arguments);
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Runs a bash script in `dir`. It ends at the first command that fails.
    #[track_caller]
    pub fn try_sh(&self, dir: impl AsRef<Path>, script: &str) -> Outcome {
        Outcome::of(
            self.program("bash")
                .args(["-euo", "pipefail", "-c", script])
                .current_dir(self.dir().join(dir)),
        )
    }

    /// Runs a bash script that must succeed, and returns its output. `dir` may be relative to the sandbox.
    #[track_caller]
    pub fn sh(&self, dir: impl AsRef<Path>, script: &str) -> String {
        self.try_sh(dir, script).ok()
    }

    /// Calls the API with `curl`, and returns the response's status and JSON.
    #[track_caller]
    pub fn api(&self, method: &str, url: &str, body: &str) -> (u16, Value) {
        let mut curl = self.program("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--unix-socket",
            "store/api.sock",
            "-w",
            "%{http_code}",
            "-X",
            method,
        ]);
        let output =
            Outcome::of(curl.args(["--data-binary", body]).arg(format!("http://localhost{url}")))
                .ok();
        let (json, status) = output.split_at(output.len() - 3);
        (
            status.parse().unwrap(),
            serde_json::from_str(json).unwrap_or_else(|_| panic!("not JSON: {output}")),
        )
    }
}

impl Drop for Ramet {
    fn drop(&mut self) {
        let log = std::fs::read_to_string(self.store().join("daemon.log")).unwrap_or_default();
        let daemon_panicked = log.contains("panicked at");
        if std::thread::panicking() || daemon_panicked {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the daemon's log\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
            assert!(std::thread::panicking(), "the daemon panicked");
        }
    }
}
