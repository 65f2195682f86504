//! `doctor`: what Ramet needs of this machine, checked without starting a daemon or changing anything.

use std::io;

use clap::Args;
use ramet_protocol::status::Status;
use ramet_protocol::store_dir::{ELSEWHERE, StoreDir};
use ramet_protocol::{Doing, Error, OTHER_VERSION_HINT, Result, units};
use ramet_vmm::boot;
use ramet_vmm::hypervisor::Hypervisors;
use rustix::fs::{Access, access, statvfs};
use serde::Serialize;

use super::Context;
use crate::output::printable;

/// With less than this free, writes are about to fail.
const LOW_SPACE_BYTES: u64 = 128 << 20;

#[derive(Args)]
pub struct Doctor {}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    hint: Option<String>,
}

impl Check {
    fn new(name: &'static str, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self { name, ok: true, detail, hint: None },
            Err(error) => Self { name, ok: false, detail: error.message, hint: error.hint },
        }
    }
}

impl Doctor {
    pub fn run(self, context: &Context) -> Result<()> {
        let fuse = ramet_fs::fuse::check().map(|()| "this user can mount".to_owned());
        let mut checks = vec![
            Check::new("store", check_store(context.client.store()?)),
            Check::new("fuse", fuse.map_err(Error::from)),
        ];
        checks.extend(check_namespaces());
        checks.extend(check_machines(context.client.store()?));
        match context.client.without_start().get::<Status>("/v1/status") {
            Ok(status) => checks.extend(check_daemon(status)),
            Err(error) if error.code == "no_daemon" => {
                checks.push(Check::new(
                    "daemon",
                    Ok("none runs; the next command starts one".to_owned()),
                ));
            }
            Err(error) => checks.push(Check::new("daemon", Err(error))),
        }
        context.print(&checks, |out| {
            for check in &checks {
                let verdict = match (check.ok, &check.hint) {
                    (true, None) => "ok",
                    (true, Some(_)) => "note",
                    (false, _) => "FAIL",
                };
                writeln!(out, "{verdict:<6}{:<8}{}", check.name, printable(&check.detail))?;
                if let Some(hint) = &check.hint {
                    writeln!(out, "{:14}hint: {}", "", printable(hint))?;
                }
            }
            Ok(())
        })?;
        if checks.iter().all(|check| check.ok) { Ok(()) } else { Err(Error::silent(1)) }
    }
}

fn check_store(store: &StoreDir) -> Result<String> {
    store.refuse_foreign_files()?;
    let path = store.path();
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path);
    // The trailing `.` makes a file fail as "not a directory".
    let space = access(existing.join("."), Access::WRITE_OK)
        .and_then(|()| statvfs(existing))
        .map_err(|errno| Error::from(io::Error::from(errno)).hint(ELSEWHERE));
    let space = space.doing(format_args!("write in {}", existing.display()))?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let state = if existing == path { "" } else { " (made on first use)" };
    let detail = format!("{}{state}, {} free", path.display(), units::size(free));
    if free < LOW_SPACE_BYTES {
        return Err(Error::new("no_space", detail)
            .hint("free some of the disk, or delete refs and run `ramet gc`"));
    }
    Ok(detail)
}

/// Ubuntu's AppArmor keeps the user namespace that `run` needs from a program with no profile.
fn check_namespaces() -> Option<Check> {
    let setting =
        std::fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").ok()?;
    let profile = std::fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    let is_barred = setting.trim() == "1"
        && profile.trim() == "unconfined"
        && !rustix::process::geteuid().is_root();
    let hint = "echo \"profile ramet $(realpath \"$(command -v ramet)\") flags=(unconfined) { userns, }\" | \
                sudo tee /etc/apparmor.d/ramet && sudo apparmor_parser -r /etc/apparmor.d/ramet";
    let detail = "AppArmor denies `ramet run` its user namespace".into();
    is_barred.then(|| Check { name: "run", ok: true, detail, hint: Some(hint.into()) })
}

/// All else works without machines, so what they lack is advice and fails nothing.
fn check_machines(store: &StoreDir) -> Vec<Check> {
    let hypervisor =
        ramet_daemon::hypervisor_view(&Hypervisors::new(&store.path().join("machines")));
    let detail = hypervisor.describe();
    let kernel = boot::check_agent().and_then(|()| boot::Kernel::installed());
    let kernel = kernel.map(|path| format!("guests boot {}", path.display())).map_err(Error::from);
    vec![
        Check {
            name: "vm",
            ok: true,
            detail,
            hint: hypervisor.problem.and_then(|problem| problem.hint),
        },
        Check { ok: true, ..Check::new("kernel", kernel) },
    ]
}

fn check_daemon(status: Status) -> Vec<Check> {
    let detail = format!("ramet {}, pid {}", status.version, status.pid);
    let daemon = if status.version == env!("CARGO_PKG_VERSION") {
        Ok(detail)
    } else {
        Err(Error::new("protocol", format!("{detail}, is not this program's version"))
            .hint(OTHER_VERSION_HINT))
    };
    let mut checks = vec![Check::new("daemon", daemon)];
    for (name, listener) in [("s3", status.s3), ("api", status.api)] {
        let (ok, detail) = (listener.problem.is_none(), listener.to_string());
        checks.push(Check {
            name,
            ok,
            detail,
            hint: listener.problem.and_then(|problem| problem.hint),
        });
    }
    checks.extend(status.problems.into_iter().map(|problem| Check::new("volume", Err(problem))));
    if let Some(remote) = status.remote {
        let failing = remote.volumes.into_iter().filter_map(|volume| {
            Some(Err(volume.problem?).doing(format_args!("publish {}", volume.name)))
        });
        let outcomes = Vec::from_iter(failing);
        let sound =
            outcomes.is_empty().then(|| Ok(format!("{} took all that was last sent", remote.url)));
        checks
            .extend(outcomes.into_iter().chain(sound).map(|outcome| Check::new("remote", outcome)));
    }
    for mount in status.mounts {
        let detail = super::mounts::describe(&mount);
        let hint = mount.problem.as_ref().and_then(|problem| problem.hint.clone());
        checks.push(Check { name: "mount", ok: mount.problem.is_none(), detail, hint });
    }
    checks
}
