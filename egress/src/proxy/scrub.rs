//! Masks secrets in a reply, however it is cut into parts.
//!
//! - Lengths do not change.
//! - The end of an unfinished line is held back. No secret has a line break, so a stream of events
//!   is never delayed.
//! - It is held whether or not it begins a secret, or a guest could guess one a byte at a time.

use std::cmp::Reverse;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use memchr::memmem::Finder;

const MASK: u8 = b'*';

pub struct Scrubber {
    /// The longest first, since one may contain another.
    secrets: Vec<Finder<'static>>,
    held: Vec<u8>,
}

impl Scrubber {
    /// `None` if there is nothing to look for.
    pub fn new(mut spellings: Vec<String>) -> Option<Self> {
        spellings.sort_by_key(|spelling| (Reverse(spelling.len()), spelling.clone()));
        spellings.dedup();
        let secrets: Vec<_> = spellings.iter().map(|text| Finder::new(text).into_owned()).collect();
        (!secrets.is_empty()).then_some(Self { secrets, held: Vec::new() })
    }

    pub fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        let in_name = |name: &str| {
            let mut secrets = self.secrets.iter().map(Finder::needle);
            secrets.any(|secret| {
                name.as_bytes().windows(secret.len()).any(|part| part.eq_ignore_ascii_case(secret))
            })
        };
        let kept = headers.iter().filter(|(name, _)| !in_name(name.as_str()));
        let masked = kept.filter_map(|(name, value)| {
            let mut bytes = value.as_bytes().to_vec();
            self.mask(&mut bytes);
            Some((name.clone(), HeaderValue::try_from(bytes).ok()?))
        });
        masked.collect()
    }

    /// What can be passed on, now that `part` has come. After the `last` nothing is held.
    pub fn feed(&mut self, part: &[u8], last: bool) -> Bytes {
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(part);
        self.mask(&mut bytes);
        let longest = self.secrets.first().map_or(0, |secret| secret.needle().len());
        let tail = bytes.iter().rev().take(longest).take_while(|byte| !byte.is_ascii_control());
        if !last {
            self.held = bytes.split_off(bytes.len() - tail.count());
        }
        bytes.into()
    }

    fn mask(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(found) = secret.find(&bytes[from..]) {
                let start = from + found;
                from = start + secret.needle().len();
                bytes[start..from].fill(MASK);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_reply_is_cut() {
        let reply = b"sesesecret-1secret-1 and secret- se";
        for first in 0..=reply.len() {
            for second in first..=reply.len() {
                let mut scrubber = Scrubber::new(vec!["secret-1".into()]).unwrap();
                let parts = [
                    scrubber.feed(&reply[..first], false),
                    scrubber.feed(&reply[first..second], false),
                    scrubber.feed(&reply[second..], true),
                ];
                assert_eq!(parts.concat(), b"sese**************** and secret- se");
            }
        }
    }

    #[test]
    fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
        let passed = |guess| Scrubber::new(vec!["secret-1".into()]).unwrap().feed(guess, false);
        assert_eq!(passed(b"my first guess: sec"), passed(b"my first guess: sed"));
    }
}
