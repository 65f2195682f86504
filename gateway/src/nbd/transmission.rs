//! Requests and replies.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;

use super::export::Export;
use super::handshake::Agreed;
use super::protocol::*;

const REQUEST_BYTES: usize = 28;
const INPUT_BYTES: usize = 256 << 10;
/// Replies go out once there are this many bytes of them, so that the client works while the server does.
const OUTPUT_BYTES: usize = 32 << 10;
const AWAITING_SYNC_MAX: usize = 64;
/// Small writes that arrive together share one change of the tree. Half of a usual queue, so that the
/// client refills it meanwhile.
const BATCHED_WRITES_MAX: usize = 8;
const KEPT_BUFFER_BYTES: usize = 4 << 20;
const EXTENTS_MAX: usize = 8192;

#[derive(Clone, Copy)]
struct Request {
    flags: u16,
    command: u16,
    cookie: [u8; 8],
    offset: u64,
    length: u32,
}

/// Why one request failed, as the protocol's errno. The connection goes on.
#[derive(Clone, Copy)]
struct Refusal(u32);

impl From<ramet_fs::Error> for Refusal {
    fn from(error: ramet_fs::Error) -> Self {
        tracing::warn!("an NBD request failed: {error}");
        Self(if matches!(error.code(), "no_space" | "quota") { errno::ENOSPC } else { errno::EIO })
    }
}

/// Serves requests until the client disconnects.
pub fn serve(socket: &UnixStream, agreed: &Agreed) -> io::Result<()> {
    let mut input = BufReader::with_capacity(INPUT_BYTES, socket);
    let mut connection = Connection {
        agreed,
        output: Vec::new(),
        writes: Vec::new(),
        payloads: Vec::new(),
        awaiting_sync: Vec::new(),
    };
    loop {
        let request = read_request(&mut input)?;
        match request.command {
            command::DISCONNECT => return connection.send(socket),
            command::WRITE => connection.queue_write(request, &mut input)?,
            _ => connection.handle(request),
        }
        let idle = input.buffer().len() < REQUEST_BYTES;
        if idle
            || connection.writes.len() >= BATCHED_WRITES_MAX
            || connection.payloads.len() >= INPUT_BYTES
            || connection.output.len() >= OUTPUT_BYTES
            || connection.awaiting_sync.len() >= AWAITING_SYNC_MAX
        {
            connection.send(socket)?;
        }
    }
}

fn read_request(input: &mut impl Read) -> io::Result<Request> {
    let header = &mut &take::<REQUEST_BYTES>(input)?[..];
    if u32::from_be_bytes(take(header)?) != REQUEST_MAGIC {
        return Err(violation("a malformed request"));
    }
    Ok(Request {
        flags: u16::from_be_bytes(take(header)?),
        command: u16::from_be_bytes(take(header)?),
        cookie: take(header)?,
        offset: u64::from_be_bytes(take(header)?),
        length: u32::from_be_bytes(take(header)?),
    })
}

/// Empties a buffer, and gives back what one huge request made it take.
fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BUFFER_BYTES);
}

struct Connection<'a> {
    agreed: &'a Agreed,
    output: Vec<u8>,
    /// Writes that are not done yet, and where their bytes are in `payloads`. They come before any later request.
    writes: Vec<(Request, Range<usize>)>,
    payloads: Vec<u8>,
    /// Flushes and FUA writes that are done but for their sync.
    awaiting_sync: Vec<Request>,
}

