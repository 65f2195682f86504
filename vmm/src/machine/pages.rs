//! The pages that earlier saves of a running machine have stored, so that the next need not read them back to compare.

use ramet_fs::{Files, Ino};
use twox_hash::XxHash3_128;

use super::parts::{PAGE_BYTES, store_pages};

/// A hash for each page of memory; 0 where none is known.
#[derive(Default)]
pub struct Stored(Vec<u128>);

impl Stored {
    /// As [`store_pages`]. Nothing else may change the file.
    pub fn update(
        &mut self,
        files: &Files,
        memory: Ino,
        mut offset: u64,
        pages: &[u8],
    ) -> ramet_fs::Result<()> {
        let first = usize::try_from(offset).map_err(|_| ramet_fs::Error::TooLarge)? / PAGE_BYTES;
        let hashes = Vec::from_iter(pages.chunks(PAGE_BYTES).map(XxHash3_128::oneshot));
        self.0.resize(self.0.len().max(first + hashes.len()), 0);
        let known = &mut self.0[first..][..hashes.len()];
        // A failure leaves these unknown.
        let is_same = Vec::from_iter(
            known.iter_mut().zip(&hashes).map(|(old, new)| std::mem::take(old) == *new),
        );
        let mut rest = pages;
        for run in is_same.chunk_by(|a, b| a == b) {
            let part = rest.split_off(..rest.len().min(run.len() * PAGE_BYTES)).unwrap_or_default();
            if !run[0] {
                store_pages(files, memory, offset, part)?;
            }
            offset += part.len() as u64;
        }
        known.copy_from_slice(&hashes);
        Ok(())
    }
}
