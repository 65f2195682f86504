//! A bucket that holds only ciphertext.
//!
//! - An object is a row of *cells*: a random nonce, up to 16 KiB under AES-256-GCM, and its tag. So a ranged read stays ranged.
//! - Each object has a key of its own, derived from its name, and a cell's number is authenticated. No cell can stand in for another.
//! - The last cell is never full, so a whole object that is cut short is noticed.
//! - Of all keys only a volume's marker says anything, so that is encrypted too.

use std::io;
use std::ops::Range;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

use super::bucket::{Bucket, VOLUMES};

const TAG_BYTES: usize = 16;
const PLAIN_BYTES: usize = 16 << 10;
const CELL_BYTES: usize = NONCE_LEN + PLAIN_BYTES + TAG_BYTES;

/// A secret of 256 bits. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// A new one.
    pub fn generate() -> io::Result<Self> {
        random().map(Self)
    }

    /// Reads 64 hexadecimal digits.
    pub fn parse(text: &str) -> Option<Self> {
        hex::decode(text).ok()?.try_into().ok().map(Self)
    }

    /// What [`Self::parse`] reads.
    pub fn spell(&self) -> String {
        hex::encode(self.0)
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::keyed_hash(&self.0, purpose.as_bytes()).into()
    }

    fn cipher(&self, name: &str) -> io::Result<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.derive(&format!("key of {name}")))
            .map(LessSafeKey::new)
            .map_err(|_| changed(name))
    }

    /// The object that holds `plain` under this name.
    pub(super) fn encrypt(&self, name: &str, plain: &[u8]) -> io::Result<Vec<u8>> {
        self.encrypt_with(name, plain, random)
    }

    fn encrypt_with(
        &self,
        name: &str,
        plain: &[u8],
        nonce: impl Fn() -> io::Result<[u8; NONCE_LEN]>,
    ) -> io::Result<Vec<u8>> {
        let (cipher, mut out) =
            (self.cipher(name)?, Vec::with_capacity((plain.len() / PLAIN_BYTES + 1) * CELL_BYTES));
        let parts = plain
            .chunks(PLAIN_BYTES)
            .chain(plain.len().is_multiple_of(PLAIN_BYTES).then_some(&[][..]));
        for (number, part) in (0u64..).zip(parts) {
            let (nonce, start) = (nonce()?, out.len() + NONCE_LEN);
            out.extend_from_slice(&nonce);
            out.extend_from_slice(part);
            let tag = cipher.seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(number.to_le_bytes()),
                &mut out[start..],
            );
            out.extend_from_slice(tag.map_err(|_| changed(name))?.as_ref());
        }
        Ok(out)
    }

    /// What a whole object holds.
    pub(super) fn decrypt(&self, name: &str, object: Vec<u8>) -> io::Result<Vec<u8>> {
        if object.len().is_multiple_of(CELL_BYTES) {
            Err(changed(name))
        } else {
            self.decrypt_cells(name, 0, object, 0..usize::MAX)
        }
    }

    /// The `wanted` part of what `cells` hold, of which the first has the number `first`. It takes no second buffer.
    fn decrypt_cells(
        &self,
        name: &str,
        first: u64,
        mut cells: Vec<u8>,
        wanted: Range<usize>,
    ) -> io::Result<Vec<u8>> {
        let (cipher, mut kept) = (self.cipher(name)?, 0);
        for (index, start) in (0..cells.len()).step_by(CELL_BYTES).enumerate() {
            let end = cells.len().min(start + CELL_BYTES);
            let (nonce, sealed) =
                cells[start..end].split_first_chunk_mut().ok_or_else(|| changed(name))?;
            let number = Aad::from((first + index as u64).to_le_bytes());
            let length = cipher
                .open_in_place(Nonce::assume_unique_for_key(*nonce), number, sealed)
                .map_err(|_| changed(name))?
                .len();
            let [from, to] = [wanted.start, wanted.end].map(|offset| {
                start + NONCE_LEN + offset.saturating_sub(index * PLAIN_BYTES).min(length)
            });
            cells.copy_within(from..to, kept);
            kept += to - from;
        }
        cells.truncate(kept);
        Ok(cells)
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|_| io::Error::other("the system gives no random bytes"))
}

