//! The trees that this host has borrowed, for as long as the bucket lacks them.
//!
//! - A loan's nodes are durable here before any ref has them. So a volume opens, lists and collects without the lender.
//! - Its data is read from the lender, and checked as any is.
//! - A tree that reaches bytes which only a lender has is not published, and holds up no other.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use quick_cache::sync::Cache;

use super::peers::Question;
use super::saved::read;
use super::session::Session;
use super::state::State;
use super::{HostId, Mirror};
use crate::address::Address;
use crate::codec::{Reader, Writer, len32, seal, unseal};
use crate::gc::mark::mark;
use crate::host::{Disk, publish};
use crate::tree::{StoredRoot, Tree};
use crate::{Error, RefId, Result, Volume};

const FILE_PREFIX: &str = "loan.";
/// Data is fetched in chunks, of which the last few stay in memory.
const CHUNK_BYTES: u32 = 128 << 10;
const KEPT_CHUNKS: usize = 256;

type Check<'a> = &'a dyn Fn(&[u8]) -> Result<()>;

pub(super) struct Content {
    pub root: StoredRoot,
    pub nodes: BTreeMap<Address, Vec<u8>>,
}

impl Content {
    pub fn encode<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let out = self.root.encode(out).varint(self.nodes.len() as u64);
        self.nodes.iter().fold(out, |out, (address, node)| address.encode(out).bytes(node))
    }

    pub fn decode(input: &mut Reader) -> Result<Self> {
        let (root, count) = (StoredRoot::decode(input)?, input.varint()?);
        let nodes = (0..count).map(|_| Ok((Address::decode(input)?, input.bytes()?.to_vec())));
        Ok(Self { root, nodes: nodes.collect::<Result<_>>()? })
    }
}

pub(super) struct Loan {
    lender: HostId,
    checkpoint: RefId,
    content: Content,
    /// Why the lender failed the last read, if it did.
    failure: Mutex<Option<String>>,
}

impl Loan {
    pub fn new(lender: HostId, checkpoint: RefId, content: Content) -> Self {
        Self { lender, checkpoint, content, failure: Mutex::default() }
    }

    fn file_name(&self) -> String {
        format!("{FILE_PREFIX}{}", self.checkpoint)
    }

    fn decode(sealed: &[u8]) -> Result<Self> {
        let content = unseal(sealed).ok_or_else(|| Error::damaged("it fails its digest"))?;
        let mut input = Reader::new(content, "a loan");
        Ok(Self::new(HostId(input.u64()?), RefId(input.u64()?), Content::decode(&mut input)?))
    }
}

type Chunks = Cache<Address, Arc<Vec<u8>>>;

pub(crate) struct Loans {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    open: RwLock<Vec<Arc<Loan>>>,
    /// Held from the saving of a loan until its refs exist.
    turn: Mutex<()>,
    chunks: RwLock<Option<Arc<Chunks>>>,
}

impl Loans {
    pub(super) fn open(disk: &Arc<dyn Disk>, directory: &Path) -> Result<Self> {
        let mut open = Vec::new();
        let is_loan = |name: &&String| {
            name.strip_prefix(FILE_PREFIX).is_some_and(|id| id.parse::<u64>().is_ok())
        };
        for name in disk.list(directory)?.iter().filter(is_loan) {
            match Loan::decode(&read(&**disk, &directory.join(name))?.unwrap_or_default()) {
                Ok(loan) => open.push(Arc::new(loan)),
                Err(error) => {
                    tracing::warn!(%error, name, "a fork is unreadable until its source is published")
                }
            }
        }
        let (turn, chunks) = Default::default();
        Ok(Self {
            disk: disk.clone(),
            directory: directory.into(),
            open: open.into(),
            turn,
            chunks,
        })
    }

    pub fn any(&self) -> bool {
        !self.open.read().is_empty()
    }

    /// The loan does not end while the result is held.
    pub(super) fn add(&self, loan: Loan) -> Result<MutexGuard<'_, ()>> {
        let turn = self.turn.lock();
        if !loan.content.nodes.is_empty() {
            let mut content = Vec::new();
            loan.content.encode(content.u64(loan.lender.0).u64(loan.checkpoint.0));
            let content = seal(content);
            publish(&*self.disk, &self.directory, &loan.file_name(), |file| {
                Ok(file.write_at(0, &content)?)
            })?;
            self.open.write().push(Arc::new(loan));
        }
        Ok(turn)
    }

    fn end(&self, loan: &Arc<Loan>) {
        // One that stays is ended again after the next start.
        let _ = self.disk.remove(&self.directory.join(loan.file_name()));
        self.open.write().retain(|other| !Arc::ptr_eq(other, loan));
        self.chunks.write().take();
    }

    /// The latest loan of each lender.
    fn by_lender(&self) -> BTreeMap<HostId, Arc<Loan>> {
        self.open.read().iter().map(|loan| (loan.lender, loan.clone())).collect()
    }

    pub(super) fn lenders(&self) -> Vec<HostId> {
        self.by_lender().into_keys().collect()
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.open.read().iter().find_map(|loan| loan.failure.lock().clone())
    }

    pub(super) fn note(&self, lender: HostId, failure: Option<&Error>) {
        for loan in self.open.read().iter().filter(|loan| loan.lender == lender) {
            *loan.failure.lock() = failure.map(Error::cause);
        }
    }

    fn read_node(&self, address: Address, out: &mut [u8]) -> bool {
        let open = self.open.read();
        let node = open.iter().find_map(|loan| loan.content.nodes.get(&address));
        node.filter(|node| node.len() == out.len()).map(|node| out.copy_from_slice(node)).is_some()
    }
}

