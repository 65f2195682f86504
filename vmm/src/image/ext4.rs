//! Makes an ext4 file system from a folder, with `mke2fs`.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ramet_fs::archive::local;

use super::mend::{Attributes, Script};
use crate::error::Doing;
use crate::{Error, Result, programs};

/// Free space of a root disk whose size is not given. It costs nothing until it is used.
const SPARE_BYTES: u64 = 8 << 30;

/// Whether the file at `path` holds a file system already. One that is cut short is refused.
pub fn is_image(path: &Path) -> Result<bool> {
    let (Ok(mut file), mut superblock) = (File::open(path), [0; 1024]) else { return Ok(false) };
    if file.read_exact_at(&mut superblock, 1024).is_err() {
        return Ok(false);
    }
    let field = |at: usize| u64::from(u32::from_le_bytes(superblock.as_chunks().0[at / 4]));
    let (magic, block_shift, revision) = (field(0x38) & 0xffff, field(0x18), field(0x4c));
    // The magic number alone is at that place in one of 65,536 compressed archives.
    if magic != 0xef53 || block_shift > 6 || revision > 1 {
        return Ok(false);
    }
    let is_64_bit = field(0x60) & 0x80 != 0;
    let blocks = field(0x4) | if is_64_bit { field(0x150) << 32 } else { 0 };
    let (needed, found) =
        (blocks.saturating_mul(1024 << block_shift), file.seek(io::SeekFrom::End(0))?);
    if found < needed {
        let why = format!(
            "{} is cut short: it has {found} of its file system's {needed} bytes",
            path.display()
        );
        return Err(Error::refused(why, "fetch or copy the image again"));
    }
    Ok(true)
}

/// A disk with the contents of `folder`. What the calling user owns there, root owns in the guest.
pub fn from_folder(folder: &Path, disk: &Path, size_bytes: Option<u64>) -> Result<()> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let mut wanted = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(path) = pending.pop() {
        let at = folder.join(&path);
        let mut visit = || {
            let found = fs::symlink_metadata(&at)?;
            if found.is_dir() {
                fs::read_dir(&at)?.try_for_each(|entry| {
                    entry.map(|entry| pending.push(path.join(entry.file_name())))
                })?;
            }
            io::Result::Ok(found)
        };
        let found = visit().doing(format_args!("read {}", at.display()))?;
        let owner = |id: u32, ours| if id == ours { 0 } else { id };
        let (uid, gid) = (owner(found.uid(), user), owner(found.gid(), group));
        let (mode, mtime) = (found.mode(), found.modified()?.into());
        wanted.push((path, Attributes { mode, uid, gid, mtime, ..Attributes::default() }));
    }
    make(folder, &wanted, disk, size_bytes)
}

/// A disk with the contents of `folder`, whose paths get the `wanted` attributes.
pub fn make(
    folder: &Path,
    wanted: &[(PathBuf, Attributes)],
    disk: &Path,
    size_bytes: Option<u64>,
) -> Result<()> {
    let (mut content_bytes, mut copied) = (0, Vec::new());
    for (path, _) in wanted {
        let at = folder.join(path);
        let measured =
            fs::symlink_metadata(&at).and_then(|found| Ok((data_bytes(&at, &found)?, found)));
        let (bytes, found) = measured.doing(format_args!("read {}", path.display()))?;
        content_bytes += bytes.next_multiple_of(4096) + 4096;
        copied.push(found);
    }
    let size_bytes = size_bytes.unwrap_or((content_bytes + SPARE_BYTES).next_multiple_of(1 << 30));
    File::create(disk).and_then(|file| file.set_len(size_bytes)).doing("make the disk's file")?;

    let mut mke2fs = tool("mke2fs")?;
    // The holes of a new file read as zeros already, so the guest has no table left to clear.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "0", "-L", "root"]);
    mke2fs
        .args(["-E", "root_owner=0:0,lazy_itable_init=0,lazy_journal_init=1", "-d"])
        .arg(folder)
        .arg(disk);
    run(&mut mke2fs)?;
    let mut script = Script::new(disk);
    for ((path, attributes), found) in wanted.iter().zip(&copied) {
        script.mend(&Path::new("/").join(path), found, attributes)?;
    }
    script.run()
}

/// A file's size without its holes.
fn data_bytes(at: &Path, found: &Metadata) -> io::Result<u64> {
    if !local::may_have_holes(found) {
        return Ok(found.len());
    }
    Ok(local::data_ranges(&File::open(at)?, found.len())?
        .iter()
        .map(|range| range.end - range.start)
        .sum())
}

/// Copies the file system in `image` to `disk`, with a new size.
pub fn resize(image: &Path, disk: &Path, size_bytes: u64) -> Result<()> {
    run(Command::new("cp")
        .args(["--sparse=always", "--no-preserve=mode", "--"])
        .arg(image)
        .arg(disk))?;
    // resize2fs insists on a check, and says so itself if this one did not pass.
    tool("e2fsck")?.arg("-fp").arg(disk).output().doing("run e2fsck")?;
    run(tool("resize2fs")?.arg(disk).arg(format!("{}K", size_bytes / 1024))).map(drop)
}

pub fn tool(name: &str) -> Result<Command> {
    programs::find(name, None, "install e2fsprogs").map(Command::new)
}

pub fn run(command: &mut Command) -> Result<Output> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let output = command.output().doing(format_args!("run {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
    match output.status.success() {
        true => Ok(output),
        false
            if complaint.contains("Could not allocate")
                || complaint.contains("smaller than minimum") =>
        {
            Err(Error::refused("the image does not fit its disk", "give a larger --disk-size"))
        }
        false => Err(Error::Image(format!("{name}: {complaint}"))),
    }
}
