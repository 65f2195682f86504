//! What lets a browser into the page. Their file holds no token, only the hash of each.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use ramet_protocol::{Error, Result};
use ramet_store::saved::Saved;
use serde::{Deserialize, Serialize};

use super::port_links::{hash, new_token};

/// For each maker.
const PASSES_MAX: usize = 1000;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Pass {
    /// The key with whose rights it works; `None` for the owner's.
    pub key: Option<String>,
    pub expires: SystemTime,
    pub opens: Opens,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub enum Opens {
    /// A session, once. It begins at this `VOLUME[/REF]`, or with none.
    Ticket(Option<String>),
    Session,
    /// The review of the ref with these ids, and nothing else.
    Review(u64, u64),
}

pub struct Passes(Saved<BTreeMap<String, Pass>>);

impl Passes {
    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self(Saved::load(directory.join("passes.json"))?))
    }

    /// Returns its token.
    pub fn add(&self, pass: Pass) -> Result<String> {
        let token = new_token()?;
        self.0.update(|table| {
            table.retain(|_, old| old.expires > SystemTime::now());
            if table.values().filter(|old| old.key == pass.key).count() >= PASSES_MAX {
                return Err(Error::new(
                    "refused",
                    format!("{PASSES_MAX} sign-ins and shared reviews of the caller's are live"),
                )
                .hint("`ramet ui --revoke` ends them"));
            }
            table.insert(hash(&token), pass);
            Ok(token)
        })
    }

    pub fn get(&self, token: &str) -> Option<Pass> {
        self.0.get().get(&hash(token)).filter(|pass| pass.expires > SystemTime::now()).cloned()
    }

    /// Of several who take one at once, one hears that it was there.
    pub fn take(&self, token: &str) -> Result<bool> {
        self.0.update(|table| Ok(table.remove(&hash(token)).is_some()))
    }

    /// Says how many have ended.
    pub fn revoke(&self, ends: impl Fn(&Pass) -> bool) -> Result<u64> {
        self.0.update(|table| Ok(table.extract_if(.., |_, pass| ends(pass)).count() as u64))
    }
}
