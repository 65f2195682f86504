//! A diff in git's format, and the lines that it adds and removes.
//!
//! The format knows files, symbolic links and the executable bit. All else is left out, and so is
//! `.git`, which `git apply` refuses to touch.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use ramet_store::Error as StoreError;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::compare::Item;
use super::{Change, Diff, Located, binary};
use crate::{Kind, Result, Tree, path};

/// A larger file is treated as binary, and streamed.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// Git takes no larger patch. A sparse file, whose every zero would be hashed, can be a million times that.
const MAX_FILE_BYTES: u64 = 1 << 30;
const CONTEXT_LINES: usize = 3;
/// After so long on one file, the search settles for a diff that is right but not the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// How many lines a change adds to a text, and how many it removes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "described on the type")]
pub struct Lines {
    pub added: usize,
    pub removed: usize,
}

/// One side of a change, as git sees it.
pub(super) struct Blob<'a> {
    path: &'a [u8],
    item: Item<'a>,
}

impl<'a> Blob<'a> {
    fn new(tree: &'a Tree, side: Option<&'a Located>) -> Result<Option<Self>> {
        let side = side.filter(|side| matches!(side.node.kind, Kind::File | Kind::Symlink));
        side.map(|side| Ok(Self { path: &side.path, item: Item::new(tree, side.node.ino)? }))
            .transpose()
    }

    fn mode(&self) -> &'static str {
        match self.item.inode.kind {
            Kind::Symlink => "120000",
            _ if self.item.inode.mode & 0o100 != 0 => "100755",
            _ => "100644",
        }
    }

    pub fn size(&self) -> u64 {
        self.item.inode.size
    }

    pub fn reader(&self) -> impl Read + use<> {
        self.item.tree.reader(self.item.ino, 0..self.size())
    }

    /// None if it is binary.
    fn text(&self) -> Result<Option<Vec<u8>>> {
        let Item { tree, ino, inode } = &self.item;
        Ok(match inode.kind {
            Kind::Symlink => Some(tree.read_link(*ino)?),
            _ if inode.size > MAX_TEXT_BYTES as u64 => None,
            _ => Some(tree.read(*ino, 0, MAX_TEXT_BYTES)?).filter(|text| !text.contains(&0)),
        })
    }
}

/// The text of both sides, of which an absent one is empty; none if either is binary.
fn texts(old: Option<&Blob>, new: Option<&Blob>) -> Result<Option<[Vec<u8>; 2]>> {
    let text = |blob: Option<&Blob>| blob.map_or(Ok(Some(Vec::new())), Blob::text);
    let Some(old) = text(old)? else { return Ok(None) };
    Ok(text(new)?.map(|new| [old, new]))
}

struct Comparison<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    steps: Vec<DiffOp>,
}

impl<'a> Comparison<'a> {
    fn new(texts: &'a [Vec<u8>; 2]) -> Self {
        let lines = |text: &'a Vec<u8>| text.split_inclusive(|byte| *byte == b'\n').collect();
        let [old, new]: [Vec<&[u8]>; 2] = texts.each_ref().map(lines);
        let deadline = Some(Instant::now() + SEARCH_TIME);
        let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Self { old, new, steps }
    }

    fn write_hunks(self, out: &mut dyn Write) -> io::Result<()> {
        // A hunk's place in the new text follows from the hunks before it.
        let (mut old_reached, mut new_reached) = (0, 0);
        for hunk in group_diff_ops(self.steps, CONTEXT_LINES) {
            let count = |range: fn(&DiffOp) -> Range<usize>| -> usize {
                hunk.iter().map(|step| range(step).len()).sum()
            };
            let (old_count, new_count) = (count(DiffOp::old_range), count(DiffOp::new_range));
            let old_lines = hunk.iter().map(DiffOp::old_range).find(|range| !range.is_empty());
            let old_start = old_lines.map_or(0, |range| range.start);
            let new_start = new_reached + old_start - old_reached;
            (old_reached, new_reached) = (old_start + old_count, new_start + new_count);
            let span = |start, count| format!("{},{count}", start + usize::from(count > 0));
            writeln!(out, "@@ -{} +{} @@", span(old_start, old_count), span(new_start, new_count))?;
            for step in hunk {
                if step.tag() == DiffTag::Equal {
                    write_lines(out, b' ', &self.old[step.old_range()])?;
                } else {
                    write_lines(out, b'-', &self.old[step.old_range()])?;
                    write_lines(out, b'+', &self.new[step.new_range()])?;
                }
            }
        }
        Ok(())
    }
}

