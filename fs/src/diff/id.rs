//! The id of a diff: a hash of all that it would land, whether or not that is folded.
//!
//! A file is told by the unique version of its data, so none is read. Times do not count.

use std::hash::{Hash, Hasher};

use super::Diff;
use super::compare::Item;
use super::effect::{Choice, SOURCE, TARGET};
use crate::git::Part;
use crate::{Kind, Result};

struct Digest(blake3::Hasher);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(self.0.finalize().as_bytes().as_chunks().0[0])
    }
}

impl Digest {
    fn item(&mut self, item: Option<Item>) -> Result<()> {
        item.is_some().hash(self);
        let Some(item) = item else { return Ok(()) };
        let inode = &item.inode;
        (inode.kind, inode.mode, inode.uid, inode.gid, inode.device).hash(self);
        (item.xattrs()?, item.tree.object_metadata(item.ino)?).hash(self);
        match inode.kind {
            Kind::File => inode.version.hash(self),
            Kind::Symlink => item.tree.read_link(item.ino)?.hash(self),
            _ => {}
        }
        Ok(())
    }
}

impl Diff {
    /// The same for two diffs only if they land the same, in place of the same.
    pub fn id(&self) -> Result<String> {
        let (effect, mut digest) = (&self.effect, Digest(blake3::Hasher::new()));
        // Each path is hashed from its folder's hash, so that depth costs nothing.
        let mut paths: Vec<[u8; 32]> = Vec::with_capacity(effect.places.len());
        for (index, place) in effect.places.iter().enumerate() {
            let folder = paths.get(place.parent).unwrap_or(&[0; 32]);
            paths.push(blake3::keyed_hash(folder, place.name()).into());
            // Git's data counts by what the source offers and by the moves of refs. How that is
            // stored depends on whether the target has run as much as `git status`.
            if effect.parts[index] == Part::Data {
                if effect.selected[index] && effect.is_touched(index, SOURCE)? {
                    paths[index].hash(&mut digest);
                    digest.item(effect.item(index, SOURCE)?)?;
                }
            } else if self.differs[index] {
                paths[index].hash(&mut digest);
                digest.item(effect.item(index, TARGET)?)?;
                digest.item(effect.result_item(index)?)?;
                if let Choice::Written { bytes, .. } = &effect.choices[index] {
                    bytes.hash(&mut digest);
                }
            }
        }
        for moved in &self.refs {
            (&moved.repository, &moved.name, &moved.old, &moved.new).hash(&mut digest);
        }
        if let Some(machine) = &self.machine {
            // Even with neither, its processes would land.
            (&machine.parts, &machine.files).hash(&mut digest);
        }
        Ok(digest.0.finalize().to_hex()[..32].to_owned())
    }
}
