//! Making a volume, and opening one. There is one way to open, whether or not it stopped cleanly:
//! load the catalog that the anchor names, and replay the records after it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::backlog::Backlog;
use super::catalog::Catalog;
use super::salvage::tolerate;
use super::{Salvaged, Volume, VolumeId};
use crate::address::{BLOCK, SegmentId};
use crate::anchor::AnchorFile;
use crate::log::{Log, Segments, Tail};
use crate::record::Record;
use crate::refs::Table;
use crate::remote::Mirror;
use crate::store::Shared;
use crate::tree::{Nodes, Tree};
use crate::{Error, Result};

const LOG_DIRECTORY: &str = "log";

fn open_segments(shared: &Shared, directory: &Path) -> Result<Segments> {
    let (disk, open_files) = (shared.host.disk.clone(), shared.open_files.clone());
    Segments::open(disk, open_files, directory.join(LOG_DIRECTORY))
}

impl Volume {
    pub(crate) fn create(
        shared: &Arc<Shared>,
        directory: &Path,
        id: VolumeId,
        name: &str,
    ) -> Result<Self> {
        let disk = &shared.host.disk;
        disk.create_dir(&directory.join(LOG_DIRECTORY))?;
        let first = SegmentId { number: 0, writer: shared.host.random.next() };
        open_segments(shared, directory)?.create(first, None, BLOCK)?;
        AnchorFile::create(&**disk, directory, first.at(BLOCK))?;
        let volume = Self::open(shared, directory, id, name, None)?;
        volume.create_first_refs()?;
        Ok(volume)
    }

    /// With `salvage`, damage to the records is noted there and is no error.
    pub(crate) fn open(
        shared: &Arc<Shared>,
        directory: &Path,
        id: VolumeId,
        name: &str,
        mut salvage: Option<&mut Salvaged>,
    ) -> Result<Self> {
        let disk = &shared.host.disk;
        let anchor_file = AnchorFile::open(&**disk, directory)?;
        let anchor = anchor_file.newest().clone();
        let segments = open_segments(shared, directory)?;
        let (tail, scanned) = Tail::scan(&segments, anchor.replay);
        tolerate(&mut salvage, scanned)?;
        let writer = shared.host.random.next();
        let mirror = Mirror::open(shared, directory, id)?;
        let log = Log::new(
            segments,
            mirror,
            tail.end,
            writer,
            shared.tuning.clone(),
            shared.ballast.clone(),
        );
        if anchor.features.read_only != 0 {
            let bits = anchor.features.read_only;
            log.stop(&Error::Unsupported(format!(
                "for writing a volume that uses features {bits:#x}"
            )));
        }
        let nodes = Arc::new(Nodes::new(log, shared.cache.clone(), &shared.tuning));
        let (catalog, mut table) = Catalog::load(anchor_file, &nodes)?;

        let (backlog, mut next_number) = (Backlog::default(), anchor.next_number);
        let replayed = tail.replay(|record| {
            backlog.add_record(record.len());
            let record = Record::decode(record)?;
            let result = match &mut salvage {
                Some(salvage) => salvage.replay(record, &mut table, &nodes, &mut next_number),
                None => replay(record, &mut table, &nodes, &mut next_number),
            };
            result.map_err(|error| match error {
                Error::Gone => Error::damaged("a record names a ref that does not exist"),
                other => other,
            })
        });
        tolerate(&mut salvage, replayed)?;
        table.drop_drafts()?;
        // What died before this start is not known.
        backlog.add_dropped(1);

        let volume = Self {
            id,
            name: name.into(),
            shared: shared.clone(),
            nodes,
            table: Mutex::new(table),
            catalog: Mutex::new(catalog),
            collecting: Mutex::new(()),
            backlog,
            next_number: AtomicU64::new(next_number),
            next_unique: AtomicU64::new(0),
            quota: AtomicU64::new(u64::MAX),
        };
        volume.load_quota();
        Ok(volume)
    }
}

pub(super) fn replay(
    record: Record,
    table: &mut Table,
    nodes: &Nodes,
    next_number: &mut u64,
) -> Result<()> {
    match record {
        Record::RefChanges(changes) => {
            changes.into_iter().try_for_each(|change| table.apply(change))
        }
        Record::Edits { branch, next_number: stated, edits } => {
            *next_number = stated.max(*next_number);
            // Taking the tree out of the table lets its nodes change in place.
            let taken = table.set_root(branch, Tree::default()).ok_or(Error::Gone)?;
            let mut tree = Arc::unwrap_or_clone(taken);
            edits.into_iter().try_for_each(|edit| edit.apply(&mut tree, nodes))?;
            table.set_root(branch, tree);
            Ok(())
        }
    }
}
