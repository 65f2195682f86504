//! A diff in git's format, and the lines that it adds and removes.
//!
//! The format knows files, symbolic links and the executable bit. All else is left out. `git apply`
//! refuses to touch `.git`, so what can run from there is written as comments.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use ramet_store::Error as StoreError;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::compare::Item;
use super::effect::TARGET;
use super::{Change, Diff, Located, binary};
use crate::git::Part;
use crate::{Inode, Kind, Result, path};

/// A larger file is treated as binary: it is streamed, and never merged.
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;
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

/// One side of a change, for a person to look at.
pub struct Content {
    /// Its kind, mode and owner.
    pub inode: Inode,
    /// Its extended attributes, each a name and a value.
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
    /// Of a file's bytes, or of a link's target.
    pub size: u64,
    /// Those, unless they are too many.
    pub bytes: Option<Vec<u8>>,
}

/// One side of a change, as git sees it.
pub(super) struct Blob<'a> {
    path: Vec<u8>,
    item: Item<'a>,
    /// Stands in for the item's own content.
    merged: Option<&'a [u8]>,
}

impl<'a> Blob<'a> {
    fn has_same_content(&self, other: &Self) -> Result<bool> {
        match self.merged.or(other.merged) {
            Some(_) => Ok(self.text()? == other.text()?),
            None => self.item.has_same_content(&other.item),
        }
    }

    fn mode(&self) -> &'static str {
        match self.item.inode.kind {
            Kind::Symlink => "120000",
            _ if self.item.inode.mode & 0o100 != 0 => "100755",
            _ => "100644",
        }
    }

    pub fn size(&self) -> u64 {
        self.merged.map_or(self.item.inode.size, |bytes| bytes.len() as u64)
    }

    pub fn reader(&self) -> Box<dyn Read + 'a> {
        match self.merged {
            Some(bytes) => Box::new(bytes),
            None => Box::new(self.item.tree.reader(self.item.ino, 0..self.size())),
        }
    }

    /// None if it is binary.
    fn text(&self) -> Result<Option<Vec<u8>>> {
        match (self.merged, self.item.inode.kind) {
            (Some(bytes), _) => Ok(Some(bytes.into())),
            (_, Kind::Symlink) => self.item.tree.read_link(self.item.ino).map(Some),
            _ => self.item.text(),
        }
    }
}

/// The text of both sides, of which an absent one is empty; none if either is binary.
fn texts(old: Option<&Blob>, new: Option<&Blob>) -> Result<Option<[Vec<u8>; 2]>> {
    let text = |blob: Option<&Blob>| blob.map_or(Ok(Some(Vec::new())), Blob::text);
    let Some(old) = text(old)? else { return Ok(None) };
    Ok(text(new)?.map(|new| [old, new]))
}

/// Each line with its end.
pub(crate) fn split_lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// The steps that turn the old lines into the new ones.
pub(crate) fn compare_lines(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + SEARCH_TIME))
}

struct Comparison<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    steps: Vec<DiffOp>,
}

