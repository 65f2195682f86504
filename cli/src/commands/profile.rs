//! The files and strings in which each provider's tools keep credentials.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use aws_runtime::env_config::file::EnvConfigFiles;
use aws_runtime::env_config::section::EnvConfigSections;
use aws_runtime::env_config::{EnvConfigValue, source};
use aws_types::os_shim_internal::{Env, Fs};
use ramet_protocol::bucket::{AWS_PROFILE, ENDPOINT};
use ramet_protocol::{Doing, Error, Result};

type Options = BTreeMap<String, String>;

/// The settings of an AWS profile whose credentials expire. The daemon then reads the profile itself.
const RENEWED: [&str; 5] =
    ["aws_session_token", "credential_process", "role_arn", "sso_session", "sso_start_url"];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn in_home(path: &str) -> Option<PathBuf> {
    variable("HOME").map(|home| PathBuf::from(home).join(path))
}

/// Fills in what the variables left out from `~/.aws/credentials` and `~/.aws/config`.
pub fn read_aws(asked: Option<String>, options: &mut Options) -> Result<()> {
    let asked = asked.or_else(|| variable("AWS_PROFILE"));
    if asked.is_none()
        && ["access_key_id", "region", "endpoint"].iter().all(|name| options.contains_key(*name))
    {
        return Ok(());
    }
    let (env, name) = (Env::real(), asked.as_deref().unwrap_or("default"));
    let unreadable = |error: &dyn Display| {
        Error::new("credentials", format!("cannot read the AWS profiles: {error}"))
            .hint("mend the file; each setting is a line `name = value`")
    };
    let loaded =
        futures::executor::block_on(source::load(&env, &Fs::real(), &EnvConfigFiles::default()));
    let mut files = loaded.map_err(|error| unreadable(&error))?;
    files.profile = name.to_owned().into();
    let profiles = EnvConfigSections::parse(files).map_err(|error| unreadable(&error))?;
    if asked.is_some() && profiles.get_profile(name).is_none() {
        return Err(Error::new("credentials", format!("there is no AWS profile {name}"))
            .hint("`aws configure list-profiles` lists them"));
    }
    let has = |setting: &str| {
        profiles.get_profile(name).is_some_and(|profile| profile.get(setting).is_some())
    };
    // The parts of a key must all come from one place.
    let is_found = ["access_key_id", "web_identity_token_file"]
        .iter()
        .any(|option| options.contains_key(*option));
    if !is_found && RENEWED.into_iter().any(has) {
        let file = |named: &str, usual: &str| {
            variable(named)
                .map(PathBuf::from)
                .or_else(|| in_home(usual))
                .filter(|path| path.exists())
        };
        let files = [
            file("AWS_CONFIG_FILE", ".aws/config"),
            file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        ];
        let [config, credentials] =
            files.map(|path| Some(std::path::absolute(path?).ok()?.to_string_lossy().into_owned()));
        let values = AWS_PROFILE.into_iter().zip([Some(name.to_owned()), config, credentials]);
        options.extend(values.filter_map(|(option, value)| Some((option.to_owned(), value?))));
    }
    let keys = ["access_key_id", "secret_access_key"]
        .into_iter()
        .filter(|_| !is_found && !options.contains_key(AWS_PROFILE[0]));
    let mut names: Vec<_> = keys.map(|key| (format!("aws_{key}"), key)).collect();
    names.extend([("region".to_owned(), "region"), ("endpoint_url".to_owned(), "endpoint")]);
    for (setting, option) in names {
        // A `[services]` section may give S3 a value of its own.
        let value = EnvConfigValue::new().profile(&setting).service_id("S3");
        if let Some((value, _)) = value.load(&env, Some(&profiles)) {
            options.entry(option.to_owned()).or_insert_with(|| value.into_owned());
        }
    }
    Ok(())
}

/// Names the file of Google's application default credentials, by a path that the daemon can use.
pub fn find_google(options: &mut Options) -> Result<()> {
    const OPTION: &str = "application_credentials";
    let default =
        in_home(".config/gcloud/application_default_credentials.json").filter(|path| path.exists());
    if let Some(path) = options.get(OPTION).map(PathBuf::from).or(default) {
        let path = path.canonicalize().doing(format_args!("read {}", path.display()))?;
        options.insert(OPTION.to_owned(), path.to_string_lossy().into_owned());
    }
    Ok(())
}

/// Fills in what the other variables left out from a connection string.
pub fn read_azure(text: &str, options: &mut Options) {
    let parts = BTreeMap::from_iter(
        text.split(';')
            .filter_map(|part| part.split_once('='))
            .map(|(name, value)| (name.trim().to_lowercase(), value.trim())),
    );
    let part = |name: &str| parts.get(name).map(|value| (*value).to_owned());
    // With a shared access signature the account is only in the endpoint: its host's first label, or an emulator's path.
    let in_endpoint =
        part("blobendpoint").and_then(|url| url.parse::<http::Uri>().ok()).and_then(|url| {
            let folder = url.path().split('/').find(|name| !name.is_empty());
            Some(folder.or(url.host()?.split('.').next())?.to_owned())
        });
    let scheme = part("defaultendpointsprotocol").unwrap_or("https".into());
    let by_suffix = part("accountname")
        .zip(part("endpointsuffix").filter(|suffix| suffix != "core.windows.net"));
    let found = [
        ("account_name", part("accountname").or(in_endpoint)),
        ("access_key", part("accountkey")),
        ("sas_token", part("sharedaccesssignature")),
        (
            ENDPOINT,
            part("blobendpoint")
                .or(by_suffix
                    .map(|(account, suffix)| format!("{scheme}://{account}.blob.{suffix}"))),
        ),
    ];
    for (option, value) in found.into_iter().filter_map(|(option, value)| Some((option, value?))) {
        options.entry(option.to_owned()).or_insert(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_clouds_suffix_gives_an_endpoint() {
        let endpoint = |suffix: &str| {
            let mut options = Options::new();
            read_azure(
                &format!("AccountName=team;AccountKey=a==;EndpointSuffix={suffix}"),
                &mut options,
            );
            options.remove(ENDPOINT)
        };
        assert_eq!(endpoint("core.example").as_deref(), Some("https://team.blob.core.example"));
        assert_eq!(endpoint("core.windows.net"), None);
    }
}
