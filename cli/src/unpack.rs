//! Unpacks what a ref has sent into a local folder. Nothing lands outside it, whatever symbolic links are in it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ramet_fs::archive::{self, Content, Data, Member};
use ramet_fs::path;
use ramet_protocol::{Doing, Error, Result};

use crate::output::warn;

/// What was unpacked.
#[derive(Default)]
pub struct Unpacked {
    /// Everything but directories.
    pub files: u64,
    pub bytes: u64,
}

/// With `keep_times`, files get the archive's times of modification.
pub fn unpack(stream: impl Read, folder: &Path, keep_times: bool) -> Result<Unpacked> {
    let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    let top = made.doing(format_args!("make {}", folder.display()))?;
    let (folders, left_out, unpacked) = Default::default();
    let mut unpacker = Unpacker { top, keep_times, folders, left_out, unpacked };
    archive::read(stream, folder, |member, data| {
        let shown = folder.join(OsStr::from_bytes(&member.path));
        unpacker.add(member, data).doing(format_args!("write {}", shown.display()))
    })?;
    // A folder gets its mode last, since that may forbid writing into it.
    for (at, member) in unpacker.folders.iter().rev() {
        unpacker.describe(at, member).doing(format_args!("write {}", at.display()))?;
    }
    Ok(unpacker.unpacked)
}

struct Unpacker {
    top: PathBuf,
    keep_times: bool,
    folders: Vec<(PathBuf, Member)>,
    /// The names of special files.
    left_out: HashSet<Vec<u8>>,
    unpacked: Unpacked,
}

impl Unpacker {
    fn add(&mut self, member: Member, mut data: Data) -> Result<()> {
        let at = self.locate(&member.path)?;
        match &member.content {
            Content::Directory => {
                if !at.is_dir() {
                    fs::create_dir(&at)?;
                }
                let at = self.inside(&at)?;
                self.folders.extend((at != self.top).then_some((at, member)));
                return Ok(());
            }
            Content::File { size, .. } => {
                let file =
                    File::options().write(true).create_new(true).mode(0o600).open(cleared(&at)?)?;
                while let Some((offset, bytes)) = data.next_chunk()? {
                    file.write_all_at(&bytes, offset)?;
                }
                file.set_len(*size)?;
                self.unpacked.bytes += size;
                self.describe(&at, &member)?;
            }
            Content::Symlink(target) => {
                symlink(OsStr::from_bytes(target), cleared(&at)?)?;
                self.describe(&at, &member)?;
            }
            Content::HardLink(first) if !self.left_out.contains(first) => {
                fs::hard_link(self.locate(first)?, cleared(&at)?)?;
            }
            Content::HardLink(_) | Content::Special(..) => {
                warn(format_args!(
                    "left out {}: it is a special file",
                    path::display(&member.path)
                ));
                self.left_out.insert(member.path);
                return Ok(());
            }
        }
        self.unpacked.files += 1;
        Ok(())
    }

    /// Where a member goes. The archive lists each folder before what is in it.
    fn locate(&self, name: &[u8]) -> Result<PathBuf> {
        let name = path::normalize(name)?;
        let (folder, own) = path::split(&name);
        Ok(self.inside(&self.top.join(OsStr::from_bytes(folder)))?.join(OsStr::from_bytes(own)))
    }

    fn inside(&self, folder: &Path) -> Result<PathBuf> {
        let found = folder.canonicalize()?;
        if found.starts_with(&self.top) {
            return Ok(found);
        }
        let why = format!("it leads outside the target, to {}", found.display());
        Err(Error::new("refused", why).hint("remove the link first, or copy to another path"))
    }

    fn describe(&self, at: &Path, member: &Member) -> io::Result<()> {
        if !matches!(member.content, Content::Symlink(_)) {
            fs::set_permissions(at, Permissions::from_mode(u32::from(member.mode) & 0o777))?;
        }
        if self.keep_times { archive::local::set_time(at, member.mtime) } else { Ok(()) }
    }
}

/// Removes what has that name, which may be a link to something else.
fn cleared(at: &Path) -> io::Result<&Path> {
    match fs::remove_file(at) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(at),
    }
}
