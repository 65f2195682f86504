//! Stands in for QEMU and its guest, so that tests can take machines through many faults in little time.
//!
//! It speaks the monitor's protocol and the agent's, and maps its memory as QEMU does. Its guest is as touchy as
//! ext4: it ends for good if its disk is not the one that its memory knows, or fails while it is being saved.
//!
//! Every command prints the guest's secret, how often it has been asked, and the last note on its disk. A command
//! `note NUMBER` also writes a new note, which stays in memory until the guest syncs. After `stall`, no sync
//! ends. Under the name `dying`, the guest ends at the last step of a start.

#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::{BufReader, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use ramet_vmm::wire::{self, Control, Event, Mux, Request, Side, Stream, Tag, fuse};
use serde_json::{Value, json};

const EPOCH_OFFSET: u64 = 0;
const NOTE_OFFSET: u64 = 4096;

/// The start of the guest's memory.
#[repr(C)]
struct Memory {
    secret: AtomicU64,
    count: AtomicU64,
    /// Rises with each start and each freeze, here and on the disk.
    epoch: AtomicU64,
    /// Zero if the disk has the last note.
    unsynced_note: AtomicU64,
}

struct Guest {
    memory: &'static Memory,
    disk: File,
    /// Held by whatever changes the disk.
    turn: Mutex<()>,
    is_stalled: AtomicBool,
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let given = |flag: &str| arguments.iter().position(|argument| argument == flag);
    if given("--version").is_some() {
        return println!("QEMU emulator version 0.1.0");
    }
    std::panic::set_hook(Box::new(|panic| {
        println!("ramet: {}", panic.to_string().replace('\n', " "));
        std::process::exit(1);
    }));
    let size_mib: usize =
        arguments[given("-m").unwrap() + 1].trim_end_matches('M').parse().unwrap();
    // QEMU then loses an interrupt in some 400,000 requests, which no test could wait for.
    let room = arguments[given("-smp").unwrap() + 1].rsplit('=').next();
    let is_emulated = arguments[given("-accel").unwrap() + 1].starts_with("tcg");
    assert!(!is_emulated || room != Some("1"), "with room for one CPU, interrupts are lost");
    let restores = given("-incoming").is_some();
    let guest = Arc::new(Guest {
        memory: map(restores.then(|| File::open("files/memory").unwrap()), size_mib << 20),
        disk: File::options().read(true).write(true).open("files/disk").unwrap(),
        turn: Mutex::default(),
        is_stalled: AtomicBool::default(),
    });

    let socket = |name: &str| {
        let prefix = format!("socket,id={name},fd=");
        let number = arguments.iter().find_map(|argument| argument.strip_prefix(&prefix)).unwrap();
        // SAFETY: the daemon has given this process that descriptor, and each is taken once.
        unsafe { UnixStream::from_raw_fd(number.parse().unwrap()) }
    };
    let (monitor, mut channel) = (socket("monitor"), Some(socket("channel")));
    for request in serde_json::Deserializer::from_reader(BufReader::new(&monitor)).into_iter() {
        let request: Value = request.unwrap();
        let mut answer = json!({});
        match request["execute"].as_str().unwrap() {
            "human-monitor-command" => answer = json!(format!("{:p}", guest.memory)),
            "xen-save-devices-state" => std::fs::write("state", "devices").unwrap(),
            "stop" => guest.disk.sync_data().unwrap(),
            "cont" if let Some(channel) = channel.take() => {
                let guest = guest.clone();
                thread::spawn(move || guest.run(restores, &channel));
            }
            _ => {}
        }
        writeln!(&monitor, "{}", json!({"return": answer})).unwrap();
    }
}

fn map(file: Option<File>, bytes: usize) -> &'static Memory {
    let flags = libc::MAP_PRIVATE | if file.is_some() { 0 } else { libc::MAP_ANONYMOUS };
    let (access, fd) =
        (libc::PROT_READ | libc::PROT_WRITE, file.as_ref().map_or(-1, File::as_raw_fd));
    // SAFETY: the mapping is new, aligned and never unmapped, and any bytes are valid atomics.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, flags, fd, 0);
        assert_ne!(start, libc::MAP_FAILED);
        &*start.cast()
    }
}

