//! Keys, and links that share one file. A key makes nothing stronger or longer-lived than itself.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use ramet_fs::bucket::{self, Bucket};
use ramet_gateway::s3::{MAX_URL_LIFETIME, REGION, bucket_name, presign};
use ramet_protocol::keys::Right::{self, Admin, Read, Write};
use ramet_protocol::keys::{Credentials, KeyRequest, KeyView, Link, ShareRequest};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, FilePath, Result, units};
use ramet_store::VolumeId;

use super::Service;
use super::files::locate;
use crate::state::grant::{Grant, Scope};
use crate::state::keys::{Key, no_key};

const MAX_KEY_LIFETIME: Duration = Duration::from_secs(36_500 * 86_400);
const DEFAULT_LINK_SECONDS: u64 = 3600;
const MAX_LABEL_CHARS: usize = 64;

fn view(key: &Key) -> KeyView {
    KeyView {
        id: key.id.clone(),
        owner: key.owner,
        label: key.label.clone(),
        scope: key.grant.scope.as_ref().map(|scope| scope.label.clone()),
        can: key.grant.rights.iter().copied().collect(),
        read_only: key.grant.rights.iter().all(|right| *right == Read),
        root_disk: key.grant.root_disk,
        s3_only: key.grant.s3_only,
        made_by: key.parent.clone(),
        created: units::rfc3339(key.created),
        expires: key.grant.expires.map(units::rfc3339),
        last_used: key.last_used().map(units::rfc3339),
    }
}

/// Splits `VOLUME[/REF[/PATH]]`. An empty component is refused: an unset variable must never widen a scope.
fn split(address: &str) -> Result<(&str, Option<&str>, &str)> {
    let mut parts = address.splitn(3, '/');
    let (volume, reference, path) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
    let path = path.map(|path| path.strip_suffix('/').unwrap_or(path));
    let mut names = [volume]
        .into_iter()
        .chain(reference)
        .chain(path.into_iter().flat_map(|path| path.split('/')));
    if names.any(|name| matches!(name, "" | "." | "..")) {
        return Err(Error::misuse(format!(
            "{address:?} has an empty component, or one that is . or .."
        ))
        .hint("write VOLUME, VOLUME/REF or VOLUME/REF/PATH; is a shell variable unset?"));
    }
    Ok((volume, reference, path.unwrap_or_default()))
}

fn expiry(seconds: u64, longest: Duration) -> Result<SystemTime> {
    if !(1..=longest.as_secs()).contains(&seconds) {
        let hint = format!("choose from 1s to {}d", longest.as_secs() / 86_400);
        return Err(
            Error::misuse(format!("it cannot be made to expire in {seconds} seconds")).hint(hint)
        );
    }
    Ok(SystemTime::now() + Duration::from_secs(seconds))
}

impl Service {
    pub fn list_keys(&self) -> Result<Vec<KeyView>> {
        self.require((Admin, "key list"))?;
        Ok(self
            .daemon
            .keys
            .list()
            .iter()
            .filter(|key| self.governs(key))
            .map(|key| view(key))
            .collect())
    }

    fn governs(&self, key: &Key) -> bool {
        self.grant().is_none_or(|own| !key.owner && own.spans(&key.grant))
    }

    pub fn create_key(&self, request: KeyRequest) -> Result<Credentials> {
        self.require((Admin, "key create"))?;
        let KeyRequest { scope, read_only, root_disk, expires_seconds, can, label } = request;
        if let Some(scope) = scope.as_ref().filter(|scope| scope.ends_with("/*")) {
            return Err(Error::misuse(format!("the scope {scope} is a pattern"))
                .hint("leave out the /*: a scope covers all that is beneath it"));
        }
        if label.chars().count() > MAX_LABEL_CHARS || label.contains(ramet_fs::path::is_unsafe) {
            return Err(Error::misuse(format!(
                "a label is one line of at most {MAX_LABEL_CHARS} characters"
            )));
        }
        let scope = scope.map(|address| self.scope(&address, "key create")).transpose()?;
        let mut grant = Grant { root_disk, ..Grant::usual(scope, read_only) };
        grant.expires =
            expires_seconds.map(|seconds| expiry(seconds, MAX_KEY_LIFETIME)).transpose()?;
        if let Some(can) = can {
            (grant.rights, grant.keeps_buckets) = (check_rights(can, read_only, &grant)?, false);
        }
        // With no door open, the key would be of no use, and its secret is given only once.
        self.daemon.listeners.api_url().or_else(|_| self.daemon.listeners.s3_url())?;
        Ok(self.credentials(&*self.issue("key create", grant, label)?))
    }

