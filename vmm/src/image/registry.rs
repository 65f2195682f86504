//! Pulls an image from a registry, anonymously or with the login that `docker login` has saved.

use std::cell::{OnceCell, RefCell};
use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::Value;

use super::login::Login;
use super::{Layers, oci};
use crate::{Error, Result, http};

const DOCKER_HUB: &str = "registry-1.docker.io";
/// The name under which Docker keeps its login.
const DOCKER_HUB_LOGIN: &str = "https://index.docker.io/v1/";
/// How often a request is repeated that a busy registry has turned away, and the longest wait before that.
const RETRIES: u32 = 4;
const WAIT_SECONDS_MAX: u64 = 60;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// Applies the layers of the image `text`, and returns its defaults.
pub fn pull(text: &str, layers: &mut Layers, report: &dyn Fn(&str)) -> Result<oci::Defaults> {
    let reference =
        Reference::parse(text).ok_or_else(|| Error::Image(format!("{text} does not exist")))?;
    report(&format!("pulling {}/{}", reference.host, reference.repository));
    let registry = Registry::new(&reference, report)?;
    let fetch = |name: &str, manifest| {
        registry.get(&format!("{}/{name}", if manifest { "manifests" } else { "blobs" }))
    };
    let manifest = match reference.version.contains(':') {
        true => oci::checked(&fetch, &reference.version, true, |blob| oci::parse(blob))?,
        false => oci::parse(fetch(&reference.version, true)?)?,
    };
    oci::apply(manifest, &fetch, layers, report)
}

#[derive(Debug, PartialEq)]
struct Reference {
    host: String,
    repository: String,
    /// A tag or a digest.
    version: String,
}

impl Reference {
    /// `None` for what can only be a local path.
    fn parse(text: &str) -> Option<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        let local = [
            ".tar", ".gz", ".tgz", ".zst", ".xz", ".txz", ".bz2", ".tbz2", ".zip", ".img", ".ext4",
            ".raw",
        ]
        .iter()
        .any(|end| text.ends_with(end));
        if local
            || !text.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !text.chars().all(allowed)
        {
            return None;
        }
        let (host, rest) = match text.split_once('/') {
            Some(("docker.io", rest)) => (DOCKER_HUB, rest),
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, text),
        };
        let (tagged, digest) =
            rest.split_once('@').map_or((rest, None), |(tagged, digest)| (tagged, Some(digest)));
        let (name, tag) = tagged.split_once(':').unwrap_or((tagged, "latest"));
        let library = if host == DOCKER_HUB && !name.contains('/') { "library/" } else { "" };
        Some(Self {
            host: host.into(),
            repository: format!("{library}{name}"),
            version: digest.unwrap_or(tag).into(),
        })
    }
}

struct Registry<'a> {
    reference: &'a Reference,
    client: Client,
    login: OnceCell<Login>,
    authorization: RefCell<Option<String>>,
    report: &'a dyn Fn(&str),
}

impl<'a> Registry<'a> {
    fn new(reference: &'a Reference, report: &'a dyn Fn(&str)) -> Result<Self> {
        // The time is for each read, so a large layer may take as long as it needs.
        let client = http::client().timeout(Duration::from_secs(60));
        let client = if is_local(&reference.host) { client.no_proxy() } else { client };
        let client = client.build().map_err(|error| Error::Image(http::cause(&error)))?;
        let (login, authorization) = Default::default();
        Ok(Self { reference, client, login, authorization, report })
    }

    fn get(&self, path: &str) -> Result<Box<dyn Read>> {
        let Reference { host, repository, .. } = self.reference;
        let url = format!(
            "{}://{host}/v2/{repository}/{path}",
            if is_local(host) { "http" } else { "https" }
        );
        let attempt = || {
            let authorization = self.authorization.borrow();
            self.send(|| {
                authorized(self.client.get(&url), authorization.as_ref())
                    .header("Accept", MANIFEST_TYPES)
            })
        };
        let mut response = attempt()?;
        if let Some(challenge) =
            response.headers().get("WWW-Authenticate").filter(|_| response.status() == 401)
        {
            self.authorization.replace(self.authorize(challenge.to_str().unwrap_or_default())?);
            response = attempt()?;
        }
        match response.status().as_u16() {
            200 => Ok(Box::new(response)),
            401 | 403 | 404 => {
                let asked = match self.login.get() {
                    Some(Login::None(why)) => format!("with no login: {why}"),
                    Some(_) => "with the saved login".into(),
                    None => "with no login".into(),
                };
                Err(Error::refused(
                    format!(
                        "{host} does not offer {repository} ({path}: {}), asked {asked}",
                        response.status()
                    ),
                    "check the name and the tag; for a private image run `docker login`, or give a `docker save` archive",
                ))
            }
            _ => Err(Error::Image(format!("{host} answers {}", response.status()))),
        }
    }

