//! Hosts and ports: the one that a guest asks for, and the sets that users name.
//!
//! Each host has one spelling (lower case, ASCII, no final dot), so comparing text compares hosts.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Host;

use crate::{Error, Result};

/// The ports that a pattern with none admits.
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;
const FORMS: &str = "write HOST, HOST:PORT, *.DOMAIN or a URL, such as api.example.com";

/// Where a request goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    pub host: String,
    pub port: u16,
}

impl Target {
    /// Reads the `HOST[:PORT]` of a request.
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        let (host, port) = split_port(authority)?;
        Some(Self { host: canonical(host)?, port: port.unwrap_or(default_port) })
    }

    /// The host as DNS and TLS take it.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// The host, if it is an address.
    pub fn address(&self) -> Option<IpAddr> {
        self.bare_host().parse().ok()
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: spell(address.ip()), port: address.port() }
    }
}

/// As a user would allow it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let port = Some(self.port).filter(|port| !WEB_PORTS.contains(port));
        Pattern { host: self.host.clone(), port }.fmt(f)
    }
}

/// A host or `*.DOMAIN`, which is every name below the domain, and perhaps a port.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pattern {
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
}

impl Pattern {
    /// Whether it names this host, or every host of this wildcard.
    pub(crate) fn covers_host(&self, host: &str) -> bool {
        self.host.strip_prefix('*').map_or(self.host == host, |domain| host.ends_with(domain))
    }

    pub(crate) fn admits_port(&self, port: u16) -> bool {
        self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }

    pub(crate) fn admits(&self, target: &Target) -> bool {
        self.covers_host(&target.host) && self.admits_port(target.port)
    }

    pub(crate) fn shares_a_host(&self, other: &Self) -> bool {
        self.covers_host(&other.host) || other.covers_host(&self.host)
    }

    /// Whether both admit some target.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let mut ports = WEB_PORTS.into_iter().chain(self.port);
        self.shares_a_host(other)
            && ports.any(|port| self.admits_port(port) && other.admits_port(port))
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.host.starts_with('*')
    }

    /// Of two that match a target, the greater names it more narrowly.
    pub(crate) fn precision(&self) -> impl Ord + use<> {
        (!self.is_wildcard(), self.host.len(), self.port.is_some())
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let typed = typed.trim();
        let (scheme, rest) = typed.split_once("://").unwrap_or(("http", typed));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // A URL's password must reach neither a rule nor a message.
        let authority = authority.rsplit('@').next().unwrap_or(authority);
        let refuse = |why: &str, hint: &str| Error::invalid(format!("{authority:?} {why}"), hint);
        let is_web = ["http", "https", "ws", "wss"].contains(&scheme.to_ascii_lowercase().as_str());
        if !is_web && split_port(authority).is_none_or(|(_, port)| port.is_none()) {
            let why = format!(
                "is reached by {scheme}, and a rule with no port allows only HTTP and HTTPS"
            );
            return Err(refuse(&why, "name its port, as in example.com:22"));
        }
        if let Ok(address) = authority.parse::<Ipv6Addr>() {
            return format!("[{address}]{path}").parse();
        }
        let bad_port = || refuse("has no port from 1 to 65535 after its colon", FORMS);
        let (host, port) = split_port(authority).ok_or_else(bad_port)?;
        let (wildcard, name) = host.strip_prefix("*.").map_or(("", host), |name| ("*.", name));
        let canonical = canonical(name).ok_or_else(|| refuse("is not a host", FORMS))?;
        if let Ok(address) = canonical.trim_matches(['[', ']']).parse::<IpAddr>() {
            // `443` and `010.1.1.1` are addresses to a resolver, but not the ones that were meant.
            let is_odd = !name.starts_with('[') && name != canonical;
            if is_odd || !wildcard.is_empty() || address.is_unspecified() {
                return Err(refuse("is not a host", FORMS));
            }
            if rest == typed && path.strip_prefix('/').is_some_and(|n| n.parse::<u8>().is_ok()) {
                return Err(refuse("begins a range of addresses", "list each address by itself"));
            }
        }
        Ok(Self { host: format!("{wildcard}{canonical}"), port })
    }
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

fn split_port(authority: &str) -> Option<(&str, Option<u16>)> {
    match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => {
            Some((host, Some(port.parse().ok().filter(|port| *port > 0)?)))
        }
        _ => Some((authority, None)),
    }
}

fn canonical(host: &str) -> Option<String> {
    match Host::parse(host).ok()? {
        Host::Ipv4(address) => Some(spell(address.into())),
        Host::Ipv6(address) => Some(spell(address.into())),
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            let is_label = |label: &str| {
                (1..64).contains(&label.len())
                    && !label.starts_with('-')
                    && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
            };
            (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label)).then(|| name.into())
        }
    }
}

fn spell(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}
