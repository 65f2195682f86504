//! `mount` and `unmount`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::mounts::MountRequest;
use ramet_protocol::mounts::MountView;
use ramet_protocol::{Doing, Result};

use super::Context;
use crate::output::printable;

#[derive(Args)]
#[command(override_usage = "ramet mount [OPTIONS] <VOLUME[/REF]> <DIR>\n       \
    ramet mount [OPTIONS] --all <DIR>")]
pub struct Mount {
    /// The ref to show; a checkpoint is read-only
    #[arg(value_name = "VOLUME[/REF]", required_unless_present = "all")]
    address: Option<Address>,
    /// An empty directory, made if it is missing
    #[arg(required_unless_present = "all")]
    dir: Option<PathBuf>,
    /// Show the whole store here instead, as DIR/VOLUME/REF
    #[arg(long, value_name = "DIR", conflicts_with = "address")]
    all: Option<PathBuf>,
    /// Refuse every write
    #[arg(long)]
    read_only: bool,
    /// Make file locks hold against guests' shares and other shared mounts; opening a file takes longer
    #[arg(long)]
    shared: bool,
}

impl Mount {
    pub fn run(self, context: &Context) -> Result<()> {
        let path = absolute(&self.dir.or(self.all).unwrap_or_default())?;
        let address = self.address.as_ref().map(Address::to_string);
        let request =
            MountRequest { path, address, read_only: self.read_only, shared: self.shared };
        let mount: MountView = context.client.post("/v1/mounts", &request)?;
        context.print(&mount, |out| writeln!(out, "mounted {}", printable(&describe(&mount))))
    }
}

#[derive(Args)]
pub struct Unmount {
    /// A directory that `ramet status` lists
    dir: PathBuf,
}

impl Unmount {
    pub fn run(self, context: &Context) -> Result<()> {
        let path = escape(absolute(&self.dir)?.as_os_str().as_bytes());
        let mount: MountView = context.client.delete(&format!("/v1/mounts?path={path}"))?;
        context.print(&mount, |out| {
            writeln!(out, "unmounted {}", printable(&mount.path.to_string_lossy()))
        })
    }
}

fn absolute(dir: &Path) -> Result<PathBuf> {
    std::path::absolute(dir).doing("find the current directory")
}

/// `/mnt/app (app/main, read-only)`.
pub fn describe(mount: &MountView) -> String {
    let shown = mount.address.as_deref().unwrap_or("the whole store");
    let access = if mount.read_only { ", read-only" } else { "" };
    let locks = if mount.shared { ", shared" } else { "" };
    let problem =
        mount.problem.as_ref().map(|error| format!(" is down: {error}")).unwrap_or_default();
    format!("{} ({shown}{access}{locks}){problem}", mount.path.display())
}
