//! What a request for a new sandbox, or for its network, means here. A field that is unknown is passed over.

use std::collections::BTreeMap;
use std::time::Duration;

use ramet_egress::{Fence, Pattern};
use ramet_protocol::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::service::sandboxes::{OnTimeout, Terms};

const USUAL_SECONDS: u64 = 300;
/// A guest knows only the first kind of address.
const EVERYWHERE: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// Fields that would be wrong to pass over, and what to do instead.
const UNSERVED: [(&str, &str); 9] = [
    ("cpuCount", "`ramet vm set TEMPLATE --cpus N` changes a template's machine"),
    ("memoryMB", "`ramet vm set TEMPLATE --memory SIZE` changes a template's machine"),
    (
        "volumeMounts",
        "`ramet vm create TEMPLATE --share VOLUME/REF:DIR` mounts a ref in every sandbox",
    ),
    ("iam", "`ramet secret set` adds a credential to a guest's requests"),
    ("rules", "`ramet secret set` adds a credential to a guest's requests"),
    ("egressProxy", "`ramet serve --use-proxy` sends every guest's connections through a proxy"),
    ("maskRequestHost", "have the server answer to any host name"),
    ("httpsPorts", "have the server speak plain HTTP, or use `ramet vm forward`"),
    ("pausedRetentionSeconds", "`ramet set VOLUME/ID ttl=TIME` has a sandbox's branch expire"),
];

fn check_served(rest: &BTreeMap<String, Value>) -> Result<()> {
    let is_set =
        |value: &Value| !value.is_null() && !["[]", "{}", "\"\""].contains(&&*value.to_string());
    match UNSERVED.iter().find(|(name, _)| rest.get(*name).is_some_and(is_set)) {
        Some((name, way)) => {
            Err(Error::new("unsupported", format!("Ramet does not take {name}")).hint(way))
        }
        None => Ok(()),
    }
}

/// The fields of the smaller requests.
#[derive(Deserialize)]
pub struct Options {
    #[serde(alias = "duration")]
    timeout: Option<u64>,
    memory: Option<bool>,
    pub count: Option<u32>,
    pub name: Option<String>,
}

impl Options {
    pub fn lasts(&self) -> Duration {
        Duration::from_secs(self.timeout.unwrap_or(USUAL_SECONDS))
    }

    pub fn has_memory(&self) -> bool {
        self.memory != Some(false)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Value>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

impl NewSandbox {
    pub fn parts(self) -> Result<(String, Duration, Terms)> {
        check_served(&self.rest)?;
        let network = Network {
            allow_internet_access: self.allow_internet_access,
            ..self.network.unwrap_or_default()
        };
        let pause = OnTimeout::Pause { memory: self.auto_pause_memory != Some(false) };
        let terms = Terms {
            metadata: self.metadata.unwrap_or_default(),
            environment: self.env_vars.unwrap_or_default(),
            on_timeout: if self.auto_pause == Some(true) { pause } else { OnTimeout::Kill },
            wakes: self.auto_resume.is_some_and(|config| config["enabled"] == true),
            is_public: network.allow_public_traffic,
            fence: network.fence()?,
        };
        Ok((
            self.template.unwrap_or("base".into()),
            Duration::from_secs(self.timeout.unwrap_or(USUAL_SECONDS)),
            terms,
        ))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    allow_public_traffic: Option<bool>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

impl Network {
    /// To allow everything opens nothing: it only leaves the volume's rules as they are.
    pub fn fence(self) -> Result<Fence> {
        check_served(&self.rest)?;
        let [(allows_all, open), (denies_all, shut)] =
            [hosts(self.allow_out)?, hosts(self.deny_out)?];
        Ok(Fence {
            is_closed: (denies_all || self.allow_internet_access == Some(false)) && !allows_all,
            open,
            shut,
        })
    }
}

/// Whether a list has every address, and the hosts that it names.
fn hosts(list: Option<Vec<String>>) -> Result<(bool, Vec<Pattern>)> {
    let (all, named): (Vec<_>, Vec<_>) =
        list.into_iter().flatten().partition(|text| EVERYWHERE.contains(&&**text));
    let parse = |text: &String| {
        let host =
            text.strip_suffix(if text.contains(':') { "/128" } else { "/32" }).unwrap_or(text);
        if host.contains('/') {
            return Err(Error::new(
                "unsupported",
                format!("Ramet takes no range of addresses, such as {text}"),
            )
            .hint("name each host; what no rule allows is closed already"));
        }
        Ok(host.parse()?)
    };
    Ok((
        all.iter().any(|text| text == EVERYWHERE[0]),
        named.iter().map(parse).collect::<Result<_>>()?,
    ))
}
