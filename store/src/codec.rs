//! The fields that every format is made of: little-endian integers, varints and counted bytes.
//!
//! A [`Reader`] only borrows from its input, so a damaged length is an error and never an allocation.

use crate::{Error, Result, Timestamp};

/// Appends fields to a buffer.
pub trait Writer {
    /// Bytes as they are, with no length.
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    /// One byte.
    fn u8(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    /// Two bytes.
    fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    /// Four bytes.
    fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    /// Eight bytes.
    fn u64(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_le_bytes())
    }

    /// Seven bits to a byte, low bits first.
    fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.u8(value.to_le_bytes()[0] | 0x80);
            value >>= 7;
        }
        self.u8(value.to_le_bytes()[0])
    }

    /// A varint length, then the bytes.
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.varint(bytes.len() as u64).raw(bytes)
    }

    /// Seconds as a varint of their two's complement, then four bytes of nanoseconds.
    fn time(&mut self, time: Timestamp) -> &mut Self {
        self.varint(time.seconds.cast_unsigned()).u32(time.nanos)
    }

    /// A byte that says whether there is a value, then the value.
    fn option<T>(
        &mut self,
        value: Option<T>,
        write: impl FnOnce(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        match value {
            Some(value) => write(self.u8(1), value),
            None => self.u8(0),
        }
    }
}

impl Writer for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// Takes fields from the front of a buffer; each method mirrors one of [`Writer`].
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    what: &'static str,
}

#[allow(missing_docs, reason = "described on `Writer`")]
impl<'a> Reader<'a> {
    /// `what` names the input in errors, as in "a tree node".
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    /// The error for input that breaks its format.
    pub fn malformed(&self) -> Error {
        Error::damaged(format!("{} is malformed", self.what))
    }

    /// Fails unless a rule of the format holds.
    pub fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self.malformed()) }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// All that has not been taken yet.
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    pub fn raw(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| self.malformed())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.malformed())?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(self.malformed())
    }

    /// A varint that must fit `T`.
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Result<T> {
        T::try_from(self.varint()?).map_err(|_| self.malformed())
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.narrow()?;
        self.raw(len)
    }

    /// Counted bytes that must be UTF-8.
    pub fn string(&mut self) -> Result<String> {
        str::from_utf8(self.bytes()?).map(str::to_owned).map_err(|_| self.malformed())
    }

    pub fn time(&mut self) -> Result<Timestamp> {
        let time = Timestamp { seconds: self.varint()?.cast_signed(), nanos: self.u32()? };
        self.require(time.nanos < 1_000_000_000)?;
        Ok(time)
    }

    pub fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        match self.u8()? {
            0 => Ok(None),
            1 => read(self).map(Some),
            _ => Err(self.malformed()),
        }
    }
}

/// The length of something that a format bounds far below 4 GiB.
pub(crate) fn len32(len: usize) -> u32 {
    u32::try_from(len).expect("lengths are bounded before they are encoded")
}

/// BLAKE3, cut to 128 bits.
pub(crate) fn digest(bytes: &[u8]) -> [u8; 16] {
    let mut digest = [0; 16];
    digest.copy_from_slice(&blake3::hash(bytes).as_bytes()[..16]);
    digest
}

/// Appends the digest of all that the buffer holds.
pub(crate) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    let digest = digest(&bytes);
    bytes.raw(&digest);
    bytes
}

/// The content of a sealed buffer, if its digest is right.
pub(crate) fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (content, stated) = bytes.split_last_chunk()?;
    (digest(content) == *stated).then_some(content)
}
