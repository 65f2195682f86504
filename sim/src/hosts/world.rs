//! The hosts, their bucket, and what has been promised to their users.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use fastrand::Rng;
use parking_lot::Mutex;
use ramet_fs::{Tree, Workspaces};
use ramet_store::RefId;
use ramet_store::remote::{Bucket, Encrypted, HostId, Options, Secret};

use super::bucket::{Connection, Objects};
use super::peers::Network;
use super::versions::Versions;
use crate::{Machine, Tally};

/// How many operations may be inside each other's requests.
const MAX_DEPTH: u32 = 3;

pub(super) struct Host {
    pub machine: Machine,
    pub process: Option<Arc<Workspaces>>,
    pub id: Option<HostId>,
    /// A slow reader's tree, and its version.
    pub pin: Option<(Tree, usize)>,
    /// Versions that are durable on its disk.
    pub synced: Vec<usize>,
    pub lenders: BTreeSet<HostId>,
}

#[derive(Default)]
pub(super) struct Promises {
    /// Versions that must stay in some ref, unless a user deletes one that follows them.
    pub kept: BTreeSet<usize>,
    pub deleted: Vec<usize>,
    /// The versions that any host has seen published under each id, and the ids that were deleted.
    pub published: BTreeMap<RefId, BTreeSet<usize>>,
    pub deleted_ids: BTreeSet<RefId>,
    /// Hosts that another has tried to forget. They go on working, with no promise of their reads.
    pub exiled: BTreeSet<HostId>,
}

pub(super) struct World {
    pub rng: Mutex<Rng>,
    /// One that is locked is in the middle of an operation.
    pub hosts: Vec<Mutex<Host>>,
    pub objects: Mutex<Objects>,
    pub versions: Mutex<Versions>,
    pub promises: Mutex<Promises>,
    pub tally: Mutex<Tally>,
    /// The first broken promise.
    pub violation: Mutex<Option<String>>,
    pub is_calm: AtomicBool,
    options: Options,
    secret: Option<Secret>,
    /// The chances, in 256ths, that a request fails and that another host acts before it.
    failing: usize,
    racing: usize,
    depth: AtomicU32,
    traces: bool,
}

impl Host {
    pub fn new(seed: u64) -> Self {
        Self {
            machine: Machine::new(seed),
            process: None,
            id: None,
            pin: None,
            synced: Vec::new(),
            lenders: BTreeSet::new(),
        }
    }
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed);
        let options = Options {
            cache_bytes: Some(8 << 10 << rng.u32(..8)),
            pack_bytes: 2 << 10 << rng.u32(..6),
            chunk_bytes: 512 << rng.u32(..6),
            batch_packs: rng.usize(1..5),
            full_every: rng.u64(1..8),
            parallel: 1,
            ..Options::default()
        };
        Arc::new(Self {
            hosts: (0..rng.usize(2..5)).map(|_| Mutex::new(Host::new(rng.u64(..)))).collect(),
            failing: [0, 4, 12, 30][rng.usize(..4)],
            racing: [0, 8, 24, 48][rng.usize(..4)],
            rng: Mutex::new(rng),
            objects: Mutex::default(),
            versions: Mutex::default(),
            promises: Mutex::default(),
            tally: Mutex::default(),
            violation: Mutex::default(),
            is_calm: AtomicBool::new(true),
            depth: AtomicU32::new(0),
            options,
            secret: seed.is_multiple_of(2).then_some(Secret([7; 32])),
            traces,
        })
    }

    pub fn pick(&self, among: usize) -> usize {
        self.rng.lock().usize(..among)
    }

    pub fn count(&self, what: &str) {
        self.tally.lock().add(what, 1);
    }

    pub fn trace(&self, line: fmt::Arguments) {
        if self.traces {
            println!("{}{line}", "    ".repeat(self.depth.load(Ordering::Relaxed) as usize));
        }
    }

    pub fn violate(&self, why: String) {
        self.trace(format_args!("VIOLATION: {why}"));
        self.violation.lock().get_or_insert(why);
    }

    /// The host's process, which is started if it has none.
    pub fn process(self: &Arc<Self>, host: &mut Host) -> ramet_fs::Result<Arc<Workspaces>> {
        if let Some(process) = &host.process {
            return Ok(process.clone());
        }
        let process = host.machine.start()?;
        let connection =
            Connection { world: Arc::downgrade(self), disk: host.machine.disk.clone() };
        let bucket: Arc<dyn Bucket> = match self.secret {
            Some(secret) => Arc::new(Encrypted(connection, secret)),
            None => Arc::new(connection),
        };
        process.connect(bucket, self.options.clone())?;
        process
            .store()
            .remote()
            .inspect(|remote| remote.set_peers(Arc::new(Network(Arc::downgrade(self)))));
        host.id = process.store().remote().map(|remote| remote.host());
        Ok(host.process.insert(process).clone())
    }

    /// Lets late writes land and other hosts act. Returns whether the request is to go wrong.
    pub fn before_request(self: &Arc<Self>) -> bool {
        if self.is_calm.load(Ordering::Relaxed) {
            return false;
        }
        let late = self.objects.lock().late.len();
        if late > 0 && self.pick(12) == 0 {
            let mut objects = self.objects.lock();
            let write = objects.late.swap_remove(self.pick(late));
            objects.apply(write);
        }
        if self.depth.load(Ordering::Relaxed) < MAX_DEPTH - 1 && self.pick(256) < self.racing {
            self.depth.fetch_add(1, Ordering::Relaxed);
            // A host that stalls for long finds the world much changed.
            for _ in 0..if self.pick(16) == 0 { 12 } else { 1 } {
                self.step();
            }
            self.depth.fetch_sub(1, Ordering::Relaxed);
            self.count("requests that another host got ahead of");
        }
        self.pick(256) < self.failing
    }
}
