//! A view: one kernel's cache of some refs, and what keeps that cache true.
//!
//! The kernel names a file by a node id: a *space* in the high half, and the low half of the
//! inode's number in the low. A space stands for a ref, the high half of an inode number, and a
//! stretch of time between rollbacks. So
//!
//! - the same file in two refs has two ids, whose low halves are equal, which is all git compares;
//! - a file that a rollback changes comes back under a new id, and the old one is stale for good.
//!
//! A kernel behind a relay may lose its view and get a new one, which knows nothing of what it holds. In such a
//! view a directory's space follows from its inode's number, so that working directories go on. The files' spaces
//! begin at a random one, so that every open file is stale.

mod bequest;
mod listings;
mod locks;
mod notices;
mod viewer;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use ramet_store::{VolumeId, waiting};

pub(crate) use self::bequest::freeze;
use self::listings::Listings;
pub(crate) use self::locks::{Lock, Locks, Mode};
pub(crate) use self::notices::{Notice, Notices};
pub(crate) use self::viewer::{Change, Viewer};
use crate::files::Actor;
use crate::{Error, Files, Ino, Inode, Result, Tree};

/// The spaces that each stand for one high half, in every view that can be replaced. Ids stay below 2⁵³, since some
/// programs keep inode numbers as floats.
const LASTING_SPACES: Range<u32> = 1 << 19..1 << 20;

/// The kernel's name for a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub const ROOT: Self = Self(1);

    fn new(space: u32, ino: Ino) -> Self {
        Self(u64::from(space) << 32 | u64::from(halves(ino.0).1))
    }
}

pub(crate) fn halves(number: u64) -> (u32, u32) {
    let [a, b, c, d, e, f, g, h] = number.to_be_bytes();
    (u32::from_be_bytes([a, b, c, d]), u32::from_be_bytes([e, f, g, h]))
}

pub(crate) fn random() -> u32 {
    halves(RandomState::new().hash_one(0)).0
}

#[derive(Default)]
struct Spaces {
    by_number: HashMap<u32, (Files, u32)>,
    /// Space 0 is the first of a view of one ref, and holds the listings in a view of the store.
    last: u32,
}

pub(crate) struct View {
    pub actor: Actor,
    /// The directory of each ref that the view shows.
    pub root: Ino,
    /// Whether it shows volumes and their refs, and not one ref.
    pub is_store: bool,
    /// Whether its kernel may have had another view before.
    pub is_replaceable: bool,
    pub notices: Notices,
    /// Taken after a ref's holds, never before.
    spaces: RwLock<Spaces>,
    volumes: Mutex<Listings>,
}

/// A file, as a request names it.
pub(crate) struct Node {
    pub id: NodeId,
    /// Acts as the view.
    pub files: Files,
    pub ino: Ino,
}

/// A file that the kernel has just been told of, and now holds.
pub(crate) struct Found {
    pub id: NodeId,
    pub inode: Inode,
}

impl Node {
    /// Fails if a rollback has replaced the file. Inside an edit, the answer holds until its end.
    pub fn check(&self) -> Result<()> {
        let mut holds = waiting::lock(self.files.holds())?;
        holds.viewer(self.files.actor()).ok_or(Error::Stale)?.check(&self.files, self.ino, self.id)
    }

    /// A tree in which the file is the one that the kernel means.
    pub fn tree(&self) -> Result<Tree> {
        let tree = self.files.tree()?;
        self.check().map(|()| tree)
    }
}

impl View {
    fn new(root: Ino, is_store: bool, is_replaceable: bool) -> Arc<Self> {
        let (notices, spaces, volumes) = Default::default();
        Arc::new(Self {
            actor: Actor::new(),
            root,
            is_store,
            is_replaceable,
            notices,
            spaces,
            volumes,
        })
    }

    pub fn of_store(root: Ino) -> Arc<Self> {
        Self::new(root, true, false)
    }

