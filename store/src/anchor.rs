//! The anchor: where recovery starts.
//!
//! - Two slots alternate, so a torn write leaves the older one whole.
//! - A slot is written only after everything that it names is synced.
//! - Either slot leads to the same state: the older one just replays more log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::address::{Address, BLOCK, BLOCK_BYTES};
use crate::codec::{Reader, Writer, seal, unseal};
use crate::host::{Disk, DiskFile, publish};
use crate::tree::StoredRoot;
use crate::{Error, Result};

const FILE_NAME: &str = "anchor";
const MAGIC: [u8; 8] = *b"RAMETANC";
/// The version of everything in a volume's directory.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// Additions to the format, one bit each, by what a release that lacks one must do. None is defined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub ignorable: u64,
    pub read_only: u64,
    pub required: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub features: Features,
    /// Counts the writes of the anchor; its low bit picks the slot.
    pub generation: u64,
    /// The first group whose records the catalog does not reflect.
    pub replay: Address,
    /// The tree of refs and properties, in two copies that share no node.
    pub catalogs: [Option<StoredRoot>; 2],
    pub next_number: u64,
    pub next_ref: u64,
}

impl Anchor {
    /// The anchor of a volume with no refs, whose log begins at `replay`.
    pub fn first(replay: Address) -> Self {
        let features = Features::default();
        Self { features, generation: 0, replay, catalogs: [None; 2], next_number: 0, next_ref: 0 }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Features { ignorable, read_only, required } = self.features;
        let mut out = Vec::new();
        out.raw(&MAGIC).u32(FORMAT_VERSION).u64(ignorable).u64(read_only).u64(required);
        self.replay.encode(out.u64(self.generation)).u64(self.next_number).u64(self.next_ref);
        for catalog in self.catalogs {
            out.option(catalog, |out, root| root.encode(out));
        }
        out.resize(BLOCK_BYTES - 16, 0);
        seal(out)
    }

    /// `None` is a slot that is torn or damaged.
    pub fn decode(slot: &[u8]) -> Result<Option<Self>> {
        let Some(content) = unseal(slot) else { return Ok(None) };
        let mut input = Reader::new(content, "the anchor");
        let (magic, version) = (input.array()?, input.u32()?);
        input.require(magic == MAGIC)?;
        if version != FORMAT_VERSION {
            return Err(Error::Unsupported(format!("a volume of format version {version}")));
        }
        let features =
            Features { ignorable: input.u64()?, read_only: input.u64()?, required: input.u64()? };
        if features.required != 0 {
            let bits = features.required;
            return Err(Error::Unsupported(format!("a volume that uses features {bits:#x}")));
        }
        Ok(Some(Self {
            features,
            generation: input.u64()?,
            replay: Address::decode(&mut input)?,
            next_number: input.u64()?,
            next_ref: input.u64()?,
            catalogs: [input.option(StoredRoot::decode)?, input.option(StoredRoot::decode)?],
        }))
    }
}

pub(crate) struct AnchorFile {
    path: PathBuf,
    /// None while the volume rests.
    file: Option<Arc<dyn DiskFile>>,
    newest: Anchor,
}

impl AnchorFile {
    pub fn create(disk: &dyn Disk, directory: &Path, replay: Address) -> Result<()> {
        let slots = Anchor::first(replay).encode().repeat(2);
        publish(disk, directory, FILE_NAME, |file| Ok(file.write_at(0, &slots)?)).map(drop)
    }

    pub fn open(disk: &dyn Disk, directory: &Path) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let file = disk.open(&path)?;
        // A killed daemon may have left the newer slot in the kernel's cache alone.
        file.sync()?;
        let slots = read_slots(&*file)?;
        let newest = slots.iter().flatten().max_by_key(|slot| slot.generation).cloned();
        let newest =
            newest.ok_or_else(|| Error::damaged("both slots of the anchor are unreadable"))?;
        let mut anchor = Self { path, file: Some(file), newest };
        // A slot that a crash tore would leave the other as the only copy until the next flush.
        anchor.rewrite_bad(&slots)?;
        Ok(anchor)
    }

    pub fn newest(&self) -> &Anchor {
        &self.newest
    }

    /// Lets go of the file. False if it had done so already.
    pub fn rest(&mut self) -> bool {
        self.file.take().is_some()
    }

    /// Must come before a repair or a write. Its failure changes nothing.
    pub fn wake(&mut self, disk: &dyn Disk) -> Result<()> {
        if self.file.is_none() {
            self.file = Some(disk.open(&self.path)?);
        }
        Ok(())
    }

    fn file(&self) -> Result<&dyn DiskFile> {
        self.file.as_deref().ok_or(Error::Gone)
    }

    /// Reads the slots from the disk, and writes each bad one again. Returns how many there were.
    pub fn repair(&mut self) -> Result<usize> {
        self.rewrite_bad(&read_slots(self.file()?)?)
    }

    fn rewrite_bad(&mut self, slots: &Slots) -> Result<usize> {
        let bad: Vec<u64> =
            (0..).zip(slots).filter(|(_, slot)| slot.is_none()).map(|(index, _)| index).collect();
        for index in &bad {
            // The sound slot must not be the one that is written over.
            if self.newest.generation % 2 == *index {
                self.newest.generation = self.newest.generation.wrapping_add(1);
            }
            self.write(self.newest.clone())?;
        }
        Ok(bad.len())
    }

    /// Writes over the older slot.
    pub fn write(&mut self, mut anchor: Anchor) -> Result<()> {
        anchor.generation = self.newest.generation.wrapping_add(1);
        self.file()?.write_at(anchor.generation % 2 * u64::from(BLOCK), &anchor.encode())?;
        self.file()?.sync()?;
        self.newest = anchor;
        Ok(())
    }
}

/// `None` is a slot that is torn or damaged.
type Slots = [Option<Anchor>; 2];

/// Reads what the disk holds, and not the kernel's cache.
fn read_slots(file: &dyn DiskFile) -> Result<Slots> {
    file.forget_cache()?;
    let mut slots = vec![0; 2 * BLOCK_BYTES];
    file.read_at(0, &mut slots)?;
    let (first, second) = slots.split_at(BLOCK_BYTES);
    Ok([Anchor::decode(first)?, Anchor::decode(second)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::SegmentId;
    use crate::host::LocalDisk;

    #[test]
    fn a_torn_slot_is_mended_before_the_other_is_damaged() {
        let replay = SegmentId { number: 1, writer: 2 }.at(BLOCK);
        for order in [[0, BLOCK], [BLOCK, 0]] {
            let directory = tempfile::tempdir().unwrap();
            AnchorFile::create(&LocalDisk, directory.path(), replay).unwrap();
            let file = LocalDisk.open(&directory.path().join(FILE_NAME)).unwrap();
            for offset in order {
                file.write_at(offset.into(), b"torn").unwrap();
                let anchor = AnchorFile::open(&LocalDisk, directory.path()).unwrap();
                assert_eq!(anchor.newest().replay, replay);
            }
        }
    }
}
