//! A list of hosts, as people type and save it.
//!
//! A word that might not be meant as a host is an error, since every word read opens a door.

use std::net::IpAddr;

use super::Pattern;
use crate::{Error, Result};

const HINT: &str = "write one host or URL a line, and start a comment with #";

/// The patterns of a list, each once, in its order. An error names the line.
pub fn parse_list(bytes: &[u8]) -> Result<Vec<Pattern>> {
    // A byte order mark overrides UTF-8. Other encodings can differ from it only in comments.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(Error::invalid(
            "it is not text in UTF-8, nor marked as UTF-16",
            "save it as UTF-8",
        ));
    }
    let text = text.replace("\r\n", "\n").replace(['\u{feff}', '\u{200b}', '\u{1a}'], "");
    let mut patterns = Vec::new();
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        let on_line = parse_line(line).map_err(|error| {
            Error::invalid(format!("line {}: {error}", index + 1), error.hint().unwrap_or_default())
        })?;
        for pattern in on_line {
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
    }
    Ok(patterns)
}

fn parse_line(line: &str) -> Result<Vec<Pattern>> {
    let line = line.trim_start();
    let line =
        ["- ", "* ", "• "].iter().find_map(|bullet| line.strip_prefix(bullet)).unwrap_or(line);
    let words: Vec<&str> = line
        .split_whitespace()
        .take_while(|word| !["#", "\"#", "//", ";"].iter().any(|mark| word.starts_with(mark)))
        .collect();
    if words.len() > 1 && words[0].parse::<IpAddr>().is_ok() {
        return Err(Error::invalid("an address and a name, as in a hosts file", HINT));
    }
    words
        .into_iter()
        // A comma in a query separates nothing.
        .flat_map(|word| word.split(['?', '#']).next().unwrap_or(word).split([',', ';']))
        .map(|word| word.trim_matches(['"', '\'', '“', '”', '‘', '’', '`']))
        .filter(|word| !word.is_empty())
        .map(|word| {
            let pattern: Pattern = word.parse()?;
            let is_plain_word = pattern.port.is_none() && !pattern.host.contains(['.', ':']);
            if is_plain_word && !word.contains("://") && pattern.host != "localhost" {
                let hint = format!("{HINT}; a host with no dot needs its URL or its port");
                return Err(Error::invalid(format!("{word:?} does not look like a host"), hint));
            }
            Ok(pattern)
        })
        .collect()
}
