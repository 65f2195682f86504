//! Durations, sizes and times, as people write and read them.

use std::time::{Duration, SystemTime};

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::error::{Error, Result};

/// Parses `90s`, `2h`, `1h30m` or `7d`. Less than a second is refused.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let parsed = text
        .trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = parsed.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| duration.as_secs() > 0).ok_or_else(|| {
        Error::misuse(format!("{text:?} is not a duration of a second or more"))
            .hint("write a number and a unit: 90s, 30m, 2h, 1h30m or 7d")
    })
}

/// Parses `4096`, `512M`, `1.5G` or `10GiB`. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u64> {
    let upper = text.trim().to_ascii_uppercase();
    let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let bytes = || {
        let power = ["", "K", "M", "G", "T", "P"].iter().position(|known| *known == unit)?;
        let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        u64::try_from(digits.checked_mul(1 << (10 * power))? / scale).ok()
    };
    bytes().ok_or_else(|| {
        Error::misuse(format!("{text:?} is not a size"))
            .hint("write a number and a unit: 512M, 1.5G or 2T")
    })
}

/// `1.50 MiB`.
pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// `1 file`, `2,000 files`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}

/// A time as the API gives it: RFC 3339, in UTC.
pub fn rfc3339(time: impl Into<SystemTime>) -> String {
    Timestamp::try_from(time.into()).unwrap_or(Timestamp::MAX).to_string()
}

/// `2026-01-31 17:05:09Z`, for a time that the API gave.
pub fn to_the_second(rfc3339: &str) -> String {
    rfc3339
        .parse::<Timestamp>()
        .map_or_else(|_| rfc3339.to_owned(), |time| time.strftime("%F %TZ").to_string())
}

/// `5m ago` or `in 2h`, for a time that the API gave.
pub fn relative(rfc3339: &str) -> String {
    let Ok(time) = rfc3339.parse::<Timestamp>() else { return rfc3339.to_owned() };
    let ahead = time.duration_since(Timestamp::now()).as_secs();
    let seconds = ahead.unsigned_abs();
    let (unit, name) = match seconds {
        0 => return "now".to_owned(),
        1..90 => (1, 's'),
        90..5400 => (60, 'm'),
        5400..172_800 => (3600, 'h'),
        _ => (86_400, 'd'),
    };
    let rounded = (seconds + unit / 2) / unit;
    if ahead > 0 { format!("in {rounded}{name}") } else { format!("{rounded}{name} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let written = [
            ("90s", 90),
            ("2h", 7200),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("7d", 604_800),
            ("2 hours", 7200),
        ];
        for (text, seconds) in written {
            assert_eq!(parse_duration(text).unwrap().as_secs(), seconds, "{text}");
        }
    }

    #[test]
    fn a_duration_without_a_unit_or_a_length_is_refused() {
        for text in ["", "5", "0s", "-1h", "1h ago", "soon", "1mo", "99999999999999999999d"] {
            assert_eq!(parse_duration(text).unwrap_err().exit_status(), 2, "{text}");
        }
    }
}
