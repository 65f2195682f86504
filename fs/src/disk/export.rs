//! A part of a root disk as a tar archive.

use std::io::{self, Write};

use super::{RootDisk, RootEntry};
use crate::archive::{Content, Member, Writer};
use crate::{Kind, path};

impl RootDisk {
    /// Writes what `top` leads to under `name`, and all that is beneath it. Each name of a file gets a copy, and
    /// sockets are left out.
    pub fn export(&self, top: &[u8], name: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let (mut archive, entry) = (Writer::new(out), self.entry(top, true)?);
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
        archive: &mut Writer,
        path: &[u8],
        name: &[u8],
        entry: &RootEntry,
    ) -> io::Result<()> {
        let member = |content| Member::new(name, content, entry.mode, entry.mtime);
        let content = match entry.kind {
            Kind::Socket => return Ok(()),
            Kind::File => {
                return archive.add(&member(Content::dense(entry.size)), self.reader(path, 0)?);
            }
            Kind::Directory => Content::Directory,
            Kind::Symlink => Content::Symlink(self.read_link(path)?),
            kind => Content::Special(kind, 0),
        };
        archive.add(&member(content), io::empty())
    }
}
