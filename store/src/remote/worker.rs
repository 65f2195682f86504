//! The thread that publishes, follows other hosts, evicts and collects by itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::chain::Chain;
use super::session::Session;
use super::{Link, Remote};
use crate::background::Signal;
use crate::{Result, Store, Volume, waiting};

const PERIOD: Duration = Duration::from_secs(2);
/// Listings cost a dozen times as much as reads, so most cycles make none.
const DISCOVERY_CYCLES: u64 = 15;
const LISTING_CYCLES: u64 = 60;
/// How many volumes a cycle asks about, in turn. Of the rest it has the news.
pub(super) const ASKED_AT_ONCE: usize = 2;
/// How long a writer on a full disk waits for an upload to make room.
const ROOM_WAIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Cycles {
    wake: Signal,
    thread: OnceLock<ThreadId>,
    /// How many have ended, and whether the last one did all its work.
    ended: Mutex<(u64, bool)>,
    changed: Condvar,
}

/// The running thread. When this is dropped it ends, after the cycle that it is in: nothing has to
/// wait for that, since a cycle may be cut off anywhere.
pub struct Worker {
    stopping: Arc<AtomicBool>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

impl Store {
    /// Starts the thread of a connected store.
    pub fn start_remote(self: &Arc<Self>) -> Result<Worker> {
        let (store, stopping) = (Arc::downgrade(self), Arc::new(AtomicBool::new(false)));
        let (link, worker) =
            (self.shared.link.get().cloned(), Worker { stopping: stopping.clone() });
        let run = move || {
            let Some(link) = link else { return };
            link.cycles.thread.get_or_init(|| thread::current().id());
            for cycle in 1.. {
                let store = store.upgrade().filter(|_| !stopping.load(Ordering::Relaxed));
                let Some(store) = store else { break };
                let is_sound = Remote { store: &store, link: &link }.cycle(cycle);
                drop(store);
                *link.cycles.ended.lock() = (cycle, is_sound);
                link.cycles.changed.notify_all();
                link.cycles.wake.wait(PERIOD);
            }
            link.cycles.ended.lock().1 = false;
            link.cycles.changed.notify_all();
        };
        thread::Builder::new().name("ramet-remote".into()).spawn(run)?;
        Ok(worker)
    }
}

impl Remote<'_> {
    /// Does what is due in the cycle with this number. False if any of it failed.
    pub fn cycle(&self, number: u64) -> bool {
        let names = self.store.volumes().into_iter().map(|(_, name)| name);
        let volumes: Vec<_> = names.filter_map(|name| self.store.volume(&name).ok()).collect();
        let mut is_sound = true;
        for (volume, has_news) in volumes.iter().zip(self.which_have_news(&volumes, number)) {
            is_sound &= tend(volume, has_news).is_ok();
        }
        self.tell_news();
        let is_closing = |volume: &Arc<Volume>| volume.nodes.log.mirror.state().header.closing;
        let discovers = number.is_multiple_of(DISCOVERY_CYCLES) || volumes.iter().any(is_closing);
        let discovered = if discovers { self.discover() } else { Ok(()) };
        if let Err(error) = self.trim().and(discovered) {
            tracing::warn!(%error, "cannot attach or evict");
            return false;
        }
        is_sound
    }

    fn which_have_news(&self, volumes: &[Arc<Volume>], cycle: u64) -> Vec<bool> {
        let (count, asked) = (volumes.len() as u64, ASKED_AT_ONCE as u64);
        let heard = if count > asked { self.link.news.hear(self.link) } else { None };
        let lists = cycle % LISTING_CYCLES < count.div_ceil(asked);
        let numbered: Vec<_> = (0..count).zip(volumes).collect();
        let news = self.link.each(&numbered, 2, |(index, volume)| {
            let mirror = &volume.nodes.log.mirror;
            let (chain, state) = (Chain { link: self.link, volume: volume.id() }, mirror.state());
            let has_turn = (index + cycle * asked) % count < asked;
            let asks = || chain.has_news(&state).unwrap_or(true);
            Ok(match &heard {
                _ if mirror.progress.has_problem() || (has_turn && lists) => true,
                None if count > asked => true,
                None => asks(),
                Some(heard) => {
                    heard.get(&volume.id()) > Some(&state.number) || (has_turn && asks())
                }
            })
        });
        news.unwrap_or_default()
    }
}

fn tend(volume: &Arc<Volume>, has_news: bool) -> Result<()> {
    Session::begin(volume)?.reporting(|session| {
        let now = volume.now();
        let is_whole = session.memory.borrowed.is_empty();
        if is_whole
            && session.memory.settled_at.is_some_and(|(bytes, _)| bytes == volume.log_bytes())
        {
            *session.mirror.progress.complete_at.lock() = now;
        }
        if has_news {
            session.catch_up()?;
        }
        if session.memory.settled_at != Some((volume.log_bytes(), session.state().number)) {
            session.round()?;
        }
        if session.gc_is_due() { session.collect() } else { Ok(()) }
    })
}

impl Link {
    /// For a writer on a full disk: empties the cache, and waits while publishing makes room.
    pub(crate) fn make_room(&self) -> Result<()> {
        self.cache.shrink_to(0);
        let cycles = &self.cycles;
        if cycles.thread.get() == Some(&thread::current().id()) {
            return Ok(());
        }
        // The cycle that is under way may have missed the last writes.
        for _ in 0..2 {
            let mut ended = cycles.ended.lock();
            let before = ended.0;
            cycles.wake.raise();
            let deadline = Instant::now() + ROOM_WAIT;
            while *ended == (before, true) && Instant::now() < deadline {
                waiting::check()?;
                cycles.changed.wait_for(&mut ended, waiting::POLL);
            }
        }
        Ok(())
    }
}
