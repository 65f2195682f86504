//! The links that lead to a port of a guest. Their file holds no token, only the hash of each.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use ramet_protocol::{Error, Result};
use ramet_store::saved::Saved;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const TOKEN_BYTES: usize = 16;
/// For each maker.
const LINKS_MAX: usize = 1000;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct PortLink {
    /// The ids of a volume and its branch, so that a name which is used again gains no link.
    pub branch: (u64, u64),
    pub port: u16,
    pub expires: SystemTime,
    /// The key that made it, and with whose rights it works.
    pub key: Option<String>,
}

pub struct PortLinks {
    table: Saved<BTreeMap<String, PortLink>>,
    revoked: watch::Sender<()>,
}

pub(super) fn new_token() -> Result<String> {
    let mut random = [0; TOKEN_BYTES];
    getrandom::fill(&mut random).map_err(std::io::Error::other)?;
    Ok(hex::encode(random))
}

pub(super) fn hash(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}

/// Whether a label of a host name has the form of a token.
pub fn is_token(label: &str) -> bool {
    label.len() == 2 * TOKEN_BYTES && label.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl PortLinks {
    pub fn open(directory: &Path) -> Result<Self> {
        Ok(Self {
            table: Saved::load(directory.join("port-links.json"))?,
            revoked: watch::Sender::new(()),
        })
    }

    /// Returns its token.
    pub fn add(&self, link: PortLink) -> Result<String> {
        let token = new_token()?;
        self.table.update(|table| {
            table.retain(|_, old| old.expires > SystemTime::now());
            if table.values().filter(|old| old.key == link.key).count() >= LINKS_MAX {
                return Err(Error::new("refused", format!("{LINKS_MAX} links of the caller's are live"))
                    .hint("give links a shorter --expires, or end a branch's with `ramet vm url --revoke`"));
            }
            table.insert(hash(&token), link);
            Ok(token)
        })
    }

    pub fn get(&self, token: &str) -> Option<PortLink> {
        self.table.get().get(&hash(token)).filter(|link| link.expires > SystemTime::now()).cloned()
    }

    /// Ends all links to a branch, and says how many there were.
    pub fn revoke(&self, branch: (u64, u64)) -> Result<usize> {
        let count = self.table.update(|table| {
            Ok::<_, Error>(table.extract_if(.., |_, link| link.branch == branch).count())
        })?;
        self.revoked.send_replace(());
        Ok(count)
    }

    /// Resolves when a link has expired or been revoked.
    pub async fn ended(&self, token: &str) {
        let mut revoked = self.revoked.subscribe();
        while let Some(link) = self.get(token) {
            let left = link.expires.duration_since(SystemTime::now()).unwrap_or_default();
            let _ = tokio::time::timeout(left, revoked.changed()).await;
        }
    }
}
