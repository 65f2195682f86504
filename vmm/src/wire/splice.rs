//! A stream that carries a connection's bytes.

use std::io::{self, Read, Write};

use super::{Stream, Tag};

const CHUNK_BYTES: usize = 64 << 10;

impl Stream {
    /// Sends all that `source` gives, until that ends or either fails.
    pub fn send_all(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let length @ 1.. = source.read(&mut buffer)? {
            self.send(Tag::Bytes, &buffer[..length])?;
        }
        Ok(())
    }

    /// Writes what arrives to `sink`, until the stream closes or `sink` fails. `shut` hears that no more will come.
    pub fn receive_all(&self, mut sink: impl Write, shut: impl Fn()) {
        while let Some(message) = self.receive() {
            match message.tag {
                Tag::Bytes if sink.write_all(&message.payload).is_ok() => {}
                Tag::Shut => shut(),
                _ => break,
            }
        }
    }
}
