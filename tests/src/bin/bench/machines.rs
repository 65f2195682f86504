//! Forks of a running guest, beside the same hypervisor on plain files in memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ramet_tests::Ramet;
use ramet_vmm::boot::{self, Kernel};
use ramet_vmm::guest::Guest;
use ramet_vmm::hypervisor::{Directory, Hardware, Hypervisor, Hypervisors, Origin};
use ramet_vmm::wire::{Command, Request, Tag};
use tempfile::TempDir;

use crate::measure::{medians, start, time, time_command};
use crate::report::{Figure, Report, Target};

const HARDWARE: Hardware = Hardware { memory_mib: 512, cpus: 1 };
const MEMORY_BYTES: u64 = (HARDWARE.memory_mib as u64) << 20;
const DEPTH: usize = 50;
const ROUNDS: usize = 11;

pub fn run(report: &mut Report) {
    let ramet = start();
    println!("  under {}", ramet.json("status")["machines"]["name"]);
    ramet.sh(".", "ramet create app; ramet vm create app --disk-size 256M");
    let bare = Bare::new(&ramet);
    ramet.ok("vm exec app -- true");
    ramet.ok("checkpoint app booted");

    let stored = || ramet.api("GET", "/v1/volumes/app", "").1["log_bytes"].as_u64().unwrap();
    let before = stored();
    std::thread::sleep(Duration::from_secs(2));
    ramet.ok("checkpoint app idle");
    let (added, memory) = (Figure::bytes(stored() - before), Figure::bytes(MEMORY_BYTES));
    report.row(
        "a second checkpoint, idle",
        added,
        "the guest's memory",
        memory,
        Target::AtMost(Figure::bytes(8 << 20)),
    );

    // Every generation runs, so that each adds a save of its own.
    ramet.ok("branch app/idle depth-1");
    for depth in 1..DEPTH {
        ramet.ok(format!("vm exec app/depth-{depth} -- touch /{depth}"));
        ramet.ok(format!("branch app/depth-{depth} depth-{}", depth + 1));
        ramet.ok(format!("vm suspend app/depth-{depth}"));
    }
    ramet.sh(".", &format!("ramet vm start app/depth-1; ramet vm start app/depth-{DEPTH}"));
    let sources = ["idle".into(), "main".into(), "depth-1".into(), format!("depth-{DEPTH}")];
    let [checkpoint, booted, shallow, deep, alone] = medians(ROUNDS, |contestant, round| {
        let Some(source) = sources.get(contestant) else { return bare.restore(round + 1) };
        let took = time_command(&ramet, format!("branch app/{source} child"))
            + time_command(&ramet, "vm exec app/child -- true");
        ramet.ok("delete app/child");
        took
    });
    let peer = "bare restore from tmpfs";
    report.row("branch a checkpoint, to first answer", checkpoint, peer, alone, Target::Ratio(2.0));
    report.row("branch a running fork, to first answer", shallow, peer, alone, Target::Ratio(2.0));
    report.row("branch a running boot, to first answer", booted, peer, alone, Target::Ratio(2.0));
    report.row(
        &format!("the same at fork depth {DEPTH}"),
        deep,
        "at depth 1",
        shallow,
        Target::Ratio(1.2),
    );

    ramet.ok("branch app/idle sibling --count 16");
    (1..=16).for_each(|number| drop(ramet.ok(format!("vm exec app/sibling-{number} -- true"))));
    std::thread::sleep(Duration::from_secs(5));
    let machines = ramet.json("vm list");
    let siblings = machines
        .as_array()
        .unwrap()
        .iter()
        .filter(|machine| machine["name"].as_str().unwrap().starts_with("sibling"));
    let most = Figure::bytes(
        siblings.map(|machine| private_bytes(machine["pid"].as_u64().unwrap())).max().unwrap(),
    );
    report.row(
        "private memory, most of 16 idle children",
        most,
        "the guest's memory",
        memory,
        Target::AtMost(Figure::bytes(16 << 20)),
    );
}

/// The pages of guest memory that a hypervisor has made its own.
fn private_bytes(pid: u64) -> u64 {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let anonymous = |mapping: &str| {
        let kib = mapping.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
        kib.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    };
    maps.split("/memory\n").skip(1).map(anonymous).reduce(|a, b| a + b).unwrap()
}

/// The same root disk, kernel and agent, saved in tmpfs, with no store, no FUSE and no command to start.
struct Bare {
    hypervisor: Box<dyn Hypervisor>,
    state: Vec<u8>,
    folder: TempDir,
}

impl Bare {
    fn new(ramet: &Ramet) -> Self {
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let path = |name| folder.path().join(name);
        ramet.ok(format!("vm export app {}", path("disk").display()));
        let memory = File::create(path("memory")).unwrap();
        memory.set_len(MEMORY_BYTES).unwrap();
        fs::hard_link(path("memory"), path("next-memory")).unwrap();
        let mut bare = Self {
            hypervisor: Hypervisors::new(folder.path()).choose(None, false).unwrap(),
            state: Vec::new(),
            folder,
        };

        let kernel = Kernel::read(&Kernel::installed().unwrap()).unwrap();
        let mut guest = bare.answer(
            0,
            Origin::Boot { kernel: &kernel.image, initrd: &boot::initrd(&kernel.modules).unwrap() },
        );
        guest.link().ask(&Request::Freeze).unwrap();
        bare.state = guest.save(&mut |offset, pages| memory.write_all_at(pages, offset)).unwrap();
        bare
    }

    fn restore(&self, number: usize) -> Duration {
        let mut guest = None;
        time(|| guest = Some(self.answer(number, Origin::Restore(&self.state))))
    }

    /// Starts a guest, and runs `true` in it.
    fn answer(&self, number: usize, origin: Origin) -> Guest {
        let directory = Directory::create(
            self.folder.path().join(number.to_string()),
            self.folder.path().into(),
        )
        .unwrap();
        let mut guest =
            Guest::launch(&*self.hypervisor, directory, HARDWARE, origin, Box::new(|_, _| {}))
                .unwrap();
        guest.start().and_then(|()| guest.link().wake("bare", "")).unwrap();
        let command = Command {
            arguments: vec!["/bin/true".into()],
            directory: "/".into(),
            ..Command::default()
        };
        let stream = guest.link().open(&Request::Exec(command)).unwrap();
        let exit = std::iter::from_fn(|| stream.receive()).find(|message| message.tag == Tag::Exit);
        assert_eq!(exit.unwrap().number().unwrap(), 0);
        guest
    }
}
