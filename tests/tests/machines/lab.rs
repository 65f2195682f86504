//! A daemon with the volume `app`, and short ways to its machines.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use ramet_fs::disk::sparse;
use ramet_tests::{Arguments, Outcome, Ramet};
use serde_json::Value;

/// Emulation is slow on a busy machine, and slower still when nested.
pub const DEADLINE: Duration = Duration::from_secs(1500);

/// Starts a process that counts how often it is asked, with a secret that is only in its memory.
pub const WITNESS: &str = r#"
    mkfifo /dev/shm/ask /dev/shm/answer
    (secret=$(cat /proc/sys/kernel/random/uuid); n=0
     while read _ </dev/shm/ask; do n=$((n + 1)); echo "$secret $n" >/dev/shm/answer; done) &"#;

pub struct Lab {
    pub ramet: Ramet,
    /// For `vm create`.
    flags: &'static str,
    /// What its daemons take for QEMU, if not the real one.
    stand_in: Option<&'static str>,
}

impl std::ops::Deref for Lab {
    type Target = Ramet;

    fn deref(&self) -> &Ramet {
        &self.ramet
    }
}

impl Lab {
    pub fn new(flags: &'static str) -> Self {
        Self::unstarted(flags, None).with_volume()
    }

    /// Its machines run under `stand-in-qemu`, and take that program's commands alone.
    pub fn with_stand_in() -> Self {
        Self::unstarted("", Some(env!("CARGO_BIN_EXE_stand-in-qemu"))).with_volume()
    }

    fn unstarted(flags: &'static str, stand_in: Option<&'static str>) -> Self {
        Self { ramet: Ramet::with_deadline(DEADLINE), flags, stand_in }
    }

    fn with_volume(self) -> Self {
        self.start_daemon();
        self.ok("create app");
        self
    }

    /// Throws the store away, and makes `app` again on a file system of this size.
    pub fn start_anew_on_a_disk_of(&self, size: &str) {
        let as_root = r#"root() { if [ "$EUID" = 0 ]; then "$@"; else sudo -n "$@"; fi; }"#;
        let mount = format!("root mount -t tmpfs -o size={size},uid=$EUID,mode=700 tmpfs store");
        self.sh(".", &format!("{as_root}; ramet stop; rm -r store; mkdir store; {mount}"));
        self.start_daemon();
        self.ok("create app");
    }

    /// A second host, with no volume.
    pub fn another(&self) -> Self {
        let other = Self::unstarted(self.flags, self.stand_in);
        other.start_daemon();
        other
    }

    pub fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// Starts the daemon, unless a command has.
    pub fn start_daemon(&self) {
        if self.run("status").status != 0 {
            self.run_and_start("serve --detach --s3 127.0.0.1:0").ok();
        }
    }

    /// Runs a command. A daemon that it starts has the lab's hypervisor.
    pub fn run_and_start(&self, arguments: impl Arguments) -> Outcome {
        Outcome::of(self.command(arguments).envs(self.stand_in.map(|path| ("RAMET_QEMU", path))))
    }

    /// Gives `app/main` a small machine. `more` is for a real guest.
    pub fn create(&self, more: &str) {
        if self.has_stand_in() {
            let mut body = Vec::from(r#"{"memory_mib": 128, "cpus": 1, "hypervisor": "qemu"}"#);
            body.push(b'\n');
            [1 << 20, 0, 0]
                .into_iter()
                .for_each(|size| sparse::send_hole(size, &mut body).unwrap());
            std::fs::write(self.dir().join("machine"), body).unwrap();
            assert_eq!(self.api("PUT", "/v1/volumes/app/refs/main/machine", "@machine").0, 200);
        } else {
            self.ok(format!("vm create app --memory 192M {} {more}", self.flags));
        }
    }

    /// Runs a shell script in the machine of a branch of `app`. It ends at the first command that fails.
    #[track_caller]
    pub fn try_in(&self, branch: &str, script: &str) -> Outcome {
        self.run(["vm", "exec", &format!("app/{branch}"), "--", "sh", "-ec", script])
    }

    /// The trimmed output of a script that must succeed.
    #[track_caller]
    pub fn inside(&self, branch: &str, script: &str) -> String {
        self.try_in(branch, script).ok().trim().to_owned()
    }

    /// Starts the witness in `main`, and returns its secret.
    pub fn start_witness(&self) -> String {
        self.inside("main", WITNESS);
        self.ask_witness("main").0
    }

    /// The witness's secret, and how often it has been asked.
    #[track_caller]
    pub fn ask_witness(&self, branch: &str) -> (String, u32) {
        let answer =
            self.inside(branch, "test -p /dev/shm/ask; echo >/dev/shm/ask; cat /dev/shm/answer");
        let (secret, count) = answer.split_once(' ').unwrap();
        (secret.to_owned(), count.parse().unwrap())
    }

    #[track_caller]
    pub fn machine(&self, branch: &str) -> Value {
        let machines = self.json("vm list app");
        machines
            .as_array()
            .unwrap()
            .iter()
            .find(|machine| machine["name"] == branch)
            .unwrap()
            .clone()
    }

    /// Starts the daemon again with one more variable.
    pub fn restart_with(&self, variable: &str) {
        // The watchdog knows the daemon by the store in its command line.
        self.sh(".", &format!("ramet stop; {variable} ramet --store $PWD/store serve --detach"));
    }

    /// A signed S3 request with the owner's key. `arguments` are curl's, and end with `BUCKET/KEY`.
    #[track_caller]
    pub fn s3(&self, arguments: &str) -> String {
        self.try_s3("", arguments).ok()
    }

    /// The same with a key that `ramet env` makes from `key_flags`.
    pub fn try_s3(&self, key_flags: &str, arguments: &str) -> Outcome {
        let (options, path) = arguments.rsplit_once(' ').unwrap_or(("", arguments));
        let script = format!(
            r#"eval "$(ramet env {key_flags})"
               curl -sSf --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
                   -H x-amz-content-sha256:UNSIGNED-PAYLOAD {options} "$AWS_ENDPOINT_URL/{path}""#
        );
        self.try_sh(".", &script)
    }

    /// Stops a machine, and has `e2fsck` check its root disk, which stays in `BRANCH.img`.
    #[track_caller]
    pub fn check_root_disk(&self, branch: &str) {
        let script = format!(
            "ramet vm stop app/{branch}; ramet vm export app/{branch} {branch}.img; /sbin/e2fsck -fn {branch}.img"
        );
        self.sh(".", &script);
    }
}

/// A Debian root with Python, numpy, pip and git, which `tests/run` makes with debootstrap.
pub fn debian() -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../target/tools/debian.tar");
    path.canonicalize().expect("the Debian image is missing: run tests/run")
}

/// Waits until `holds` does, for as long as the daemon would wait for a boot.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + ramet_vmm::link::patience() * 4;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
