//! `diff` and `promote`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use clap::Args;
use ramet_fs::path::is_unsafe;

use super::{Context, ledger};
use crate::address::Address;
use crate::api::changes::{
    ChangeView, DiffRequest, DiffView, LineCounts, Method, PromoteRequest, Promoted, Side, Status,
};
use crate::api::files::FileKind;
use crate::error::{Error, Result};
use crate::ref_path::FilePath;
use crate::units;

#[derive(Args)]
struct Filter {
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
    /// The ref to measure from [default: its base, else its last checkpoint]
    #[arg(value_name = "REF")]
    against: Option<String>,
    /// Count the lines that each file gained and lost
    #[arg(long)]
    stat: bool,
    /// Print a patch for `git apply`
    #[arg(short, long, conflicts_with = "stat")]
    patch: bool,
    /// Also .git, and what a .gitignore covers
    #[arg(short, long)]
    all: bool,
    /// Exit 1 if there is a change to show
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    filter: Filter,
    /// The same as --path
    #[arg(last = true, value_name = "PATH")]
    more_paths: Vec<OsString>,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<()> {
        if self.patch && context.json {
            return Err(Error::misuse("a patch is not JSON").hint("leave out --json or --patch"));
        }
        let request = DiffRequest {
            against: self.against.map(|name| self.address.sibling(&name)).transpose()?,
            paths: file_paths(self.filter.paths.into_iter().chain(self.more_paths)),
            exclude: file_paths(self.filter.exclude),
            all: self.all,
            stat: self.stat,
        };
        if self.patch {
            let body = serde_json::to_vec(&request).map_err(Error::misuse)?;
            let patch = context.client.send("POST", &self.address.ref_url("/patch"), &body)?;
            super::files::print_stream(context, "the patch", |out| write_patch(out, patch))?;
            if !self.exit_code {
                return Ok(());
            }
        }
        let diff: DiffView = context.client.post(&self.address.ref_url("/diff"), &request)?;
        if !self.patch {
            context.print(&diff, |out| {
                if self.stat {
                    write_stat(out, &diff.changes)
                } else {
                    write_list(out, &diff.changes)
                }?;
                write_rest(out, &diff, "; --all shows them")
            })?;
        }
        let differs = !diff.changes.is_empty() || diff.machine;
        if self.exit_code && differs { Err(Error::silent(1)) } else { Ok(()) }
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

/// `old/ -> new/`.
fn label(change: &ChangeView) -> String {
    let slash = if change.kind == FileKind::Directory { "/" } else { "" };
    let from = change.from.as_ref().map(|from| format!("{from}{slash} -> ")).unwrap_or_default();
    format!("{from}{}{slash}", change.path)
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
        writeln!(out, "{letters} {}", label(change))?;
    }
    Ok(())
}

fn write_stat(out: &mut dyn Write, changes: &[ChangeView]) -> io::Result<()> {
    const MAX_COLUMN: usize = 60;
    let widths = changes.iter().map(|change| label(change).chars().count());
    let Some(width) = widths.max().map(|width| width.min(MAX_COLUMN)) else { return Ok(()) };
    let mut total = LineCounts::default();
    for change in changes {
        write!(out, "{:width$}  ", label(change))?;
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

fn write_rest(out: &mut dyn Write, diff: &DiffView, way_to_see: &str) -> io::Result<()> {
    if diff.ignored > 0 {
        let files = units::count(diff.ignored, "changed file", "changed files");
        writeln!(out, "({files} in .git or ignored by git{way_to_see})")?;
    }
    if diff.machine {
        writeln!(out, "(the machine has changed)")?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Promote {
    /// The branch to promote, or the checkpoint of it that was reviewed
    #[arg(value_name = "VOLUME/REF")]
    source: Address,
    /// The target; what it holds now stays for a day as an automatic checkpoint [default: main]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Change nothing, and say what would change
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// The side that wins each conflict over a path
    #[arg(long, value_name = "SIDE")]
    prefer: Option<Side>,
    /// The side that wins if both changed the machine
    #[arg(long, value_name = "SIDE")]
    machine: Option<Side>,
    /// Discard the target's own changes, so that it equals the source
    #[arg(long, conflicts_with_all = ["prefer", "machine"])]
    replace: bool,
    #[command(flatten)]
    filter: Filter,
}

impl Promote {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { source, dry_run, prefer, machine, replace, filter, .. } = self;
        source.require_ref("promote")?;
        let into = self.into.map(|name| source.sibling(&name)).transpose()?;
        let (paths, exclude) = (file_paths(filter.paths), file_paths(filter.exclude));
        let request = PromoteRequest { into, dry_run, prefer, machine, replace, paths, exclude };
        let done: Promoted = context.client.post(&source.ref_url("/promote"), &request)?;
        let target = format!("{}/{}", source.volume, done.target);
        if done.undo.is_some() {
            ledger::warn_of_unseen(context, &target.parse()?);
        }
        context.print(&done, |out| {
            let method = match done.method {
                Method::UpToDate if !(request.paths.is_empty() && request.exclude.is_empty()) => {
                    return writeln!(out, "nothing to promote among the chosen paths");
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
                writeln!(out, "settled {} ({})", conflict.path, conflict.reason.replace('_', " "))?;
            }
            if let Some(preview) = &done.preview {
                write_list(out, &preview.changes)?;
                write_rest(out, preview, "")?;
            }
            if done.memory_dropped {
                writeln!(out, "its machine is stopped: saved memory fits only the files that it was saved with")?;
            }
            match &done.undo {
                Some(undo) => {
                    writeln!(out, "to undo, within a day: ramet rollback {target} {}", undo.name)
                }
                None => Ok(()),
            }
        })
    }
}