impl Mirror {
    /// Reads another host's bytes while there are loans: from the lenders that answer, else from the bucket.
    pub fn read_borrowed(&self, address: Address, out: &mut [u8], check: Check) -> Result<()> {
        if self.loans.read_node(address, out) && check(out).is_ok() {
            return Ok(());
        }
        let loans = self.loans.by_lender();
        let (well, failing): (Vec<_>, Vec<_>) =
            loans.values().partition(|loan| loan.failure.lock().is_none());
        for loan in &well {
            if self.borrow(loan.lender, address, out, check, Question::OnDisk)? {
                return Ok(());
            }
        }
        let published = self.read(address, out, check);
        if !matches!(published, Err(Error::Damaged(_) | Error::Remote(_))) {
            return published;
        }
        // A lender may have come back, or have evicted what it has published in packs that are not yet known here.
        let again = failing.iter().map(|loan| (loan.lender, Question::OnDisk as fn(_, _) -> _));
        for (lender, question) in
            again.chain(loans.keys().map(|lender| (*lender, Question::InBucket as _)))
        {
            if self.borrow(lender, address, out, check, question)? {
                return Ok(());
            }
        }
        match self.holds(&self.state(), address, len32(out.len())) {
            Ok(true) => self.read(address, out, check),
            _ => Err(Error::Remote(format!(
                "it is part of a fork whose source is not published yet, and {}",
                self.loans.failure().unwrap_or("that host has no sound copy of it".into())
            ))),
        }
    }

    /// False if the lender does not give sound bytes.
    fn borrow(
        &self,
        lender: HostId,
        address: Address,
        out: &mut [u8],
        check: Check,
        question: fn(Address, u32) -> Question,
    ) -> Result<bool> {
        let ask = |question| {
            let answer = self.link()?.ask(lender, self.volume, question);
            if let Ok(_) | Err(Error::Remote(_)) = answer {
                self.loans.note(lender, answer.as_ref().err());
            }
            answer
        };
        let exact = question(address, len32(out.len()));
        let mut read = || {
            if matches!(exact, Question::OnDisk(..))
                && self.read_chunks(address, out, check, &ask)?
            {
                return Ok(true);
            }
            let bytes = ask(exact)?;
            Ok(bytes.len() == out.len()
                && check(&bytes).map(|()| out.copy_from_slice(&bytes)).is_ok())
        };
        match read() {
            Err(Error::Remote(_)) => Ok(false),
            read => read,
        }
    }

    /// A chunk may have gaps, or have been fetched before its end was written. It is then forgotten.
    fn read_chunks(
        &self,
        address: Address,
        out: &mut [u8],
        check: Check,
        ask: &dyn Fn(Question) -> Result<Vec<u8>>,
    ) -> Result<bool> {
        let cache =
            self.loans.chunks.write().get_or_insert_with(|| Cache::new(KEPT_CHUNKS).into()).clone();
        let (first, end) =
            (address.offset / CHUNK_BYTES * CHUNK_BYTES, address.plus(len32(out.len())).offset);
        let starts =
            (first..end).step_by(CHUNK_BYTES as usize).map(|offset| address.segment.at(offset));
        let mut done = 0;
        for start in starts.clone() {
            let fetch = || ask(Question::OnDisk(start, CHUNK_BYTES)).map(Arc::new);
            let chunk = cache
                .get(&start)
                .map_or_else(|| fetch().inspect(|chunk| cache.insert(start, chunk.clone())), Ok)?;
            let Some(part) = chunk
                .get(address.offset.saturating_sub(start.offset) as usize..)
                .filter(|_| chunk.len() == CHUNK_BYTES as usize)
            else {
                return Ok(false);
            };
            let len = part.len().min(out.len() - done);
            out[done..][..len].copy_from_slice(&part[..len]);
            done += len;
        }
        Ok(check(out).inspect_err(|_| starts.for_each(|start| drop(cache.remove(&start)))).is_ok())
    }
}

impl Volume {
    /// Whether a tree reaches bytes that are neither on this host nor in a live pack of `state`.
    pub(super) fn is_borrowed(&self, state: &State, tree: &Arc<Tree>) -> Result<bool> {
        let (log, found) = (&self.nodes.log, Cell::new(false));
        let skip = |&address: &Address, len| {
            let is_done = found.get() || log.mirror.holds(state, address, len)?;
            found.set(found.get() || !is_done && !log.segments.contains(address.segment));
            Ok(is_done || found.get())
        };
        if log.mirror.loans.any() {
            mark(&self.nodes, [tree], &skip)?;
        }
        Ok(found.get())
    }
}

impl Session<'_> {
    /// Ends the loans that the bucket has, or all if no tree needs any. This host must owe no acknowledgement.
    pub fn end_loans(&self) -> Result<()> {
        let (loans, state) = (&self.mirror.loans, self.state());
        let Some(mut open) = loans.turn.try_lock().map(|_turn| loans.open.read().clone()) else {
            return Ok(());
        };
        for loan in std::mem::take(&mut open) {
            let root = loan.content.root.node;
            if self.mirror.holds(&state, root.address, root.len)? {
                loans.end(&loan)
            } else {
                open.push(loan)
            }
        }
        if open.is_empty() || !self.memory.borrowed.is_empty() {
            return Ok(());
        }
        for tree in self.volume.flush_roots()?.trees {
            if self.volume.is_borrowed(&state, &tree)? {
                return Ok(());
            }
        }
        open.iter().for_each(|loan| loans.end(loan));
        Ok(())
    }
}
