//! Tells of the changes in a folder, until standard input ends.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::files::Files;
use super::sys;
use crate::sys::readable;
use crate::wire::Finding;

/// A write, new attributes, both ends of a move, a new name and a removed one; and only of a folder.
const WANTED: u32 = 0x2 | 0x4 | 0x40 | ARRIVED | 0x200 | 0x0100_0000;
const ARRIVED: u32 = 0x80 | 0x100;
const OVERFLOWED: u32 = 0x4000;
const FORGOTTEN: u32 = 0x8000;
const IS_FOLDER: u32 = 0x4000_0000;

struct Watch {
    inotify: File,
    folders: HashMap<u32, PathBuf>,
    is_recursive: bool,
}

impl Watch {
    /// Returns what it has found beneath `folder`, if it is recursive.
    fn add(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.folders.insert(sys::watch(&self.inotify, folder, WANTED)?, folder.into());
        let mut beneath = Vec::new();
        let entries = self.is_recursive.then(|| fs::read_dir(folder)).transpose()?;
        for found in entries.into_iter().flatten().flatten() {
            beneath.push(found.path());
            if found.file_type().is_ok_and(|kind| kind.is_dir()) {
                beneath.extend(self.add_if_there(&found.path())?);
            }
        }
        Ok(beneath)
    }

    fn add_if_there(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.add(folder).or_else(|error| if folder.is_dir() { Err(error) } else { Ok(Vec::new()) })
    }

    /// Takes what inotify has: each path, and its bits.
    fn changes(&mut self) -> io::Result<Vec<(PathBuf, u32)>> {
        let (mut buffer, mut changes) = (vec![0; 64 << 10], Vec::new());
        let length = self.inotify.read(&mut buffer)?;
        let mut rest = &buffer[..length];
        while let Some((head, after)) = rest.split_first_chunk::<16>() {
            let [folder, bits, _, length] =
                std::array::from_fn(|at| u32::from_le_bytes(head.as_chunks().0[at]));
            let name = after[..length as usize].split(|byte| *byte == 0).next().unwrap_or_default();
            rest = &after[length as usize..];
            if bits & OVERFLOWED != 0 {
                return Err(io::Error::other("more has changed than the watch can keep"));
            } else if bits & FORGOTTEN != 0 {
                self.folders.remove(&folder);
            }
            let Some(folder) = self.folders.get(&folder).filter(|_| !name.is_empty()) else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name));
            changes.push((path.clone(), bits));
            if self.is_recursive && bits & IS_FOLDER != 0 && bits & ARRIVED != 0 {
                // What came into it before it was watched is new too.
                changes.extend(self.add_if_there(&path)?.into_iter().map(|path| (path, ARRIVED)));
            }
        }
        Ok(changes)
    }
}

pub fn run(files: &Files, top: &Path, is_recursive: bool, out: &mut impl Write) -> io::Result<()> {
    let mut watch = Watch { inotify: sys::inotify()?, folders: HashMap::new(), is_recursive };
    watch.add(top)?;
    Finding::CaughtUp.write(out)?;
    loop {
        out.flush()?;
        if readable([watch.inotify.as_raw_fd(), 0], true)[0] {
            for (path, bits) in watch.changes()? {
                let name = path.strip_prefix(top).unwrap_or(&path).to_string_lossy().into();
                Finding::Change(name, bits.into(), files.entry(&path).ok()).write(out)?;
            }
        } else if io::stdin().read(&mut [0; 64])? == 0 {
            return Ok(());
        } else {
            Finding::CaughtUp.write(out)?;
        }
    }
}