fn changed(name: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{name} has been changed in the bucket, or swapped for another object"),
    )
}

/// A bucket, and the secret under which all in it is encrypted.
pub struct Encrypted<B>(pub B, pub Secret);

impl<B> Encrypted<B> {
    /// A marker's name must come out the same each time, so its nonce is derived from it.
    fn hide(&self, key: &str) -> io::Result<String> {
        let Some(name) = key.strip_prefix(VOLUMES).and_then(|rest| rest.strip_prefix('/')) else {
            return Ok(key.into());
        };
        let nonce = self.1.derive(&format!("nonce of {name}"));
        let hidden = self
            .1
            .encrypt_with(VOLUMES, name.as_bytes(), || Ok(std::array::from_fn(|at| nonce[at])))?;
        Ok(format!("{VOLUMES}/{}", hex::encode(hidden)))
    }
}

impl<B: Bucket> Bucket for Encrypted<B> {
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        let Some(range) = range else {
            return self
                .0
                .get(&self.hide(key)?, None)?
                .map(|object| self.1.decrypt(key, object))
                .transpose();
        };
        let (plain, cell) = (PLAIN_BYTES as u64, CELL_BYTES as u64);
        let (first, end) = (range.start / plain, range.end.div_ceil(plain));
        let [from, to] = [range.start, range.end]
            .map(|offset| usize::try_from(offset - first * plain).unwrap_or(usize::MAX));
        let cells = self.0.get(&self.hide(key)?, Some(first * cell..end * cell))?;
        cells.map(|cells| self.1.decrypt_cells(key, first, cells, from..to)).transpose()
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()> {
        let object = self.1.encrypt(key, &bytes)?;
        drop(bytes);
        self.0.put(&self.hide(key)?, object)
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool> {
        self.0.create(&self.hide(key)?, self.1.encrypt(key, &bytes)?)
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let reveal = |hidden: String| {
            String::from_utf8(self.1.decrypt(VOLUMES, hex::decode(hidden).ok()?).ok()?).ok()
        };
        let names = self.0.list(directory)?;
        // As in any bucket, what is no marker is passed over.
        Ok(if directory == VOLUMES {
            names.into_iter().filter_map(reveal).collect()
        } else {
            names
        })
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.0.delete(&keys.iter().map(|key| self.hide(key)).collect::<io::Result<Vec<_>>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_reads_back_and_any_change_is_noticed() {
        let (secret, mut random) = (Secret([7; 32]), fastrand::Rng::with_seed(1));
        for length in [0, 1, PLAIN_BYTES - 1, PLAIN_BYTES, 3 * PLAIN_BYTES, 3 * PLAIN_BYTES + 5] {
            let plain = Vec::from_iter((0..length).map(|_| random.u8(..)));
            let object = secret.encrypt("a", &plain).unwrap();
            assert_eq!(secret.decrypt("a", object.clone()).unwrap(), plain);
            assert!(
                secret.decrypt("b", object.clone()).is_err()
                    && Secret([8; 32]).decrypt("a", object.clone()).is_err()
            );
            for _ in 0..30 {
                let start = random.usize(..=length);
                let (end, first) = (random.usize(start..=length), start / PLAIN_BYTES);
                let part = start - first * PLAIN_BYTES..end - first * PLAIN_BYTES;
                assert_eq!(
                    secret
                        .decrypt_cells("a", first as u64, object[first * CELL_BYTES..].into(), part)
                        .unwrap(),
                    plain[start..end]
                );

                let (mut flipped, at) = (object.clone(), random.usize(..object.len()));
                flipped[at] ^= 1;
                for wrong in [
                    flipped,
                    object[..at].into(),
                    object[..at - at % CELL_BYTES].into(),
                    object[CELL_BYTES.min(object.len())..].into(),
                ] {
                    assert!(secret.decrypt("a", wrong).is_err());
                }
            }
        }
    }

    #[test]
    fn the_format_stays() {
        let object = Secret([7; 32]).encrypt_with("a", b"text", || Ok([1; NONCE_LEN])).unwrap();
        assert_eq!(
            hex::encode(object),
            "010101010101010101010101c88a30df7a576d37a12719e5796a2ac339dadf47"
        );
    }
}
