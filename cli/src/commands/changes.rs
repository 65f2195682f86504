//! `diff` and `promote`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use clap::Args;
use ramet_fs::path::is_unsafe;
use ramet_protocol::address::Address;
use ramet_protocol::changes::{DiffRequest, Method, PromoteRequest, Promoted, Side};
use ramet_protocol::review::{ChangeView, DiffView, LineCounts, Status};
use ramet_protocol::{Error, FilePath, Result, units};

use super::{Context, ledger};

/// What `diff` and `promote` share, so that the same flags give the same plan.
#[derive(Args)]
struct Plan {
    /// The target of the promote [default: main]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// The side that wins each conflict over a path
    #[arg(long, value_name = "SIDE")]
    prefer: Option<Side>,
    /// The side whose machine the target has afterwards
    #[arg(long, value_name = "SIDE")]
    machine: Option<Side>,
    /// Discard the target's own changes, so that it equals the source
    #[arg(long, conflicts_with_all = ["prefer", "machine"])]
    replace: bool,
    /// Fold nothing: list each file in .git, under a .gitignore and in the root disk
    #[arg(short, long)]
    all: bool,
    /// Only this path or pattern, and what is beneath it; may be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<OsString>,
    /// Not this path or pattern; with no slash it matches at any depth; may be repeated
    #[arg(long, value_name = "PATH")]
    exclude: Vec<OsString>,
}

fn file_paths(typed: impl IntoIterator<Item = OsString>) -> Vec<FilePath> {
    typed.into_iter().map(FilePath::from).collect()
}

#[derive(Args)]
pub struct Diff {
    /// The ref whose changes to show
    #[arg(value_name = "VOLUME[/REF]")]
    address: Address,
    /// The ref to compare with [default: show what a promote would land; for main, its last checkpoint]
    #[arg(value_name = "REF")]
    against: Option<String>,
    /// Compare with its base, to show just its own changes
    #[arg(long, conflicts_with = "against")]
    base: bool,
    /// Count the lines that each file gained and lost
    #[arg(long)]
    stat: bool,
    /// Print a patch for `git apply`
    #[arg(short, long, conflicts_with = "stat")]
    patch: bool,
    /// Exit 1 if a change is listed; what is folded does not count
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    plan: Plan,
    /// The same as --path
    #[arg(last = true, value_name = "PATH")]
    more_paths: Vec<OsString>,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<()> {
        if self.patch && context.json {
            return Err(Error::misuse("a patch is not JSON").hint("leave out --json or --patch"));
        }
        let (address, plan) = (self.address, self.plan);
        let mut request = DiffRequest {
            against: self.against.map(|name| address.sibling(&name)).transpose()?,
            base: self.base,
            into: plan.into.map(|name| address.sibling(&name)).transpose()?,
            prefer: plan.prefer,
            machine: plan.machine,
            replace: plan.replace,
            paths: file_paths(plan.paths.into_iter().chain(self.more_paths)),
            exclude: file_paths(plan.exclude),
            all: plan.all,
            stat: self.stat,
            expect: None,
        };
        let is_read = io::stderr().is_terminal() && !context.json;
        let diff: Option<DiffView> = (!self.patch || self.exit_code || is_read)
            .then(|| context.client.post(&address.ref_url("/diff"), &request))
            .transpose()?;
        if self.patch {
            // The id that is offered must be that of the patch that was read.
            request.expect = diff.as_ref().map(|diff| diff.id.clone()).filter(|_| is_read);
            let body = serde_json::to_vec(&request).map_err(Error::misuse)?;
            let patch = context.client.send("POST", &address.ref_url("/patch"), &body)?;
            super::files::print_stream(context, "the patch", |out| write_patch(out, patch))?;
        }
        let Some(diff) = diff else { return Ok(()) };
        if !self.patch {
            context.print(&diff, |out| {
                if self.stat {
                    write_stat(out, &diff.changes)
                } else {
                    write_list(out, &diff.changes)
                }?;
                write_notes(out, diff.rest())
            })?;
        }
        if is_read && diff.is_promote {
            offer(&diff);
        }
        if self.exit_code && diff.lists_a_change() { Err(Error::silent(1)) } else { Ok(()) }
    }
}

/// Tells a person how to land what they have just read. A program has the id from the JSON.
fn offer(diff: &DiffView) {
    if !diff.folded.is_empty() {
        eprintln!("--all lists what is folded");
    }
    if diff.conflicts.is_empty() && (diff.lists_a_change() || !diff.folded.is_empty()) {
        eprintln!("to land just this, promote with --expect {}", diff.id);
    }
}

