//! A volume's record of its remote, on the local disk.
//!
//! - `remote` holds a whole state, and `remote.recent` all that has changed since. Each is replaced
//!   in one step.
//! - `remote.recent` names the digest of the `remote` that it goes with. With any other it is void.
//! - `remote` is written again once that is cheaper, so a commit among many refs writes little.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::state::State;
use crate::codec::{Reader, Writer, digest, seal, unseal};
use crate::host::{Disk, publish};
use crate::{Result, VolumeId};

const WHOLE_FILE: &str = "remote";
const RECENT_FILE: &str = "remote.recent";
const WHAT: &str = "a volume's record of its remote";

#[derive(Default)]
pub(super) struct Record {
    pub state: Arc<State>,
    /// Of a manifest that may follow the state.
    pub token: Option<u64>,
    pub evicted_below: u32,
}

/// What the file of the whole state is known to hold.
pub(super) struct Whole {
    state: Arc<State>,
    digest: [u8; 16],
    /// Its size, less all that has been written of recent changes since.
    credit_bytes: usize,
}

pub(super) fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Vec<u8>>> {
    let file = match disk.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = vec![0; usize::try_from(file.size()?).unwrap_or(0)];
    file.read_at(0, &mut bytes)?;
    Ok(Some(bytes))
}

impl Record {
    /// `None` if either file is damaged.
    pub fn load(disk: &dyn Disk, directory: &Path, volume: VolumeId) -> Result<Option<Self>> {
        let Some(whole) = read(disk, &directory.join(WHOLE_FILE))? else {
            return Ok(Some(Self::default()));
        };
        // A killed daemon may have left the names in the kernel's cache alone.
        disk.sync_dir(directory)?;
        let Some(content) = unseal(&whole) else { return Ok(None) };
        let mut input = Reader::new(content, WHAT);
        let (mut token, mut evicted_below) = (input.option(Reader::u64)?, input.u32()?);
        let mut state = State::decode(volume, input.rest())?;
        if let Some(recent) = read(disk, &directory.join(RECENT_FILE))? {
            let Some(content) = unseal(&recent) else { return Ok(None) };
            let mut input = Reader::new(content, WHAT);
            if input.array()? == digest(&whole) {
                (token, evicted_below) = (input.option(Reader::u64)?, input.u32()?);
                state.overlay(volume, input.rest())?;
            }
        }
        Ok(Some(Self { state: Arc::new(state), token, evicted_below }))
    }

    pub fn save(
        &self,
        disk: &dyn Disk,
        directory: &Path,
        volume: VolumeId,
        whole: &mut Option<Whole>,
    ) -> Result<()> {
        let sealed = |start: &[u8], manifest: Vec<u8>| {
            let mut content = start.to_vec();
            content.option(self.token, Writer::u64).u32(self.evicted_below).raw(&manifest);
            seal(content)
        };
        let write = |name, content: &[u8]| {
            publish(disk, directory, name, |file| Ok(file.write_at(0, content)?)).map(drop)
        };
        if let Some(whole) = whole {
            let recent = sealed(&whole.digest, self.state.encode_since(volume, &whole.state));
            if let Some(left) = whole.credit_bytes.checked_sub(recent.len()) {
                whole.credit_bytes = left;
                return write(RECENT_FILE, &recent);
            }
        }
        // After a failure the file may be the old one or the new.
        *whole = None;
        let content = sealed(&[], self.state.encode(volume));
        write(WHOLE_FILE, &content)?;
        // It is void now, and would only be one more file that can be damaged.
        let _ = disk.remove(&directory.join(RECENT_FILE));
        let (state, digest) = (self.state.clone(), digest(&content));
        *whole = Some(Whole { state, digest, credit_bytes: content.len() });
        Ok(())
    }
}
