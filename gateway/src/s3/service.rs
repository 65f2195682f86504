//! What the gateway asks of the daemon. Every rule about keys, and every step of making or deleting a ref, is there.

use std::pin::Pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use http::Request;
use ramet_fs::Files;
use ramet_store::RefInfo;
use s3s::Body;

use super::{Heading, Passed};

/// The keys that may sign requests.
pub trait Keyring: Send + Sync {
    /// The secret of a live key.
    fn secret(&self, id: &str) -> Option<String>;
    /// The holder of a live key, whose signature has been verified.
    fn holder(&self, id: &str) -> Option<Arc<dyn Holder>>;
    /// Notes a request that was refused before it had a holder.
    fn turn_away(&self, method: &str);
    /// Has another host answer, if the bucket is that host's.
    fn pass_on(&self, _heading: Heading, request: Request<Body>) -> BoxFuture<'_, Passed> {
        Box::pin(async { Passed::No(request.into()) })
    }
}

/// What a ref is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// To learn that it exists.
    Find,
    /// To read its files.
    Read,
    /// To change them.
    Write,
    /// To read its machine's root disk.
    RootDisk,
}

/// Why the daemon did not do something.
pub struct Refusal {
    /// As in the daemon's API: `forbidden`, `no_ref`, …
    pub code: String,
    /// The cause and the way out.
    pub message: String,
}

/// The daemon's operations, for the holder of one key. They block.
pub trait Holder: Send + Sync {
    /// A ref that the key may use so, at least within [`Self::path`].
    fn open(&self, volume: &str, reference: &str, purpose: Use) -> Result<Files, Refusal>;
    /// Refuses a key that can change nothing, before its request's body is read.
    fn admit_change(&self) -> Result<(), Refusal>;
    /// The path that the key is held to within a ref; empty for none.
    fn path(&self) -> &str;
    /// Refuses a request that goes outside that.
    fn refuse_path(&self) -> Refusal;
    /// The refs to list, each with its volume's name.
    fn refs(&self) -> Vec<(String, RefInfo)>;
    /// Makes an empty volume.
    fn create_volume(&self, name: &str) -> Result<(), Refusal>;
    /// Makes a branch.
    fn fork(&self, volume: &str, from: &str, name: &str) -> Result<(), Refusal>;
    /// Deletes a branch, or for `main` its volume, unless anything would go with it.
    fn delete_if_empty(&self, volume: &str, reference: &str) -> Result<(), Refusal>;
    /// Resolves when the key is revoked or expires.
    fn ended(&self) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}
