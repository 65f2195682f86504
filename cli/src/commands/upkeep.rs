//! `gc`, `verify` and `set`.

use std::io::{self, Write};

use clap::Args;
use ramet_protocol::address::{Address, whole_volume};
use ramet_protocol::upkeep::{
    Durability, GcRequest, GcView, SettingsRequest, SettingsView, VerifyRequest, VerifyView,
};
use ramet_protocol::{Doing, Error, Result, units};

use super::Context;
use crate::output::{self, printable};

/// Reports each problem, and fails if there is one.
fn report<'a>(
    context: &Context,
    verb: &str,
    problems: impl Iterator<Item = (&'a String, &'a Option<Error>)>,
) -> Result<()> {
    let mut outcome = Ok(());
    for (volume, problem) in problems {
        if let Err(error) =
            problem.clone().map_or(Ok(()), Err).doing(format_args!("{verb} {volume}"))
        {
            output::report(&error, context.json);
            outcome = Err(Error::silent(1));
        }
    }
    outcome
}

#[derive(Args)]
pub struct Gc {
    /// Only this volume
    #[arg(value_parser = whole_volume)]
    volume: Option<Address>,
    /// First delete what rollbacks and promotes replaced, which is otherwise kept for a day
    #[arg(long)]
    drop_auto: bool,
}

impl Gc {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = GcRequest {
            volume: self.volume.map(|address| address.volume),
            drop_auto: self.drop_auto,
        };
        let views: Vec<GcView> = context.client.post("/v1/gc", &request)?;
        context.print(&views, |out| {
            views.iter().filter(|view| view.problem.is_none()).try_for_each(|view| {
                let [freed, stored, live] =
                    [view.freed_bytes, view.stored_bytes, view.live_bytes].map(units::size);
                writeln!(
                    out,
                    "{}: freed {freed}; now takes {stored} for {live} in use",
                    view.volume
                )?;
                view.remote.iter().try_for_each(|remote| {
                    let [freed, stored] =
                        [remote.freed_bytes, remote.stored_bytes].map(units::size);
                    write!(
                        out,
                        "{}: freed {freed} in the bucket; now takes {stored}",
                        view.volume
                    )?;
                    match remote.condemned_bytes {
                        0 => writeln!(out),
                        bytes => {
                            writeln!(out, ", of which {} waits for other hosts", units::size(bytes))
                        }
                    }
                })
            })
        })?;
        report(context, "collect", views.iter().map(|view| (&view.volume, &view.problem)))
    }
}

#[derive(Args)]
pub struct Verify {
    /// Only this volume
    #[arg(value_parser = whole_volume)]
    volume: Option<Address>,
    /// If the volume is too damaged to open, give up the latest changes, from the damage on
    #[arg(long, requires = "volume")]
    salvage: bool,
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = VerifyRequest {
            volume: self.volume.map(|address| address.volume),
            salvage: self.salvage,
        };
        let views: Vec<VerifyView> = context.client.post("/v1/verify", &request)?;
        context.print(&views, |out| views.iter().try_for_each(|view| describe(out, view)))?;
        let unverified =
            report(context, "verify", views.iter().map(|view| (&view.volume, &view.problem)));
        match views.iter().map(|view| view.damage.len() as u64).sum() {
            0 => unverified,
            count => Err(Error::new("damaged", format!("{} damaged", units::count(count, "file is", "files are")))
                .hint("replace or remove each one, roll its branch back, or delete its ref; all other files are sound")),
        }
    }
}

fn describe(out: &mut dyn Write, view: &VerifyView) -> io::Result<()> {
    let volume = &view.volume;
    view.repaired.iter().try_for_each(|what| writeln!(out, "{volume}: repaired {what}"))?;
    view.lost.iter().try_for_each(|what| writeln!(out, "{volume}: gave up {what}"))?;
    for damage in &view.damage {
        let place = match (damage.reference.as_str(), damage.path.as_deref()) {
            ("", _) => format!("{volume} (state outside its refs)"),
            (name, None) => format!("{volume}/{name} (a file with no name)"),
            (name, Some(path)) if path.starts_with('/') => format!("{volume}/{name}{path}"),
            (name, Some(path)) => format!("{volume}/{name} {path}"),
        };
        writeln!(out, "{}: {}", printable(&place), damage.what)?;
    }
    if let Some(why) = &view.unchecked {
        writeln!(out, "{volume}: its objects were not checked: {}", printable(why))?;
    }
    if view.problem.is_some() {
        return Ok(());
    }
    let verdict = if view.damage.is_empty() { "sound" } else { "damaged" };
    let (refs, read) = (units::count(view.refs, "ref", "refs"), units::size(view.read_bytes));
    writeln!(out, "{volume}: {verdict} ({refs}, {read} read)")
}

#[derive(Args)]
pub struct Set {
    #[arg(value_name = "VOLUME[/BRANCH]")]
    volume: Address,
    /// Of a volume: quota=SIZE, quota=none, durability=local or durability=remote. Of a branch: ttl=DURATION or
    /// ttl=none. With no setting, they are shown
    #[arg(value_name = "NAME=VALUE")]
    settings: Vec<String>,
}

impl Set {
    pub fn run(self, context: &Context) -> Result<()> {
        let is_ttl = |setting: &String| setting.starts_with("ttl=");
        if self.settings.iter().all(is_ttl) && self.volume.reference.is_some() {
            return super::refs::set_ttl(context, &self.volume, self.settings.last());
        }
        if self.settings.iter().any(is_ttl) {
            return Err(Error::misuse("ttl is a branch's setting, and the others are a volume's")
                .hint(format!("write `ramet set {}/BRANCH ttl=2h`", self.volume.volume)));
        }
        whole_volume(&self.volume.to_string())?;
        let mut request = SettingsRequest::default();
        for setting in &self.settings {
            match setting.split_once('=') {
                Some(("quota", "none")) => request.quota_bytes = Some(None),
                Some(("quota", size)) => request.quota_bytes = Some(Some(units::parse_size(size)?)),
                Some(("durability", "local")) => request.durability = Some(Durability::Local),
                Some(("durability", "remote")) => request.durability = Some(Durability::Remote),
                _ => {
                    return Err(Error::misuse(format!("{setting:?} is not a setting")).hint(
                        "write quota=10G, quota=none, durability=local or durability=remote",
                    ));
                }
            }
        }
        let view: SettingsView =
            context.client.post(&self.volume.volume_url("/settings"), &request)?;
        if view.quota_bytes.is_some_and(|quota| quota <= view.stored_bytes) {
            let stored = units::size(view.stored_bytes);
            output::warn(format!(
                "{} already takes {stored}, so it accepts no new data",
                view.volume
            ));
        }
        context.print(&view, |out| {
            let durability = if view.durability == Durability::Remote { "remote" } else { "local" };
            writeln!(out, "quota={}", view.quota_bytes.map_or("none".into(), units::size))?;
            writeln!(out, "durability={durability}")
        })
    }
}
