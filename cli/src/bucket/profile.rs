//! The files and strings in which each provider's tools keep credentials.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::access::variable;
use crate::error::{Doing, Error, Result};

type Options = BTreeMap<String, String>;

fn in_home(path: &str) -> Option<PathBuf> {
    variable("HOME").map(|home| PathBuf::from(home).join(path))
}

/// The settings of one section of an INI file; none if it lacks that section.
fn section(text: &str, name: &str) -> Option<Options> {
    let is_heading = |line: &str| {
        line.strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .is_some_and(|(found, _)| found.trim() == name)
    };
    let mut lines = text.lines().map(str::trim);
    lines.find(|line| is_heading(line))?;
    let settings =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Some(settings.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect())
}

/// Fills in what the variables left out from `~/.aws/credentials` and `~/.aws/config`.
pub fn read_aws(asked: Option<String>, options: &mut Options) -> Result<()> {
    let asked = asked.or_else(|| variable("AWS_PROFILE"));
    let profile = asked.as_deref().unwrap_or("default");
    let in_config =
        if profile == "default" { profile.to_owned() } else { format!("profile {profile}") };
    let files = [
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials", profile),
        ("AWS_CONFIG_FILE", ".aws/config", &in_config),
    ];
    let read = |(name, default, heading): (&str, &str, &str)| {
        let path = variable(name).map(PathBuf::from).or_else(|| in_home(default))?;
        section(&std::fs::read_to_string(path).ok()?, heading)
    };
    let sections: Vec<Options> = files.into_iter().filter_map(read).collect();
    if asked.is_some() && sections.is_empty() {
        return Err(Error::new("credentials", format!("there is no AWS profile {profile}"))
            .hint("`aws configure list-profiles` lists them"));
    }
    for settings in sections {
        // The parts of a key must all come from one place.
        let keys = ["access_key_id", "secret_access_key", "session_token"];
        let keys = keys.iter().filter(|_| !options.contains_key("access_key_id"));
        let mut names: Vec<_> = keys.map(|key| (format!("aws_{key}"), *key)).collect();
        names.extend([("region".to_owned(), "region"), ("endpoint_url".to_owned(), "endpoint")]);
        for (setting, option) in names {
            if let Some(value) = settings.get(&setting) {
                options.entry(option.to_owned()).or_insert_with(|| value.clone());
            }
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

/// Fills in what the other variables left out from `$AZURE_STORAGE_CONNECTION_STRING`.
pub fn read_azure(options: &mut Options) {
    let text = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    for (name, value) in text.split(';').filter_map(|part| part.split_once('=')) {
        let option = match name.trim() {
            "AccountName" => "account_name",
            "AccountKey" => "access_key",
            "SharedAccessSignature" => "sas_token",
            "BlobEndpoint" => "endpoint",
            _ => continue,
        };
        options.entry(option.to_owned()).or_insert_with(|| value.to_owned());
    }
}
