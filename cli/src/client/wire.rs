//! As much HTTP/1.1 as one request on one connection needs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

const CHUNK_BYTES: usize = 128 << 10;

/// The head of a request. `framing` is the header that says where its body ends.
pub fn head(method: &str, url: &str, framing: &str) -> String {
    format!("{method} {url} HTTP/1.1\r\nHost: ramet\r\nConnection: close\r\n{framing}\r\n\r\n")
}

/// A response's status, and its body to read.
pub struct Response {
    pub status: u16,
    stream: BufReader<UnixStream>,
    /// Bytes left of the body, or of its current chunk.
    left: u64,
    more_chunks: bool,
}

impl Response {
    pub fn read(stream: UnixStream) -> io::Result<Self> {
        let mut stream = BufReader::new(stream);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            read_line(&mut stream, &mut head)?;
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let header = |name| {
            let found =
                parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(found.value).ok()
        };
        Ok(Self {
            status: parsed.code.unwrap_or(500),
            left: header("content-length").map_or(Ok(0), str::parse).map_err(io::Error::other)?,
            more_chunks: header("transfer-encoding") == Some("chunked"),
            stream,
        })
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let mut line = Vec::new();
        // The line break that ends the previous chunk comes first.
        while line.trim_ascii().is_empty() {
            read_line(&mut self.stream, &mut line)?;
        }
        let Ok(httparse::Status::Complete((_, size))) =
            httparse::parse_chunk_size(line.trim_ascii_start())
        else {
            return Err(io::Error::other("a chunk has no size"));
        };
        (self.left, self.more_chunks) = (size, size > 0);
        Ok(())
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && self.more_chunks {
            self.next_chunk()?;
        }
        if self.left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let count = (&mut self.stream).take(self.left).read(buffer)?;
        self.left -= count as u64;
        if count == 0 { Err(closed()) } else { Ok(count) }
    }
}

fn read_line(stream: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    if stream.read_until(b'\n', line)? == 0 { Err(closed()) } else { Ok(()) }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed early")
}

/// Writes a request's body in chunks. Only `finish` ends it, so a dropped one never looks complete.
pub struct Chunks<'a> {
    stream: &'a UnixStream,
    pending: Vec<u8>,
    cut_off: bool,
}

impl<'a> Chunks<'a> {
    pub fn new(stream: &'a UnixStream) -> Self {
        Self { stream, pending: Vec::new(), cut_off: false }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        self.send_chunk()
    }

    /// Whether the daemon stopped listening, as it does when it has refused the request.
    pub fn was_cut_off(&self) -> bool {
        self.cut_off
    }

    fn send_chunk(&mut self) -> io::Result<()> {
        let size = format!("{:x}\r\n", self.pending.len());
        self.pending.extend_from_slice(b"\r\n");
        let sent = self
            .stream
            .write_all(size.as_bytes())
            .and_then(|()| self.stream.write_all(&self.pending));
        self.pending.clear();
        self.cut_off |= sent.is_err();
        sent
    }
}

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() >= CHUNK_BYTES {
            self.send_chunk()?;
        }
        self.pending.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() { Ok(()) } else { self.send_chunk() }
    }
}
