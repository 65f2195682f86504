//! The remote, and the hosts that share it.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;
use crate::bucket::Access;

/// A remote to set. It is saved in the store, credentials and all.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteSettings {
    pub access: Access,
    /// The most that published data may take on the local disk.
    #[serde(default)]
    pub cache_bytes: Option<u64>,
    /// 64 hexadecimal digits, which open an encrypted remote. A new remote is encrypted if they are given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Takes the place of `key`. A host that has the remote set needs no `key` for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_key: Option<String>,
}

/// A store's remote, as this host last saw it.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct RemoteView {
    pub url: String,
    pub endpoint: Option<String>,
    #[serde(default)]
    pub encrypted: bool,
    /// The id of this store among the bucket's hosts.
    pub host: String,
    /// The most that published data may take on the local disk.
    pub cache_bytes: Option<u64>,
    /// What has been fetched and is still on the local disk.
    pub fetched_bytes: u64,
    pub volumes: Vec<PublicationView>,
}

/// How far one volume is published.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct PublicationView {
    pub name: String,
    /// The number of its newest manifest.
    pub manifest: u64,
    /// What it takes in the bucket.
    pub stored_bytes: u64,
    /// This host's refs that were made, changed or deleted since they were published.
    pub unpublished: Vec<String>,
    /// The size of the upload that is under way.
    pub upload_bytes: u64,
    /// The part of that which is done.
    pub sent_bytes: u64,
    /// Why the last try to publish failed.
    pub problem: Option<Error>,
    /// What other hosts have done to this one's work since the daemon started, newest first.
    pub notices: Vec<String>,
}

/// A ref in the bucket.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct PublishedView {
    /// The one host that may change it.
    pub host: String,
    /// Whether that is another host, so that the ref is read-only here.
    pub followed: bool,
    /// When that host captured the tree that the bucket has, in RFC 3339.
    pub as_of: String,
    /// Whether that is the tree here.
    pub current: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRequest {
    /// Leave it out for every volume.
    pub volume: Option<String>,
}

/// A ref that this host now writes.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct TakenOver {
    /// The host that had it; null if it was this one's already.
    pub from: Option<String>,
    /// When the tree that it goes on from was captured, in RFC 3339.
    pub as_of: Option<String>,
    /// What has not come along.
    #[serde(default)]
    pub notices: Vec<String>,
}

/// A store that shares the bucket.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct HostView {
    pub id: String,
    /// Its machine's name.
    pub name: String,
    /// Where it takes other hosts' requests, if it does.
    pub url: Option<String>,
    /// Whether it is this store.
    pub this: bool,
    /// When it last wrote a manifest, in RFC 3339. An idle host writes none.
    pub last_published: String,
    /// The branches and checkpoints that belong to it.
    pub refs: u64,
    /// What gc cannot delete from the bucket until this host answers or is forgotten.
    pub withheld_bytes: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct HostPath {
    /// A host's id.
    pub host: String,
}
