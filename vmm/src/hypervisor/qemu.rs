//! QEMU's `microvm`, with KVM or emulated.
//!
//! QEMU has no snapshot of changed pages, so it saves its devices alone, and the pages are read from its
//! process: memory is mapped privately, so those that the guest has written are the anonymous ones.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::directory::take_state;
use super::process::{COMMAND_DEADLINE, Owned};
use super::{
    Directory, Driver, Hardware, Hypervisor, Identity, KERNEL_ARGUMENTS, Origin, PageSink, Process,
    Vm, confinement, tsc,
};
use crate::error::Doing;
use crate::{Error, Result, boot};

const PAGE_BYTES: usize = 4096;
/// Pages that are examined and copied at a time.
const BATCH_PAGES: usize = 256;

pub(super) struct Qemu {
    pub program: PathBuf,
    pub identity: Identity,
}

impl Hypervisor for Qemu {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn isolation(&self) -> String {
        let guest = match self.identity.cpu {
            Some(_) => "KVM, with QEMU's seccomp sandbox",
            None => "emulation is no security boundary",
        };
        format!("{guest}; {}", confinement::describe(Driver::Qemu))
    }

    fn launch(
        &self,
        directory: &Directory,
        hardware: Hardware,
        origin: Origin,
    ) -> Result<(Box<dyn Vm>, UnixListener)> {
        // QEMU may make no socket, so it is given both of its own.
        let channel = directory.listen("channel")?;
        let (socket, monitor) = UnixStream::pair().doing("make a socket")?;
        let ends =
            [monitor, UnixStream::connect(directory.short_path("channel")).doing("make a socket")?];
        let mut command = self.command(directory, hardware, origin, ends)?;
        let (input, mut feed) = io::pipe().doing("make a pipe")?;
        command.stdin(input);
        let process = Owned(Process::spawn(command)?);
        socket.set_read_timeout(Some(COMMAND_DEADLINE)).doing("set a deadline")?;
        let memory_bytes = u64::from(hardware.memory_mib) << 20;
        let mut vm = QemuVm {
            process,
            monitor: BufReader::new(socket),
            working: directory.working(),
            memory_bytes,
        };
        vm.call("qmp_capabilities", json!({}))?;
        if let Origin::Restore(state) = origin {
            // From a pipe, since QEMU 11 takes no file here. Its end frees a write that it has not taken.
            let state = state.to_vec();
            thread::Builder::new().spawn(move || feed.write_all(&state)).doing("start a thread")?;
            vm.load_devices()?;
        }
        directory.discard_inputs();
        Ok((Box::new(vm), channel))
    }
}

impl Qemu {
    fn command(
        &self,
        directory: &Directory,
        hardware: Hardware,
        origin: Origin,
        sockets: [UnixStream; 2],
    ) -> Result<Command> {
        let Hardware { memory_mib, cpus } = hardware;
        let emulated = self.identity.cpu.is_none();
        let mut command = Command::new(&self.program);
        let mut given = Vec::new();
        let [monitor, channel] = sockets.map(|socket| confinement::give(&mut given, socket));
        confinement::apply(&mut command, Driver::Qemu, directory, given)?;
        let mut options = |line: &str| _ = command.args(line.split_whitespace());
        options("-M microvm,acpi=on,rtc=on,memory-backend=memory,suppress-vmdesc=on");
        options(
            "-global migration.send-configuration=off -nodefaults -no-user-config -no-reboot -display none -S",
        );
        options("-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny");
        // With room for one CPU alone, the emulator drops the guest's memory barriers. Its devices run on
        // other threads all the same, so now and then the disk would miss an interrupt, and hang for good.
        let spare = if emulated && cpus == 1 { ",sockets=2,maxcpus=2" } else { "" };
        options(&format!("-m {memory_mib}M -smp {cpus}{spare}"));
        options(match emulated {
            // x86-64-v2, which today's binaries assume. Wider vectors are slower when emulated.
            true => {
                "-accel tcg,tb-size=128 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,-svm"
            }
            false => "-accel kvm -cpu host,-vmx,-svm",
        });
        options(&format!(
            "-serial file:/dev/stdout -chardev socket,id=monitor,fd={monitor} -qmp chardev:monitor"
        ));
        options(
            "-drive id=root,if=none,format=raw,file=files/disk,file.locking=off,discard=unmap,werror=report",
        );
        options("-device virtio-blk-device,drive=root -device virtio-serial-device,max_ports=2");
        options(&format!(
            "-chardev socket,id=channel,fd={channel} -device virtserialport,chardev=channel"
        ));
        match origin {
            Origin::Boot { kernel, initrd } => {
                options(&format!(
                    "-object memory-backend-ram,id=memory,size={memory_mib}M -kernel kernel -initrd initrd"
                ));
                // Unpacking is much faster here than in the guest, but QEMU enters an ELF kernel only by PVH.
                let unpacked =
                    boot::unpack_kernel(kernel).ok().filter(|elf| boot::has_pvh_entry(elf));
                directory.write("kernel", unpacked.as_deref().unwrap_or(kernel))?;
                directory.write("initrd", initrd)?;
                let emulation = if emulated {
                    let khz = tsc::rate_khz();
                    format!("tsc_early_khz={khz} tsc=reliable mitigations=off nr_cpus={cpus}")
                } else {
                    String::new()
                };
                command.arg("-append").arg(format!("{KERNEL_ARGUMENTS} reboot=t {emulation}"));
            }
            Origin::Restore(_) => {
                options(&format!(
                    "-object memory-backend-file,id=memory,size={memory_mib}M,mem-path=files/memory,share=off"
                ));
                options("-incoming defer");
            }
        }
        Ok(command)
    }
}

