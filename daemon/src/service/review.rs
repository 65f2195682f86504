//! A diff, and what a promote notes of it, as the protocol gives them.

use std::io::Write;

use ramet_fs::diff::{Change, Content, Diff, Group, RefMove};
use ramet_fs::{Files, merge};
use ramet_protocol::review::*;
use ramet_protocol::{FilePath, Result};

use super::files::kind_of;

/// A diff, with the very versions that its id stands for.
pub struct Review {
    pub view: DiffView,
    pub(super) diff: Diff,
    /// Those of `view.changes`.
    listed: Vec<Change>,
}

impl Review {
    pub(super) fn new(view: DiffView, diff: Diff) -> Self {
        Self {
            listed: diff.changes.iter().filter(|change| !change.is_implied).cloned().collect(),
            view,
            diff,
        }
    }

    /// Both sides of one of `view.changes`, each with its content if that has at most `limit` bytes.
    pub fn sides(&self, index: usize, limit: u64) -> Result<[Option<Content>; 2]> {
        Ok(self.diff.sides(&self.listed[index], limit)?)
    }

    /// All that a patch does not tell, as comments.
    pub(super) fn write_rest(&self, out: &mut dyn Write) -> Result<()> {
        let unheld = self.view.changes.iter().filter(|change| !change.in_patch);
        let mut lines = unheld
            .map(|change| format!("not in this patch: {}", change.label()))
            .chain(self.view.rest());
        Ok(lines.try_for_each(|line| writeln!(out, "# {line}"))?)
    }

    /// A patch to read, and not to apply.
    pub fn write_texts(&self, out: &mut dyn Write) -> Result<()> {
        self.write_rest(out)?;
        Ok(self.diff.write_texts(out)?)
    }
}

fn groups(groups: &[Group]) -> Vec<GroupView> {
    let view = |Group { path, is_folder, files, bytes }: &Group| GroupView {
        path: FilePath(path.clone()),
        folder: *is_folder,
        files: *files,
        bytes: *bytes,
    };
    groups.iter().map(view).collect()
}

pub(super) fn notes(notes: &merge::Notes) -> Notes {
    let paths = |paths: &[Vec<u8>]| paths.iter().cloned().map(FilePath).collect();
    let kept = |kept: merge::KeptRef| KeptRefView {
        repository: FilePath(kept.repository),
        name: FilePath(kept.name),
        kept_as: FilePath(kept.kept_as),
    };
    Notes {
        merged: paths(&notes.merged),
        kept_caches: paths(&notes.kept_caches),
        kept_refs: notes.kept_refs.iter().cloned().map(kept).collect(),
        left_out: groups(&notes.left_out),
        machine_left_out: notes.leaves_machine_out,
    }
}

pub(super) fn conflicts(conflicts: &[merge::Conflict]) -> Vec<ConflictView> {
    let span =
        |lines: &std::ops::Range<usize>| LineSpan { first: lines.start + 1, count: lines.len() };
    let view = |conflict: &merge::Conflict| ConflictView {
        path: FilePath(conflict.path.clone()),
        reason: match conflict.reason {
            merge::Reason::BothAdded => Reason::BothAdded,
            merge::Reason::BothChanged => Reason::BothChanged,
            merge::Reason::RemovedInSource => Reason::RemovedInSource,
            merge::Reason::RemovedInTarget => Reason::RemovedInTarget,
            merge::Reason::FileAndFolder => Reason::FileAndFolder,
            merge::Reason::FolderMoved => Reason::FolderMoved,
            merge::Reason::Database => Reason::Database,
            merge::Reason::Repository => Reason::Repository,
            merge::Reason::Reftable => Reason::Reftable,
            merge::Reason::Machine => Reason::Machine,
        },
        lines: (conflict.lines.iter())
            .map(|lines| OverlapView { source: span(&lines.source), target: span(&lines.target) })
            .collect(),
    };
    conflicts.iter().map(view).collect()
}

fn git_ref(moved: RefMove) -> GitRefView {
    let commits = moved.commits.into_iter();
    GitRefView {
        repository: FilePath(moved.repository),
        name: FilePath(moved.name),
        old: moved.old.map(FilePath),
        new: moved.new.map(FilePath),
        commits: commits
            .map(|commit| CommitView { id: commit.id, subject: commit.subject })
            .collect(),
        more_commits: moved.has_more,
    }
}

/// A plain comparison, or with `plan` what that promote would land.
pub(super) fn view(
    against: &Files,
    diff: &Diff,
    plan: Option<&merge::Promoted>,
    all: bool,
    stat: bool,
) -> Result<DiffView> {
    let view = |change: &Change| {
        let lines = if stat { diff.lines(change)? } else { None };
        Ok(ChangeView {
            status: match (&change.old, &change.new) {
                (None, _) => Status::Added,
                (_, None) => Status::Removed,
                _ if change.renamed_from().is_some() => Status::Renamed,
                _ => Status::Changed,
            },
            path: FilePath(diff.path(change.subject())),
            kind: kind_of(change.subject().node.kind),
            from: change.renamed_from().map(|old| FilePath(diff.path(old))),
            modified: change.is_modified,
            lines: lines.map(|lines| LineCounts { added: lines.added, removed: lines.removed }),
            can_run: diff.can_run(change),
            in_patch: diff.is_in_patch(change)?,
        })
    };
    let changes = diff.changes.iter().filter(|change| !change.is_implied).map(view);
    let parts = diff.machine.iter().flat_map(|machine| &machine.parts);
    Ok(DiffView {
        id: diff.id()?,
        against: against.reference().name().to_owned(),
        is_promote: plan.is_some(),
        changes: changes.collect::<Result<_>>()?,
        folded: groups(&diff.folded),
        ignored: diff.folded.iter().map(|group| group.files).sum(),
        git_refs: diff.refs.iter().cloned().map(git_ref).collect(),
        machine: diff.machine.is_some(),
        machine_parts: parts.map(|(name, _)| FilePath(name.clone())).collect(),
        root_disk: diff.machine.iter().flat_map(|machine| groups(&machine.groups(all))).collect(),
        conflicts: plan.map(|plan| conflicts(&plan.conflicts)).unwrap_or_default(),
        notes: match plan {
            Some(plan) => notes(&plan.notes),
            None => Notes { left_out: groups(&diff.left_out()?), ..Notes::default() },
        },
    })
}
