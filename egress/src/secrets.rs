//! Credentials that the proxy adds to requests. A value leaves this file only for its hosts.
//!
//! - A secret is one volume's, and goes with it, unless it was set for all volumes by request.
//! - A new value for a secret is for those who had the old one.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderName, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ramet_store::saved::Saved;
use ramet_store::{Store, VolumeId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::policy::{Pattern, Target};
use crate::proxy::is_proxy_header;
use crate::{Error, Result, volume_ids};

/// A shorter value would be found, and scrubbed, in replies that do not echo it.
const MIN_VALUE_BYTES: usize = 8;
const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_NAME_BYTES: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// How a secret goes into a request.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// `Authorization: Bearer VALUE`.
    #[default]
    Bearer,
    /// `Authorization: Basic`, with this user and the value as the password.
    Basic(String),
    /// A header of this name, which holds the value alone.
    Header(String),
}

/// Whose guests are to use a secret.
#[derive(Clone, Copy, Debug)]
pub enum Audience {
    /// Those who use the secret of that name already; for a new one, those of the store's only volume.
    Unstated,
    /// Those of one volume.
    Volume(VolumeId),
    /// Those of every volume, now and later.
    AllVolumes,
}

/// All of a secret but its value.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Binding {
    /// Unique in the store.
    pub name: String,
    /// The hosts that get it, over TLS alone.
    pub hosts: Vec<Pattern>,
    /// Its header.
    pub placement: Placement,
    /// The id of the one volume whose guests use it; else all do.
    pub volume: Option<u64>,
}

impl Binding {
    fn header(&self) -> Result<HeaderName> {
        let Placement::Header(name) = &self.placement else { return Ok(header::AUTHORIZATION) };
        let header = HeaderName::try_from(name).ok().filter(|name| !is_proxy_header(name));
        header.ok_or_else(|| {
            let why = format!("{name:?} is not a header that can carry a secret");
            Error::invalid(why, "give the header's name alone, such as X-Api-Key")
        })
    }

    fn clashes_with(&self, other: &Self) -> bool {
        self.volume == other.volume
            && self.header().ok() == other.header().ok()
            && self.hosts.iter().any(|host| other.hosts.iter().any(|other| host.overlaps(other)))
    }
}

/// It has no `Debug`, so that no log can hold it.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct Secret {
    #[serde(flatten)]
    binding: Binding,
    value: String,
}

impl Secret {
    fn basic(&self) -> Option<String> {
        let Placement::Basic(user) = &self.binding.placement else { return None };
        Some(BASE64_STANDARD.encode(format!("{user}:{}", self.value)))
    }

    fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        let text = match self.binding.placement {
            Placement::Bearer => format!("Bearer {}", self.value),
            Placement::Basic(_) => format!("Basic {}", self.basic()?),
            Placement::Header(_) => self.value.clone(),
        };
        let mut value = HeaderValue::try_from(text).ok()?;
        value.set_sensitive(true);
        Some((self.binding.header().ok()?, value))
    }

    /// The forms in which a server may echo it: as it is, in a JSON string, and in a URL.
    fn spellings(&self) -> impl Iterator<Item = String> {
        // A header's value may begin with a scheme, as in `Token abc`, which an echo may leave out.
        let token = self.value.rsplit(' ').next().filter(|token| token.len() >= MIN_VALUE_BYTES);
        let forms = [Some(self.value.clone()), token.map(String::from), self.basic()];
        forms.into_iter().flatten().flat_map(|form| {
            let json = form.replace('\\', r"\\").replace('"', "\\\"");
            [utf8_percent_encode(&form, ESCAPED).to_string(), json.replace('/', r"\/"), json, form]
        })
    }
}

/// What the secrets mean for one request.
#[derive(Default)]
pub struct Credentials {
    /// To be set in this order.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// What its reply must not contain.
    pub spellings: Vec<String>,
}

/// The secrets of a store.
pub struct Secrets {
    saved: Saved<Vec<Secret>>,
    store: Arc<Store>,
}

impl Secrets {
    pub(crate) fn load(path: PathBuf, store: Arc<Store>) -> Result<Self> {
        Ok(Self { saved: Saved::load(path)?, store })
    }

