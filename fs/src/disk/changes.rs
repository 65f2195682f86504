//! Which files differ between two versions of a root disk.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use super::root::{RootDisk, RootEntry, VISITS_MAX, too_many};
use super::trust;
use crate::{Kind, Result, path};

/// A larger file whose size and time are the same is taken to be unchanged.
const MAX_COMPARED_BYTES: u64 = 1 << 30;

/// A file of a root disk that was added, changed or removed. A folder is one only for its own sake.
#[derive(Clone, Debug, Hash)]
pub struct RootChange {
    /// From the disk's root, with no leading `/`.
    pub path: Vec<u8>,
    /// Whether it is a folder.
    pub is_folder: bool,
    /// Its new size.
    pub size: u64,
    /// Differs if the new version is changed again.
    stamp: Option<ext4_view::Metadata>,
}

impl RootDisk {
    /// It costs a listing of both disks, and reads only the files whose inodes differ.
    pub(crate) fn changes(old: Option<&Self>, new: Option<&Self>) -> Result<Vec<RootChange>> {
        let (mut changes, mut visits) = (Vec::new(), 0);
        let mut pending = vec![(Vec::new(), [old, new])];
        while let Some((folder, disks)) = pending.pop() {
            let mut entries: BTreeMap<Vec<u8>, [Option<RootEntry>; 2]> = BTreeMap::new();
            for (side, disk) in disks.into_iter().enumerate() {
                for entry in disk.map_or(Ok(Vec::new()), |disk| disk.entries(&folder))? {
                    let name = entry.name.clone();
                    entries.entry(name).or_default()[side] = Some(entry);
                }
            }
            visits += entries.len();
            if visits > VISITS_MAX {
                return Err(too_many("the entries of a listing of a root disk", VISITS_MAX));
            }
            if entries.is_empty() && disks[0].is_some() != disks[1].is_some() {
                changes.push(RootChange {
                    path: folder.clone(),
                    is_folder: true,
                    size: 0,
                    stamp: None,
                });
            }
            for (name, sides) in entries {
                let path = path::join(&folder, &name);
                let is_folder =
                    |side: usize| sides[side].as_ref().map(|e| e.kind == Kind::Directory);
                let is_changed = match (&sides, old.zip(new)) {
                    ([Some(a), Some(b)], Some((old, new))) => differs(&path, (old, a), (new, b))?,
                    ([None, Some(_)], Some((_, new)))
                        if name == trust::JAVA_LINK.0.as_bytes()
                            && new
                                .read_link(&path)
                                .is_ok_and(|to| to == trust::JAVA_LINK.1.as_bytes()) =>
                    {
                        false
                    }
                    _ => is_folder(0).or(is_folder(1)) == Some(false),
                };
                if is_changed {
                    let is_folder = is_folder(1) == Some(true);
                    let size =
                        sides[1].as_ref().filter(|_| !is_folder).map_or(0, |entry| entry.size);
                    let stamp = sides[1].as_ref().map(|entry| entry.stamp.clone());
                    changes.push(RootChange { path: path.clone(), is_folder, size, stamp });
                }
                let below =
                    [0, 1].map(|side| disks[side].filter(|_| is_folder(side) == Some(true)));
                pending.extend(below.iter().any(Option::is_some).then_some((path, below)));
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }
}

/// A new time alone is no change, but it is what tells that a file must be read.
fn differs(
    path: &[u8],
    (old, a): (&RootDisk, &RootEntry),
    (new, b): (&RootDisk, &RootEntry),
) -> Result<bool> {
    let plain = |entry: &RootEntry| (entry.kind, entry.mode, entry.uid, entry.gid);
    match a.kind {
        _ if a.stamp == b.stamp => return Ok(false),
        _ if plain(a) != plain(b) => return Ok(true),
        Kind::Symlink => return Ok(old.read_link(path)? != new.read_link(path)?),
        Kind::File
            if trust::BUNDLES.iter().any(|bundle| bundle.as_bytes() == path)
                && let [Some(old), Some(new)] =
                    [old, new].map(|disk| disk.text(path, trust::BUNDLE_BYTES_MAX)) =>
        {
            return Ok(trust::without_ours(&old) != trust::without_ours(&new));
        }
        Kind::File if a.size != b.size => return Ok(true),
        Kind::File if a.size > MAX_COMPARED_BYTES => return Ok(a.mtime != b.mtime),
        Kind::File => {}
        _ => return Ok(false),
    }
    let (mut old, mut new) =
        (BufReader::new(old.reader(path, 0)?), BufReader::new(new.reader(path, 0)?));
    loop {
        let (Ok(a), Ok(b)) = (old.fill_buf(), new.fill_buf()) else { return Ok(true) };
        let len = a.len().min(b.len());
        if len == 0 || a[..len] != b[..len] {
            return Ok(a != b);
        }
        old.consume(len);
        new.consume(len);
    }
}