impl<'a> Comparison<'a> {
    fn new(texts: &'a [Vec<u8>; 2]) -> Self {
        let [old, new] = texts.each_ref().map(|text| split_lines(text));
        let steps = compare_lines(&old, &new);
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
    fn blobs(&self, change: &Change) -> Result<[Option<Blob<'_>>; 2]> {
        let blob = |side: Option<Located>, is_new: bool| {
            let side = side.filter(|side| matches!(side.node.kind, Kind::File | Kind::Symlink));
            let Some(side) = side else { return Ok::<_, crate::Error>(None) };
            let (item, merged) = match is_new {
                true => (self.effect.result_item(side.place)?, self.merged(change)),
                false => (self.effect.item(side.place, TARGET)?, None),
            };
            let merged = merged.map(|bytes| &bytes[..]);
            Ok(item.map(|item| Blob { path: self.path(side), item, merged }))
        };
        Ok([blob(change.old, false)?, blob(change.new, true)?])
    }

    /// The old side of a change and the new, each with its content if that has at most `limit` bytes.
    pub fn sides(&self, change: &Change, limit: u64) -> Result<[Option<Content>; 2]> {
        let side = |blob: Option<Blob>, located: Option<Located>, is_new: bool| {
            let Some(located) = located else { return Ok::<_, crate::Error>(None) };
            let item = if is_new {
                self.effect.result_item(located.place)?
            } else {
                self.effect.item(located.place, TARGET)?
            };
            let Some(item) = item else { return Ok(None) };
            let size = blob.as_ref().map_or(0, Blob::size);
            let bytes = match blob.filter(|_| size <= limit) {
                Some(blob) if blob.merged.is_none() && item.inode.kind == Kind::File => {
                    Some(item.tree.read(item.ino, 0, usize::try_from(size).unwrap_or_default())?)
                }
                Some(blob) => blob.text()?,
                None => None,
            };
            Ok(Some(Content { attributes: item.xattrs()?, inode: item.inode, size, bytes }))
        };
        let [old, new] = self.blobs(change)?;
        Ok([side(old, change.old, false)?, side(new, change.new, true)?])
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

    fn is_in_git(&self, side: Option<Located>) -> bool {
        side.is_some_and(|side| self.effect.parts[side.place] != Part::Outside)
    }

    /// The sides of a change that lie outside `.git`, or else those inside that can run.
    fn patched_blobs(&self, change: &Change, in_git: bool) -> Result<[Option<Blob<'_>>; 2]> {
        let keep = |side: Option<Located>| {
            let wanted = if in_git { Part::Setting } else { Part::Outside };
            side.filter(|side| self.effect.parts[side.place] == wanted)
        };
        self.blobs(&Change { old: keep(change.old), new: keep(change.new), ..*change })
    }

    /// Whether `git apply` would make all of a change.
    pub fn is_in_patch(&self, change: &Change) -> Result<bool> {
        if self.is_in_git(change.old) || self.is_in_git(change.new) {
            return Ok(false);
        }
        if change.subject().node.is_directory() {
            return Ok(change.is_implied || !change.is_modified);
        }
        let [old, new] = self.blobs(change)?;
        if (old.is_some(), new.is_some()) != (change.old.is_some(), change.new.is_some()) {
            return Ok(false);
        }
        let Some(Blob { item: new, .. }) = new else { return Ok(true) };
        // All that git does not keep: the owner, extended attributes, and most of the mode.
        let rest = |item: &Item| -> Result<_> {
            Ok((item.inode.mode & !0o111, item.inode.uid, item.inode.gid, item.xattrs()?))
        };
        Ok(match old.filter(|old| old.item.inode.kind == new.inode.kind) {
            Some(Blob { item: old, .. }) => {
                let flipped = old.inode.mode ^ new.inode.mode;
                rest(&old)? == rest(&new)? && (flipped == 0 || flipped & 0o100 != 0)
            }
            None => new.inode.mode & 0o7000 == 0 && new.xattrs()?.is_empty(),
        })
    }

    /// Fails if a file is too large for a patch.
    pub fn check_patch(&self) -> Result<()> {
        for change in self.changes.iter().filter(|change| change.is_modified) {
            let blobs = [self.patched_blobs(change, false)?, self.patched_blobs(change, true)?];
            if let Some(blob) =
                blobs.iter().flatten().flatten().find(|blob| blob.size() > MAX_FILE_BYTES)
            {
                let why =
                    format!("{} is over 1 GiB, too large for a patch", path::display(&blob.path));
                return Err(StoreError::refused(why, "leave it out with --exclude").into());
            }
        }
        Ok(())
    }

    /// Writes a patch that `git apply` turns the old tree into the new one with.
    pub fn write_patch(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_files(&mut Comments { out, is_mid_line: false }, true, true)?;
        self.write_files(out, false, true)
    }

    /// As [`Self::write_patch`], with a binary file only named.
    pub fn write_texts(&self, out: &mut dyn Write) -> io::Result<()> {
        [true, false].into_iter().try_for_each(|in_git| self.write_files(out, in_git, false))
    }

    fn write_files(&self, out: &mut dyn Write, in_git: bool, with_binary: bool) -> io::Result<()> {
        for change in &self.changes {
            match self.patched_blobs(change, in_git)? {
                [Some(old), Some(new)] if old.item.inode.kind != new.item.inode.kind => {
                    write_file(out, Some(&old), None, with_binary)?;
                    write_file(out, None, Some(&new), with_binary)?;
                }
                [old, new] => write_file(out, old.as_ref(), new.as_ref(), with_binary)?,
            }
        }
        Ok(())
    }
}

/// Begins each line with `# `, so that `git apply` passes over it.
struct Comments<'a> {
    out: &'a mut dyn Write,
    is_mid_line: bool,
}

impl Write for Comments<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for line in split_lines(bytes) {
            self.out.write_all(if self.is_mid_line { b"" } else { b"# " })?;
            self.out.write_all(line)?;
            self.is_mid_line = !line.ends_with(b"\n");
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A path as a patch has it. Quotes keep a space from being taken for the path's end.
fn label(prefix: &str, blob: &Blob) -> String {
    let path = [prefix.as_bytes(), &blob.path].concat();
    if path.contains(&b' ') { path::quoted(&path) } else { path::display(&path) }
}

fn write_file(
    out: &mut dyn Write,
    old: Option<&Blob>,
    new: Option<&Blob>,
    with_binary: bool,
) -> io::Result<()> {
    let Some((a, b)) = old.or(new).zip(new.or(old)) else { return Ok(()) };
    let (mut header, mut has_same_content) = (String::new(), false);
    match (old, new) {
        (None, _) => header += &format!("new file mode {}\n", b.mode()),
        (_, None) => header += &format!("deleted file mode {}\n", a.mode()),
        _ => has_same_content = a.has_same_content(b)?,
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
    let Some(texts) = texts(old, new)? else {
        return if with_binary {
            binary::write(out, old, new)
        } else {
            writeln!(out, "Binary files differ")
        };
    };
    if texts.iter().all(Vec::is_empty) {
        return Ok(());
    }
    let name = |prefix, blob: Option<&Blob>| blob.map_or("/dev/null".into(), |b| label(prefix, b));
    writeln!(out, "--- {}\n+++ {}", name("a/", old), name("b/", new))?;
    Comparison::new(&texts).write_hunks(out)
}
