//! The one object that says what a prefix is, and for an encrypted remote holds its secret under the user's key.
//!
//! It is made with put-if-absent, so of two hosts that begin a remote at once, one decides whether it is encrypted.

use super::bucket::{Bucket, VOLUMES, failed};
use super::encrypted::Secret;
use crate::{Error, Result};

const LABEL: &str = "ramet";
const PLAIN: &str = "This is the remote of a Ramet store.\n";
const ENCRYPTED: &str = "This is the encrypted remote of a Ramet store. Without this object, nothing in it can be read.\n";

fn label(secret: &Secret, key: &Secret) -> Result<Vec<u8>> {
    Ok(format!("{ENCRYPTED}{}\n", hex::encode(key.encrypt(LABEL, &secret.0)?)).into())
}

/// Makes a prefix a remote unless it is one, and returns the secret that `key` opens. A new one is encrypted if there is a key,
/// under `known` if that is given. It refuses a bucket that lets a put-if-absent replace an object.
pub fn enter(
    bucket: &dyn Bucket,
    key: Option<&Secret>,
    known: Option<Secret>,
) -> Result<Option<Secret>> {
    // A label that has been lost must not give way to one that opens nothing.
    let needs_secret = |marker: &String| key.is_some() || hex::decode(marker).is_ok();
    if known.is_none()
        && bucket.get(LABEL, None).map_err(failed)?.is_none()
        && bucket.list(VOLUMES).map_err(failed)?.iter().any(needs_secret)
    {
        return Err(Error::Key(
            format!(
                "it has volumes, and lacks the object `{LABEL}`, which holds the secret of an encrypted one"
            ),
            "run `ramet remote set URL --key-file FILE` on a host that uses it, which writes that again",
        ));
    }
    let new =
        key.map_or(Ok(PLAIN.into()), |key| label(&known.map_or_else(Secret::generate, Ok)?, key))?;
    let is_taken = || bucket.create(LABEL, new.clone()).map(|is_made| !is_made).map_err(failed);
    if !is_taken()? && !is_taken()? {
        return Err(Error::refused(
            "the bucket ignores put-if-absent (If-None-Match), so hosts could overwrite each other",
            "use a server that honours conditional writes, or a newer release of this one",
        ));
    }
    let found = bucket
        .get(LABEL, None)
        .map_err(failed)?
        .ok_or_else(|| Error::Remote("it has not kept what was written to it".into()))?;
    let refuse = |why: &str, hint| Err(Error::Key(why.into(), hint));
    match (found.strip_prefix(ENCRYPTED.as_bytes()), key) {
        (None, None) => Ok(None),
        (None, Some(_)) => refuse(
            "it is not encrypted, and cannot become so",
            "leave out --key-file, or give a new store a new prefix",
        ),
        (Some(_), None) => {
            refuse("it is encrypted, and no key is given", "name its key with --key-file")
        }
        (Some(digits), Some(key)) => {
            let opened = hex::decode(digits.trim_ascii())
                .ok()
                .and_then(|sealed| key.decrypt(LABEL, sealed).ok()?.try_into().ok());
            opened.map_or_else(
                || refuse("the key is not this remote's", "name its present key with --key-file"),
                |secret| Ok(Some(Secret(secret))),
            )
        }
    }
}

/// From here on `key` opens the remote, and no other does.
pub fn replace_key(bucket: &dyn Bucket, secret: &Secret, key: &Secret) -> Result<()> {
    bucket.put(LABEL, label(secret, key)?).map_err(failed)
}

/// Fails unless the bucket answers.
pub fn check_reach(bucket: &dyn Bucket) -> Result<()> {
    bucket.get(LABEL, None).map(drop).map_err(failed)
}
