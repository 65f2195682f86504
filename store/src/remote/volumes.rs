//! Finding other hosts' volumes, attaching them, and deleting a volume for all.
//!
//! - A host joins a volume before it has a copy, and leaves after it has none, so gc always waits
//!   for every copy.
//! - Deleting marks the volume as closing. A member with refs of its own opens it again; the others
//!   drop their copies and leave, and the last to leave removes the objects.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Remote;
use super::bucket::{VOLUMES, manifests_of, marker_key, packs_of};
use super::chain::Chain;
use super::session::Session;
use super::state::{Change, Header, State};
use crate::refs::Table;
use crate::{Error, RefId, RefKind, Result, Volume, VolumeId};

/// Each host of a volume counts inodes in a range of its own.
const NUMBER_RANGE_BITS: u32 = 40;
/// Keeps ref ids exact in JSON.
const MAX_RANGES: u64 = 1 << 21;
const MAX_ALIAS_STEM_CHARS: usize = 37;

fn has_own_refs(table: &Table) -> bool {
    table.rows().any(|row| row.info.kind != RefKind::Hidden && row.info.host.is_none())
}

fn closing(state: &State, closing: bool) -> Vec<Change> {
    let change = Change::Header(Header { closing, ..state.header });
    (state.header.closing != closing).then_some(change).into_iter().collect()
}

impl Session<'_> {
    /// Opens a closing volume again if this host has refs in it. False if it has none.
    pub fn keep_open(&mut self) -> Result<bool> {
        if !has_own_refs(&self.volume.table.lock()) {
            return Ok(false);
        }
        self.commit(|state| Ok(closing(state, false)))?;
        let name = self.volume.name();
        self.mirror.progress.notify(format!("{name} was deleted, but stays for this host's refs"));
        Ok(true)
    }
}

impl Remote<'_> {
    pub(super) fn markers(&self) -> Result<Vec<(String, VolumeId)>> {
        let names = self.link.list(VOLUMES)?;
        let markers = names.iter().filter_map(|marker| VolumeId::parse_with_name(marker));
        Ok(markers.map(|(name, id)| (name.into(), id)).collect())
    }

    /// Attaches each volume of the bucket that this store lacks, and finishes deletions. One that
    /// fails does not hold up the others.
    pub fn discover(&self) -> Result<()> {
        let _turn = self.link.listing.lock();
        let mut outcome = Ok(());
        for volume in self.store.open_volumes() {
            if volume.nodes.log.mirror.state().header.closing {
                outcome = outcome.and(self.drop_closing(&volume));
            }
        }
        let mut markers = self.markers()?;
        markers.retain(|(_, id)| !self.store.has_volume(*id));
        let results = self.link.each(&markers, 1, |(name, id)| Ok(self.attach(name, *id)))?;
        results.into_iter().fold(outcome, Result::and)
    }

    fn attach(&self, name: &str, id: VolumeId) -> Result<()> {
        let (chain, options) = (Chain { link: self.link, volume: id }, self.link.options());
        let (state, mut range) = (chain.read(Arc::default())?, 0);
        let (state, has_joined) = chain.commit(state, |state| {
            range = state.header.ranges;
            match state.refs.is_empty() || state.header.closing || range >= MAX_RANGES {
                true => Vec::new(),
                false => state.joining(self.host(), &options.host_name),
            }
        })?;
        if !has_joined {
            return if state.header.closing { self.leave(name, id, state) } else { Ok(()) };
        }
        // Two hosts may each have made a volume of this name.
        let stem = name.get(..MAX_ALIAS_STEM_CHARS).unwrap_or(name).trim_end_matches('-');
        let new = match self.store.begin_volume_as(name, id) {
            Err(Error::NameInUse(_)) => {
                self.store.begin_volume_as(&format!("{stem}-{:08x}", id.0 >> 32), id)
            }
            result => result,
        }?;
        let volume = new.volume().clone();
        volume.table.lock().next_ref = (range << RefId::RANGE_BITS) + 1;
        volume.next_number.store(range << NUMBER_RANGE_BITS, Ordering::Relaxed);
        let session = Session::begin(&volume)?;
        session.mirror.save(&state, None)?;
        session.follow(&state, &state, true)?;
        drop(session);
        new.finish()?;
        self.link.watcher.volumes_changed(None);
        Ok(())
    }

    /// Drops the copy of a volume that another host has deleted.
    fn drop_closing(&self, volume: &Arc<Volume>) -> Result<()> {
        let Ok(mut session) = Session::begin(volume) else { return Ok(()) };
        session.catch_up()?;
        let table = volume.table.lock();
        if !session.state().header.closing || has_own_refs(&table) {
            return Ok(());
        }
        // Nobody may fork a ref from here on.
        volume.nodes.log.close("the volume was deleted");
        drop(table);
        self.store.remove_volume(volume.name())?;
        self.link.watcher.volumes_changed(Some(volume));
        Ok(())
    }

    fn leave(&self, name: &str, id: VolumeId, state: Arc<State>) -> Result<()> {
        let (state, _) = Chain { link: self.link, volume: id }.commit(state, |state| {
            let leaves = state.header.closing && state.members.contains_key(&self.host());
            leaves.then_some(Change::Leave(self.host())).into_iter().collect()
        })?;
        if !state.header.closing || !state.members.is_empty() {
            return Ok(());
        }
        let clear = |directory: String| {
            let names = self.link.list(&directory)?;
            self.link
                .delete(&names.iter().map(|name| format!("{directory}/{name}")).collect::<Vec<_>>())
        };
        clear(packs_of(id))?;
        self.link.delete(&[marker_key(name, id)])?;
        clear(manifests_of(id))
    }

    /// Of a volume that is damaged here, or cut off from the bucket, only this copy goes.
    pub(crate) fn delete_volume(&self, name: &str) -> Result<()> {
        let turn = self.link.listing.lock();
        let volume = match self.store.volume(name) {
            Err(Error::Damaged(_) | Error::Io(_) | Error::Unsupported(_)) => None,
            result => Some(result?),
        };
        let mut session = volume.as_ref().map(Session::for_deleting).transpose()?;
        if let Some(session) = &mut session
            && (session.state().number > 0 || session.memory.token.is_some())
        {
            match session.catch_up().and_then(|()| self.close(session)) {
                Err(_) if session.memory.is_cut_off => {}
                result => result?,
            }
        }
        self.store.remove_volume(name)?;
        drop((session, turn));
        if let Err(error) = self.discover() {
            tracing::warn!(volume = name, %error, "a deleted volume's objects stay for now");
        }
        Ok(())
    }

    fn close(&self, session: &mut Session) -> Result<()> {
        let name = session.volume.name();
        session.volume.refs().iter().try_for_each(|info| session.volume.check_not_owed(info))?;
        session.commit(|state| match state.named_refs().find(|own| own.host != self.host()) {
            None if state.number == 0 => Ok(Vec::new()),
            None => Ok(closing(state, true)),
            Some(other) => Err(Error::refused(
                format!("{name}/{} belongs to host {}", other.info.name, state.describe(other.host)),
                "delete that host's refs there, or bring them here with `ramet takeover` or `ramet host forget`",
            )),
        })
    }
}
