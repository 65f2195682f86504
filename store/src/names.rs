//! Names of volumes and refs. Each must give a valid bucket name, `VOLUME` or `VOLUME--REF`.

use crate::{Error, Result};

/// Begins the name of each checkpoint that Ramet makes by itself.
pub const AUTOMATIC_PREFIX: &str = "auto-";

const MAX_BUCKET_CHARS: usize = 63;
/// Leaves a bucket name room for `--` and the name of any automatic checkpoint.
const MAX_VOLUME_CHARS: usize = 46;
/// S3 keeps these for itself.
const RESERVED_PREFIXES: [&str; 2] = ["sthree-", "amzn-s3-demo-"];
const RESERVED_SUFFIXES: [&str; 4] = ["-s3alias", "--ol-s3", "--x-s3", "--table-s3"];

/// Refuses a name that a new volume cannot have.
pub fn check_volume(name: &str) -> Result<()> {
    check(name, MAX_VOLUME_CHARS, |name| {
        if name.len() < 3 {
            Some("a volume's name needs at least 3 characters".into())
        } else {
            reserved_by_s3(name)
        }
    })
}

/// Refuses a name that a user cannot give to a new ref of `volume`.
pub fn check_ref(volume: &str, name: &str) -> Result<()> {
    check(name, max_ref_chars(volume), |name| {
        if name.starts_with(AUTOMATIC_PREFIX) {
            Some(format!("{AUTOMATIC_PREFIX} begins Ramet's own checkpoints"))
        } else {
            reserved_by_s3(&format!("{volume}--{name}"))
        }
    })
}

pub(crate) fn max_ref_chars(volume: &str) -> usize {
    MAX_BUCKET_CHARS.saturating_sub(volume.len() + 2)
}

fn reserved_by_s3(bucket: &str) -> Option<String> {
    let prefix = RESERVED_PREFIXES.iter().find(|prefix| bucket.starts_with(**prefix));
    let suffix = RESERVED_SUFFIXES.iter().find(|suffix| bucket.ends_with(**suffix));
    prefix.or(suffix).map(|part| format!("S3 reserves {part} in bucket names"))
}

fn check(name: &str, max_chars: usize, rule: impl Fn(&str) -> Option<String>) -> Result<()> {
    let fault = |name: &str| {
        if name.is_empty() {
            Some("it is empty".to_owned())
        } else if respell(name, usize::MAX) != name {
            Some("use lower-case letters and digits, with single hyphens between them".into())
        } else if name.len() > max_chars {
            Some(format!("it may have at most {max_chars} characters, to fit a bucket's name"))
        } else {
            rule(name)
        }
    };
    let Some(why) = fault(name) else { return Ok(()) };
    let near = respell(name, max_chars);
    let suggestion = [format!("my-{near}"), format!("{near}-1")].into_iter();
    let suggestion = std::iter::once(near.clone())
        .chain(suggestion.filter(|_| !near.is_empty()))
        .find(|candidate| fault(candidate).is_none())
        .unwrap_or_else(|| "work".into());
    Err(Error::BadName { name: name.into(), why, suggestion })
}

/// The nearest spelling that matches `[a-z0-9]+(-[a-z0-9]+)*`, or nothing.
fn respell(name: &str, max_chars: usize) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut spelled = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    spelled.truncate(max_chars);
    spelled.trim_end_matches('-').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suggestion(result: Result<()>) -> String {
        match result {
            Err(Error::BadName { suggestion, .. }) => suggestion,
            other => panic!("not refused: {other:?}"),
        }
    }

    #[test]
    fn a_refused_name_comes_with_one_that_is_accepted() {
        let long = "x".repeat(70);
        for name in
            ["My App", "a--b", "-abc", "ab", "", "é", "a.b_c", "sthree-a", "a-s3alias", &long]
        {
            check_volume(&suggestion(check_volume(name))).unwrap();
        }
        for name in ["feature/Login", "auto-1", "x-s3", "", &long] {
            check_ref("app", &suggestion(check_ref("app", name))).unwrap();
        }
        assert_eq!(suggestion(check_ref("app", "feature/Login")), "feature-login");
    }

    #[test]
    fn a_ref_may_fill_the_bucket_name_and_no_more() {
        check_ref("app", &"x".repeat(58)).unwrap();
        assert!(check_ref("app", &"x".repeat(59)).is_err());
    }
}
