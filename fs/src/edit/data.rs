//! Changing what a file holds. None of it reads any data: old extents are cut, never rewritten.

use std::ops::Range;

use ramet_store::{BLOCK_BYTES, Data, ForeignObject, MAX_EXTENT_BYTES};

use super::Edit;
use crate::keys::Key;
use crate::tree::{Placed, distance};
use crate::view::Change;
use crate::{Error, Ino, Inode, MAX_FILE_BYTES, Result, Tree, Version};

/// Bounds the record of one call of [`Edit::copy`].
const MAX_SHARED_EXTENTS: usize = 512;

/// The range of `len` bytes at `offset`, if a file can be that large.
fn span(offset: u64, len: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(len).filter(|end| *end <= MAX_FILE_BYTES);
    Ok(offset..end.ok_or(Error::TooLarge)?)
}

/// The parts of `data` to store, each small enough for an extent: all but the whole blocks of
/// zeros, counted on the grid of a file in which `data` begins at `offset`.
fn runs(offset: u64, data: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut start = 0;
    let mut end = distance(offset, (offset + 1).next_multiple_of(BLOCK_BYTES as u64));
    while start < data.len() {
        end = end.min(data.len());
        match runs.last_mut() {
            _ if data[start..end] == [0; BLOCK_BYTES] => {}
            Some(run) if run.end == start && end - run.start <= MAX_EXTENT_BYTES => run.end = end,
            _ => runs.push(start..end),
        }
        (start, end) = (end, end + BLOCK_BYTES);
    }
    runs
}

