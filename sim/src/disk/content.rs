//! One file: what reads show, what the disk holds, and the writes between the two.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use ramet_store::BLOCK_BYTES;

use super::faults::Loss;

const SECTOR_BYTES: usize = 512;

/// `None` is a hole.
type Block = Option<Arc<[u8; BLOCK_BYTES]>>;

static ZEROS: LazyLock<Arc<[u8; BLOCK_BYTES]>> = LazyLock::new(|| Arc::new([0; BLOCK_BYTES]));

#[derive(Clone, Default)]
struct Image {
    blocks: Vec<Block>,
    len: usize,
}

impl Image {
    fn get(&self, index: usize) -> Block {
        self.blocks.get(index).cloned().flatten()
    }

    fn bytes(&self, index: usize) -> &[u8; BLOCK_BYTES] {
        self.blocks.get(index).and_then(Option::as_ref).unwrap_or(&ZEROS)
    }

    fn set(&mut self, index: usize, block: Block) {
        self.blocks.resize(self.blocks.len().max(index + 1), None);
        self.blocks[index] = block;
    }

    fn resize(&mut self, len: usize) {
        self.blocks.resize(len.div_ceil(BLOCK_BYTES), None);
        self.len = len;
    }
}

#[derive(Default)]
pub(super) struct Content {
    cached: Image,
    durable: Image,
    /// Each version of each block since the last sync, oldest first.
    unsynced: Vec<(usize, Block)>,
    unsynced_lens: Vec<usize>,
    /// Blocks that a failed sync marked clean: readable, but never to reach the disk.
    stranded: BTreeSet<usize>,
}

fn indexes(offset: usize, len: usize) -> std::ops::Range<usize> {
    offset / BLOCK_BYTES..(offset + len).div_ceil(BLOCK_BYTES)
}

impl Content {
    pub fn len(&self) -> usize {
        self.cached.len
    }

    pub fn allocated(&self) -> usize {
        self.cached.blocks.iter().flatten().count() * BLOCK_BYTES
    }

    /// The space that a write of this range would take.
    pub fn growth(&self, offset: usize, len: usize) -> usize {
        indexes(offset, len).filter(|index| self.cached.get(*index).is_none()).count() * BLOCK_BYTES
    }

    /// The range must lie within the file.
    pub fn read(&self, mut offset: usize, mut out: &mut [u8]) {
        while !out.is_empty() {
            let block = &self.cached.bytes(offset / BLOCK_BYTES)[offset % BLOCK_BYTES..];
            let (part, rest) = out.split_at_mut(out.len().min(block.len()));
            part.copy_from_slice(&block[..part.len()]);
            (offset, out) = (offset + part.len(), rest);
        }
    }

    fn change(&mut self, index: usize, block: Block) {
        self.cached.set(index, block.clone());
        self.stranded.remove(&index);
        self.unsynced.push((index, block));
    }

    pub fn write(&mut self, mut offset: usize, mut bytes: &[u8]) {
        self.resize(self.len().max(offset + bytes.len()));
        while !bytes.is_empty() {
            let (index, skip) = (offset / BLOCK_BYTES, offset % BLOCK_BYTES);
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - skip));
            let mut block = *self.cached.bytes(index);
            block[skip..][..part.len()].copy_from_slice(part);
            self.change(index, Some(Arc::new(block)));
            (offset, bytes) = (offset + part.len(), rest);
        }
    }

    pub fn allocate(&mut self, offset: usize, len: usize) {
        self.resize(self.len().max(offset + len));
        for index in indexes(offset, len) {
            if self.cached.get(index).is_none() {
                self.change(index, Some(ZEROS.clone()));
            }
        }
    }

    pub fn punch(&mut self, offset: usize, len: usize) {
        let end = (offset + len).min(self.len());
        for index in indexes(offset, end.saturating_sub(offset)).filter(|_| offset < end) {
            let part = offset.max(index * BLOCK_BYTES)..end.min((index + 1) * BLOCK_BYTES);
            match part.len() {
                _ if self.cached.get(index).is_none() => {}
                BLOCK_BYTES => self.change(index, None),
                len => self.write(part.start, &ZEROS[..len]),
            }
        }
    }

    pub fn resize(&mut self, len: usize) {
        if len != self.len() {
            self.punch(len, self.len().saturating_sub(len));
            self.cached.resize(len);
            self.unsynced_lens.push(len);
        }
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(index, block)| self.durable.set(index, block));
        self.unsynced_lens.clear();
        self.durable.resize(self.cached.len);
    }

    /// As Linux does: what could not be written counts as clean, so the next sync succeeds.
    pub fn fail_sync(&mut self, loss: Loss, rng: &mut Rng) {
        self.stranded.extend(self.unsynced.iter().map(|(index, _)| *index));
        self.write_back_some(loss, rng);
    }

    pub fn forget_cache(&mut self) {
        for index in std::mem::take(&mut self.stranded) {
            if self.cached.get(index).is_some() {
                self.cached.set(index, self.durable.get(index).or_else(|| Some(ZEROS.clone())));
            }
        }
    }

    pub fn lose_power(&mut self, loss: Loss, rng: &mut Rng) {
        self.write_back_some(loss, rng);
        let len = self.unsynced_lens.drain(..).rfind(|_| loss.spares(rng));
        self.durable.resize(len.unwrap_or(self.durable.len));
        self.cached = self.durable.clone();
        self.stranded.clear();
    }

    fn write_back_some(&mut self, loss: Loss, rng: &mut Rng) {
        for (index, block) in std::mem::take(&mut self.unsynced) {
            if loss.spares(rng) {
                self.durable.set(index, block);
            } else if let Some(new) =
                block.filter(|new| !Arc::ptr_eq(new, &ZEROS) && loss.tears(rng))
            {
                let mut torn = *self.durable.bytes(index);
                for (old, new) in torn.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES)) {
                    match rng.u8(..8) {
                        0 => rng.fill(old),
                        1..5 => old.copy_from_slice(new),
                        _ => {}
                    }
                }
                self.durable.set(index, Some(Arc::new(torn)));
            }
        }
    }

    /// Flips one bit in a byte that is not padding, and returns its offset.
    pub fn flip_bit(&mut self, rng: &mut Rng) -> Option<usize> {
        // Headers, which matter most, are a small part of a file, at the front of its blocks.
        let within = if rng.bool() { BLOCK_BYTES } else { 64 };
        let blocks = self.cached.blocks.len().max(1);
        let mut offsets = (0..256).map(|_| rng.usize(..blocks) * BLOCK_BYTES + rng.usize(..within));
        let offset =
            offsets.find(|at| self.cached.bytes(at / BLOCK_BYTES)[at % BLOCK_BYTES] != 0)?;
        let mut block = *self.cached.bytes(offset / BLOCK_BYTES);
        block[offset % BLOCK_BYTES] ^= 1 << rng.u8(..8);
        for image in [&mut self.cached, &mut self.durable] {
            image.set(offset / BLOCK_BYTES, Some(Arc::new(block)));
        }
        Some(offset)
    }
}