    /// Stores a secret, in place of any of its name. White space around `value` is dropped.
    pub fn set(
        &self,
        name: String,
        hosts: Vec<Pattern>,
        placement: Placement,
        audience: Audience,
        value: &str,
    ) -> Result<Binding> {
        let value = value.trim_start_matches('\u{feff}').trim().to_owned();
        let mut binding = Binding { name, hosts, placement, volume: None };
        check(&binding, &value)?;
        self.saved.update(|secrets| {
            self.forget_deleted(secrets);
            let old = secrets.iter().position(|old| old.binding.name == binding.name);
            binding.volume =
                self.volume_for(audience, old.map(|old| secrets.remove(old).binding))?;
            if let Some(old) = secrets.iter().find(|old| old.binding.clashes_with(&binding)) {
                let name = &old.binding.name;
                return Err(Error::invalid(
                    format!("secret {name} fills the same header for one of these hosts"),
                    format!("set it under that name, or run `ramet secret delete {name}` first"),
                ));
            }
            secrets.push(Secret { binding: binding.clone(), value });
            // A volume's own come last, and so replace the store's in a request.
            secrets.sort_by_key(|secret| (secret.binding.volume, secret.binding.name.clone()));
            Ok(binding)
        })
    }

    /// The volume of a secret that replaces `old`.
    fn volume_for(&self, audience: Audience, old: Option<Binding>) -> Result<Option<u64>> {
        match (audience, old) {
            (Audience::AllVolumes, _) => Ok(None),
            (Audience::Volume(id), Some(old)) if old.volume.is_some_and(|own| own != id.0) => {
                let name = old.name;
                Err(Error::invalid(
                    format!("secret {name} is another volume's, which would lose it"),
                    format!("choose another name, or run `ramet secret delete {name}` first"),
                ))
            }
            (Audience::Volume(id), _) => Ok(Some(id.0)),
            (Audience::Unstated, Some(old)) => Ok(old.volume),
            (Audience::Unstated, None) => match self.store.volumes()[..] {
                [(only, _)] => Ok(Some(only.0)),
                ref all => Err(Error::invalid(
                    format!("a new secret needs a volume, and the store has {}", all.len()),
                    "name one with --scope VOLUME, or give it to every volume with --all-volumes",
                )),
            },
        }
    }

    /// Drops the secrets of deleted volumes.
    pub(crate) fn tidy(&self) -> Result<()> {
        self.saved.update(|secrets| {
            self.forget_deleted(secrets);
            Ok(())
        })
    }

    fn forget_deleted(&self, secrets: &mut Vec<Secret>) {
        let live = std::cell::LazyCell::new(|| volume_ids(&self.store));
        secrets.retain(|secret| secret.binding.volume.is_none_or(|id| live.contains(&id)));
    }

    /// Forgets a secret.
    pub fn delete(&self, name: &str) -> Result<Binding> {
        self.saved.update(|secrets| {
            let index = secrets.iter().position(|secret| secret.binding.name == name);
            Ok(secrets.remove(index.ok_or_else(|| Error::NoSecret(name.into()))?).binding)
        })
    }

    /// Every secret, without its value.
    pub fn list(&self) -> Vec<Binding> {
        let mut secrets = Vec::clone(&self.saved.get());
        self.forget_deleted(&mut secrets);
        secrets.into_iter().map(|secret| secret.binding).collect()
    }

    pub(crate) fn credentials(&self, volume: VolumeId, target: &Target, tls: bool) -> Credentials {
        let mut credentials = Credentials::default();
        for secret in self.saved.get().iter() {
            let Binding { hosts, volume: only, .. } = &secret.binding;
            // A host may show later, on any port and to any guest, what it was once sent.
            if hosts.iter().any(|host| host.covers_host(&target.host)) {
                credentials.spellings.extend(secret.spellings());
            }
            let is_in_scope = only.is_none_or(|only| only == volume.0);
            if tls && is_in_scope && hosts.iter().any(|host| host.admits(target)) {
                credentials.headers.extend(secret.header());
            }
        }
        credentials
    }
}

fn check(binding: &Binding, value: &str) -> Result<()> {
    let Binding { name, hosts, placement, .. } = binding;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let (why, hint) = if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        // It is not quoted: it may be the value, typed in the wrong place.
        ("that is no name for a secret", "use up to 64 letters, digits, - and _")
    } else if hosts.is_empty() {
        ("a secret needs a host", "name the hosts that may get it")
    } else if matches!(placement, Placement::Basic(user) if user.contains(':')) {
        ("the user has a colon", "give the user alone; the password is the secret's value")
    } else if !(MIN_VALUE_BYTES..=MAX_VALUE_BYTES).contains(&value.len()) {
        ("the value must have from 8 to 8,192 bytes", "is a shell variable unset?")
    } else if value.contains(char::is_control) {
        ("the value has a line break or a control character", "give the credential alone")
    } else if *placement == Placement::Bearer && value.contains(' ') {
        ("a bearer token has no spaces", "give the token alone, without `Bearer`")
    } else {
        return binding.header().map(drop);
    };
    Err(Error::invalid(why, hint))
}