impl Guest {
    fn run(self: Arc<Self>, restores: bool, channel: &UnixStream) {
        println!("{}", wire::BANNER);
        if restores {
            // A kernel may write before its agent answers.
            self.advance();
        } else {
            self.memory.secret.store(fastrand::u64(..), SeqCst);
            self.memory.epoch.store(self.read(EPOCH_OFFSET), SeqCst);
        }
        let (mux, mut reader) = (Mux::new(Side::Guest), BufReader::new(channel));
        while let Ok(event) = mux.read(&mut reader) {
            match event {
                Event::Control(Control::Hello { fresh, .. }) => mux
                    .attach(Box::new(channel.try_clone().unwrap()), wire::VERSION, fresh)
                    .unwrap(),
                Event::Control(Control::Park) => mux.park().unwrap(),
                Event::Opened(request, stream) => {
                    let guest = self.clone();
                    thread::spawn(move || guest.serve(request, &stream));
                }
            }
        }
    }

    fn serve(&self, request: Request, stream: &Stream) -> std::io::Result<()> {
        match request {
            Request::Wake { .. } => {
                assert!(!std::env::args().next().unwrap().ends_with("dying"), "as asked")
            }
            Request::Freeze | Request::Shutdown => self.advance(),
            Request::Sync if self.is_stalled.load(SeqCst) => loop {
                thread::park();
            },
            Request::Sync => {
                let _turn = self.turn.lock();
                // As `sync` does, it keeps a failure to itself.
                let _ = self.write_note().and_then(|()| self.disk.sync_data());
            }
            Request::Mount { .. } => {
                let words = [56, fuse::op::INIT, 1, 0, 0, 0, 0, 0, 0, 0, 7, 31, 1 << 17, 0];
                stream.send(Tag::Bytes, words.map(u32::to_le_bytes).as_flattened())?;
                stream.receive();
                stream.send_number(Tag::Done, 0)?;
                for count in (1..).take_while(|_| stream.receive().is_some()) {
                    stream.send_number(Tag::Notified, count)?;
                }
            }
            Request::Exec(command) => {
                stream.send_number(Tag::Done, 1)?;
                let Memory { secret, count, unsynced_note, .. } = self.memory;
                let note = self.read(NOTE_OFFSET);
                let line =
                    format!("{} {} {note}", secret.load(SeqCst), count.fetch_add(1, SeqCst) + 1);
                self.is_stalled.fetch_or(command.arguments == ["stall"], SeqCst);
                if let [_, note] = &command.arguments[..] {
                    unsynced_note.store(note.parse().unwrap(), SeqCst);
                }
                stream.send(Tag::Bytes, line.as_bytes())?;
                return stream.send_number(Tag::Exit, 0);
            }
            _ => {}
        }
        stream.send_number(Tag::Done, 0)
    }

    fn advance(&self) {
        let _turn = self.turn.lock();
        let epoch = self.memory.epoch.fetch_add(1, SeqCst);
        assert_eq!(self.read(EPOCH_OFFSET), epoch, "the disk does not fit the memory");
        self.disk.write_all_at(&(epoch + 1).to_le_bytes(), EPOCH_OFFSET).unwrap();
        assert_eq!(self.read(EPOCH_OFFSET), epoch + 1, "the disk lacks a write");
        self.write_note().and_then(|()| self.disk.sync_data()).unwrap();
    }

    fn write_note(&self) -> std::io::Result<()> {
        match self.memory.unsynced_note.swap(0, SeqCst) {
            0 => Ok(()),
            note => self.disk.write_all_at(&note.to_le_bytes(), NOTE_OFFSET),
        }
    }

    fn read(&self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.disk.read_exact_at(&mut bytes, offset).unwrap();
        u64::from_le_bytes(bytes)
    }
}