/// On a terminal, a file's content must not be able to hide part of the patch.
fn write_patch(out: &mut dyn Write, mut patch: impl Read) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return io::copy(&mut patch, out).map(drop);
    }
    for line in BufReader::new(patch).split(b'\n') {
        for c in String::from_utf8_lossy(&line?).chars() {
            if is_unsafe(c) && c != '\t' {
                write!(out, "{}", c.escape_default())
            } else {
                write!(out, "{c}")
            }?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn write_list(out: &mut dyn Write, changes: &[ChangeView]) -> io::Result<()> {
    for change in changes {
        let letters = match change.status {
            Status::Added => "A ",
            Status::Changed => "M ",
            Status::Removed => "D ",
            Status::Renamed if change.modified => "RM",
            Status::Renamed => "R ",
        };
        writeln!(out, "{letters} {}", change.label())?;
    }
    Ok(())
}

fn write_stat(out: &mut dyn Write, changes: &[ChangeView]) -> io::Result<()> {
    const MAX_COLUMN: usize = 60;
    let widths = changes.iter().map(|change| change.label().chars().count());
    let Some(width) = widths.max().map(|width| width.min(MAX_COLUMN)) else { return Ok(()) };
    let mut total = LineCounts::default();
    for change in changes {
        write!(out, "{:width$}  ", change.label())?;
        match change.lines {
            Some(LineCounts { added, removed }) => {
                (total.added, total.removed) = (total.added + added, total.removed + removed);
                writeln!(out, "+{added} -{removed}")?;
            }
            None => writeln!(out, "binary")?,
        }
    }
    let paths = units::count(changes.len() as u64, "path", "paths");
    writeln!(out, "{paths} changed, +{} -{}", total.added, total.removed)
}

fn write_notes(out: &mut dyn Write, notes: Vec<String>) -> io::Result<()> {
    notes.iter().try_for_each(|note| writeln!(out, "({note})"))
}

#[derive(Args)]
pub struct Promote {
    /// The branch to promote, or the checkpoint of it that was reviewed
    #[arg(value_name = "VOLUME/REF")]
    source: Address,
    /// Change nothing, and say what would change
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Exit 3 and change nothing, unless just what the diff or dry run with this id showed would land
    #[arg(long, value_name = "ID")]
    expect: Option<String>,
    #[command(flatten)]
    plan: Plan,
}

impl Promote {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { source, dry_run, expect, plan } = self;
        source.require_ref("promote")?;
        let Plan { prefer, machine, replace, all, .. } = plan;
        let into = plan.into.map(|name| source.sibling(&name)).transpose()?;
        let (paths, exclude) = (file_paths(plan.paths), file_paths(plan.exclude));
        let request =
            PromoteRequest { into, dry_run, prefer, machine, replace, paths, exclude, expect, all };
        let done: Promoted = context.client.post(&source.ref_url("/promote"), &request)?;
        let target = format!("{}/{}", source.volume, done.target);
        if done.undo.is_some() {
            ledger::warn_of_unseen(context, &target.parse()?);
        }
        context.print(&done, |out| {
            let method = match done.method {
                Method::UpToDate if !(request.paths.is_empty() && request.exclude.is_empty()) => {
                    writeln!(out, "nothing to promote among the chosen paths")?;
                    return write_notes(out, done.notes.lines());
                }
                Method::UpToDate => {
                    return writeln!(out, "nothing to promote: {target} is up to date");
                }
                Method::FastForward => "a fast-forward",
                Method::Merge => "a merge",
                Method::Replace => "replacing its files",
            };
            let verb = if dry_run { "would promote" } else { "promoted" };
            writeln!(out, "{verb} {source} into {} by {method}", done.target)?;
            for conflict in &done.settled {
                writeln!(out, "settled {}", conflict.describe())?;
            }
            if let Some(preview) = &done.preview {
                write_list(out, &preview.changes)?;
            }
            write_notes(out, done.preview.as_ref().map_or_else(|| done.notes.lines(), DiffView::rest))?;
            let is = if dry_run { "would be" } else { "is" };
            if done.memory_dropped {
                writeln!(out, "the machine of {target} {is} stopped: it gets the source's root disk, and no memory fits")?;
            } else if done.processes_ended {
                writeln!(out, "the machine of {target} {is} replaced: its processes give way to the source's")?;
            }
            match &done.undo {
                Some(undo) => {
                    writeln!(out, "to undo, within a day: ramet rollback {target} {}", undo.name)
                }
                None => Ok(()),
            }
        })?;
        done.preview.iter().filter(|_| io::stderr().is_terminal() && !context.json).for_each(offer);
        Ok(())
    }
}