impl Edit<'_> {
    /// Writes into a file, which grows as needed.
    pub fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<()> {
        let range = span(offset, data.len() as u64)?;
        if data.is_empty() {
            return self.tree().file(ino).map(drop);
        }
        self.change_data(ino, range.clone(), |edit, inode| {
            edit.clear(ino, inode, range.clone())?;
            for run in runs(offset, data) {
                let (start, bytes) = (offset + run.start as u64, &data[run]);
                if start != inode.size || !edit.continue_last_extent(ino, start, bytes)? {
                    let extent = Data::Own(edit.transaction.write(bytes)?);
                    edit.put_extent(ino, &Placed { start, extent })?;
                }
            }
            inode.size = inode.size.max(range.end);
            Ok(())
        })
    }

    /// Sets a file's length; what it gains is a hole.
    pub fn truncate(&mut self, ino: Ino, size: u64) -> Result<()> {
        span(size, 0)?;
        self.change_data(ino, 0..u64::MAX, |edit, inode| {
            edit.clear(ino, inode, size..inode.size)?;
            inode.size = size;
            Ok(())
        })
    }

    /// Turns a range of a file into a hole. The length stays.
    pub fn punch(&mut self, ino: Ino, offset: u64, len: u64) -> Result<()> {
        let range = offset..offset.saturating_add(len);
        self.change_data(ino, range.clone(), |edit, inode| edit.clear(ino, inode, range))
    }

    /// Copies from a range that lies within a file, as much as suits one record, and returns how
    /// much. Within a volume it shares extents and moves no data.
    pub fn copy(
        &mut self,
        source: &Tree,
        from: Ino,
        range: Range<u64>,
        to: Ino,
        offset: u64,
    ) -> Result<u64> {
        if !source.0.is_sibling(&self.transaction) {
            let data = source.read(
                from,
                range.start,
                distance(range.start, range.end).min(MAX_EXTENT_BYTES),
            )?;
            return self.write(to, offset, &data).map(|()| data.len() as u64);
        }
        let extents = source
            .extents_in(from, range.clone())
            .take(MAX_SHARED_EXTENTS)
            .collect::<Result<Vec<_>>>()?;
        let end = extents.get(MAX_SHARED_EXTENTS - 1).map_or(range.end, Placed::end);
        let target = span(offset, end.saturating_sub(range.start))?;
        self.change_data(to, target.clone(), |edit, inode| {
            edit.clear(to, inode, target.clone())?;
            for placed in extents {
                edit.put_extent(
                    to,
                    &Placed { start: placed.start - range.start + offset, ..placed },
                )?;
            }
            inode.size = inode.size.max(target.end);
            Ok(())
        })?;
        Ok(target.end - target.start)
    }

    /// Makes an empty file show an object of the upstream bucket.
    pub(crate) fn show_object(&mut self, ino: Ino, object: &ForeignObject) -> Result<()> {
        self.change_data(ino, span(0, object.size)?, |edit, inode| {
            inode.size = object.size;
            let whole = object.data().map(|extent| Placed { start: 0, extent });
            whole.map_or(Ok(()), |whole| edit.put_extent(ino, &whole))
        })
    }

    fn change_data(
        &mut self,
        ino: Ino,
        range: Range<u64>,
        change: impl FnOnce(&mut Self, &mut Inode) -> Result<()>,
    ) -> Result<()> {
        let mut inode = self.tree().file(ino)?;
        self.files.check_claim(ino)?;
        let (data_bytes, size) = (self.transaction.data_bytes(), inode.size);
        change(self, &mut inode)?;
        inode.allocated =
            (inode.allocated + self.transaction.data_bytes()).saturating_sub(data_bytes);
        (inode.mtime, inode.ctime) = (self.now, self.now);
        inode.version = Version::next(self.files.volume());
        self.changes.push(Change::Data(ino, range.start.min(size)..range.end));
        self.put_inode(ino, &inode)
    }

    fn put_extent(&mut self, ino: Ino, placed: &Placed) -> Result<()> {
        Ok(self.transaction.put_data(&Key::extent(ino, placed.end()), &placed.extent)?)
    }

    /// Appends `bytes` by growing the extent that ends at `end`, if the log allows that.
    fn continue_last_extent(&mut self, ino: Ino, end: u64, bytes: &[u8]) -> Result<bool> {
        let key = Key::extent(ino, end);
        let Some(last) = (end > 0).then(|| self.transaction.get(&key)).transpose()?.flatten()
        else {
            return Ok(false);
        };
        let Data::Own(extent) = last.data()? else { return Ok(false) };
        let Some(grown) = self.transaction.continue_extent(&extent, bytes) else {
            return Ok(false);
        };
        drop(last);
        self.transaction.put_extent(&Key::extent(ino, end + bytes.len() as u64), &grown)?;
        self.transaction.delete(&key)?;
        Ok(true)
    }

    /// Removes all data in `range`, and keeps the parts of extents that stick out of it.
    fn clear(&mut self, ino: Ino, inode: &Inode, range: Range<u64>) -> Result<()> {
        let range = range.start..range.end.min(inode.size);
        let first_after = |offset| {
            let next = self.tree().extents(ino, offset).next().transpose()?;
            Ok::<_, Error>(next.filter(|placed| placed.start < range.end))
        };
        let Some(first) =
            (!range.is_empty()).then(|| first_after(range.start)).transpose()?.flatten()
        else {
            return Ok(());
        };
        let before = (first.start < range.start).then(|| first.clip(&(0..range.start)));
        let last = if first.end() >= range.end { Some(first) } else { first_after(range.end)? };
        let after = last
            .filter(|last| last.end() > range.end)
            .map(|last| last.clip(&(range.end..u64::MAX)));

        self.transaction
            .delete_range(&Key::extent(ino, range.start + 1), &Key::extent(ino, range.end + 1))?;
        before.iter().chain(&after).try_for_each(|kept| self.put_extent(ino, kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_aligned_blocks_of_zeros_become_holes() {
        let mut data = vec![0; 3 * BLOCK_BYTES];
        assert!(runs(4096, &data).is_empty());
        assert_eq!(runs(96, &data), [0..4000, 12192..12288]);
        data[5000] = 1;
        assert_eq!(runs(0, &data).as_slice(), std::slice::from_ref(&(4096..8192)));
    }
}
