//! The catalog: the table of refs as a tree in the log, and the flush that brings it up to date.
//!
//! A flush captures all refs at one position of the log, writes their changed nodes, syncs, and
//! only then moves the anchor. Writers go on meanwhile, on copies.
//!
//! Every ref hangs on the catalog, so it is kept twice. If either copy is found damaged, the next
//! flush writes both anew from the table.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::Volume;
use crate::address::{Address, Position};
use crate::anchor::{Anchor, AnchorFile};
use crate::codec::{Reader, Writer};
use crate::refs::{SCRATCH, Table, Unflushed};
use crate::tree::{BYTES_TAG, Nodes, StoredRoot, Tree, check_entry};
use crate::{Error, RefId, RefInfo, RefKind, Result, Snapshot};

const REF_KEY: u8 = 1;
const PROPERTY_KEY: u8 = 2;

pub(super) struct Catalog {
    anchor: AnchorFile,
    copies: [Tree; 2],
}

/// All that is alive at one instant.
pub(crate) struct Roots {
    /// Of refs and snapshots. Gc keeps them for as long as they are held here.
    pub trees: Vec<Arc<Tree>>,
    /// Nothing pins these, so only a gc may read them.
    pub catalogs: [Arc<Tree>; 2],
    /// Bytes from here on may be alive though no tree reaches them.
    pub floor: Position,
    /// The trees that are alive only for a snapshot's sake.
    pub pins: Vec<Weak<Tree>>,
}

/// The state at one position of the log, as far as the catalog lacks it.
struct Capture {
    replay: Address,
    next_number: u64,
    next_ref: u64,
    record_bytes: u64,
    refs: Vec<(RefId, Option<CapturedRef>)>,
    properties: Vec<(String, Option<Vec<u8>>)>,
}

type CapturedRef = (RefInfo, Arc<Tree>);

fn ref_key(id: RefId) -> Vec<u8> {
    [&[REF_KEY][..], &id.0.to_be_bytes()].concat()
}

fn property_key(name: &str) -> Vec<u8> {
    [&[PROPERTY_KEY], name.as_bytes()].concat()
}

fn tagged(bytes: &[u8]) -> Vec<u8> {
    [&[BYTES_TAG], bytes].concat()
}

/// Refuses a property that the catalog could not hold.
pub(super) fn check_property(name: &str, value: &[u8]) -> Result<()> {
    check_entry(&property_key(name), &tagged(value))
}

impl Catalog {
    /// The catalog that the anchor names, and the table that it holds.
    pub fn load(anchor: AnchorFile, nodes: &Arc<Nodes>) -> Result<(Self, Table)> {
        let copies = anchor.newest().catalogs.map(Tree::from);
        let mut catalog = Self { anchor, copies };
        let table = match catalog.read(0, nodes) {
            Err(Error::Damaged(what)) => {
                tracing::warn!(what, "the first copy of the catalog is damaged");
                let mut table = catalog.read(1, nodes)?;
                catalog.start_anew(&mut table);
                table
            }
            result => result?,
        };
        Ok((catalog, table))
    }

    fn read(&self, copy: usize, nodes: &Arc<Nodes>) -> Result<Table> {
        let tree = self.copies[copy].clone();
        let snapshot = Snapshot { tree, nodes: nodes.clone(), pin: Arc::default() };
        let mut table = Table::default();
        table.next_ref = self.anchor.newest().next_ref;
        for entry in snapshot.range(&[REF_KEY], &[PROPERTY_KEY + 1]) {
            let entry = entry?;
            let mut input = Reader::new(entry.bytes()?, "the catalog");
            match entry.key() {
                [PROPERTY_KEY, name @ ..] => {
                    table
                        .properties
                        .insert(String::from_utf8_lossy(name).into(), input.rest().into());
                }
                _ => table
                    .insert(RefInfo::decode(&mut input)?, input.option(StoredRoot::decode)?.into()),
            }
        }
        Ok(table)
    }

