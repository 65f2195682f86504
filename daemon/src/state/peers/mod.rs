//! The other hosts of the bucket.
//!
//! Each host that calls or is called has a *card* in the bucket: the hash of its secret and, if it is advertised, its
//! URL and the hash of its certificate. So only one who can write the bucket can pass for a host, at either end.

mod errand;
mod peer;
mod pinned;

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ramet_fs::{Files, Workspaces};
use ramet_protocol::{Error, Result};
use ramet_store::remote::{self, HostId, Remote};
use ramet_store::{RefKind, VolumeId};
use ramet_vmm::machine::Owners;
use ramet_vmm::relay::Terms;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub use self::errand::{ERRAND, Errand, TOKEN, Target, Visitor};
pub use self::peer::Peer;
use super::settings::SettingsFile;

/// How long a request waits for the bucket to give or take a card.
const PATIENCE: Duration = Duration::from_secs(3);
/// When a card is read again: one with a URL, any other, and one that the bucket has failed to give.
const ADVERTISED_FOR: Duration = Duration::from_secs(60);
const UNADVERTISED_FOR: Duration = Duration::from_secs(2);
const UNREAD_FOR: Duration = Duration::from_secs(30);
/// Keeps strangers from running up requests to the bucket.
const STRANGER_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Card {
    name: String,
    /// Each is a BLAKE3 hash, in hexadecimal.
    secret_hash: String,
    certificate_hash: Option<String>,
    url: Option<String>,
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

#[derive(Clone)]
struct Known {
    card: Option<Card>,
    peer: Option<Arc<Peer>>,
    until: Instant,
}

pub struct Peers {
    this: Weak<Self>,
    workspaces: Weak<Workspaces>,
    settings: Arc<SettingsFile>,
    runtime: Handle,
    /// The URL and the certificate's hash, once the listener is up.
    advertised: OnceLock<(String, Option<String>)>,
    /// Never before [`Self::join`], when the card would lack the URL.
    owes_card: AtomicBool,
    known: Mutex<HashMap<HostId, Known>>,
    strangers: Mutex<()>,
}

impl Peers {
    pub fn new(workspaces: &Arc<Workspaces>, settings: &Arc<SettingsFile>) -> Arc<Self> {
        let (advertised, owes_card, known, strangers) = Default::default();
        let (workspaces, settings, runtime) =
            (Arc::downgrade(workspaces), settings.clone(), Handle::current());
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            workspaces,
            settings,
            runtime,
            advertised,
            owes_card,
            known,
            strangers,
        })
    }

    fn with_remote<T>(&self, act: impl FnOnce(&Remote) -> Result<T>) -> Result<T> {
        let workspaces = self.workspaces.upgrade();
        let remote = workspaces.as_ref().and_then(|workspaces| workspaces.store().remote());
        act(&remote.ok_or_else(|| Error::new("no_remote", "the store has no remote"))?)
    }

    /// Runs `work` on a thread of its own, and waits for that only briefly.
    fn briefly(&self, work: impl FnOnce(&Self) + Send + 'static, wait: Duration) {
        let (Some(peers), (done, ended)) = (self.this.upgrade(), mpsc::channel::<()>()) else {
            return;
        };
        self.runtime.spawn_blocking(move || (work(&peers), done).0);
        let _ = ended.recv_timeout(wait);
    }

    pub fn advertise(&self, url: String, certificate: Option<&[u8]>) {
        self.advertised.get_or_init(|| (url, certificate.map(hash)));
    }

    /// Lets the store ask other hosts. False if it has no remote.
    pub fn connect(self: &Arc<Self>) -> bool {
        let connect = |remote: &Remote| {
            remote.set_peers(self.clone());
            Ok(())
        };
        self.with_remote(connect).is_ok()
    }

    /// Once the listeners are up, and for a new remote: connects, and brings this host's card up to date if it needs one.
    pub fn join(self: &Arc<Self>) {
        self.owes_card.store(true, Ordering::Relaxed);
        if !self.connect()
            || (self.advertised.get().is_none() && self.settings.get().host_secret.is_none())
        {
            return;
        }
        let keep_trying = |peers: &Self| {
            while let Err(error) = peers.post_card()
                && peers.workspaces.strong_count() > 0
            {
                tracing::debug!("other hosts cannot find this one yet: {error}");
                std::thread::sleep(PATIENCE);
            }
        };
        self.briefly(keep_trying, Duration::from_millis(500));
    }

    fn secret(&self) -> Result<String> {
        if self.settings.get().host_secret.is_none() {
            let mut random = [0; 32];
            getrandom::fill(&mut random).map_err(io::Error::other)?;
            self.settings
                .update(|saved| _ = saved.host_secret.get_or_insert(hex::encode(random)))?;
        }
        Ok(self.settings.get().host_secret.unwrap_or_default())
    }

    fn post_card(&self) -> Result<()> {
        let (url, certificate_hash) = self.advertised.get().cloned().unzip();
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let card = Card {
            name,
            secret_hash: hash(self.secret()?.as_bytes()),
            certificate_hash: certificate_hash.flatten(),
            url,
        };
        self.with_remote(|remote| {
            Ok(remote.set_card(serde_json::to_vec(&card).map_err(io::Error::from)?)?)
        })?;
        self.owes_card.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn read_card(&self, host: HostId) -> Result<Option<Card>> {
        let bytes = self.with_remote(|remote| Ok(remote.card(host)?))?;
        Ok(bytes
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()
            .map_err(io::Error::from)?)
    }

    fn learn(&self, host: HostId, card: Option<Card>) -> Result<()> {
        let same = self
            .known
            .lock()
            .get(&host)
            .filter(|known| known.card == card)
            .map(|known| known.peer.clone());
        let peer = match (same, &card) {
            (Some(peer), _) => peer,
            (None, Some(card @ Card { url: Some(_), .. })) => {
                let token =
                    format!("{}.{}", self.with_remote(|remote| Ok(remote.host()))?, self.secret()?);
                Some(Arc::new(Peer::new(host, card, &token, self.runtime.clone())?))
            }
            _ => None,
        };
        let until = Instant::now() + if peer.is_some() { ADVERTISED_FOR } else { UNADVERTISED_FOR };
        self.known.lock().insert(host, Known { card, peer, until });
        Ok(())
    }

    /// What is known of a host. If that is out of date it is read again, which only `is_urgent` waits for.
    fn look_up(&self, host: HostId, is_urgent: bool) -> Known {
        let (now, known) = (Instant::now(), self.known.lock().get(&host).cloned());
        // Until a first try has ended, every caller waits for one.
        let is_new = known.is_none();
        // A host that has failed may have moved.
        if let Some(known) = known.filter(|known| known.until > now)
            && !(is_urgent && known.peer.as_ref().is_some_and(|peer| peer.has_failed()))
        {
            return known;
        }
        let refresh = move |peers: &Self| {
            if let Err(error) = peers.read_card(host).and_then(|card| peers.learn(host, card)) {
                tracing::debug!("cannot read the card of host {host}: {error}");
            }
        };
        self.briefly(refresh, if is_urgent || is_new { PATIENCE } else { Duration::ZERO });
        let mut all = self.known.lock();
        let known = all.entry(host).or_insert(Known { card: None, peer: None, until: now });
        if known.until <= now {
            known.until = Instant::now() + UNREAD_FOR;
        }
        known.clone()
    }

    /// A host that takes requests.
    fn find(&self, host: HostId, is_urgent: bool) -> Option<Arc<Peer>> {
        let peer = self.look_up(host, is_urgent).peer?;
        if self.owes_card.load(Ordering::Relaxed) {
            // If that fails, the card of an earlier start may be there.
            self.briefly(
                |peers| drop(peers.post_card()),
                if is_urgent { PATIENCE } else { PATIENCE / 4 },
            );
        }
        Some(peer)
    }

    /// The other host that has a branch, if it is advertised.
    pub fn owner_of(&self, files: &Files) -> Option<Arc<Peer>> {
        self.find(foreign_host(files)?, true)
    }

    /// The same for a caller that can make do with what is published, and so not one that has just failed.
    pub fn live_owner_of(&self, files: &Files) -> Option<Arc<Peer>> {
        self.find(foreign_host(files)?, false).filter(|peer| !peer.has_just_failed())
    }

    pub fn url_of(&self, host: HostId) -> Option<String> {
        self.read_card(host).ok()??.url
    }

    /// The host that a token stands for, and what to call it.
    pub fn recognise(&self, token: &str) -> Option<(HostId, String)> {
        let (id, secret) = token.split_once('.')?;
        let (host, secret_hash) =
            (HostId(u64::from_str_radix(id, 16).ok()?), hash(secret.as_bytes()));
        let name = |card: Card| {
            (card.secret_hash == secret_hash).then(|| (host, format!("{} ({host})", card.name)))
        };
        let is_known = self.known.lock().contains_key(&host);
        is_known.then(|| self.look_up(host, false).card).flatten().and_then(name).or_else(|| {
            let _turn = self.strangers.lock();
            let card = self.read_card(host).ok().flatten();
            match card.clone().and_then(name) {
                Some(name) => self.learn(host, card).ok().map(|()| name),
                None => {
                    std::thread::sleep(STRANGER_PAUSE);
                    None
                }
            }
        })
    }
}

