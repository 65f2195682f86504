//! A stream of one file that leaves its holes out.
//!
//! Records of `offset:u64 length:u32 bytes`, little-endian, in rising order. The last has no bytes, and its offset
//! is the file's size. So a stream that is cut short is never taken for a whole file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::{Error, Files, Ino, NewInode, Staged, Tree};

const RECORD_BYTES_MAX: usize = 1 << 20;

/// Sends a local file or block device.
pub fn send_file(mut file: &File, out: &mut dyn Write) -> io::Result<()> {
    let size = file.seek(io::SeekFrom::End(0))?;
    let mut offset = 0;
    while offset < size {
        let data = match seek(file, SeekFrom::Data(offset)) {
            Ok(start) => start..seek(file, SeekFrom::Hole(start))?,
            Err(Errno::NXIO) => break,
            // Not everything that holds a disk knows of holes.
            Err(_) => offset..size,
        };
        offset = data.end;
        send_range(data, out, |offset, buffer| file.read_exact_at(buffer, offset))?;
    }
    record(out, size, &[])
}

/// Sends a file of a tree.
pub fn send(tree: &Tree, ino: Ino, out: &mut dyn Write) -> io::Result<()> {
    let size = tree.inode(ino)?.size;
    for data in tree.data_ranges(ino, 0) {
        let data = data?;
        let read = |offset, buffer: &mut [u8]| Ok(tree.read_into(ino, offset, buffer).map(drop)?);
        send_range(data.start..data.end.min(size), out, read)?;
    }
    record(out, size, &[])
}

/// Sends bytes in memory as a file.
pub fn send_bytes(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let mut offset = 0;
    for chunk in bytes.chunks(RECORD_BYTES_MAX) {
        record(out, offset, chunk)?;
        offset += chunk.len() as u64;
    }
    record(out, offset, &[])
}

/// Sends a file that is all hole.
pub fn send_hole(size: u64, out: &mut dyn Write) -> io::Result<()> {
    record(out, size, &[])
}

/// Hands each run of a stream to `write`, and returns the file's size.
pub fn receive<E: From<io::Error> + From<Error>>(
    from: &mut dyn Read,
    mut write: impl FnMut(u64, &[u8]) -> Result<(), E>,
) -> Result<u64, E> {
    let (mut buffer, mut end) = (Vec::new(), 0);
    let mut fill = |bytes: &mut [u8]| {
        from.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => E::from(Error::Invalid("the disk's stream breaks off")),
            _ => error.into(),
        })
    };
    loop {
        let (mut offset, mut length) = ([0; 8], [0; 4]);
        fill(&mut offset).and_then(|()| fill(&mut length))?;
        let (offset, length) = (u64::from_le_bytes(offset), u32::from_le_bytes(length) as usize);
        if offset < end || length > RECORD_BYTES_MAX {
            return Err(Error::Invalid("the disk's stream is malformed").into());
        }
        if length == 0 {
            return Ok(offset);
        }
        buffer.resize(length, 0);
        fill(&mut buffer)?;
        write(offset, &buffer)?;
        end = offset.saturating_add(length as u64);
    }
}

/// Receives a stream as a nameless file of `files`.
pub fn stage<E: From<io::Error> + From<Error>>(
    files: &Files,
    from: &mut dyn Read,
) -> Result<Staged, E> {
    let staged = files.stage(NewInode::file(0o644))?;
    let size =
        receive(from, |offset, bytes| files.write(staged.ino(), offset, bytes).map_err(E::from))?;
    files.edit(|edit| edit.truncate(staged.ino(), size))?;
    Ok(staged)
}

fn send_range(
    range: Range<u64>,
    out: &mut dyn Write,
    read: impl Fn(u64, &mut [u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = Vec::new();
    for offset in range.clone().step_by(RECORD_BYTES_MAX) {
        buffer.resize(
            usize::try_from(range.end - offset).unwrap_or(usize::MAX).min(RECORD_BYTES_MAX),
            0,
        );
        read(offset, &mut buffer)?;
        record(out, offset, &buffer)?;
    }
    Ok(())
}

fn record(out: &mut dyn Write, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    [&offset.to_le_bytes()[..], &length.to_le_bytes(), bytes]
        .iter()
        .try_for_each(|part| out.write_all(part))
}
