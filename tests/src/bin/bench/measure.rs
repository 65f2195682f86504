//! Timing, and the stores and trees that benchmarks run on.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ramet_tests::{Arguments, Outcome, Ramet};

/// A new store with a running daemon, and time enough for any benchmark.
pub fn start() -> Ramet {
    let ramet = Ramet::with_deadline(Duration::from_secs(3600));
    ramet.serve("");
    ramet
}

/// This binary and the last release's, each with a daemon and the volume `app`.
pub struct Releases([(PathBuf, Ramet); 2]);

impl Releases {
    pub fn start() -> Option<Self> {
        let Some(released) = std::env::var_os("RAMET_RELEASED") else {
            println!(
                "not run: the row beside the last release, since $RAMET_RELEASED does not name that binary"
            );
            return None;
        };
        let sides = Self(
            [ramet_tests::binary(), released.into()].map(|binary| (binary, Ramet::unstarted())),
        );
        for (side, arguments) in [0, 1]
            .into_iter()
            .flat_map(|side| [(side, "serve --detach --s3 127.0.0.1:0"), (side, "create app")])
        {
            Outcome::of(&mut sides.command(side, arguments)).ok();
        }
        Some(sides)
    }

    pub fn command(&self, side: usize, arguments: &str) -> Command {
        let (binary, ramet) = &self.0[side];
        let mut command = ramet.program(binary);
        command.arg("--store").arg(ramet.store()).args(arguments.split(' '));
        command
    }
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// The time of a whole `ramet` command, from its start to its exit.
pub fn time_command(ramet: &Ramet, arguments: impl Arguments) -> Duration {
    let mut command = ramet.command(arguments);
    command.stdout(Stdio::null());
    time(|| assert!(command.status().unwrap().success(), "{command:?}"))
}

/// The time of several rounds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub median: Duration,
    /// Half the distance between the quartiles, as a part of the median.
    pub spread: Option<f64>,
}

/// The median of each of `N` contestants. `run` is given the contestant and the round; they take turns, so that
/// noise falls on all alike.
pub fn medians<const N: usize>(
    rounds: usize,
    mut run: impl FnMut(usize, usize) -> Duration,
) -> [Timing; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for round in 0..rounds {
        for turn in 0..N {
            let contestant = (round + turn) % N;
            times[contestant].push(run(contestant, round));
        }
    }
    times.map(|mut times| {
        times.sort();
        let [low, median, high] = [1, 2, 3].map(|quarter| times[times.len() * quarter / 4]);
        Timing { median, spread: (rounds > 1).then(|| (high - low).div_duration_f64(median) / 2.0) }
    })
}

/// The path of file `number` in a generated tree, which has 1,000 files to a directory.
pub fn file_path(number: usize) -> String {
    format!("dir-{:04}/file-{:03}.txt", number / 1000, number % 1000)
}

/// The 100 bytes of that file.
pub fn file_content(number: usize) -> String {
    format!("{number:099}\n")
}

/// Writes a generated tree as a tar archive.
pub fn write_tree(out: impl Write, files: usize) {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 16, out));
    for number in 0..files {
        let content = file_content(number);
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, file_path(number), content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().flush().unwrap();
}

/// Makes `volume` with a generated tree.
pub fn create_tree(ramet: &Ramet, volume: &str, files: usize) {
    let mut command = ramet.command(["create", volume, "--from", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    write_tree(child.stdin.take().unwrap(), files);
    assert!(child.wait().unwrap().success());
}

/// The most memory that the daemon has held.
pub fn peak_memory_bytes(ramet: &Ramet) -> u64 {
    peak_memory_of(ramet.pid())
}

/// The most memory that a process has held.
pub fn peak_memory_of(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// Makes `library` and `library.tar` in the sandbox: CPython's library with its bytecode, and no links, which
/// some peers cannot store.
pub fn library_archive(ramet: &Ramet) {
    let script = r#"cp -rL "$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" library
                    /usr/bin/python3 -m compileall -qq -j0 -o0 -o1 -o2 library || true # Some tests are broken on purpose.
                    tar -C library -cf library.tar ."#;
    ramet.sh("", script);
}
