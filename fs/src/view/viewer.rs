//! What one view holds of one ref.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use ramet_store::codec::{Reader, Writer};

use super::{LASTING_SPACES, Locks, NodeId, Notice, View, halves};
use crate::{Error, Files, Ino, Kind, Result};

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
    /// The directories whose lasting id is void.
    voided: HashSet<Ino>,
}

impl Viewer {
    pub(super) fn new(view: Arc<View>) -> Self {
        Self {
            view,
            locks: Locks::default(),
            held: HashMap::new(),
            spaces: Vec::new(),
            closed_spaces: 0,
            voided: HashSet::new(),
        }
    }

    pub(super) fn of_one_ref(view: Arc<View>, saved: Option<&[u8]>) -> Result<Self> {
        let mut viewer = Self::new(view);
        match saved {
            Some(saved) => viewer.load(Reader::new(saved, "a saved view"))?,
            None => {
                viewer.spaces.push((0, 0));
                viewer.closed_spaces = viewer.view.is_replaceable.into();
            }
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

    pub(super) fn load(&mut self, mut input: Reader) -> ramet_store::Result<()> {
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

    /// Fails unless the kernel holds an inode under `id`. It may have got a directory from an earlier view.
    pub fn check(&mut self, files: &Files, ino: Ino, id: NodeId) -> Result<()> {
        if self.id_of(ino) == Some(id) {
            return Ok(());
        }
        if self.knows(ino)
            || self.lasting_space(ino).is_none_or(|space| NodeId::new(space, ino) != id)
        {
            return Err(Error::Stale);
        }
        let tree = files.tree()?;
        let is_directory = tree.find_inode(ino)?.is_some_and(|inode| inode.is_directory());
        if !is_directory || tree.ancestors(ino)?.iter().all(|(above, _)| *above != self.view.root) {
            return Err(Error::Stale);
        }
        self.hold(files, ino, Kind::Directory);
        Ok(())
    }

    fn lasting_space(&self, directory: Ino) -> Option<u32> {
        let space = LASTING_SPACES.start.checked_add(halves(directory.0).0);
        space.filter(|space| {
            self.view.is_replaceable
                && LASTING_SPACES.contains(space)
                && !self.voided.contains(&directory)
        })
    }

    /// The id that [`Self::hold`] would return.
    pub fn id_for(&mut self, files: &Files, ino: Ino, kind: Kind) -> NodeId {
        let space = self.space_for(files, ino, kind);
        self.id(space, ino)
    }

    fn space_for(&mut self, files: &Files, ino: Ino, kind: Kind) -> u32 {
        let lasting = || self.lasting_space(ino).filter(|_| kind == Kind::Directory);
        let high = halves(ino.0).0;
        let open = || {
            self.spaces[self.closed_spaces..]
                .iter()
                .find(|space| space.1 == high)
                .map(|space| space.0)
        };
        self.held.get(&ino).map(|held| held.space).or_else(lasting).or_else(open).unwrap_or_else(
            || {
                let space = self.view.new_space(files, high);
                self.spaces.push((space, high));
                space
            },
        )
    }

    /// Counts one more lookup of an inode.
    pub fn hold(&mut self, files: &Files, ino: Ino, kind: Kind) -> NodeId {
        let space = self.space_for(files, ino, kind);
        let held = self.held.entry(ino).or_insert(Held { space, count: 0 });
        held.count = held.count.wrapping_add(1);
        self.id(space, ino)
    }

    /// Returns whether the kernel no longer holds the inode.
    pub(super) fn forget(&mut self, ino: Ino, id: NodeId, count: u64) -> bool {
        let counts = self.id_of(ino) == Some(id) && !self.is_view_root(ino);
        let Entry::Occupied(mut held) = self.held.entry(ino) else { return false };
        if counts {
            let (Held { space, count: had }, count) = (*held.get(), halves(count).1);
            // The kernel also counts the lookups that an earlier view has answered.
            let is_lasting = LASTING_SPACES.contains(&space);
            held.get_mut().count =
                if is_lasting { had.saturating_sub(count) } else { had.wrapping_sub(count) };
        }
        let is_last = counts && held.get().count == 0;
        if is_last {
            held.remove();
        }
        is_last
    }

    /// Makes the id that the kernel has for an inode stale for good.
    pub fn void(&mut self, ino: Ino) {
        if ino != self.view.root
            && let Some(held) = self.held.remove(&ino)
        {
            self.voided.extend(LASTING_SPACES.contains(&held.space).then_some(ino));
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