fn write_lines(out: &mut dyn Write, sign: u8, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        out.write_all(&[sign])?;
        out.write_all(line)?;
        if !line.ends_with(b"\n") {
            out.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}

impl Diff {
    fn blobs<'a>(&'a self, change: &'a Change) -> Result<[Option<Blob<'a>>; 2]> {
        Ok([Blob::new(&self.old, change.old.as_ref())?, Blob::new(&self.new, change.new.as_ref())?])
    }

    /// What one of its changes does to a text; none for a binary file.
    pub fn lines(&self, change: &Change) -> Result<Option<Lines>> {
        let mut lines = Lines::default();
        if change.is_modified {
            let [old, new] = self.blobs(change)?;
            let Some(texts) = texts(old.as_ref(), new.as_ref())? else { return Ok(None) };
            for step in Comparison::new(&texts).steps {
                if step.tag() != DiffTag::Equal {
                    lines.removed += step.old_range().len();
                    lines.added += step.new_range().len();
                }
            }
        }
        Ok(Some(lines))
    }

    fn patched_blobs<'a>(&'a self, change: &'a Change) -> Result<[Option<Blob<'a>>; 2]> {
        let is_outside_git = |blob: &Blob| path::names(blob.path).all(|name| name != b".git");
        Ok(self.blobs(change)?.map(|blob| blob.filter(is_outside_git)))
    }

    /// Fails if a file is too large for a patch.
    pub fn check_patch(&self) -> Result<()> {
        for change in self.changes.iter().filter(|change| change.is_modified) {
            let blobs = self.patched_blobs(change)?;
            if let Some(blob) = blobs.iter().flatten().find(|blob| blob.size() > MAX_FILE_BYTES) {
                let why =
                    format!("{} is over 1 GiB, too large for a patch", path::display(blob.path));
                return Err(StoreError::refused(why, "leave it out with --exclude").into());
            }
        }
        Ok(())
    }

    /// Writes a patch that `git apply` turns the old tree into the new one with.
    pub fn write_patch(&self, out: &mut dyn Write) -> io::Result<()> {
        for change in &self.changes {
            match self.patched_blobs(change)? {
                [Some(old), Some(new)] if old.item.inode.kind != new.item.inode.kind => {
                    write_file(out, Some(&old), None)?;
                    write_file(out, None, Some(&new))?;
                }
                [old, new] => write_file(out, old.as_ref(), new.as_ref())?,
            }
        }
        Ok(())
    }
}

/// A path as a patch has it. Quotes keep a space from being taken for the path's end.
fn label(prefix: &str, blob: &Blob) -> String {
    let path = [prefix.as_bytes(), blob.path].concat();
    if path.contains(&b' ') { path::quoted(&path) } else { path::display(&path) }
}

fn write_file(out: &mut dyn Write, old: Option<&Blob>, new: Option<&Blob>) -> io::Result<()> {
    let Some((a, b)) = old.or(new).zip(new.or(old)) else { return Ok(()) };
    let (mut header, mut has_same_content) = (String::new(), false);
    match (old, new) {
        (None, _) => header += &format!("new file mode {}\n", b.mode()),
        (_, None) => header += &format!("deleted file mode {}\n", a.mode()),
        _ => has_same_content = a.item.has_same_content(&b.item)?,
    }
    if a.mode() != b.mode() {
        header += &format!("old mode {}\nnew mode {}\n", a.mode(), b.mode());
    }
    if a.path != b.path {
        header += &format!("rename from {}\nrename to {}\n", label("", a), label("", b));
    }
    if header.is_empty() && has_same_content {
        return Ok(());
    }
    write!(out, "diff --git {} {}\n{header}", label("a/", a), label("b/", b))?;
    if has_same_content {
        return Ok(());
    }
    let Some(texts) = texts(old, new)? else { return binary::write(out, old, new) };
    if texts.iter().all(Vec::is_empty) {
        return Ok(());
    }
    let name = |prefix, blob: Option<&Blob>| blob.map_or("/dev/null".into(), |b| label(prefix, b));
    writeln!(out, "--- {}\n+++ {}", name("a/", old), name("b/", new))?;
    Comparison::new(&texts).write_hunks(out)
}
