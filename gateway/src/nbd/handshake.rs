//! The fixed newstyle handshake: options, until the client picks an export.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::export::{Export, Exports};
use super::protocol::*;

const OPTION_BYTES_MAX: usize = 16 << 10;

/// What client and server have settled on.
pub struct Agreed {
    pub export: Export,
    pub structured: bool,
    /// Whether the client may ask for block status.
    pub allocation: bool,
}

/// `None` if the client leaves without picking an export.
pub fn negotiate(mut socket: &UnixStream, exports: &Exports) -> io::Result<Option<Agreed>> {
    let offered = handshake_flag::FIXED_NEWSTYLE | handshake_flag::NO_ZEROES;
    socket.write_all(&[GREETING, &offered.to_be_bytes()].concat())?;
    let flags = u32::from_be_bytes(take(&mut socket)?);
    if flags & !u32::from(offered) != 0 {
        return Err(violation("unknown handshake flags"));
    }
    let mut session = Session { socket, exports, option: 0, structured: false, allocation: false };
    loop {
        let data = session.read_option()?;
        let export = match session.option {
            option::EXPORT_NAME => {
                // This old option has no way to say why it fails.
                let export = exports.open(&data, true).map_err(io::Error::other)?;
                let padding =
                    if flags & u32::from(handshake_flag::NO_ZEROES) == 0 { 124 } else { 0 };
                socket.write_all(&[session.describe(&export), vec![0; padding]].concat())?;
                Some(export)
            }
            option::ABORT => return session.reply(option_reply::ACK, &[]).map(|()| None),
            _ => session.answer(&data)?,
        };
        if let Some(export) = export {
            return Ok(Some(Agreed {
                export,
                structured: session.structured,
                allocation: session.allocation,
            }));
        }
    }
}

struct Session<'a> {
    socket: &'a UnixStream,
    exports: &'a Exports,
    /// The option being answered.
    option: u32,
    structured: bool,
    allocation: bool,
}

impl Session<'_> {
    fn read_option(&mut self) -> io::Result<Vec<u8>> {
        let magic = u64::from_be_bytes(take(&mut self.socket)?);
        self.option = u32::from_be_bytes(take(&mut self.socket)?);
        let length = u32::from_be_bytes(take(&mut self.socket)?) as usize;
        if magic != OPTION_MAGIC || length > OPTION_BYTES_MAX {
            return Err(violation("a malformed option"));
        }
        let mut data = vec![0; length];
        self.socket.read_exact(&mut data).map(|()| data)
    }

    /// Returns the export if the option picks one.
    fn answer(&mut self, mut data: &[u8]) -> io::Result<Option<Export>> {
        use option_reply::*;
        let (kind, message) = match (self.option, string(&mut data)) {
            (option::INFO | option::GO, Some(name)) => return self.open(name),
            (option::STRUCTURED_REPLY, _) => {
                self.structured = true;
                (ACK, "")
            }
            (option::LIST_META_CONTEXT | option::SET_META_CONTEXT, Some(_)) if self.structured => {
                self.offer_contexts(data.get(4..).unwrap_or_default())?;
                (ACK, "")
            }
            (
                option::INFO | option::GO | option::LIST_META_CONTEXT | option::SET_META_CONTEXT,
                _,
            ) => (INVALID, ""),
            (option::LIST, _) => (POLICY, "every file is an export, named VOLUME/REF/PATH"),
            _ => (UNSUPPORTED, ""),
        };
        self.reply(kind, message.as_bytes()).map(|()| None)
    }

    fn open(&mut self, name: &[u8]) -> io::Result<Option<Export>> {
        let go = self.option == option::GO;
        let export = match self.exports.open(name, go) {
            Ok(export) => export,
            Err(message) => {
                return self.reply(option_reply::UNKNOWN, message.as_bytes()).map(|()| None);
            }
        };
        self.reply(
            option_reply::INFO,
            &[&info::EXPORT.to_be_bytes()[..], &self.describe(&export)].concat(),
        )?;
        let sizes = [1, 4096, PAYLOAD_BYTES_MAX].map(u32::to_be_bytes);
        self.reply(
            option_reply::INFO,
            &[&info::BLOCK_SIZE.to_be_bytes(), sizes.as_flattened()].concat(),
        )?;
        self.reply(option_reply::ACK, &[])?;
        Ok(go.then_some(export))
    }

    fn offer_contexts(&mut self, mut queries: &[u8]) -> io::Result<()> {
        let listing = self.option == option::LIST_META_CONTEXT;
        let mut wanted = listing && queries.is_empty();
        while let Some(query) = string(&mut queries) {
            wanted |= query == ALLOCATION || (listing && query == b"base:");
        }
        if !listing {
            self.allocation = wanted;
        }
        if wanted {
            let id = if listing { 0 } else { ALLOCATION_ID };
            self.reply(option_reply::META_CONTEXT, &[&id.to_be_bytes(), ALLOCATION].concat())?;
        }
        Ok(())
    }

    /// An export's size and flags.
    fn describe(&self, export: &Export) -> Vec<u8> {
        use export_flag::*;
        let writes = if export.files.is_writable() {
            FUA | TRIM | WRITE_ZEROES | FAST_ZERO
        } else {
            READ_ONLY
        };
        let flags = HAS_FLAGS
            | FLUSH
            | MULTI_CONN
            | writes
            | if self.structured { DONT_FRAGMENT } else { 0 };
        [&export.size.to_be_bytes()[..], &flags.to_be_bytes()].concat()
    }

    fn reply(&mut self, kind: u32, data: &[u8]) -> io::Result<()> {
        let fields = [self.option, kind, u32::try_from(data.len()).map_err(io::Error::other)?]
            .map(u32::to_be_bytes);
        self.socket
            .write_all(&[&OPTION_REPLY_MAGIC.to_be_bytes(), fields.as_flattened(), data].concat())
    }
}

/// Takes a string that its length precedes.
fn string<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(take(data).ok()?);
    data.split_off(..length as usize)
}
