//! Signing in to the page, and sharing one review. A pass has its maker's rights, and ends with that key.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ramet_protocol::address::Address;
use ramet_protocol::audit::Door;
use ramet_protocol::keys::Right::Read;
use ramet_protocol::keys::SignInRequest;
use ramet_protocol::ports::{UrlView, UrlsRevoked};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result, units};
use ramet_store::{RefId, VolumeId};

use super::{Caller, Service};
use crate::state::Daemon;
use crate::state::passes::{Opens, Pass};

pub const SIGN_IN_PATH: &str = "/ui/enter/";
pub const SHARED_PATH: &str = "/ui/shared/";
pub const SESSION: Duration = Duration::from_secs(12 * 3600);
const TICKET: Duration = Duration::from_secs(600);
const LONGEST_SHARE: Duration = Duration::from_secs(30 * 86_400);

/// The page's name on loopback. A browser sends a host's cookies to every port of it, and so to a guest's server behind
/// `vm forward`, or another user's. They cannot guess this name.
pub fn private_host(daemon: &Daemon) -> Result<String> {
    let token = daemon.keys.owner()?.token_for("name the page");
    Ok(format!("ramet-{}.localhost", &token[token.len() - 12..]))
}

impl Service {
    fn pass(&self, key: Option<String>, lasts: Duration, opens: Opens) -> Result<(String, String)> {
        let (wanted, limit) =
            (SystemTime::now() + lasts, self.grant().and_then(|grant| grant.expires));
        let expires = limit.map_or(wanted, |limit| limit.min(wanted));
        Ok((self.daemon.passes.add(Pass { key, expires, opens })?, units::rfc3339(expires)))
    }

    fn key_id(&self) -> Option<String> {
        self.key().map(|key| key.id.clone())
    }

    /// A link that signs in, once.
    pub fn make_sign_in(&self, SignInRequest { address, key }: SignInRequest) -> Result<UrlView> {
        if let Some(address) = address.as_deref().map(str::parse::<Address>).transpose()? {
            self.enter(&address.volume, "ui")?;
            address.reference.is_some().then(|| self.find(&(&address).into(), "ui")).transpose()?;
        }
        let mut url = self.daemon.listeners.api_url()?;
        let host =
            url.parse::<http::Uri>().map_err(Error::misuse)?.host().unwrap_or_default().to_owned();
        let is_loopback = host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_loopback && url.starts_with("http:") {
            url = url.replacen(&host, &private_host(&self.daemon)?, 1);
        }
        let key = key.map(|key| self.create_key(key)).transpose()?.map(|made| made.key.id);
        let (token, expires) = self.pass(key.or(self.key_id()), TICKET, Opens::Ticket(address))?;
        self.record(None, "ui", "", "a link that signs in");
        Ok(UrlView { url: format!("{url}{SIGN_IN_PATH}{token}"), expires })
    }

    /// Ends the caller's sessions and shared reviews; for the owner, everyone's.
    pub fn revoke_passes(&self) -> Result<UrlsRevoked> {
        let own = self.key_id();
        let revoked = self.daemon.passes.revoke(|pass| own.is_none() || pass.key == own)?;
        self.record(None, "ui", "", format_args!("revoked {revoked}"));
        Ok(UrlsRevoked { revoked })
    }

    fn for_pass(daemon: &Arc<Daemon>, token: &str) -> Option<(Self, Opens)> {
        let Pass { key, opens, .. } = daemon.passes.get(token)?;
        let service = match key {
            Some(id) => Self::for_key(daemon, daemon.keys.get(&id)?, Door::Page),
            None => Self {
                visit: None,
                daemon: daemon.clone(),
                caller: Caller::Owner,
                door: Door::Page,
            },
        };
        Some((service, opens))
    }

    /// Trades a ticket for the token of a session. Also gives the address at which that begins.
    pub fn sign_in(daemon: &Arc<Daemon>, ticket: &str) -> Result<(String, Option<String>)> {
        if let Some((service, Opens::Ticket(address))) = Self::for_pass(daemon, ticket)
            && daemon.passes.take(ticket)?
        {
            service.record(None, "ui", "", "signed in");
            return Ok((service.pass(service.key_id(), SESSION, Opens::Session)?.0, address));
        }
        let why = "this link has been used already, or has expired";
        Self::turn_away(daemon, Door::Page, "ui", why);
        Err(Error::new("unauthorized", why).hint("`ramet ui` prints a new one"))
    }

    pub fn for_session(daemon: &Arc<Daemon>, token: &str) -> Option<Self> {
        Self::for_pass(daemon, token)
            .filter(|(_, opens)| *opens == Opens::Session)
            .map(|(service, _)| service)
    }

    pub fn sign_out(&self, token: &str) -> Result<()> {
        self.daemon.passes.take(token).map(drop)
    }

    /// A link with which anyone can read the review of a ref, as it is when they look.
    pub fn share_review(&self, at: &RefPath, lasts: Duration) -> Result<UrlView> {
        let (files, url) = (self.open(at, (Read, "share"))?, self.daemon.listeners.api_url()?);
        let (token, expires) = self.pass(
            self.key_id(),
            lasts.min(LONGEST_SHARE),
            Opens::Review(files.volume().id().0, files.reference().id().0),
        )?;
        self.record_on(
            &files,
            "share",
            format_args!("its review, until {}", units::to_the_second(&expires)),
        );
        Ok(UrlView { url: format!("{url}{SHARED_PATH}{token}"), expires })
    }

    /// Ends the caller's links to a ref's review; for the owner, everyone's.
    pub fn unshare_review(&self, at: &RefPath) -> Result<u64> {
        let (files, own) = (self.open(at, (Read, "share"))?, self.key_id());
        let opens = Opens::Review(files.volume().id().0, files.reference().id().0);
        let revoked = self
            .daemon
            .passes
            .revoke(|pass| pass.opens == opens && (own.is_none() || pass.key == own))?;
        self.record_on(&files, "share", format_args!("revoked {revoked}"));
        Ok(revoked)
    }

    /// For the holder of such a link. The door must use it only to review that ref.
    pub fn for_shared_review(daemon: &Arc<Daemon>, token: &str) -> Result<(Self, RefPath)> {
        if let Some((service, Opens::Review(volume, reference))) = Self::for_pass(daemon, token)
            && let Ok(files) = daemon.workspaces.files_by_id(VolumeId(volume), RefId(reference))
        {
            return Ok((service, RefPath::new(files.volume().name(), files.reference().name())));
        }
        Err(Error::new("gone", "this link has expired or been revoked, or its branch is gone")
            .hint("ask whoever sent it for a new one"))
    }
}
