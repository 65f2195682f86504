//! Which keys of a bucket a tree can hold, and which paths of a tree a bucket can.

use std::collections::BTreeMap;

use super::{Listed, Upstream};
use crate::{MAX_FILE_BYTES, MAX_NAME_BYTES, Result};

const MAX_KEY_BYTES: usize = 1024;

/// A bucket at about one moment.
pub(super) struct Listing {
    /// What a tree can hold. A key that ends in a slash marks a folder.
    pub objects: BTreeMap<String, Listed>,
    /// The other keys, and why not.
    pub skipped: Vec<(Vec<u8>, &'static str)>,
}

/// Why a key cannot be a path, or a path a key.
pub(super) fn fault(key: &str) -> Option<&'static str> {
    let names = || key.strip_suffix('/').unwrap_or(key).split('/');
    Some(match () {
        () if names().any(str::is_empty) => "it begins with a slash, or has two in a row",
        () if names().any(|name| matches!(name, "." | "..")) => "a component is . or ..",
        () if names().any(|name| name.len() > MAX_NAME_BYTES) => "a component is over 255 bytes",
        () if key.len() > MAX_KEY_BYTES => "it is over 1,024 bytes",
        // Some servers list a character that XML cannot hold as U+FFFD.
        () if key.contains(|c: char| c.is_ascii_control() || c == char::REPLACEMENT_CHARACTER) => {
            "it holds a control character"
        }
        () => return None,
    })
}

impl Listing {
    pub fn of(bucket: &dyn Upstream) -> Result<Self> {
        Ok(Self::sort(bucket.list()?))
    }

    /// Whether any object that a tree can hold lies in a folder, or marks it.
    pub fn has_folder(&self, path: &str) -> bool {
        let prefix = format!("{path}/");
        self.objects.range(prefix.clone()..).next().is_some_and(|(key, _)| key.starts_with(&prefix))
    }

    fn sort(mut all: Vec<Listed>) -> Self {
        let mut listing = Self { objects: BTreeMap::new(), skipped: Vec::new() };
        // Backwards, so that all beneath `a/` is known before `a` is judged.
        all.sort_unstable_by(|a, b| b.object.key.cmp(&a.object.key));
        for listed in all {
            let (key, size) = (listed.object.key.clone(), listed.object.size);
            let why = match fault(&key) {
                // The marker of the prefix itself.
                _ if key.is_empty() && size == 0 => continue,
                None if key.ends_with('/') && size > 0 => Some("it ends in a slash, and has data"),
                None if listing.has_folder(&key) => Some("other keys make it a folder"),
                None if size > MAX_FILE_BYTES => Some("it is over 1 PiB"),
                None if listed.object.etag.is_empty() && !key.ends_with('/') => {
                    Some("the server gives it no ETag")
                }
                why => why,
            };
            match why {
                Some(why) => listing.skipped.push((key.into_bytes(), why)),
                None => drop(listing.objects.insert(key, listed)),
            }
        }
        listing.skipped.reverse();
        listing
    }
}
