//! `VOLUME[/REF]`, as users type it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use ramet_store::MAIN;

use crate::error::{Error, Result};

/// Escapes one segment of a URL's path, or one value of its query.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    percent_encode(text.as_ref(), RESERVED).to_string()
}

/// A volume, and perhaps one of its refs.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub volume: String,
    pub reference: Option<String>,
}

impl Address {
    /// The ref's name: a bare volume stands for `main`.
    pub fn name(&self) -> &str {
        self.reference.as_deref().unwrap_or(MAIN)
    }

    /// `VOLUME/REF`, with `main` spelled out.
    pub fn label(&self) -> String {
        format!("{}/{}", self.volume, self.name())
    }

    /// Refuses a bare volume, for a `command` that would destroy something in `main`.
    pub fn require_ref(&self, command: &str) -> Result<()> {
        if self.reference.is_some() {
            return Ok(());
        }
        Err(Error::misuse(format!("{command} needs VOLUME/BRANCH, and {self} is only a volume"))
            .hint(format!("if you mean its main branch, write {self}/{MAIN}")))
    }

    /// The name of another ref of this volume, typed as `NAME` or as `VOLUME/NAME`.
    pub fn sibling(&self, typed: &str) -> Result<String> {
        let other: Self = typed.parse()?;
        match other.reference {
            None => Ok(other.volume),
            Some(name) if other.volume == self.volume => Ok(name),
            Some(name) => {
                let why =
                    format!("{typed} would be in volume {}, not {}", other.volume, self.volume);
                Err(Error::misuse(why).hint(format!(
                    "both refs must be in one volume, and a name has no slash: {name}, or {}-{name}",
                    other.volume
                )))
            }
        }
    }

    /// The API's path for the volume, followed by `rest`.
    pub fn volume_url(&self, rest: &str) -> String {
        format!("/v1/volumes/{}{rest}", escape(&self.volume))
    }

    /// The API's path for the ref, followed by `rest`.
    pub fn ref_url(&self, rest: &str) -> String {
        self.volume_url(&format!("/refs/{}{rest}", escape(self.name())))
    }
}

/// Parses the argument of a command that takes no ref.
pub fn whole_volume(text: &str) -> Result<Address> {
    match text.parse()? {
        Address { volume, reference: Some(_) } => {
            Err(Error::misuse(format!("this command takes a whole volume, and {text} is a ref"))
                .hint(format!("write {volume}: its refs share their blocks and their settings")))
        }
        address => Ok(address),
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split('/').collect();
        if parts.contains(&"") {
            return Err(Error::misuse(format!("{text:?} has an empty component"))
                .hint("write VOLUME or VOLUME/REF; is a shell variable unset?"));
        }
        if parts.len() > 2 {
            return Err(Error::misuse(format!("{text:?} has a path after the ref"))
                .hint(format!("this command takes a whole ref: {}/{}", parts[0], parts[1])));
        }
        Ok(Self {
            volume: parts[0].to_owned(),
            reference: parts.get(1).map(|&name| name.to_owned()),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reference {
            Some(name) => write!(f, "{}/{name}", self.volume),
            None => f.write_str(&self.volume),
        }
    }
}
