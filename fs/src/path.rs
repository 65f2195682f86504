//! Paths within a ref: bytes with `/` between the names, and how to show them as text.

use std::fmt::Write;

use crate::{Error, Result};

/// The letters that stand for a byte after a backslash, as in C.
const ESCAPES: [(u8, u8); 5] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'\n', b'n'), (b'\t', b't'), (b'\r', b'r')];

/// The path of `name` in `directory`. The top's path is empty.
pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    let slash: &[u8] = if directory.is_empty() || name.is_empty() { b"" } else { b"/" };
    [directory, slash, name].concat()
}

/// A path's directory and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

/// The names in a path.
pub fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.']))
}

/// A path without `.` and needless slashes.
pub fn normalize(path: &[u8]) -> Result<Vec<u8>> {
    if names(path).any(|name| name == b"..") {
        return Err(Error::Invalid("a path in a ref cannot hold `..`"));
    }
    Ok(names(path).collect::<Vec<_>>().join(&b'/'))
}

/// Whether a character could steer a terminal, break a line, or hide or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// A path as text that is safe to print: as it is if it is plain, else [`quoted`].
pub fn display(path: &[u8]) -> String {
    match str::from_utf8(path) {
        Ok(text) if !text.contains(|c| is_unsafe(c) || matches!(c, '"' | '\\')) => text.into(),
        _ => quoted(path),
    }
}

/// A path in double quotes, with the escapes of C, as git writes it.
pub fn quoted(path: &[u8]) -> String {
    let mut out = String::from('"');
    let escape = |out: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = match ESCAPES.iter().find(|(plain, _)| plain == byte) {
                Some((_, letter)) => write!(out, "\\{}", char::from(*letter)),
                None => write!(out, "\\{byte:03o}"),
            };
        }
    };
    for chunk in path.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) || matches!(c, '"' | '\\') {
                escape(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                out.push(c);
            }
        }
        escape(&mut out, chunk.invalid());
    }
    out + "\""
}

/// Undoes [`quoted`]; none if the text is not what it writes.
pub fn unquote(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_prefix('"')?.strip_suffix('"')?.as_bytes();
    let mut path = Vec::new();
    loop {
        let (byte, len) = match rest {
            [] => return Some(path),
            [b'\\', b'0'..=b'3', _, _, ..] => {
                (u8::from_str_radix(str::from_utf8(&rest[1..4]).ok()?, 8).ok()?, 4)
            }
            [b'\\', letter, ..] => (ESCAPES.iter().find(|escape| escape.1 == *letter)?.0, 2),
            [b'\\' | b'"', ..] => return None,
            [byte, ..] => (*byte, 1),
        };
        path.push(byte);
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_quoted_safely_and_come_back() {
        let all: Vec<u8> = (0..=255).chain("é\u{202e}\u{9b}".bytes()).collect();
        let text = display(&all);
        assert!(!text.contains(is_unsafe) && text.contains('é'), "{text}");
        assert_eq!(unquote(&text), Some(all));
        assert_eq!(display("a b/é".as_bytes()), "a b/é");
    }
}
