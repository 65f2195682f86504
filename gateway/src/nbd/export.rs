//! From an export's name to a file, held for as long as a client has it open.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ramet_fs::{Claim, Error, Files, Ino, Kind, Workspaces};
use ramet_store::{RefId, VolumeId};

pub struct Exports {
    workspaces: Arc<Workspaces>,
    claims: Mutex<HashMap<(VolumeId, RefId, Ino), Weak<Claim>>>,
}

/// A file, as a client sees it.
pub struct Export {
    pub files: Files,
    pub ino: Ino,
    pub size: u64,
    /// Nothing else writes the file, or rolls its branch back, while a client has it.
    claim: Option<Arc<Claim>>,
}

impl Exports {
    pub fn new(workspaces: Arc<Workspaces>) -> Self {
        Self { workspaces, claims: Mutex::default() }
    }

    /// Finds `name`, and with `hold` claims it. An error is a message for the client.
    pub fn open(&self, name: &[u8], hold: bool) -> Result<Export, String> {
        let mut parts = name.strip_prefix(b"/").unwrap_or(name).splitn(3, |byte| *byte == b'/');
        let (Some(volume), Some(reference), Some(path)) =
            (parts.next(), parts.next(), parts.next())
        else {
            return Err("an export's name is VOLUME/REF/PATH".into());
        };
        let text = String::from_utf8_lossy;
        let open = || {
            let files = self.workspaces.files(&text(volume), &text(reference))?;
            let ino = files.tree()?.resolve(Ino::ROOT, path)?;
            if files.tree()?.inode(ino)?.kind != Kind::File {
                return Err(Error::Invalid("it is not a regular file"));
            }
            let why = format!("disk {} is open over NBD", text(path));
            let claim =
                (hold && files.is_writable()).then(|| self.claim(&files, ino, &why)).transpose()?;
            let files = claim.as_ref().map_or(files, |claim| claim.files().clone());
            Ok(Export { size: files.tree()?.inode(ino)?.size, files, ino, claim })
        };
        open().map_err(|error: Error| format!("cannot open {:.300}: {error}", text(name)))
    }

    fn claim(&self, files: &Files, ino: Ino, why: &str) -> Result<Arc<Claim>, Error> {
        let key = (files.volume().id(), files.reference().id(), ino);
        let mut claims = self.claims.lock();
        if let Some(claim) = claims.get(&key).and_then(Weak::upgrade) {
            return Ok(claim);
        }
        claims.retain(|_, claim| claim.strong_count() > 0);
        let claim = Arc::new(files.claim(ino, why)?);
        claims.insert(key, Arc::downgrade(&claim));
        Ok(claim)
    }

    /// Lets go of an export under the lock, so that the next client never meets a claim that is half dropped.
    pub fn close(&self, export: &mut Export) {
        let _claims = self.claims.lock();
        export.claim = None;
    }
}