    /// A view of one ref: a new one, or one that goes on from what [`Self::save`] returned.
    pub fn of_ref(
        files: &Files,
        root: Ino,
        saved: Option<&[u8]>,
        is_replaceable: bool,
    ) -> Result<Arc<Self>> {
        let view = Self::new(root, false, is_replaceable);
        let files = files.acting_as(view.actor);
        let mut viewer = Viewer::of_one_ref(view.clone(), saved)?;
        let mut spaces = view.spaces.write();
        if is_replaceable && saved.is_none() {
            spaces.last = LASTING_SPACES.end + (random() >> 13);
        }
        for (space, high) in viewer.spaces() {
            spaces.by_number.insert(space, (files.clone(), high));
            spaces.last = spaces.last.max(space);
        }
        drop(spaces);
        let mut holds = files.holds().lock();
        for (ino, lock) in viewer.locks.all() {
            holds.reserved.free(ino, |reserved| *reserved == lock);
        }
        // A process must not go on using a file whose lock another has taken meanwhile.
        let lost = viewer
            .locks
            .all()
            .filter(|(ino, lock)| holds.lock_against(view.actor, *ino, lock).is_some());
        for ino in Vec::from_iter(lost.map(|(ino, _)| ino)) {
            viewer.announce(&[Change::Data(ino, 0..u64::MAX)]);
            viewer.void(ino);
        }
        holds.viewers.push(viewer);
        drop(holds);
        Ok(view)
    }

    /// What the kernel of a view of one ref holds.
    pub fn save(&self) -> Vec<u8> {
        let save =
            |root: Node| root.files.holds().lock().viewer(self.actor).map(|viewer| viewer.save());
        self.node(NodeId::ROOT).ok().and_then(save).unwrap_or_default()
    }

