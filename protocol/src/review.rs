//! A review: all that a diff shows or a promote lands, as JSON and as the lines that follow a list of changes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::files::FileKind;
use crate::{FilePath, units};

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Changed,
    Removed,
    Renamed,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct ChangeView {
    pub status: Status,
    pub path: FilePath,
    pub kind: FileKind,
    /// The path that it had before it was renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<FilePath>,
    /// False for a rename and nothing more.
    pub modified: bool,
    /// With `stat`, for all but a binary file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<LineCounts>,
    /// It is in `.git`, and can make git run a program: a hook, a setting.
    pub can_run: bool,
    /// Whether a patch holds all of it.
    pub in_patch: bool,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, ToSchema)]
pub struct LineCounts {
    pub added: usize,
    pub removed: usize,
}

/// Changes that one path stands for.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct GroupView {
    pub path: FilePath,
    pub folder: bool,
    /// How many files are added, changed or removed.
    pub files: u64,
    /// Their new sizes, added up.
    pub bytes: u64,
}

/// A git ref that is made, moved or deleted.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct GitRefView {
    /// The git directory.
    pub repository: FilePath,
    pub name: FilePath,
    /// An object's id, or the ref that it stands for.
    pub old: Option<FilePath>,
    pub new: Option<FilePath>,
    /// Those that are new, newest first. At most 200 of one repository are listed.
    pub commits: Vec<CommitView>,
    pub more_commits: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct CommitView {
    pub id: String,
    pub subject: String,
}

/// A git ref that both sides moved. It stays the target's.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct KeptRefView {
    pub repository: FilePath,
    pub name: FilePath,
    /// The new ref that has the source's commits.
    pub kept_as: FilePath,
}