    pub(super) fn issue(
        &self,
        action: &'static str,
        mut grant: Grant,
        label: String,
    ) -> Result<std::sync::Arc<Key>> {
        let scope = grant.scope.clone();
        let target = scope.as_ref().map_or("", |scope| &scope.label);
        if let Some(own) = self.grant() {
            grant.expires = grant.expires.or(own.expires);
            // A link's file is one that its maker may read, perhaps in a fork of its own.
            let is_own = grant.s3_only.then(|| Grant {
                scope: scope.clone(),
                rights: grant.rights.clone(),
                ..own.clone()
            });
            if let Some(more) = is_own.as_ref().unwrap_or(own).exceeded_by(&grant) {
                return Err(self.forbid(
                    action,
                    target,
                    format_args!("a key cannot give more than it has: {more}"),
                ));
            }
        }
        let key = self.daemon.keys.create(grant, label, self.key().map(|key| &**key))?;
        let rights = Vec::from_iter(key.grant.rights.iter().map(Right::to_string)).join(",");
        self.record(
            scope.as_ref().map(|scope| VolumeId(scope.volume)),
            action,
            target,
            format_args!("{} can {rights}", key.id),
        );
        Ok(key)
    }

    pub(super) fn scope(&self, address: &str, action: &'static str) -> Result<Scope> {
        let (volume, reference, path) = split(address)?;
        let id = self.enter(volume, action)?.id().0;
        let found =
            reference.map(|name| self.find(&RefPath::new(volume, name), action)).transpose()?;
        Ok(Scope {
            volume: id,
            reference: found.map(|(_, info)| info.id.0),
            path: path.into(),
            label: address.into(),
        })
    }

    fn credentials(&self, key: &Key) -> Credentials {
        Credentials {
            key: view(key),
            secret: key.secret.clone(),
            region: REGION.to_owned(),
            endpoint: self.daemon.listeners.s3_url().unwrap_or_default(),
            token: key.token(),
            url: self.daemon.listeners.api_url().ok(),
        }
    }

    pub fn revoke_key(&self, id: &str) -> Result<KeyView> {
        self.require((Admin, "key revoke"))?;
        if self.daemon.keys.get(id).is_some_and(|key| !self.governs(&key)) {
            return Err(self.refuse("key revoke", "", no_key(id)));
        }
        let revoked = self.daemon.keys.revoke(id)?;
        for Key { id, grant, .. } in revoked.iter().map(|key| &**key) {
            let scope = grant.scope.as_ref();
            self.record(
                scope.map(|scope| VolumeId(scope.volume)),
                "key revoke",
                scope.map_or("", |scope| &scope.label),
                id,
            );
        }
        Ok(view(&revoked[0]))
    }

    pub fn owner_key(&self) -> Result<Credentials> {
        self.require_owner("the owner key")?;
        self.daemon.listeners.s3_url()?;
        Ok(self.credentials(&*self.daemon.keys.owner()?))
    }

    pub fn share(&self, request: &ShareRequest) -> Result<Link> {
        let address = &request.address;
        let (volume, Some(reference), path @ [_, ..]) =
            split(address).map(|(v, r, path)| (v, r, path.as_bytes()))?
        else {
            return Err(
                Error::misuse(format!("{address} names no file")).hint("write VOLUME/REF/PATH")
            );
        };
        let (file, path) = (FilePath(path.into()), String::from_utf8_lossy(path));
        let files = self.open_at(&RefPath::new(volume, reference), &file, (Read, "share"))?;
        let own_end = self.grant().and_then(|own| own.expires);
        let left =
            own_end.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default().as_secs());
        let seconds =
            request.expires_seconds.unwrap_or(DEFAULT_LINK_SECONDS.min(left.unwrap_or(u64::MAX)));
        let (endpoint, expires) =
            (self.daemon.listeners.s3_url()?, Some(expiry(seconds, MAX_URL_LIFETIME)?));
        locate(&files, &file)?;
        match Bucket::new(files).open(&path) {
            Ok(_) => {}
            Err(bucket::Error::Files(error)) => return Err(error.into()),
            Err(_) => {
                return Err(Error::new("not_found", format!("{address} is not a regular file"))
                    .hint("a link is to one file; for a directory, use `ramet env --read-only --scope`"));
            }
        }
        let grant = Grant {
            expires,
            s3_only: true,
            ..Grant::usual(Some(self.scope(address, "share")?), true)
        };
        let key = self.issue("share", grant, "a link".into())?;
        let bucket = bucket_name(volume, reference);
        let url = presign(
            &endpoint,
            (&key.id, &key.secret),
            &bucket,
            &path,
            Duration::from_secs(seconds),
        );
        Ok(Link { url, key: view(&key) })
    }
}

fn check_rights(can: Vec<Right>, read_only: bool, grant: &Grant) -> Result<BTreeSet<Right>> {
    let fault = if can.is_empty() {
        "a key needs at least one right"
    } else if read_only && can.iter().any(|right| *right != Read) {
        "a read-only key can only read"
    } else if !grant.path().is_empty() && can.iter().any(|right| ![Read, Write].contains(right)) {
        "a key for a path can only read and write, since the other rights act on a whole ref"
    } else {
        return Ok(can.into_iter().collect());
    };
    Err(Error::misuse(fault).hint("the rights are read, write, fork, exec, promote and admin"))
}
