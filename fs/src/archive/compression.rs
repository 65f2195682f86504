//! Tells a file's compression by its first bytes, and undoes it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;

const BUFFER_BYTES: usize = 128 << 10;
/// `xz -9` needs 65 MiB, and a header may ask for 4 GiB.
const MAX_XZ_MEMORY_KIB: u32 = 512 << 10;

/// Reads `input`, unpacked if it is gzip, zstd, xz or bzip2. Its checksums are verified when it is read to its end.
pub fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(512).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start.clone()).chain(input));
    match start[..] {
        _ if start.get(257..262) == Some(b"ustar") && super::tar_reader::is_intact(&start) => {
            Ok(Box::new(input))
        }
        [0x1f, 0x8b, ..] => {
            streams(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => streams(
            input,
            |input| Ok(zstd::Decoder::with_buffer(input)?.single_frame()),
            zstd::Decoder::finish,
        ),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => streams(
            input,
            |input| Ok(XzReader::new_mem_limit(input, false, MAX_XZ_MEMORY_KIB)),
            XzReader::into_inner,
        ),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
            streams(input, |input| Ok(BzDecoder::new(input)), BzDecoder::into_inner)
        }
        _ => Ok(Box::new(input)),
    }
}

fn streams<'a, R: BufRead + 'a, D: Read + 'a>(
    input: R,
    begin: fn(R) -> io::Result<D>,
    end: fn(D) -> R,
) -> io::Result<Box<dyn BufRead + 'a>> {
    let streams = Streams { decoder: Some(begin(input)?), begin, end };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, streams)))
}

/// Compressed streams one after another, and then any zeros: `bsdtar` pads its output with them.
struct Streams<R, D> {
    decoder: Option<D>,
    begin: fn(R) -> io::Result<D>,
    end: fn(D) -> R,
}

impl<R: BufRead, D: Read> Read for Streams<R, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = self.decoder.as_mut().filter(|_| !buffer.is_empty()) {
            let count = decoder.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            if let Some(mut rest) = self.decoder.take().map(self.end)
                && skip_zeros(&mut rest)?
            {
                self.decoder = Some((self.begin)(rest)?);
            }
        }
        Ok(0)
    }
}

/// Consumes zeros, and says whether anything follows them.
pub(super) fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffered = input.fill_buf()?;
        let (length, zeros) =
            (buffered.len(), buffered.iter().take_while(|&&byte| byte == 0).count());
        input.consume(zeros);
        if length == 0 || zeros < length {
            return Ok(length > 0);
        }
    }
}
