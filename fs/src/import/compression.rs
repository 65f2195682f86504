//! Tells an archive's compression by its first bytes, and undoes it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::GzDecoder;

use super::Error;

const BUFFER_BYTES: usize = 128 << 10;

/// The plain archive. Its checksums are verified when it is read to its end.
pub fn decode<'a>(mut input: impl Read + 'a) -> Result<Box<dyn BufRead + 'a>, Error> {
    let mut start = Vec::new();
    input.by_ref().take(512).read_to_end(&mut start)?;
    let input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start.clone()).chain(input));
    let decoder: Box<dyn Read> = match start[..] {
        [] => return Err(Error::NotTar("empty")),
        _ if start.get(257..262) == Some(b"ustar") => return Ok(Box::new(input)),
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(GzDecoder::new(input)))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [b'P', b'K', 3 | 5, 4 | 6, ..] => return Err(Error::NotTar("a zip file")),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return Err(Error::NotTar("compressed with xz")),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
            return Err(Error::NotTar("compressed with bzip2"));
        }
        _ => return Ok(Box::new(input)),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

/// Gzip streams one after another, and then any zeros: `bsdtar` pads its output with them.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let more = skip_zeros(decoder.get_mut())?;
            self.0 = self.0.take().filter(|_| more).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}

/// Consumes zeros, and says whether anything follows them.
pub fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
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
