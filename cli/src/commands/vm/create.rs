//! `vm create` and `vm set`. The image and the kernel are the user's files, so they are read here and not by the daemon.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ramet_fs::disk::sparse;
use ramet_protocol::machines::{MachineChange, MachineRequest, MachineView, ShareView};
use ramet_protocol::{Doing, Error, Result, units};
use ramet_vmm::boot::Kernel;
use ramet_vmm::hypervisor::Driver;
use ramet_vmm::image::RootDisk;

use super::exec::parse_variable;
use super::{Branch, Context};
use crate::output;

#[derive(Args)]
pub struct Create {
    #[command(flatten)]
    of: Branch,
    /// An ext4 image, a root folder, tar or zip, an OCI layout, a `docker save` archive or a registry reference
    /// [default: the host's static busybox]
    #[arg(long)]
    image: Option<String>,
    /// A vmlinuz or a vmlinux [default: an installed kernel]
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// The guest's memory
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = units::parse_size)]
    memory: u64,
    /// The guest's processors
    #[arg(long, value_name = "N", default_value_t = 1)]
    cpus: u8,
    /// The root disk's size [default: the image and 8G more; an ext4 image's own]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    disk_size: Option<u64>,
    /// [default: Firecracker where it and KVM are found, else QEMU]
    #[arg(long, value_parser = PossibleValuesParser::new(["firecracker", "qemu"])
        .map(|name| if name == "qemu" { Driver::Qemu } else { Driver::Firecracker }))]
    hypervisor: Option<Driver>,
    /// Run Firecracker under its jailer, which needs a daemon that is root
    #[arg(long)]
    jail: bool,
    /// Mount another ref in the guest; it does not fork with the machine
    #[arg(long, value_name = "VOLUME/REF:DIR[:ro]", value_parser = parse_share)]
    share: Vec<ShareView>,
    /// Set a variable for every command; it is stored in the branch
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<String>,
    /// Whom commands run as, and the branch's files belong to [default: the image's user, or root]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Where the guest sees its branch [default: /workspace]
    #[arg(long, value_name = "DIR")]
    at: Option<String>,
    /// Suspend it once it has had no job, command or connection for this long
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    idle: Option<Duration>,
}

#[derive(Args)]
#[group(id = "settings", required = true, multiple = true, args = ["memory", "cpus", "disk_size", "idle"])]
pub struct Set {
    #[command(flatten)]
    of: Branch,
    /// The guest's memory, from its next cold boot
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    memory: Option<u64>,
    /// Its processors, from its next cold boot
    #[arg(long, value_name = "N")]
    cpus: Option<u8>,
    /// A larger size for its root disk, from its next cold boot
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    disk_size: Option<u64>,
    /// Suspend it once nothing has used it for this long, or `never`
    #[arg(long, value_name = "DURATION", value_parser = parse_idle)]
    idle: Option<Duration>,
}

impl Set {
    pub fn run(self, context: &Context) -> Result<MachineView> {
        let (memory_mib, idle_seconds) = (self.memory.map(mebibytes), self.idle.map(seconds));
        let change =
            MachineChange { memory_mib, cpus: self.cpus, disk_bytes: self.disk_size, idle_seconds };
        context.client.call("PATCH", &self.of.branch.ref_url("/machine"), &change)
    }
}

fn mebibytes(bytes: u64) -> u32 {
    u32::try_from(bytes >> 20).unwrap_or(u32::MAX)
}

fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

fn parse_idle(text: &str) -> Result<Duration> {
    if text == "never" { Ok(Duration::ZERO) } else { units::parse_duration(text) }
}

impl Create {
    pub fn run(self, context: &Context) -> Result<MachineView> {
        let mut request = MachineRequest {
            memory_mib: mebibytes(self.memory),
            cpus: self.cpus,
            hypervisor: self.hypervisor.map(|driver| driver.to_string()),
            jail: self.jail,
            environment: self.env,
            shares: self.share,
            user: self.user,
            at: self.at.map(|at| at.trim_end_matches('/').into()),
            idle_seconds: self.idle.map(seconds),
            dry_run: true,
        };
        // An image can take minutes, so every other refusal comes first.
        let url = self.of.branch.ref_url("/machine");
        context.client.call::<()>("PUT", &url, &request)?;
        let kernel = Kernel::read(&self.kernel.map_or_else(Kernel::installed, Ok)?)?;

        let report = |step: &str| {
            if !context.json && io::stderr().is_terminal() {
                eprintln!("{step}");
            }
        };
        let disk = RootDisk::build(self.image.as_deref(), self.disk_size, &report)?;
        request.environment.splice(..0, disk.defaults.environment.iter().flatten().cloned());
        request.user = request.user.or_else(|| disk.defaults.user.clone());
        request.dry_run = false;
        report("storing the root disk");
        context.client.upload("PUT", &url, |out| {
            output::json_line(out, &request)?;
            File::open(&disk.path)
                .and_then(|file| sparse::send_file(&file, out))
                .doing("send the root disk")?;
            Ok([kernel.image, kernel.modules]
                .iter()
                .try_for_each(|bytes| sparse::send_bytes(bytes, out))?)
        })
    }
}

fn parse_share(text: &str) -> Result<ShareView> {
    let (rest, read_only) =
        text.strip_suffix(":ro").map_or((text.trim_end_matches(":rw"), false), |rest| (rest, true));
    match rest.split_once(':').filter(|(_, directory)| !directory.contains(':')) {
        Some((address, directory)) => Ok(ShareView {
            address: address.into(),
            directory: directory.trim_end_matches('/').into(),
            read_only,
        }),
        None => Err(Error::misuse(format!("{text:?} is not a share"))
            .hint("write VOLUME/REF:DIR or VOLUME/REF:DIR:ro")),
    }
}
