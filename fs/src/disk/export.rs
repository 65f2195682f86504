//! A part of a root disk as a tar archive.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;

use tar::Builder;

use super::{RootDisk, RootEntry};
use crate::export::{append_symlink, empty_header};
use crate::{Kind, path};

impl RootDisk {
    /// Writes what `top` leads to under `name`, and all that is beneath it. Each name of a file gets a copy, and
    /// sockets are left out.
    pub fn export(&self, top: &[u8], name: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let (mut archive, entry) = (Builder::new(out), self.entry(top, true)?);
        self.add(&mut archive, top, name, &entry)?;
        if entry.kind == Kind::Directory {
            self.walk(top, true, |below, entry| {
                self.add(&mut archive, &path::join(top, below), &path::join(name, below), entry)
            })?;
        }
        archive.finish()
    }

    fn add(
        &self,
        archive: &mut Builder<&mut dyn Write>,
        path: &[u8],
        name: &[u8],
        entry: &RootEntry,
    ) -> io::Result<()> {
        let name = OsStr::from_bytes(name);
        let Some(mut header) = empty_header(entry.kind, entry.mode, entry.mtime) else {
            return Ok(());
        };
        header.set_device_major(0)?;
        header.set_device_minor(0)?;
        match entry.kind {
            // Whatever a damaged disk gives, it must not run into the next header.
            Kind::File => {
                header.set_size(entry.size);
                let content = self.reader(path, 0)?.chain(CutShort).take(entry.size);
                archive.append_data(&mut header, name, content)
            }
            Kind::Symlink => append_symlink(archive, &mut header, name, &self.read_link(path)?),
            _ => archive.append_data(&mut header, name, io::empty()),
        }
    }
}

/// Follows a file's content, and is read only if that is shorter than its size.
struct CutShort;

impl Read for CutShort {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("a file of the root disk is shorter than its size"))
    }
}
