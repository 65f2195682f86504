//! A hypervisor by itself, as the peer of a fork.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use ramet_tests::Ramet;
use ramet_vmm::boot::{self, Kernel};
use ramet_vmm::guest::Guest;
use ramet_vmm::hypervisor::{Directory, Hardware, Hypervisor, Hypervisors, Origin};
use ramet_vmm::wire::{Command, Request, Tag};
use tempfile::TempDir;

const HARDWARE: Hardware = Hardware { memory_mib: 512, cpus: 1 };
pub const MEMORY_BYTES: u64 = (HARDWARE.memory_mib as u64) << 20;

/// The same root disk, kernel and agent, saved in tmpfs, with no store, no FUSE and no command to start.
pub struct Bare {
    command: Vec<String>,
    hypervisor: Box<dyn Hypervisor>,
    state: Vec<u8>,
    folder: TempDir,
}

impl Bare {
    /// Of the machine of `app`. Each guest runs `command` first.
    pub fn new(ramet: &Ramet, command: &[&str]) -> Self {
        let folder = TempDir::new_in("/dev/shm").unwrap();
        let path = |name| folder.path().join(name);
        ramet.ok(format!("vm export app {}", path("disk").display()));
        let memory = File::create(path("memory")).unwrap();
        memory.set_len(MEMORY_BYTES).unwrap();
        fs::hard_link(path("memory"), path("next-memory")).unwrap();
        let mut bare = Self {
            hypervisor: Hypervisors::new(folder.path()).choose(None, false).unwrap(),
            command: command.iter().map(|word| (*word).into()).collect(),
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

    /// Until `count` guests have answered, at once. They are numbered from `first`.
    pub fn restore(&self, first: usize, count: usize) -> Duration {
        let (began, all) = (Instant::now(), Barrier::new(count));
        let restore = &|number| {
            let _guest = self.answer(number, Origin::Restore(&self.state));
            all.wait();
            began.elapsed()
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                (first..first + count).map(|number| scope.spawn(move || restore(number))),
            );
            threads.into_iter().map(|thread| thread.join().unwrap()).min().unwrap()
        })
    }

    /// Starts a guest, and runs the command in it.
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
            arguments: self.command.clone(),
            directory: "/".into(),
            ..Command::default()
        };
        let stream = guest.link().open(&Request::Exec(command)).unwrap();
        let exit = std::iter::from_fn(|| stream.receive()).find(|message| message.tag == Tag::Exit);
        assert_eq!(exit.unwrap().number().unwrap(), 0);
        guest
    }
}
