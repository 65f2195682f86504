//! Firecracker, through its HTTP API, with its own seccomp filter on.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::Method;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use serde_json::{Value, json};

use super::directory::take_state;
use super::jail::Jail;
use super::process::{COMMAND_DEADLINE, Owned};
use super::{
    Directory, Driver, Hardware, Hypervisor, Identity, KERNEL_ARGUMENTS, Origin, PageSink, Process,
    Vm, confinement,
};
use crate::wire::VSOCK_PORT;
use crate::{Error, Result, boot, http};

const REPLY_BYTES_MAX: u64 = 64 << 10;

pub(super) struct Firecracker {
    pub program: PathBuf,
    pub identity: Identity,
    pub jail: Option<Jail>,
}

impl Hypervisor for Firecracker {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn isolation(&self) -> String {
        let jailed = self.jail.as_ref().map(|_| "its jailer confines the process");
        format!(
            "KVM, with Firecracker's seccomp filter; {}",
            jailed.unwrap_or_else(|| confinement::describe(Driver::Firecracker))
        )
    }

    fn launch(
        &self,
        directory: &Directory,
        hardware: Hardware,
        origin: Origin,
    ) -> Result<(Box<dyn Vm>, UnixListener)> {
        let channel = directory.listen(&format!("vsock_{VSOCK_PORT}"))?;
        match origin {
            Origin::Boot { kernel, initrd } => {
                directory.write("kernel", &boot::unpack_kernel(kernel)?)?;
                directory.write("initrd", initrd)?;
            }
            Origin::Restore(state) => directory.write("state", state)?,
        }
        let mut command = match &self.jail {
            Some(jail) => jail.command(&self.program, directory)?,
            None => {
                let mut command = Command::new(&self.program);
                confinement::apply(&mut command, Driver::Firecracker, directory, Vec::new())?;
                command
            }
        };
        command
            .args(["--api-sock", "api", "--level", "Error"])
            .current_dir(directory.working())
            .stdin(Stdio::null());
        let process = Owned(Process::spawn(command)?);
        if self.jail.is_some() {
            Jail::record(directory, process.0.pid())?;
        }
        let api = connect(&process.0, directory).map_err(|error| process.0.failure(&error))?;
        let mut vm = FirecrackerVm { process, api, working: directory.working(), running: false };
        match origin {
            Origin::Boot { .. } => vm.boot(hardware)?,
            Origin::Restore(_) => {
                let memory = json!({"backend_type": "File", "backend_path": "files/memory"});
                let load = json!({"snapshot_path": "state", "mem_backend": memory, "track_dirty_pages": true});
                vm.call(Method::PUT, "/snapshot/load", &load)?;
            }
        }
        directory.discard_inputs();
        Ok((Box::new(vm), channel))
    }
}

fn connect(process: &Process, directory: &Directory) -> io::Result<Client> {
    let (began, socket) = (Instant::now(), directory.short_path("api"));
    while let Err(error) = UnixStream::connect(&socket) {
        if !process.is_alive() || began.elapsed() > COMMAND_DEADLINE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    // With no roots of its own it would read the system's, for each machine.
    let client = http::client().unix_socket(socket).tls_certs_only([]).pool_idle_timeout(None);
    client.redirect(Policy::none()).timeout(COMMAND_DEADLINE).build().map_err(io::Error::other)
}

struct FirecrackerVm {
    process: Owned,
    api: Client,
    working: PathBuf,
    running: bool,
}

impl FirecrackerVm {
    /// Firecracker cannot boot paused. No state is saved for a boot, so nothing depends on that.
    fn boot(&mut self, hardware: Hardware) -> Result<()> {
        let machine = json!({"vcpu_count": hardware.cpus, "mem_size_mib": hardware.memory_mib, "track_dirty_pages": true});
        self.call(Method::PUT, "/machine-config", &machine)?;
        let arguments = format!("{KERNEL_ARGUMENTS} reboot=k ramet_channel=vsock");
        let source =
            json!({"kernel_image_path": "kernel", "initrd_path": "initrd", "boot_args": arguments});
        self.call(Method::PUT, "/boot-source", &source)?;
        // Only `Writeback` offers the guest a flush.
        let drive = json!({"drive_id": "root", "path_on_host": "files/disk", "is_root_device": false, "cache_type": "Writeback"});
        self.call(Method::PUT, "/drives/root", &drive)?;
        self.call(Method::PUT, "/vsock", &json!({"guest_cid": 3, "uds_path": "vsock"}))?;
        self.call(Method::PUT, "/actions", &json!({"action_type": "InstanceStart"}))?;
        self.running = true;
        Ok(())
    }

    fn call(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        match self.exchange(method, path, body).map_err(|error| self.process.0.failure(&error))? {
            None => Ok(()),
            Some(fault) => Err(Error::Hypervisor(format!("{path}: {fault}"))),
        }
    }

    /// Returns the fault that the reply names, if any.
    fn exchange(&self, method: Method, path: &str, body: &Value) -> io::Result<Option<String>> {
        let request =
            self.api.request(method, format!("http://localhost{path}")).body(body.to_string());
        let reply = request.send().map_err(|error| io::Error::other(http::cause(&error)))?;
        if reply.status().is_success() {
            return Ok(None);
        }
        let fault: Value = serde_json::from_reader(reply.take(REPLY_BYTES_MAX))?;
        Ok(Some(fault["fault_message"].as_str().unwrap_or("refused").to_owned()))
    }

    fn set_running(&mut self, running: bool) -> Result<()> {
        if self.running != running {
            self.call(
                Method::PATCH,
                "/vm",
                &json!({"state": if running { "Resumed" } else { "Paused" }}),
            )?;
            self.running = running;
        }
        Ok(())
    }
}

impl Vm for FirecrackerVm {
    fn process(&self) -> &Arc<Process> {
        &self.process.0
    }

    fn pause(&mut self) -> Result<()> {
        self.set_running(false)
    }

    fn resume(&mut self) -> Result<()> {
        self.set_running(true)
    }

    fn save(&mut self, full: bool, _pages: PageSink) -> Result<Vec<u8>> {
        let kind = if full { "Full" } else { "Diff" };
        let create = json!({"snapshot_type": kind, "snapshot_path": "state", "mem_file_path": "files/next-memory"});
        self.call(Method::PUT, "/snapshot/create", &create)?;
        take_state(&self.working)
    }

    fn save_resets_channel(&self) -> bool {
        true
    }
}
