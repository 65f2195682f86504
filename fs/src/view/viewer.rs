//! What one view holds of one ref.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use ramet_store::codec::{Reader, Writer};

use super::{Locks, NodeId, Notice, View, halves};
use crate::{Files, Ino, Result};

/// The first byte of a saved view.
const WITHOUT_LOCKS: u8 = 1;
const WITH_LOCKS: u8 = 2;

/// Something that an edit did, which a cache may contradict.
pub(crate) enum Change {
    Entry(Ino, Vec<u8>),
    /// A name that was taken from anything but a directory.
    Unlinked(Ino, Vec<u8>),
    Attributes(Ino),
    /// A range of a file or all of a directory's listing, and the attributes.
    Data(Ino, Range<u64>),
}

#[derive(Clone, Copy)]
struct Held {
    space: u32,
    /// Lookups less forgets. It may wrap, and still reaches zero with the kernel's count.
    count: u32,
}

pub(crate) struct Viewer {
    pub view: Arc<View>,
    pub locks: Locks,
    held: HashMap<Ino, Held>,
    /// Each space of this ref, and the high half of the inode numbers in it.
    spaces: Vec<(u32, u32)>,
    /// How many of those, from the front, take no more inodes, because a void id is in one.
    closed_spaces: usize,
}

impl Viewer {
    pub(super) fn new(view: Arc<View>) -> Self {
        Self {
            view,
            locks: Locks::default(),
            held: HashMap::new(),
            spaces: Vec::new(),
            closed_spaces: 0,
        }
    }

    pub(super) fn of_one_ref(view: Arc<View>, saved: Option<&[u8]>) -> Result<Self> {
        let mut viewer = Self::new(view);
        match saved {
            Some(saved) => viewer.load(Reader::new(saved, "a saved view"))?,
            None => viewer.spaces.push((0, 0)),
        }
        viewer.held.insert(viewer.view.root, Held { space: 0, count: 1 });
        Ok(viewer)
    }

    pub(super) fn save(&self) -> Vec<u8> {
        let mut out = vec![if self.locks.is_empty() { WITHOUT_LOCKS } else { WITH_LOCKS }];
        if !self.locks.is_empty() {
            self.locks.save(&mut out);
        }
        out.varint(self.closed_spaces as u64).varint(self.spaces.len() as u64);
        for (space, high) in &self.spaces {
            out.varint((*space).into()).varint((*high).into());
        }
        for (ino, held) in &self.held {
            out.varint(ino.0).varint(held.space.into()).varint(held.count.into());
        }
        out
    }

    fn load(&mut self, mut input: Reader) -> ramet_store::Result<()> {
        match input.u8()? {
            WITH_LOCKS => self.locks = Locks::load(&mut input)?,
            version => input.require(version == WITHOUT_LOCKS)?,
        }
        self.closed_spaces = input.narrow()?;
        for _ in 0..input.varint()? {
            self.spaces.push((input.narrow()?, input.narrow()?));
        }
        input.require(self.closed_spaces <= self.spaces.len())?;
        while !input.is_empty() {
            self.held.insert(
                Ino(input.varint()?),
                Held { space: input.narrow()?, count: input.narrow()? },
            );
        }
        Ok(())
    }

    pub(super) fn spaces(&self) -> impl Iterator<Item = (u32, u32)> {
        self.spaces.iter().copied()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn held(&self) -> Vec<Ino> {
        self.held.keys().copied().collect()
    }

    pub fn knows(&self, ino: Ino) -> bool {
        self.held.contains_key(&ino)
    }

    fn is_view_root(&self, ino: Ino) -> bool {
        ino == self.view.root && !self.view.is_store
    }

    fn id(&self, space: u32, ino: Ino) -> NodeId {
        if self.is_view_root(ino) { NodeId::ROOT } else { NodeId::new(space, ino) }
    }

    /// The id under which the kernel holds an inode.
    pub fn id_of(&self, ino: Ino) -> Option<NodeId> {
        self.held.get(&ino).map(|held| self.id(held.space, ino))
    }

    /// The id that [`Self::hold`] would return.
    pub fn id_for(&mut self, files: &Files, ino: Ino) -> NodeId {
        let space = self.space_for(files, ino);
        self.id(space, ino)
    }

    fn space_for(&mut self, files: &Files, ino: Ino) -> u32 {
        let high = halves(ino.0).0;
        let open = || {
            self.spaces[self.closed_spaces..]
                .iter()
                .find(|space| space.1 == high)
                .map(|space| space.0)
        };
        self.held.get(&ino).map(|held| held.space).or_else(open).unwrap_or_else(|| {
            let space = self.view.new_space(files, high);
            self.spaces.push((space, high));
            space
        })
    }

    /// Counts one more lookup of an inode.
    pub fn hold(&mut self, files: &Files, ino: Ino) -> NodeId {
        let space = self.space_for(files, ino);
        let held = self.held.entry(ino).or_insert(Held { space, count: 0 });
        held.count = held.count.wrapping_add(1);
        self.id(space, ino)
    }

    /// Returns whether the kernel no longer holds the inode.
    pub(super) fn forget(&mut self, ino: Ino, id: NodeId, count: u64) -> bool {
        let counts = self.id_of(ino) == Some(id) && !self.is_view_root(ino);
        let Entry::Occupied(mut held) = self.held.entry(ino) else { return false };
        if counts {
            held.get_mut().count = held.get().count.wrapping_sub(halves(count).1);
        }
        let is_last = counts && held.get().count == 0;
        if is_last {
            held.remove();
        }
        is_last
    }

    /// Makes the id that the kernel has for an inode stale for good.
    pub fn void(&mut self, ino: Ino) {
        if ino != self.view.root && self.held.remove(&ino).is_some() {
            self.closed_spaces = self.spaces.len();
            self.locks.free(ino, |_| true);
        }
    }

    pub fn void_all(&mut self) {
        let all = self.held();
        self.announce(&all.iter().map(|ino| Change::Data(*ino, 0..u64::MAX)).collect::<Vec<_>>());
        all.into_iter().for_each(|ino| self.void(ino));
    }

    /// Passes on the changes that touch something the kernel holds.
    pub fn announce(&self, changes: &[Change]) {
        self.view.notices.push(changes.iter().filter_map(|change| match change {
            Change::Entry(directory, name) => {
                Some(Notice::Entry(self.id_of(*directory)?, name.clone()))
            }
            Change::Unlinked(directory, name) => {
                Some(Notice::Unlinked(self.id_of(*directory)?, name.clone()))
            }
            Change::Attributes(ino) => Some(Notice::Attributes(self.id_of(*ino)?)),
            Change::Data(ino, range) => Some(Notice::Data(self.id_of(*ino)?, range.clone())),
        }));
    }
}