    /// The header that answers a `WWW-Authenticate` challenge.
    fn authorize(&self, challenge: &str) -> Result<Option<String>> {
        let parameter =
            |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let Reference { host, repository, .. } = self.reference;
        let server = if host == DOCKER_HUB { DOCKER_HUB_LOGIN } else { host };
        let (basic, identity) = match self.login.get_or_init(|| Login::saved(server)) {
            Login::Basic(header) => (Some(header), None),
            Login::Identity(token) => (None, Some(token)),
            Login::None(_) => (None, None),
        };
        let is_bearer = challenge.to_ascii_lowercase().starts_with("bearer");
        let Some(realm) = parameter("realm").filter(|_| is_bearer) else {
            return Ok(basic.cloned());
        };
        let scope = format!("repository:{repository}:pull");
        let service = parameter("service").map(|service| ("service", service));
        let wanted = [("scope", &*scope)].into_iter().chain(service);
        let is_private = realm.starts_with("https://") || is_local(host);
        let response = self.send(|| match identity.filter(|_| is_private) {
            Some(token) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "ramet"),
                ];
                self.client.post(realm).form(&Vec::from_iter(wanted.clone().chain(grant)))
            }
            None => authorized(self.client.get(realm), basic.filter(|_| is_private))
                .query(&Vec::from_iter(wanted.clone())),
        })?;
        let grant: Value = oci::parse(response).unwrap_or_default();
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        Ok(token.map(|token| format!("Bearer {token}")))
    }

    /// Makes a request, again and again while the registry is busy.
    fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let (host, mut retries) = (&self.reference.host, 0);
        loop {
            let response = request().send().map_err(|error| {
                let error = http::cause(&error);
                Error::Image(format!("it is no local file, and {host} cannot be reached: {error}"))
            })?;
            let status = response.status();
            if !matches!(status.as_u16(), 429 | 502..=504) {
                return Ok(response);
            }
            let asked = response
                .headers()
                .get("Retry-After")
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let seconds = asked.unwrap_or(1 << retries);
            if retries == RETRIES || seconds > WAIT_SECONDS_MAX {
                let hint = "try again later; after `docker login`, registries allow more pulls";
                return Err(Error::refused(format!("{host} keeps answering {status}"), hint));
            }
            (self.report)(&format!("{host} answers {status}; trying again in {seconds} s"));
            std::thread::sleep(Duration::from_secs(seconds));
            retries += 1;
        }
    }
}

fn authorized(request: RequestBuilder, header: Option<&String>) -> RequestBuilder {
    header.into_iter().fold(request, |request, header| request.header("Authorization", header))
}

/// As for Docker, a registry on this host speaks plain HTTP.
fn is_local(host: &str) -> bool {
    matches!(host.split(':').next(), Some("localhost" | "127.0.0.1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_docker_reads_them() {
        let read = |text| {
            Reference::parse(text)
                .map(|found| format!("{} {} {}", found.host, found.repository, found.version))
        };
        assert_eq!(read("python").unwrap(), "registry-1.docker.io library/python latest");
        assert_eq!(read("docker.io/team/app:3.12").unwrap(), "registry-1.docker.io team/app 3.12");
        assert_eq!(
            read("localhost:5000/a/b:v1@sha256:00").unwrap(),
            "localhost:5000 a/b sha256:00"
        );
        assert_eq!(
            [read("./rootfs"), read("/srv/root"), read("root.tar.gz"), read("my image")],
            [None, None, None, None]
        );
    }
}
