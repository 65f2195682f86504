//! The refs of a volume, in memory.
//!
//! - Its lock orders the log: a record is appended and applied under it, so the table is always
//!   the state at one position of the log.
//! - A replaced tree that a snapshot still holds is remembered as a pin, for gc.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::links::Links;
use super::{RefChange, RefId, RefInfo, RefKind};
use crate::tree::Tree;
use crate::{Error, Result};

/// A slot's floor while no transaction has written data.
pub(crate) const NO_FLOOR: u64 = u64::MAX;

/// The part of a ref that readers and writers reach without the table's lock.
pub(crate) struct Slot {
    pub id: RefId,
    pub name: String,
    pub kind: RefKind,
    /// None once the ref is deleted.
    pub tree: Mutex<Option<Arc<Tree>>>,
    /// Held by whoever changes the tree. Taken before the table's lock.
    pub writer: Mutex<()>,
    /// A position at or before all data that the open transaction has written.
    pub floor: AtomicU64,
    /// A copy of the row's host, or zero. It changes under the writer's lock.
    pub host: AtomicU64,
    /// The host that is about to take the ref, or zero.
    pub heir: AtomicU64,
    /// Another host has the ref, and lacks changes that were made to it here.
    pub has_lost_changes: AtomicBool,
}

impl Slot {
    pub fn tree(&self) -> Result<Arc<Tree>> {
        self.tree.lock().clone().ok_or(Error::Gone)
    }
}

pub(crate) struct Row {
    pub info: RefInfo,
    pub slot: Arc<Slot>,
}

/// What the catalog does not reflect yet.
#[derive(Default)]
pub(crate) struct Unflushed {
    pub refs: BTreeSet<RefId>,
    pub properties: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Table {
    rows: BTreeMap<RefId, Row>,
    names: HashMap<String, RefId>,
    pub(super) links: Links,
    pins: Vec<Weak<Tree>>,
    pub properties: BTreeMap<String, Vec<u8>>,
    pub next_ref: u64,
    pub unflushed: Unflushed,
    /// No record may be appended, since the volume is about to be deleted.
    pub is_closed: bool,
}

impl Table {
    pub fn row(&self, id: RefId) -> Result<&Row> {
        self.rows.get(&id).ok_or(Error::Gone)
    }

    pub fn named(&self, name: &str) -> Option<&Row> {
        self.rows.get(self.names.get(name)?)
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &Row> {
        self.rows.values()
    }

    pub fn infos(&self) -> impl Iterator<Item = &RefInfo> {
        self.rows().map(|row| &row.info)
    }

    /// Every tree that a ref has or a snapshot holds.
    pub fn live_trees(&self) -> Vec<Arc<Tree>> {
        self.rows().filter_map(|row| row.slot.tree().ok()).chain(self.pinned_trees()).collect()
    }

    /// Keeps a tree that no ref has for as long as anything else does.
    pub fn pin(&mut self, tree: &Arc<Tree>) {
        if self.pins.len() == self.pins.capacity() {
            self.pins.retain(|pin| pin.strong_count() > 0);
            self.pins.reserve(self.pins.len().max(16));
        }
        self.pins.push(Arc::downgrade(tree));
    }

    /// The id under which this host publishes its scratch tree: the first of its range.
    pub fn scratch_id(&self) -> RefId {
        RefId(RefId(self.next_ref).range() << RefId::RANGE_BITS)
    }

    pub fn pinned_trees(&self) -> impl Iterator<Item = Arc<Tree>> {
        self.pins.iter().filter_map(Weak::upgrade)
    }

    /// Returns the tree that was replaced, for the caller to drop once it holds no lock.
    pub fn set_root(&mut self, id: RefId, tree: Tree) -> Option<Arc<Tree>> {
        self.replace_tree(id, Some(Arc::new(tree)))
    }

    fn replace_tree(&mut self, id: RefId, tree: Option<Arc<Tree>>) -> Option<Arc<Tree>> {
        self.unflushed.refs.insert(id);
        let old = std::mem::replace(&mut *self.rows.get(&id)?.slot.tree.lock(), tree)?;
        // Only a snapshot can make another, so a count of one stays one.
        if Arc::strong_count(&old) > 1 {
            self.pin(&old);
        }
        Some(old)
    }

    pub fn insert(&mut self, info: RefInfo, tree: Tree) {
        let slot = Slot {
            id: info.id,
            name: info.name.clone(),
            kind: info.kind,
            tree: Mutex::new(Some(Arc::new(tree))),
            writer: Mutex::new(()),
            floor: AtomicU64::new(NO_FLOOR),
            host: AtomicU64::new(info.host.map_or(0, |host| host.0)),
            heir: AtomicU64::new(0),
            has_lost_changes: AtomicBool::new(false),
        };
        self.links.add(&info);
        if info.kind != RefKind::Hidden {
            self.names.insert(info.name.clone(), info.id);
        }
        if info.id.range() == RefId(self.next_ref).range() {
            self.next_ref = self.next_ref.max(info.id.0.saturating_add(1));
        }
        self.rows.insert(info.id, Row { info, slot: Arc::new(slot) });
    }

    fn put(&mut self, info: RefInfo, tree: Option<Tree>) {
        let id = info.id;
        self.unflushed.refs.insert(id);
        match self.rows.get_mut(&id) {
            None => self.insert(info, tree.unwrap_or_default()),
            Some(row) => {
                row.slot.host.store(info.host.map_or(0, |host| host.0), Ordering::SeqCst);
                row.slot.has_lost_changes.fetch_and(info.host.is_some(), Ordering::SeqCst);
                self.links.remove(&row.info);
                self.links.add(&info);
                row.info = info;
                if let Some(tree) = tree {
                    self.set_root(id, tree);
                }
            }
        }
    }

    /// Fails only if the change names a tree that does not exist.
    pub fn apply(&mut self, change: RefChange) -> Result<()> {
        match change {
            RefChange::Put { info, tree_of } => {
                let tree = tree_of.map(|id| self.row(id)?.slot.tree()).transpose()?;
                self.put(info, tree.map(Arc::unwrap_or_clone));
            }
            RefChange::Adopt { info, root } => self.put(info, Some(root.into())),
            RefChange::Delete(id) => {
                self.replace_tree(id, None);
                if let Some(row) = self.rows.remove(&id) {
                    self.names.remove(&row.info.name);
                    self.links.remove(&row.info);
                }
            }
            RefChange::Property { name, value } => {
                self.unflushed.properties.insert(name.clone());
                match value {
                    Some(value) => self.properties.insert(name, value),
                    None => self.properties.remove(&name),
                };
            }
        }
        Ok(())
    }

    /// Makes every ref gone, in memory alone.
    pub fn close(&mut self) {
        for row in std::mem::take(self).rows.into_values() {
            row.slot.tree.lock().take();
        }
    }
}
