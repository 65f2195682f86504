//! Has `debugfs` set in a new file system what `mke2fs` could not take from a folder: owners, special modes, devices,
//! extended attributes, and the fine parts of times.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ramet_fs::Timestamp;

use super::ext4::{run, tool};
use crate::error::Doing;
use crate::{Error, Result};

/// `debugfs` reads its commands into a buffer of a few times this.
const WORD_BYTES_MAX: usize = 3000;

/// What a path should be.
#[derive(Clone, Default)]
pub struct Attributes {
    /// With the bits of its type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: Timestamp,
    /// As ext4 stores it.
    pub device: u32,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Commands for `debugfs`.
pub struct Script<'a> {
    disk: &'a Path,
    scratch: &'a Path,
    text: Vec<u8>,
    values: u32,
    /// The inode of each entry, for the folders that had to be listed.
    listed: HashMap<PathBuf, HashMap<Vec<u8>, Vec<u8>>>,
}

impl<'a> Script<'a> {
    pub fn new(disk: &'a Path) -> Self {
        let scratch = disk.parent().unwrap_or(disk);
        Self { disk, scratch, text: Vec::new(), values: 0, listed: HashMap::new() }
    }

    /// Makes the absolute `path`, which was copied from a file that is `found`, what is `wanted`.
    pub fn mend(&mut self, path: &Path, found: &Metadata, wanted: &Attributes) -> Result<()> {
        // mke2fs takes nothing of the root from the folder, and of a time only the low 32 bits of its seconds.
        let (is_root, Timestamp { seconds, nanos }) = (path.parent().is_none(), wanted.mtime);
        let seconds = seconds.clamp(i32::MIN.into(), (3 << 32) + i64::from(i32::MAX));
        let epoch = (seconds - i64::from(i32::MIN)) >> 32;
        let mut fields: Vec<(&str, i64, i64)> = vec![
            ("uid", found.uid().into(), wanted.uid.into()),
            ("gid", found.gid().into(), wanted.gid.into()),
            ("mode", found.mode().into(), wanted.mode.into()),
            ("mtime", found.mtime(), seconds),
            ("mtime_extra", 0, i64::from(nanos) << 2 | epoch),
        ];
        fields.retain(|(_, found, wanted)| is_root || found != wanted);
        // An empty file stands in for a device. Its extent header makes way for the number.
        let is_device = (found.mode() ^ wanted.mode) & libc::S_IFMT != 0;
        if is_device {
            fields.extend([
                ("flags", 0, 0),
                ("block[0]", 0, 0),
                ("block[1]", 0, wanted.device.into()),
            ]);
        }
        if fields.is_empty() && wanted.xattrs.is_empty() {
            return Ok(());
        }
        let inode = self.refer_to(path)?;
        for (field, _, value) in fields {
            let in_seconds = if field == "mtime" { "@" } else { "" };
            self.line(&[
                b"set_inode_field",
                &inode,
                format!("{field} {in_seconds}{value}").as_bytes(),
            ]);
        }
        if is_device {
            // Its directory entry holds a type too, which only a new link takes from the inode.
            let (name, aside) =
                (require_quoted(path.as_os_str().as_bytes())?, b"/lost+found/special");
            self.line(&[b"ln", &name, aside]);
            self.line(&[b"unlink", &name]);
            self.line(&[b"ln", aside, &name]);
            self.line(&[b"unlink", aside]);
        }
        for (name, value) in &wanted.xattrs {
            self.values += 1;
            let file = format!("value-{}", self.values);
            fs::write(self.scratch.join(&file), value).doing("write a temporary file")?;
            self.line(&[b"ea_set -f", file.as_bytes(), &inode, b"--", &require_quoted(name)?]);
        }
        Ok(())
    }

    pub fn run(self) -> Result<()> {
        fs::write(self.scratch.join("script"), self.text).doing("write a temporary file")?;
        let output = run(tool("debugfs")?
            .current_dir(self.scratch)
            .args(["-w", "-f", "script"])
            .arg(self.disk))?;
        // It prints its version, and exits with 0 whatever became of the commands.
        match String::from_utf8_lossy(&output.stderr).lines().nth(1) {
            Some(complaint) => Err(Error::Image(format!("debugfs: {complaint}"))),
            None => Ok(()),
        }
    }

    /// A path that no command can hold goes by its inode's number.
    fn refer_to(&mut self, path: &Path) -> Result<Vec<u8>> {
        if let Some(word) = quoted(path.as_os_str().as_bytes()) {
            return Ok(word);
        }
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        if !self.listed.contains_key(folder) {
            let request = [b"ls -p ", &self.refer_to(folder)?[..]].concat();
            let listing =
                run(tool("debugfs")?.arg("-R").arg(OsStr::from_bytes(&request)).arg(self.disk))?;
            // Each entry is `/INODE/MODE/UID/GID/NAME/SIZE/` and a line break.
            let fields: Vec<_> = listing.stdout.split(|byte| *byte == b'/').collect();
            let entries = fields.as_chunks().0.iter();
            let entries =
                entries.map(|[_, inode, _, _, _, name, _]| (name.to_vec(), inode.to_vec()));
            self.listed.insert(folder.into(), entries.collect());
        }
        let inode = self.listed.get(folder).and_then(|entries| entries.get(name.as_bytes()));
        let inode = inode.ok_or_else(|| Error::Image(format!("mke2fs has left out {path:?}")))?;
        Ok([b"<", &inode[..], b">"].concat())
    }

    fn line(&mut self, words: &[&[u8]]) {
        self.text.extend(words.join(&b' '));
        self.text.push(b'\n');
    }
}

/// `None` if it would end the line early, and make the rest of a name a command.
fn quoted(text: &[u8]) -> Option<Vec<u8>> {
    let fits = text.len() <= WORD_BYTES_MAX && !text.iter().any(|byte| b"\0\n\r".contains(byte));
    let doubled = text.split(|byte| *byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
    fits.then(|| [b"\"", &doubled[..], b"\""].concat())
}

fn require_quoted(name: &[u8]) -> Result<Vec<u8>> {
    quoted(name).ok_or_else(|| {
        let name = name.escape_ascii().to_string();
        Error::Image(format!(
            "{name:.200}, a device or an attribute, has a line break or too long a name"
        ))
    })
}