struct QemuVm {
    process: Owned,
    monitor: BufReader<UnixStream>,
    working: PathBuf,
    memory_bytes: u64,
}

impl QemuVm {
    fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let mut exchange = || -> io::Result<Value> {
            let request = json!({"execute": command, "arguments": arguments});
            self.monitor.get_mut().write_all(request.to_string().as_bytes())?;
            loop {
                let mut line = String::new();
                self.monitor.read_line(&mut line)?;
                let message: Value = serde_json::from_str(&line)?;
                if message.get("return").or(message.get("error")).is_some() {
                    return Ok(message);
                }
            }
        };
        let mut reply = exchange().map_err(|error| self.process.0.failure(&error))?;
        match reply["error"]["desc"].as_str() {
            Some(why) => Err(Error::Hypervisor(format!("{command}: {why}"))),
            None => Ok(reply["return"].take()),
        }
    }

    fn load_devices(&mut self) -> Result<()> {
        self.call("migrate-incoming", json!({"uri": "fd:0"}))?;
        let began = Instant::now();
        while self.call("query-status", json!({}))?["status"] == "inmigrate" {
            if began.elapsed() > COMMAND_DEADLINE {
                return Err(Error::Hypervisor(
                    "it does not finish loading the device state".into(),
                ));
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Where the guest's memory lies in QEMU's address space.
    fn memory_address(&mut self) -> Result<u64> {
        let answer = self.call("human-monitor-command", json!({"command-line": "gpa2hva 0"}))?;
        let address = answer
            .as_str()
            .and_then(|text| u64::from_str_radix(text.trim().rsplit_once("0x")?.1, 16).ok());
        address.ok_or_else(|| {
            Error::Hypervisor(format!("it does not say where its memory is: {answer}"))
        })
    }

    /// Reads the process's memory with one copy. Its `mem` file would make two.
    fn read_memory(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        let pid = libc::pid_t::try_from(self.process.0.pid()).map_err(io::Error::other)?;
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel writes to `bytes` alone, and checks the other range itself.
        let read = unsafe { libc::process_vm_readv(pid, &ours, 1, &theirs, 1, 0) };
        match usize::try_from(read) {
            Ok(read) if read == bytes.len() => Ok(()),
            Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }

    /// Hands over every page written since the process began, which covers any failed save.
    fn copy_written_pages(&self, address: u64, pages: PageSink) -> io::Result<()> {
        let map = File::open(format!("/proc/{}/pagemap", self.process.0.pid()))?;
        // Present or swapped, and no page of a file.
        let written = |entry: &[u8; 8]| entry[7] & 0xc0 != 0 && entry[7] & 0x20 == 0;
        let mut entries = [[0; 8]; BATCH_PAGES];
        let mut buffer = vec![0; BATCH_PAGES * PAGE_BYTES];
        for batch in (0..self.memory_bytes).step_by(buffer.len()) {
            map.read_exact_at(
                entries.as_flattened_mut(),
                (address + batch) / PAGE_BYTES as u64 * 8,
            )?;
            let mut offset = batch;
            for run in entries.chunk_by(|a, b| written(a) == written(b)) {
                let bytes = &mut buffer[..run.len() * PAGE_BYTES];
                if written(&run[0]) {
                    self.read_memory(address + offset, bytes)?;
                    pages(offset, bytes)?;
                }
                offset += bytes.len() as u64;
            }
        }
        Ok(())
    }
}

impl Vm for QemuVm {
    fn process(&self) -> &Arc<Process> {
        &self.process.0
    }

    fn pause(&mut self) -> Result<()> {
        self.call("stop", json!({})).map(drop)
    }

    fn resume(&mut self) -> Result<()> {
        self.call("cont", json!({})).map(drop)
    }

    fn save(&mut self, _full: bool, pages: PageSink) -> Result<Vec<u8>> {
        self.call("xen-save-devices-state", json!({"filename": "state", "live": false}))?;
        let state = take_state(&self.working)?;
        let address = self.memory_address()?;
        self.copy_written_pages(address, pages).doing("save the guest's memory")?;
        Ok(state)
    }

    fn save_resets_channel(&self) -> bool {
        false
    }
}