    /// Sums a hash of each inode that the kernel holds. A change of a name shows in its directory's.
    pub fn fingerprint(&self, tree: &Tree) -> Result<u128> {
        let files = self.node(NodeId::ROOT)?.files;
        let held = files.holds().lock().viewer(self.actor).map(|viewer| viewer.held());
        held.into_iter().flatten().try_fold(0u128, |sum, ino| {
            let inode = tree.find_inode(ino)?.map(|inode| inode.encode()).unwrap_or_default();
            let hash = blake3::hash(&[&ino.0.to_le_bytes()[..], &inode].concat());
            Ok(sum.wrapping_add(u128::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))))
        })
    }

    /// Whether a node is a listing of volumes or refs.
    pub fn is_listing(&self, id: NodeId) -> bool {
        self.is_store && halves(id.0).0 == 0
    }

    /// The file that an id names. Whether it is still that file, [`Node::check`] tells.
    pub fn node(&self, id: NodeId) -> Result<Node> {
        if self.is_listing(id) {
            return Err(Error::NotPermitted);
        }
        let (space, low) = halves(id.0);
        let is_lasting = self.is_replaceable && LASTING_SPACES.contains(&space);
        let listed = self.spaces.read().by_number.get(&if is_lasting { 0 } else { space }).cloned();
        let (files, high) = listed.ok_or(Error::Stale)?;
        let high = if is_lasting { space - LASTING_SPACES.start } else { high };
        let ino = if id == NodeId::ROOT {
            self.root
        } else {
            Ino(u64::from(high) << 32 | u64::from(low))
        };
        Ok(Node { id, files, ino })
    }

    fn new_space(&self, files: &Files, high: u32) -> u32 {
        let mut spaces = self.spaces.write();
        spaces.last = spaces.last.wrapping_add(1).max(1);
        let space = spaces.last;
        spaces.by_number.insert(space, (files.acting_as(self.actor), high));
        space
    }

    /// Has the kernel hold what `find` finds.
    ///
    /// The hold is taken while the tree is still the one that was searched, so a later change
    /// finds it: the file is not freed, and the kernel hears of the change.
    pub fn hold(
        self: &Arc<Self>,
        files: &Files,
        find: impl Fn(&Tree) -> Result<Option<(Ino, Inode)>>,
    ) -> Result<Option<Found>> {
        let searched = files.tree()?;
        let Some(found) = find(&searched)? else { return Ok(None) };
        self.with_viewer(files, |viewer| {
            let now = files.tree()?;
            let found = if now.0.is(&searched.0) { Some(found) } else { find(&now)? };
            Ok(found.map(|(ino, inode)| Found { id: viewer.hold(files, ino, inode.kind), inode }))
        })
    }

    /// Runs `action` while no change to the ref can be committed.
    pub fn with_viewer<T>(
        self: &Arc<Self>,
        files: &Files,
        action: impl FnOnce(&mut Viewer) -> Result<T>,
    ) -> Result<T> {
        let viewers = &mut waiting::lock(files.holds())?.viewers;
        let index = viewers
            .iter()
            .position(|viewer| viewer.view.actor == self.actor)
            .unwrap_or_else(|| {
                viewers.push(Viewer::new(self.clone()));
                viewers.len() - 1
            });
        action(&mut viewers[index])
    }

    /// The kernel has dropped `count` of its holds on a file. Returns the file if those were the last.
    pub fn forget(&self, id: NodeId, count: u64) -> Result<Option<(Files, Ino)>> {
        if self.is_listing(id) {
            self.volumes.lock().forget(id, count);
        }
        let Ok(Node { files, ino, .. }) = self.node(id) else { return Ok(None) };
        let mut holds = waiting::lock(files.holds())?;
        let Some(viewer) = holds.viewer(self.actor) else { return Ok(None) };
        let was_last = viewer.forget(ino, id, count);
        if viewer.is_idle() {
            let mut spaces = self.spaces.write();
            viewer.spaces().for_each(|(space, _)| drop(spaces.by_number.remove(&space)));
            holds.viewers.retain(|viewer| viewer.view.actor != self.actor);
        }
        drop(holds);
        Ok(was_last.then_some((files, ino)))
    }

    /// The kernel is gone, and all its holds with it. While `reserves_locks` is set, a relayed one's locks stay.
    pub fn close(&self, reserves_locks: &AtomicBool) {
        self.notices.close();
        let spaces = std::mem::take(&mut self.spaces.write().by_number);
        for (files, _) in spaces.into_values() {
            let mut holds = files.holds().lock();
            let Some(index) =
                holds.viewers.iter().position(|viewer| viewer.view.actor == self.actor)
            else {
                continue;
            };
            let viewer = holds.viewers.swap_remove(index);
            if self.is_replaceable && reserves_locks.load(Ordering::SeqCst) {
                holds.reserved.add_all(&viewer.locks);
            }
            drop(holds);
            files.sweep_unless_machine();
        }
    }

    /// Waits, with a deadline, until the kernel has heard of all changes so far.
    pub fn settle(&self) {
        self.notices.settle();
    }

    /// Counts one more lookup of a volume's listing.
    pub fn hold_volume(&self, id: VolumeId) -> NodeId {
        self.volumes.lock().hold(id)
    }

    /// The volume that a listing is of; none for the listing of volumes.
    pub fn volume_of(&self, id: NodeId) -> Option<VolumeId> {
        self.volumes.lock().volume_of(id)
    }

    /// Tells the kernel that a listing has changed; false if it does not hold that listing.
    pub fn announce_listing(&self, volume: Option<VolumeId>, removed: &[&str]) -> bool {
        let listing = volume.map_or(Some(NodeId::ROOT), |id| self.volumes.lock().node_of(id));
        let Some(listing) = listing else { return false };
        // A name that only expired would keep all beneath it held, and so its volume open.
        let entries = removed.iter().map(|name| Notice::Unlinked(listing, name.as_bytes().into()));
        self.notices.push(entries.chain([Notice::Data(listing, 0..u64::MAX)]));
        true
    }
}
