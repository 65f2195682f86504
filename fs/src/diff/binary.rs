//! Git's patch of a binary file: both sides' hashes, then the new bytes, deflated and in base 85.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use sha1::{Digest, Sha1};

use super::patch::Blob;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line begins with a letter for its number of bytes, so it has at most as many as there are letters.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(super) fn write(out: &mut dyn Write, old: Option<&Blob>, new: Option<&Blob>) -> io::Result<()> {
    writeln!(out, "index {}..{}\nGIT binary patch", hash(old)?, hash(new)?)?;
    writeln!(out, "literal {}", new.map_or(0, Blob::size))?;
    let content: Box<dyn Read> = match new {
        Some(blob) => blob.reader(),
        None => Box::new(io::empty()),
    };
    let mut deflated = io::BufReader::new(ZlibEncoder::new(content, Compression::fast()));
    let (mut bytes, mut line) = (Vec::new(), Vec::new());
    while deflated.by_ref().take(LENGTHS.len() as u64).read_to_end(&mut bytes)? > 0 {
        line.push(LENGTHS[bytes.len() - 1]);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        for word in bytes.as_chunks().0 {
            let number = u32::from_be_bytes(*word);
            line.extend((0..5).rev().map(|at| DIGITS[(number / 85_u32.pow(at) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
        bytes.clear();
        line.clear();
    }
    writeln!(out)
}

/// The name that git gives the content.
fn hash(blob: Option<&Blob>) -> io::Result<String> {
    let Some(blob) = blob else { return Ok("0".repeat(40)) };
    let mut hasher = Sha1::new_with_prefix(format!("blob {}\0", blob.size()));
    let (mut reader, mut buffer) = (blob.reader(), vec![0; 128 << 10]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