/// Where the target gets something other than the source's version.
#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
pub struct Notes {
    /// Texts that are merged line by line.
    pub merged: Vec<FilePath>,
    /// Caches that both sides changed. They stay the target's.
    pub kept_caches: Vec<FilePath>,
    pub kept_refs: Vec<KeptRefView>,
    /// What `paths` and `exclude` hold back.
    pub left_out: Vec<GroupView>,
    pub machine_left_out: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    BothAdded,
    BothChanged,
    RemovedInSource,
    RemovedInTarget,
    FileAndFolder,
    FolderMoved,
    Database,
    Repository,
    Reftable,
    Machine,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct ConflictView {
    /// Empty for the machine.
    pub path: FilePath,
    #[schema(value_type = String)]
    /// `both_added`, `both_changed`, `removed_in_source`, `removed_in_target`, `file_and_folder`,
    /// `folder_moved`, `database`, `repository`, `reftable` or `machine`.
    pub reason: Reason,
    /// For a text: where the edits overlap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<OverlapView>,
}

/// Lines that both sides changed, in each side's own file.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct OverlapView {
    pub source: LineSpan,
    pub target: LineSpan,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
pub struct LineSpan {
    /// Counted from 1.
    pub first: usize,
    /// None are left where a side only removed lines.
    pub count: usize,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct DiffView {
    /// For a promote's `expect`. It covers all that would land, folded or not.
    pub id: String,
    /// The ref that the changes are measured from.
    pub against: String,
    /// Whether this is what a promote into `against` would land, and not a plain comparison.
    pub is_promote: bool,
    /// By path. A folder is listed if it is empty, was renamed, or has new attributes.
    pub changes: Vec<ChangeView>,
    /// Git's own data, and what the base's `.gitignore` files cover and git does not track.
    pub folded: Vec<GroupView>,
    /// How many files are folded.
    pub ignored: u64,
    pub git_refs: Vec<GitRefView>,
    /// Whether the ref's machine differs, if only in its memory.
    pub machine: bool,
    /// What differs in it beside the files of its root disk: `config`, `kernel`, `modules`, `disk`.
    pub machine_parts: Vec<FilePath>,
    /// By top folder, where more than three files differ; with `all`, each file.
    pub root_disk: Vec<GroupView>,
    /// What stops the promote. `changes` shows the source's side of each.
    pub conflicts: Vec<ConflictView>,
    pub notes: Notes,
}

impl ChangeView {
    /// `old/ -> new/`.
    pub fn label(&self) -> String {
        let slash = if self.kind == FileKind::Directory { "/" } else { "" };
        let from = self.from.as_ref().map(|from| format!("{from}{slash} -> ")).unwrap_or_default();
        format!("{from}{}{slash}", self.path)
    }
}

impl GroupView {
    fn describe(&self) -> String {
        let size = units::size(self.bytes);
        match self.folder {
            true => {
                format!("{}/: {}, {size}", self.path, units::count(self.files, "file", "files"))
            }
            false => format!("{}: {size}", self.path),
        }
    }
}

impl LineSpan {
    fn describe(self) -> String {
        match self.count {
            0 | 1 => format!("line {}", self.first),
            count => format!("lines {}-{}", self.first, self.first + count - 1),
        }
    }
}

impl ConflictView {
    pub fn describe(&self) -> String {
        const SHOWN: usize = 5;
        let why = match self.reason {
            Reason::BothAdded => "added on both sides",
            Reason::BothChanged => "changed on both sides",
            Reason::RemovedInSource => "removed or moved in the source, changed in the target",
            Reason::RemovedInTarget => "changed in the source, removed or moved in the target",
            Reason::FileAndFolder => "a folder on one side, a file on the other",
            Reason::FolderMoved => "moved on one side, added to on the other",
            Reason::Database => "a database that both sides changed",
            Reason::Repository => {
                "a git directory that one side removed and the other changed, which stays"
            }
            Reason::Reftable => {
                "both sides changed refs in git's reftable format, which no side can win"
            }
            Reason::Machine => return "both sides changed the machine".to_owned(),
        };
        let overlap = |lines: &OverlapView| {
            format!(
                "; {} of the source, {} of the target",
                lines.source.describe(),
                lines.target.describe()
            )
        };
        let lines: String = self.lines.iter().take(SHOWN).map(overlap).collect();
        format!("{}: {why}{lines}{}", self.path, if self.lines.len() > SHOWN { "; …" } else { "" })
    }
}

impl Notes {
    pub fn lines(&self) -> Vec<String> {
        let merged = self.merged.iter().map(|path| format!("merged line by line: {path}"));
        let caches = self.kept_caches.iter();
        let caches =
            caches.map(|path| format!("both changed the cache {path}/, so it stays the target's"));
        let refs = self.kept_refs.iter().map(|KeptRefView { repository, name, kept_as }| {
            format!(
                "{name} in {repository} stays the target's; the source's commits are on {kept_as}"
            )
        });
        let left_out = self.left_out.iter().map(|group| format!("left out {}", group.describe()));
        let machine = self.machine_left_out.then(|| "left out the machine".to_owned());
        merged.chain(caches).chain(refs).chain(left_out).chain(machine).collect()
    }
}

impl GitRefView {
    fn lines(&self) -> impl Iterator<Item = String> {
        let short = |value: &Option<FilePath>| match value {
            Some(FilePath(id)) if id.iter().all(u8::is_ascii_hexdigit) => {
                FilePath(id.iter().copied().take(10).collect()).to_string()
            }
            Some(name) => name.to_string(),
            None => "none".to_owned(),
        };
        let moved = format!(
            "{} in {}: {} -> {}",
            self.name,
            self.repository,
            short(&self.old),
            short(&self.new)
        );
        let commits = self.commits.iter().map(|CommitView { id, subject }| {
            format!("  new commit {id:.10} {}", FilePath(subject.clone().into_bytes()))
        });
        [moved]
            .into_iter()
            .chain(commits)
            .chain(self.more_commits.then(|| "  and more commits".to_owned()))
    }
}

impl DiffView {
    /// Whether it shows more than what is folded.
    pub fn lists_a_change(&self) -> bool {
        !self.changes.is_empty() || !self.git_refs.is_empty() || self.machine
    }

    /// All that `changes` does not tell, a line each.
    pub fn rest(&self) -> Vec<String> {
        let can_run = self.changes.iter().filter(|change| change.can_run);
        let mut lines = Vec::from_iter(
            can_run.map(|change| format!("can make git run a program: {}", change.label())),
        );
        lines.extend(self.git_refs.iter().flat_map(GitRefView::lines));
        lines.extend(self.folded.iter().map(|group| format!("folded {}", group.describe())));
        if self.machine {
            let parts = self.machine_parts.iter().map(|part| format!("  its {part}"));
            let files =
                self.root_disk.iter().map(|group| format!("  root disk /{}", group.describe()));
            lines.extend(
                ["the machine has changed".to_owned()].into_iter().chain(parts).chain(files),
            );
        }
        lines.extend(self.notes.lines());
        lines.extend(
            self.conflicts.iter().map(|conflict| format!("conflict: {}", conflict.describe())),
        );
        lines
    }
}