    /// Has the next flush write all of the table, and keep no node of the present copies.
    fn start_anew(&mut self, table: &mut Table) {
        self.copies = Default::default();
        table.unflushed.refs = table.rows().map(|row| row.info.id).collect();
        table.unflushed.properties = table.properties.keys().cloned().collect();
    }

    /// Writes what the capture holds, and returns the anchor that would name it.
    fn write(&mut self, nodes: &Nodes, capture: &Capture) -> Result<Anchor> {
        let first = capture.write_into(self.copies[0].clone(), nodes)?;
        nodes.log.skip_to_next_block()?;
        let catalogs = [first, capture.write_into(self.copies[1].clone(), nodes)?];
        nodes.log.sync()?;
        self.copies = catalogs.map(Tree::from);
        let Capture { replay, next_number, next_ref, .. } = *capture;
        Ok(Anchor { replay, catalogs, next_number, next_ref, ..self.anchor.newest().clone() })
    }
}

impl Capture {
    /// Brings one copy of the catalog up to date, and writes it.
    fn write_into(&self, mut tree: Tree, nodes: &Nodes) -> Result<Option<StoredRoot>> {
        // A catalog that could not be read again would lose the volume; a failed flush loses nothing.
        let put = |tree: &mut Tree, key: &[u8], value: &[u8]| {
            check_entry(key, value).and_then(|()| tree.put(nodes, key, value))
        };
        for (id, row) in &self.refs {
            match row {
                Some((info, content)) => {
                    let mut value = vec![BYTES_TAG];
                    info.encode(&mut value);
                    value.option(content.write(nodes)?, |out, root| root.encode(out));
                    put(&mut tree, &ref_key(*id), &value)?;
                }
                None => tree.remove(nodes, &ref_key(*id))?,
            }
        }
        for (name, value) in &self.properties {
            match value {
                Some(value) => put(&mut tree, &property_key(name), &tagged(value))?,
                None => tree.remove(nodes, &property_key(name))?,
            }
        }
        tree.write(nodes)
    }
}

impl Volume {
    /// Writes every changed node and moves the anchor, so that recovery has nothing to replay.
    pub fn flush(&self) -> Result<()> {
        self.flush_if(|| !self.is_flushed())
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.backlog.record_bytes.load(Ordering::Relaxed) == 0
    }

    /// Lets go of the volume's files until their next use, if all in them is durable.
    pub fn rest(&self) {
        let mut catalog = self.catalog.lock();
        if self.nodes.log.rest() | catalog.anchor.rest() {
            self.nodes.log.segments.close_files();
        }
    }

    /// Flushes if that is still wanted once any other flush has ended.
    pub(crate) fn flush_if(&self, wanted: impl FnOnce() -> bool) -> Result<()> {
        let mut catalog = self.catalog.lock();
        if !wanted() {
            return Ok(());
        }
        crate::timed!("store", "flush");
        let capture = self.capture(&mut self.table.lock())?;
        self.write_capture(&mut catalog, capture)
    }

    /// Flushes into both slots of the anchor. After that, no crash can lead back to anything before
    /// the floor that the roots do not reach.
    pub(crate) fn flush_roots(&self) -> Result<Roots> {
        let mut catalog = self.catalog.lock();
        let mut table = self.table.lock();
        let capture = self.capture(&mut table)?;
        let open_floors = table.rows().map(|row| Position(row.slot.floor.load(Ordering::SeqCst)));
        let floor = open_floors.fold(capture.replay.position(), Position::min);
        let trees = table.live_trees();
        let pins = table.pinned_trees().map(|tree| Arc::downgrade(&tree)).collect();
        drop(table);

        self.write_capture(&mut catalog, capture)?;
        let twin = catalog.anchor.newest().clone();
        self.write_anchor(&mut catalog, twin)?;
        Ok(Roots { trees, catalogs: catalog.copies.clone().map(Arc::new), floor, pins })
    }

