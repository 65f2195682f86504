//! The framing of an `aws-chunked` body, checked before s3s decodes it.
//!
//! s3s holds each chunk whole in memory, and takes a body that stops between chunks for a complete one. So:
//! - an unsigned chunk, which some SDKs make as long as the object, is passed on in small ones;
//! - a signed chunk cannot be split, and is bounded;
//! - the body must reach its final, empty chunk.

use std::collections::VecDeque;

use bytes::Bytes;
use s3s::{S3Error, S3Result, s3_error};

const MAX_SIGNED_CHUNK_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 256;
const LINE_END: &[u8] = b"\r\n";

pub(super) struct Chunks {
    signed: bool,
    state: State,
    line: Vec<u8>,
    ready: VecDeque<Bytes>,
}

#[derive(Clone, Copy)]
enum State {
    Header,
    /// So many bytes of the chunk are still to come.
    Data(usize),
    DataEnd,
    Trailer,
}

impl Chunks {
    pub fn new(signed: bool) -> Self {
        Self { signed, state: State::Header, line: Vec::new(), ready: VecDeque::new() }
    }

    /// The next bytes for s3s, taken from `input`; `None` when more input is needed.
    pub fn pass(&mut self, input: &mut Bytes) -> S3Result<Option<Bytes>> {
        while self.ready.is_empty() && !input.is_empty() {
            match self.state {
                State::Header | State::DataEnd => self.take_line(input)?,
                State::Data(left) => {
                    let data = input.split_to(left.min(input.len()));
                    self.state = if data.len() == left {
                        State::DataEnd
                    } else {
                        State::Data(left - data.len())
                    };
                    if self.signed {
                        self.ready.push_back(data);
                    } else {
                        self.ready.extend([
                            format!("{:x}\r\n", data.len()).into(),
                            data,
                            Bytes::from_static(LINE_END),
                        ]);
                    }
                }
                State::Trailer => self.ready.push_back(std::mem::take(input)),
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Checks that the input ended where it may.
    pub fn finish(self) -> S3Result<()> {
        match self.state {
            State::Trailer => Ok(()),
            _ => Err(s3_error!(IncompleteBody, "The body ended before its final chunk.")),
        }
    }

    fn take_line(&mut self, input: &mut Bytes) -> S3Result<()> {
        let length = input
            .iter()
            .take(MAX_LINE_BYTES)
            .position(|byte| *byte == b'\n')
            .map_or(input.len(), |at| at + 1);
        if self.line.len() + length > MAX_LINE_BYTES {
            return Err(malformed());
        }
        self.line.extend_from_slice(&input.split_to(length));
        if !self.line.ends_with(b"\n") {
            return Ok(());
        }
        let line = std::mem::take(&mut self.line);
        self.state = match self.state {
            State::DataEnd if line == LINE_END => State::Header,
            State::DataEnd => return Err(malformed()),
            _ => match chunk_size(&line).ok_or_else(malformed)? {
                0 => State::Trailer,
                size if self.signed && size > MAX_SIGNED_CHUNK_BYTES => {
                    return Err(s3_error!(InvalidRequest, "A signed chunk holds at most 1 MiB."));
                }
                size => State::Data(size),
            },
        };
        if self.signed || matches!(self.state, State::Trailer) {
            self.ready.push_back(line.into());
        }
        Ok(())
    }
}

fn chunk_size(line: &[u8]) -> Option<usize> {
    let digits = str::from_utf8(line.strip_suffix(LINE_END)?).ok()?.split(';').next()?;
    usize::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn malformed() -> S3Error {
    s3_error!(InvalidRequest, "The body is not in aws-chunked encoding.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(signed: bool, body: &str, step: usize) -> S3Result<String> {
        let (mut chunks, mut output) = (Chunks::new(signed), Vec::new());
        for piece in body.as_bytes().chunks(step) {
            let mut input = Bytes::copy_from_slice(piece);
            while let Some(bytes) = chunks.pass(&mut input)? {
                output.extend_from_slice(&bytes);
            }
        }
        chunks.finish().map(|()| String::from_utf8(output).unwrap())
    }

    #[test]
    fn signed_chunks_pass_unchanged_however_they_arrive() {
        let body = "3;chunk-signature=a\r\nx\ny\r\n0;chunk-signature=b\r\nname:value\r\n\r\n";
        assert!((1..=body.len()).all(|step| passed(true, body, step).unwrap() == body));
    }

    #[test]
    fn an_unsigned_chunk_is_passed_on_in_the_pieces_that_arrive() {
        assert_eq!(
            passed(false, "7\r\nabcdefg\r\n0\r\n\r\n", 5).unwrap(),
            "2\r\nab\r\n5\r\ncdefg\r\n0\r\n\r\n"
        );
    }

    #[test]
    fn broken_framing_is_refused() {
        let endless = "1".repeat(1000);
        for body in [
            "3\r\nabc\r\n",
            "3\r\nabcd\r\n0\r\n",
            "x\r\n",
            "+1\r\na\r\n0\r\n",
            "1\na\r\n0\r\n",
            "",
            &endless,
        ] {
            assert!(passed(false, body, 7).is_err() && passed(true, body, 7).is_err(), "{body:?}");
        }
    }
}
