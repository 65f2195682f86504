//! One connection of a mount over the network. Each message is `tag:u8 length:u32 payload`, little-endian.
//!
//! | Tag | From the kernel's side | From the view's |
//! |---|---|---|
//! | `Done` | first, a saved view or nothing; then a sign of life | the answer to each sign |
//! | `Bytes` | a FUSE request | a reply or a notice |
//! | `Notified` | how many notices the kernel has taken | |
//! | `End` | asks for the saved view | has it |
//! | `Exit` | asks for a sync | says why that has failed, or nothing |

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use parking_lot::Mutex;

use super::Far;
use crate::wire::{Message, Tag, fuse, malformed};

/// How often the kernel's side gives a sign of life.
pub const BEAT: Duration = Duration::from_secs(2);
const SAVED_VIEW_BYTES_MAX: usize = 256 << 20;

pub struct Line {
    socket: UnixStream,
    reader: Mutex<BufReader<UnixStream>>,
    writing: Mutex<()>,
    takes_views: bool,
}

impl Line {
    /// It fails once the other end has said or taken nothing for `silence`.
    pub fn new(socket: UnixStream, silence: Duration, takes_views: bool) -> io::Result<Self> {
        socket.set_read_timeout(Some(silence))?;
        socket.set_write_timeout(Some(silence))?;
        let reader = BufReader::with_capacity(fuse::MESSAGE_BYTES_MAX, socket.try_clone()?).into();
        Ok(Self { socket, reader, writing: Mutex::new(()), takes_views })
    }

    pub fn receive(&self) -> io::Result<Message> {
        let (mut reader, mut head) = (self.reader.lock(), [0; 5]);
        reader.read_exact(&mut head)?;
        let [tag, length @ ..] = head;
        let (tag, length) = (Tag::decode(tag)?, u32::from_le_bytes(length) as usize);
        if length
            > if self.takes_views && tag != Tag::Bytes {
                SAVED_VIEW_BYTES_MAX
            } else {
                fuse::MESSAGE_BYTES_MAX
            }
        {
            return Err(malformed("an oversized message"));
        }
        let mut payload = vec![0; length];
        reader.read_exact(&mut payload).map(|()| Message { tag, payload })
    }
}

impl Far for Line {
    fn send(&self, tag: Tag, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let (message, _turn) =
            ([&[tag as u8][..], &length.to_le_bytes(), payload].concat(), self.writing.lock());
        // Nothing may follow half a message.
        (&self.socket).write_all(&message).inspect_err(|_| self.close())
    }

    fn receive_within(&self, _: Duration) -> io::Result<Message> {
        self.receive()
    }

    fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