impl Connection<'_> {
    fn check(&self, request: Request) -> Result<(), Refusal> {
        let Export { files, size, .. } = &self.agreed.export;
        let Request { command, offset, length, .. } = request;
        let inside = offset.checked_add(length.into()).is_some_and(|end| end <= *size);
        match command {
            command::READ if inside && (1..=PAYLOAD_BYTES_MAX).contains(&length) => Ok(()),
            command::BLOCK_STATUS if inside && length > 0 && self.agreed.allocation => Ok(()),
            command::FLUSH => Ok(()),
            command::WRITE | command::TRIM | command::WRITE_ZEROES if !files.is_writable() => {
                Err(Refusal(errno::EPERM))
            }
            command::WRITE | command::TRIM | command::WRITE_ZEROES if inside => Ok(()),
            command::WRITE | command::WRITE_ZEROES => Err(Refusal(errno::ENOSPC)),
            _ => Err(Refusal(errno::EINVAL)),
        }
    }

    fn queue_write(&mut self, request: Request, input: &mut impl Read) -> io::Result<()> {
        if request.length > PAYLOAD_BYTES_MAX {
            return Err(violation("an oversized write"));
        }
        if request.length as usize > INPUT_BYTES {
            self.write_queued();
        }
        let place = self.payloads.len()..self.payloads.len() + request.length as usize;
        self.payloads.resize(place.end, 0);
        input.read_exact(&mut self.payloads[place.clone()])?;
        match self.check(request) {
            Ok(()) => self.writes.push((request, place)),
            Err(refusal) => self.refuse(request, refusal),
        }
        Ok(())
    }

    fn write_queued(&mut self) {
        let (Export { files, ino, .. }, writes) =
            (&self.agreed.export, std::mem::take(&mut self.writes));
        let bytes = |place: &Range<usize>| &self.payloads[place.clone()];
        let written = match &writes[..] {
            [] => Ok(()),
            // Only a write that is alone can be too large for one record.
            [(request, place)] => files.write(*ino, request.offset, bytes(place)),
            _ => files.edit(|edit| {
                let mut writes = writes.iter();
                writes
                    .try_for_each(|(request, place)| edit.write(*ino, request.offset, bytes(place)))
            }),
        };
        let written = written.map_err(Refusal::from);
        recycle(&mut self.payloads);
        for (request, _) in writes {
            match written {
                Ok(()) => self.acknowledge(request),
                Err(refusal) => self.refuse(request, refusal),
            }
        }
    }

    /// Any request but a write.
    fn handle(&mut self, request: Request) {
        self.write_queued();
        let start = self.output.len();
        if let Err(refusal) = self.check(request).and_then(|()| self.perform(request)) {
            self.output.truncate(start);
            self.refuse(request, refusal);
        }
    }

    fn perform(&mut self, request: Request) -> Result<(), Refusal> {
        let Export { files, ino, .. } = &self.agreed.export;
        match request.command {
            command::READ => return self.read(request),
            command::BLOCK_STATUS => return self.map(request),
            // A log has no use for zeros that hold their place, so "no hole" changes nothing.
            command::TRIM | command::WRITE_ZEROES => files
                .edit_freeing(|edit| edit.punch(*ino, request.offset, request.length.into()))?,
            _ => {}
        }
        self.acknowledge(request);
        Ok(())
    }

    fn acknowledge(&mut self, request: Request) {
        if request.command == command::FLUSH || request.flags & command_flag::FUA != 0 {
            self.awaiting_sync.push(request);
        } else {
            self.simple(request, 0);
        }
    }

    fn read(&mut self, request: Request) -> Result<(), Refusal> {
        if self.agreed.structured {
            self.chunk(request, chunk::DATA, 8 + request.length);
            self.output.extend_from_slice(&request.offset.to_be_bytes());
        } else {
            self.simple(request, 0);
        }
        let start = self.output.len();
        self.output.resize(start + request.length as usize, 0);
        let Export { files, ino, .. } = &self.agreed.export;
        files.tree()?.read_into(*ino, request.offset, &mut self.output[start..])?;
        Ok(())
    }

    /// Answers block status, for as much of the range as fits a reply.
    fn map(&mut self, request: Request) -> Result<(), Refusal> {
        let Export { files, ino, .. } = &self.agreed.export;
        let end = request.offset + u64::from(request.length);
        let wanted = if request.flags & command_flag::ONE_EXTENT == 0 { EXTENTS_MAX } else { 1 };
        // Where each extent ends, and its flags.
        let mut extents: Vec<(u64, u32)> = Vec::new();
        let tree = files.tree()?;
        for data in tree.data_ranges(*ino, request.offset).chain([Ok(end..end)]) {
            let data = data?;
            for (until, flags) in [(data.start.min(end), HOLE_AND_ZERO), (data.end.min(end), 0)] {
                let reached = extents.last().map_or(request.offset, |last| last.0);
                match extents.last_mut() {
                    _ if until <= reached => {}
                    Some(last) if last.1 == flags => last.0 = until,
                    _ => extents.push((until, flags)),
                }
            }
            if data.end >= end || extents.len() > wanted {
                break;
            }
        }
        let (mut fields, mut from) = (vec![ALLOCATION_ID], request.offset);
        for (until, flags) in extents.into_iter().take(wanted) {
            fields.extend([u32::try_from(until - from).unwrap_or(request.length), flags]);
            from = until;
        }
        self.chunk(request, chunk::BLOCK_STATUS, u32::try_from(4 * fields.len()).unwrap_or(0));
        self.output.extend(fields.into_iter().flat_map(u32::to_be_bytes));
        Ok(())
    }

    fn refuse(&mut self, request: Request, Refusal(errno): Refusal) {
        if self.agreed.structured {
            self.chunk(request, chunk::ERROR, 6);
            self.put([&errno.to_be_bytes(), &[0, 0]]);
        } else {
            self.simple(request, errno);
        }
    }

    fn simple(&mut self, request: Request, errno: u32) {
        self.put([&SIMPLE_REPLY_MAGIC.to_be_bytes(), &errno.to_be_bytes(), &request.cookie]);
    }

    /// Begins the one chunk of a structured reply.
    fn chunk(&mut self, request: Request, kind: u16, length: u32) {
        let (magic, done) = (STRUCTURED_REPLY_MAGIC.to_be_bytes(), chunk::DONE.to_be_bytes());
        self.put([&magic, &done, &kind.to_be_bytes(), &request.cookie, &length.to_be_bytes()]);
    }

    fn put<const N: usize>(&mut self, fields: [&[u8]; N]) {
        fields.into_iter().for_each(|field| self.output.extend_from_slice(field));
    }

    /// Writes the replies that are ready, and then those that need a sync.
    fn send(&mut self, mut socket: &UnixStream) -> io::Result<()> {
        self.write_queued();
        socket.write_all(&self.output)?;
        recycle(&mut self.output);
        if self.awaiting_sync.is_empty() {
            return Ok(());
        }
        let synced = self.agreed.export.files.sync().map_err(Refusal::from);
        for request in std::mem::take(&mut self.awaiting_sync) {
            match synced {
                Ok(()) => self.simple(request, 0),
                Err(refusal) => self.refuse(request, refusal),
            }
        }
        self.send(socket)
    }
}