fn foreign_host(files: &Files) -> Option<HostId> {
    let reference = files.reference();
    let is_foreign = reference.kind() == RefKind::Branch && !reference.is_writable();
    is_foreign.then(|| reference.info().ok()?.host).flatten()
}

impl remote::Peers for Peers {
    fn ask(&self, host: HostId, volume: VolumeId, question: Vec<u8>) -> io::Result<Vec<u8>> {
        let peer = self
            .find(host, false)
            .ok_or_else(|| io::Error::other(format!("host {host} is not advertised")))?;
        peer.call(Errand::Ask { volume: volume.0 }, question).map_err(io::Error::other)
    }
}

impl Owners for Peers {
    fn mount(&self, files: &Files, terms: Terms) -> ramet_vmm::Result<Option<UnixStream>> {
        let Some(peer) = self.owner_of(files) else { return Ok(None) };
        let Terms { read_only, owner: (uid, gid), .. } = terms;
        let rest = format!("/mount?uid={uid}&gid={gid}&read_only={read_only}");
        let line = peer.open(Errand::Api { at: files.into(), by: Visitor::owner(), rest });
        line.map(Some).map_err(|error| ramet_vmm::Error::Refused {
            why: format!("cannot share {}: {error}", files.reference().label()),
            hint: format!(
                "bring that host back, or run `ramet takeover {}`",
                files.reference().label()
            ),
        })
    }
}
