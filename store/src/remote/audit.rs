//! Checks the bucket's copy of published bytes, which a local copy or the cache would hide.

use super::Mirror;
use super::bucket::packs_of;
use crate::address::Address;
use crate::{Error, Result, Volume};

impl Volume {
    /// Has the next reads of its packs come from the bucket. If that is down, the cache stays.
    pub(crate) fn forget_fetched(&self) -> Result<()> {
        let mirror = &self.nodes.log.mirror;
        let state = mirror.state();
        if !state.packs.is_empty() {
            let link = mirror.link()?;
            link.list(&packs_of(self.id()))?;
            link.cache.forget_packs(&state.packs.keys().copied().collect());
            state.packs.keys().for_each(|pack| link.indexes.forget(*pack));
        }
        Ok(())
    }
}

impl Mirror {
    /// Checks the bucket's copy of bytes that this host has just read, if they are published.
    pub fn audit(
        &self,
        (address, len): (Address, u32),
        check: &dyn Fn(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let read = || self.read(address, &mut vec![0; len as usize], check);
        let result = match self.holds(&self.state(), address, len) {
            Ok(false) => Ok(()),
            // Gc may have deleted a pack just now, which a read gets over.
            Ok(true) | Err(Error::Damaged(_)) => read(),
            Err(error) => Err(error),
        };
        result.map_err(|error| match error {
            Error::Damaged(what) => {
                Error::damaged(format!("sound on this host, but in the bucket {what}"))
            }
            other => other,
        })
    }
}
