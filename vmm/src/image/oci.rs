//! Container images: an OCI layout, a `docker save` archive, or whatever else can fetch a blob.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::layers::{Layers, Role};
use crate::error::printable;
use crate::{Error, Result};

const DOCUMENT_BYTES_MAX: u64 = 16 << 20;
const INDEX_DEPTH_MAX: usize = 4;

/// Opens a file of a folder or an archive.
type Open<'a> = &'a dyn Fn(&str) -> Option<File>;
/// Fetches a blob by its digest. The flag is set for a manifest, which a registry keeps apart.
pub type Fetch<'a> = &'a dyn Fn(&str, bool) -> Result<Box<dyn Read>>;

/// An index of manifests, or a manifest.
#[derive(Deserialize)]
pub struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    #[serde(default)]
    annotations: HashMap<String, String>,
    #[serde(rename = "artifactType")]
    artifact_type: Option<String>,
}

impl Descriptor {
    /// An index also lists signatures and attestations.
    fn is_image_for_here(&self) -> bool {
        let is_artifact = self.artifact_type.as_ref().is_some_and(|kind| !kind.contains("image"))
            || self.annotations.contains_key("io.containerd.manifest.subject");
        !is_artifact && self.platform.as_ref().is_none_or(Platform::runs_here)
    }

    fn name(&self) -> Option<&String> {
        let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        keys.iter().find_map(|key| self.annotations.get(*key))
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn runs_here(&self) -> bool {
        matches!(&*self.os, "linux" | "") && matches!(&*self.architecture, "amd64" | "")
    }
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Defaults>,
}

/// What an image gives its commands.
#[derive(Default, Deserialize)]
pub struct Defaults {
    /// `NAME=VALUE` entries.
    #[serde(rename = "Env")]
    pub environment: Option<Vec<String>>,
    /// `USER[:GROUP]`.
    #[serde(rename = "User")]
    pub user: Option<String>,
}

/// An entry of the `manifest.json` of `docker save`, which names files and not digests.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
    repo_tags: Option<Vec<String>>,
}

pub fn is_image(open: Open) -> bool {
    open("oci-layout").is_some()
        || open("manifest.json").is_some_and(|file| parse::<Vec<Saved>>(file).is_ok())
}

/// Applies the layers of a layout or an archive, and returns the image's defaults.
pub fn apply_local(open: Open, layers: &mut Layers, report: &dyn Fn(&str)) -> Result<Defaults> {
    let require = |name: &str| {
        let file =
            Some(name).filter(|name| !name.contains("..") && !name.starts_with('/')).and_then(open);
        file.ok_or_else(|| Error::Image(format!("it lacks {}", name.escape_debug())))
    };
    if open("oci-layout").is_some() {
        let fetch = |digest: &str, _| {
            Ok(Box::new(require(&format!("blobs/{}", digest.replace(':', "/")))?) as Box<dyn Read>)
        };
        let index: Manifest = parse(require("index.json")?)?;
        let images: Vec<_> =
            index.manifests.iter().filter(|entry| entry.is_image_for_here()).collect();
        // Entries that differ only in their platform are the variants of one image.
        let are_variants = images.windows(2).all(|pair| {
            pair[0].name() == pair[1].name()
                && pair[0].platform.is_some()
                && pair[0].platform != pair[1].platform
        });
        if !are_variants {
            require_one(images.iter().map(|entry| (&entry.digest, entry.name())))?;
        }
        return apply(index, &fetch, layers, report);
    }
    let saved: Vec<Saved> = parse(require("manifest.json")?)?;
    require_one(
        saved.iter().map(|image| (&image.config, image.repo_tags.iter().flatten().next())),
    )?;
    let saved = saved.first().ok_or_else(|| Error::Image("the archive holds no image".into()))?;
    let defaults = defaults(parse(require(&saved.config)?)?)?;
    for (index, layer) in saved.layers.iter().enumerate() {
        report(&format!("layer {} of {}", index + 1, saved.layers.len()));
        layers.apply(require(layer)?, Role::Layer)?;
    }
    Ok(defaults)
}

/// Refuses to choose among images, each given by its id and its name. One image may have several names.
fn require_one<'a>(images: impl Iterator<Item = (&'a String, Option<&'a String>)>) -> Result<()> {
    let images: BTreeMap<_, _> = images.collect();
    if images.len() <= 1 {
        return Ok(());
    }
    let mut names: Vec<_> =
        images.into_iter().map(|(id, name)| name.unwrap_or(id).as_str()).collect();
    names.sort_unstable();
    Err(Error::refused(
        format!(
            "the archive or layout holds several images: {:.400}",
            printable(names.join(", ").as_bytes())
        ),
        "save the one that you want by itself, as with `docker save NAME:TAG`",
    ))
}

/// Applies the layers that `manifest` leads to, and returns the image's defaults.
pub fn apply(
    mut manifest: Manifest,
    fetch: Fetch,
    layers: &mut Layers,
    report: &dyn Fn(&str),
) -> Result<Defaults> {
    for _ in 0..INDEX_DEPTH_MAX {
        let Some(entry) = manifest.manifests.iter().find(|entry| entry.is_image_for_here()) else {
            break;
        };
        manifest = checked(fetch, &entry.digest, true, |blob| parse(blob))?;
    }
    let config =
        manifest.config.ok_or_else(|| Error::Image("it has no variant for linux/amd64".into()))?;
    let defaults = defaults(checked(fetch, &config.digest, false, |blob| parse(blob))?)?;
    for (index, layer) in manifest.layers.iter().enumerate() {
        report(&format!("layer {} of {}", index + 1, manifest.layers.len()));
        checked(fetch, &layer.digest, false, |blob| layers.apply(blob, Role::CheckedLayer))?;
    }
    Ok(defaults)
}

fn defaults(Configuration { platform, config }: Configuration) -> Result<Defaults> {
    if !platform.runs_here() {
        return Err(Error::Image(format!(
            "it is for {}/{}, not linux/amd64",
            platform.os, platform.architecture
        )));
    }
    Ok(config.unwrap_or_default())
}

pub fn parse<T: DeserializeOwned>(from: impl Read) -> Result<T> {
    let parsed = serde_json::from_reader(io::BufReader::new(from.take(DOCUMENT_BYTES_MAX)));
    parsed.map_err(|error| Error::Image(format!("a manifest is malformed: {error}")))
}

/// Hands a blob to `consume`, and fails unless its bytes match its digest.
pub fn checked<T>(
    fetch: Fetch,
    digest: &str,
    manifest: bool,
    consume: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let expected = digest.strip_prefix("sha256:").and_then(|text| hex::decode(text).ok());
    let expected = expected
        .ok_or_else(|| Error::Image(format!("{} is no SHA-256 digest", digest.escape_debug())))?;
    let mut blob = Hashing(fetch(digest, manifest)?, Sha256::new());
    let result = consume(&mut blob)?;
    if io::copy(&mut blob, &mut io::sink()).is_err() || blob.1.finalize()[..] != expected {
        return Err(Error::Image(format!("the blob {digest} does not match its digest")));
    }
    Ok(result)
}

struct Hashing(Box<dyn Read>, Sha256);

impl Read for Hashing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}
