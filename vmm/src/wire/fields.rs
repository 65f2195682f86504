//! The numbers, strings and lists that a payload is made of. A reader ignores what follows those that it knows.

use std::io;

use super::malformed;

#[derive(Default)]
pub(super) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend(bytes);
        self
    }

    pub fn list(&mut self, items: &[String]) -> &mut Self {
        items.iter().fold(self.number(items.len() as u64), |out, item| out.bytes(item.as_bytes()))
    }
}

pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn number(&mut self) -> io::Result<u64> {
        let (number, rest) =
            self.0.split_first_chunk().ok_or_else(|| malformed("a short message"))?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*number))
    }

    pub fn port(&mut self) -> io::Result<u16> {
        self.number()?.try_into().map_err(|_| malformed("a port that is too high"))
    }

    pub fn bytes(&mut self) -> io::Result<&'a [u8]> {
        let length = usize::try_from(self.number()?).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(|| malformed("a short message"))
    }

    pub fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn list(&mut self) -> io::Result<Vec<String>> {
        (0..self.number()?).map(|_| self.text()).collect()
    }
}