    /// Writes again what is bad of the anchor and the catalog, and says what that was.
    pub(crate) fn repair_roots(&self, is_sound: impl FnMut(&Tree) -> bool) -> Result<Vec<String>> {
        let mut catalog = self.catalog.lock();
        // What a stopped volume has in memory may never have been synced.
        if self.nodes.log.check().is_err() {
            return Ok(Vec::new());
        }
        catalog.anchor.wake(&*self.shared.host.disk)?;
        let slots = catalog.anchor.repair().map_err(|error| self.nodes.log.stop(&error))?;
        let mut repaired = vec!["a slot of the anchor".to_owned(); slots];
        if !catalog.anchor.newest().catalogs.map(Tree::from).iter().all(is_sound) {
            catalog.start_anew(&mut self.table.lock());
            drop(catalog);
            self.flush_roots()?;
            repaired.push("a copy of the catalog of refs".into());
        }
        Ok(repaired)
    }

    /// Flushes, and returns every ref but drafts as the flush left it.
    pub(crate) fn flush_refs(&self) -> Result<Vec<(CapturedRef, Option<StoredRoot>)>> {
        let mut catalog = self.catalog.lock();
        let mut table = self.table.lock();
        // The log stops before a closing volume's table is emptied, under this same lock.
        self.nodes.log.check()?;
        let is_flushed = table.unflushed.refs.is_empty();
        let capture = (!is_flushed).then(|| self.capture(&mut table)).transpose()?;
        let named =
            table.rows().filter(|row| row.info.kind != RefKind::Hidden || row.info.id == SCRATCH);
        let refs: Vec<_> = named.map(|row| Ok((row.info.clone(), row.slot.tree()?))).collect();
        drop(table);

        capture.map_or(Ok(()), |capture| self.write_capture(&mut catalog, capture))?;
        let with_root = |row: CapturedRef| row.1.write(&self.nodes).map(|root| (row, root));
        refs.into_iter().map(|row: Result<_>| with_root(row?)).collect()
    }

    fn capture(&self, table: &mut Table) -> Result<Capture> {
        let replay = self.nodes.log.cut()?;
        self.nodes.restart_dirty_count();
        self.backlog.flushed_at.store(self.log_bytes(), Ordering::Relaxed);
        let Unflushed { refs, properties } = std::mem::take(&mut table.unflushed);
        let row = |id| table.row(id).and_then(|row| Ok((row.info.clone(), row.slot.tree()?))).ok();
        Ok(Capture {
            replay,
            next_number: self.next_number.load(Ordering::Relaxed),
            next_ref: table.next_ref,
            record_bytes: self.backlog.record_bytes.swap(0, Ordering::Relaxed),
            refs: refs.into_iter().map(|id| (id, row(id))).collect(),
            properties: properties
                .into_iter()
                .map(|name| (name.clone(), table.properties.get(&name).cloned()))
                .collect(),
        })
    }

    fn write_capture(&self, catalog: &mut Catalog, capture: Capture) -> Result<()> {
        let woken =
            self.check_running().and_then(|()| catalog.anchor.wake(&*self.shared.host.disk));
        match woken.and_then(|()| catalog.write(&self.nodes, &capture)) {
            Ok(anchor) => self.write_anchor(catalog, anchor),
            Err(error) => {
                // The next flush owes all of this again.
                let mut table = self.table.lock();
                if matches!(error, Error::Damaged(_)) {
                    catalog.start_anew(&mut table);
                }
                let unflushed = &mut table.unflushed;
                unflushed.refs.extend(capture.refs.iter().map(|(id, _)| *id));
                unflushed.properties.extend(capture.properties.into_iter().map(|(name, _)| name));
                self.backlog.record_bytes.fetch_add(capture.record_bytes, Ordering::Relaxed);
                Err(error)
            }
        }
    }

    fn write_anchor(&self, catalog: &mut Catalog, anchor: Anchor) -> Result<()> {
        catalog.anchor.write(anchor).map_err(|error| self.nodes.log.stop(&error))
    }
}
