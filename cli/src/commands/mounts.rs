//! `mount` and `unmount`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::mounts::MountRequest;
use ramet_protocol::mounts::MountView;
use ramet_protocol::refs::{Kind, RefView};
use ramet_protocol::{Doing, Error, Result};

use super::{Context, relayed};
use crate::client::{READY_FLAG, report_ready, spawn_apart};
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
    /// For a ref on another machine: stay until it is unmounted, and report lost connections
    #[arg(long)]
    foreground: bool,
    #[arg(long = READY_FLAG, hide = true)]
    report_ready: bool,
}

impl Mount {
    pub fn run(self, context: &Context) -> Result<()> {
        let (client, path) =
            (&context.client, absolute(&self.dir.or(self.all).unwrap_or_default())?);
        let say = |mount: &MountView| {
            context.print(mount, |out| writeln!(out, "mounted {}", printable(&describe(mount))))
        };
        let is_here = client.store().is_ok();
        if let Some(address) = self.address.as_ref().filter(|_| !is_here || self.shared) {
            let view: RefView = client.get(&address.ref_url(""))?;
            if !is_here
                || (view.kind == Kind::Branch
                    && view.published.is_some_and(|published| published.followed))
            {
                let read_only = self.read_only || view.kind == Kind::Checkpoint;
                let mount = MountView {
                    path,
                    address: Some(address.label()),
                    read_only,
                    shared: true,
                    problem: None,
                };
                let serve = |ready: &dyn Fn() -> Result<()>| {
                    relayed::serve(client, address, view.id, &mount.path, read_only, ready)
                };
                return match (self.report_ready, self.foreground) {
                    (true, _) => report_ready(serve),
                    (_, true) => serve(&|| say(&mount)),
                    _ => spawn_apart(std::env::args_os().skip(1), Stdio::null())
                        .and_then(|()| say(&mount)),
                };
            }
        }
        if self.foreground || !is_here {
            return Err(Error::misuse(if is_here {
                "the daemon serves that mount, and --foreground is for a ref on another machine"
            } else {
                "only one ref at a time is mounted over the network"
            }));
        }
        let address = self.address.as_ref().map(Address::to_string);
        say(&client.post(
            "/v1/mounts",
            &MountRequest { path, address, read_only: self.read_only, shared: self.shared },
        )?)
    }
}

#[derive(Args)]
pub struct Unmount {
    /// A directory that `ramet status` lists, or one with a ref of another machine
    dir: PathBuf,
}

impl Unmount {
    pub fn run(self, context: &Context) -> Result<()> {
        let path = absolute(&self.dir)?;
        let mount = match relayed::unmount(&path)? {
            Some(path) => {
                MountView { path, address: None, read_only: false, shared: true, problem: None }
            }
            None => context
                .client
                .delete(&format!("/v1/mounts?path={}", escape(path.as_os_str().as_bytes())))?,
        };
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
