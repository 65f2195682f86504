//! `VOLUME[/REF[/PATH]]` as users type it, and a path as the API spells it.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;

use clap::builder::{OsStringValueParser, TypedValueParser};
use ramet_fs::path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::address::{Address, escape};
use crate::error::{Error, Result};

/// A path from the top of a ref. One that is not UTF-8, or that starts with a double quote, stands
/// in double quotes with the escapes of C, as git writes it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String)]
pub struct FilePath(pub Vec<u8>);

impl FilePath {
    /// For a URL's query.
    pub fn escaped(&self) -> String {
        escape(String::from(self.clone()))
    }
}

impl From<FilePath> for String {
    fn from(FilePath(bytes): FilePath) -> Self {
        match str::from_utf8(&bytes) {
            Ok(text) if !text.starts_with('"') => text.to_owned(),
            _ => path::quoted(&bytes),
        }
    }
}

impl TryFrom<String> for FilePath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if !text.starts_with('"') {
            return Ok(Self(text.into_bytes()));
        }
        let wrong = || Error::misuse(format!("the path {text} is not properly quoted"));
        path::unquote(&text).map(Self).ok_or_else(wrong)
    }
}

impl From<OsString> for FilePath {
    fn from(typed: OsString) -> Self {
        Self(typed.into_vec())
    }
}

/// Safe to print.
impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.0.is_empty() { ".".to_owned() } else { path::display(&self.0) })
    }
}

/// A path in a ref.
#[derive(Clone, Debug)]
pub struct Location {
    pub address: Address,
    /// As it was typed; `/` if the ref's name was followed by nothing but a slash.
    pub path: FilePath,
    /// Whether the path is one in the root disk of the ref's machine.
    pub root_disk: bool,
}

impl Location {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(Self::parse)
    }

    pub fn parse(typed: OsString) -> Result<Self> {
        let bytes = typed.into_vec();
        let parts: Vec<&[u8]> = bytes.splitn(3, |byte| *byte == b'/').collect();
        let address = String::from_utf8_lossy(&parts[..parts.len().min(2)].join(&b'/')).parse()?;
        if bytes.windows(2).any(|pair| pair == b"//") {
            return Err(Error::misuse(format!("{} has an empty component", path::quoted(&bytes)))
                .hint("write VOLUME/REF/PATH; is a shell variable unset?"));
        }
        let path = parts.get(2).map(|&path| if path.is_empty() { b"/" } else { path });
        Ok(Self { address, path: FilePath(path.unwrap_or_default().into()), root_disk: false })
    }

    /// The API's URL for one of the ref's routes that take `?path=`.
    pub fn url(&self, route: &str) -> String {
        let within = if self.root_disk { "/machine" } else { "" };
        self.address.ref_url(&format!("{within}/{route}?path={}", self.path.escaped()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.path, self.address)
    }
}
