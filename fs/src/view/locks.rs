//! The `flock` and `fcntl` locks that one kernel's processes hold on the files of one ref.

use std::collections::HashMap;

use ramet_store::codec::{Reader, Writer};

use crate::{Error, Ino, Result};

/// For one view of one ref. A request looks at each lock of its file.
const MAX_LOCKS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
    /// Only in a request.
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lock {
    /// The kernel's name for a process, or for an open file.
    pub owner: u64,
    /// The open file through which it was taken.
    pub handle: u64,
    pub pid: u32,
    /// Those of `flock` and those of `fcntl` never meet.
    pub is_flock: bool,
    pub mode: Mode,
    /// Its first byte and its last.
    pub first: u64,
    pub last: u64,
}

impl Lock {
    fn overlaps(&self, other: &Self) -> bool {
        self.is_flock == other.is_flock && self.first <= other.last && other.first <= self.last
    }

    fn excludes(&self, other: &Self) -> bool {
        self.overlaps(other)
            && other.mode != Mode::Free
            && [self.mode, other.mode].contains(&Mode::Exclusive)
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    by_file: HashMap<Ino, Vec<Lock>>,
    count: usize,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn all(&self) -> impl Iterator<Item = (Ino, Lock)> {
        self.by_file.iter().flat_map(|(ino, locks)| locks.iter().map(|lock| (*ino, *lock)))
    }

    /// A lock that stands against `wanted`. `is_own` says that this kernel asks.
    pub fn against(&self, ino: Ino, wanted: &Lock, is_own: bool) -> Option<Lock> {
        let stands =
            |held: &&Lock| held.excludes(wanted) && !(is_own && held.owner == wanted.owner);
        self.by_file.get(&ino)?.iter().find(stands).copied()
    }

    /// Puts `new` in the place of what its owner has of that range.
    pub fn set(&mut self, ino: Ino, new: Lock) -> Result<()> {
        let is_replaced = |held: &Lock| held.owner == new.owner && held.overlaps(&new);
        let replaced =
            || self.by_file.get(&ino).into_iter().flatten().filter(|held| is_replaced(held));
        let before = replaced()
            .filter(|held| held.first < new.first)
            .map(|held| Lock { last: new.first - 1, ..*held });
        let after = replaced()
            .filter(|held| held.last > new.last)
            .map(|held| Lock { first: new.last + 1, ..*held });
        let added: Vec<_> =
            before.chain(after).chain((new.mode != Mode::Free).then_some(new)).collect();
        if self.count - replaced().count() + added.len() > MAX_LOCKS {
            return Err(Error::TooManyLocks);
        }
        self.free(ino, is_replaced);
        added.into_iter().for_each(|lock| self.add(ino, lock));
        Ok(())
    }

    fn add(&mut self, ino: Ino, lock: Lock) {
        self.by_file.entry(ino).or_default().push(lock);
        self.count += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        other.all().for_each(|(ino, lock)| self.add(ino, lock));
    }

    pub fn free(&mut self, ino: Ino, which: impl Fn(&Lock) -> bool) {
        let Some(locks) = self.by_file.get_mut(&ino) else { return };
        self.count -= locks.extract_if(.., |lock| which(lock)).count();
        if locks.is_empty() {
            self.by_file.remove(&ino);
        }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        out.varint(self.count as u64);
        for (ino, lock) in self.all() {
            let flags = u8::from(lock.is_flock) | u8::from(lock.mode == Mode::Exclusive) << 1;
            out.varint(ino.0)
                .u64(lock.owner)
                .u64(lock.handle)
                .u32(lock.pid)
                .u8(flags)
                .varint(lock.first)
                .varint(lock.last);
        }
    }

    pub fn load(input: &mut Reader) -> ramet_store::Result<Self> {
        let mut locks = Self::default();
        for _ in 0..input.varint()? {
            let (ino, owner, handle, pid, flags) =
                (Ino(input.varint()?), input.u64()?, input.u64()?, input.u32()?, input.u8()?);
            let mode = if flags & 2 == 0 { Mode::Shared } else { Mode::Exclusive };
            let (first, last) = (input.varint()?, input.varint()?);
            locks
                .add(ino, Lock { owner, handle, pid, is_flock: flags & 1 != 0, mode, first, last });
        }
        Ok(locks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The model keeps each owner's mode for each byte.
    #[test]
    fn ranges_split_and_exclude_as_single_bytes_do() {
        let (mut random, ino) = (fastrand::Rng::with_seed(1), Ino(7));
        let (mut locks, mut model) = (Locks::default(), [[Mode::Free; 12]; 3]);
        for _ in 0..20_000 {
            let (owner, first) = (random.usize(..3), random.usize(..12));
            let (last, mode) = (
                random.usize(first..12),
                [Mode::Shared, Mode::Exclusive, Mode::Free, Mode::Free][random.usize(..4)],
            );
            let wanted = Lock {
                owner: owner as u64,
                handle: 0,
                pid: 0,
                is_flock: false,
                mode,
                first: first as u64,
                last: last as u64,
            };
            let clashes = |held: &Mode| {
                ![*held, mode].contains(&Mode::Free) && [*held, mode].contains(&Mode::Exclusive)
            };
            let is_refused = (0..3)
                .any(|other| other != owner && model[other][first..=last].iter().any(clashes));
            assert_eq!(locks.against(ino, &wanted, true).is_some(), is_refused);
            if !is_refused {
                locks.set(ino, wanted).unwrap();
                model[owner][first..=last].fill(mode);
            }
            let mut saved = Vec::new();
            locks.save(&mut saved);
            locks = Locks::load(&mut Reader::new(&saved, "locks")).unwrap();
        }
    }
}
