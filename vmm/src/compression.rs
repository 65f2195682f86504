//! The ways in which kernels, modules and images come packed.

use std::io::{self, BufRead, Read};

/// Reads `from`, unpacked if it is gzip, zstd or xz.
pub fn decompress<'a>(mut from: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match from.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(from)?),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(from, true)),
        _ => Box::new(from),
    })
}
