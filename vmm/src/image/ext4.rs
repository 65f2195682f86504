//! Makes an ext4 file system from a folder with `mke2fs`, and then has `debugfs` set what only root could
//! have set in the folder: owners, special modes, devices and extended attributes.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::error::Doing;
use crate::{Error, Result, programs};

/// Free space of a root disk whose size is not given. It costs nothing until it is used.
const SPARE_BYTES: u64 = 8 << 30;

/// What a path should be.
#[derive(Clone, Default)]
pub struct Attributes {
    /// With the bits of its type.
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
    pub mtime: u64,
    pub device: (u32, u32),
    pub xattrs: Vec<(String, Vec<u8>)>,
}

/// Whether the file at `path` holds a file system already.
pub fn is_image(path: &Path) -> bool {
    let mut magic = [0; 2];
    File::open(path).and_then(|file| file.read_exact_at(&mut magic, 1080)).is_ok()
        && magic == [0x53, 0xef]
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
        let owner = |id: u32, ours| if id == ours { 0 } else { id.into() };
        let (uid, gid) = (owner(found.uid(), user), owner(found.gid(), group));
        wanted.push((path, Attributes { mode: found.mode(), uid, gid, ..Attributes::default() }));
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
    let scratch = disk.parent().unwrap_or(disk);
    let mut script = Script { text: Vec::new(), scratch, values: 0 };
    let mut content_bytes = 0;
    for (path, attributes) in wanted {
        let found = fs::symlink_metadata(folder.join(path))
            .doing(format_args!("read {}", path.display()))?;
        content_bytes += found.len().next_multiple_of(4096) + 4096;
        script.mend(&Path::new("/").join(path), &found, attributes)?;
    }
    let size_bytes = size_bytes.unwrap_or((content_bytes + SPARE_BYTES).next_multiple_of(1 << 30));
    File::create(disk).and_then(|file| file.set_len(size_bytes)).doing("make the disk's file")?;

    let mut mke2fs = tool("mke2fs")?;
    // The holes of a new file read as zeros already, so the guest has no table left to clear.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-L", "root"]);
    mke2fs
        .args(["-E", "root_owner=0:0,lazy_itable_init=0,lazy_journal_init=1", "-d"])
        .arg(folder)
        .arg(disk);
    run(&mut mke2fs)?;
    if script.text.is_empty() {
        return Ok(());
    }
    fs::write(scratch.join("script"), script.text).doing("write a temporary file")?;
    let output = run(tool("debugfs")?.current_dir(scratch).args(["-w", "-f", "script"]).arg(disk))?;
    // It prints its version, and exits with 0 whatever became of the commands.
    match String::from_utf8_lossy(&output.stderr).lines().nth(1) {
        Some(complaint) => Err(Error::Image(format!("debugfs: {complaint}"))),
        None => Ok(()),
    }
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

fn tool(name: &str) -> Result<Command> {
    programs::find(name, None, "install e2fsprogs").map(Command::new)
}

fn run(command: &mut Command) -> Result<Output> {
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

/// Commands for `debugfs`.
struct Script<'a> {
    text: Vec<u8>,
    scratch: &'a Path,
    values: u32,
}

impl Script<'_> {
    fn mend(&mut self, path: &Path, found: &Metadata, wanted: &Attributes) -> Result<()> {
        let bytes = path.as_os_str().as_bytes();
        let mut set = |field: &str, value: u64| {
            self.line("set_inode_field", bytes, &format!("{field} {value}"))
        };
        let fields = [
            ("uid", found.uid(), wanted.uid),
            ("gid", found.gid(), wanted.gid),
            ("mode", found.mode(), wanted.mode.into()),
        ];
        // mke2fs takes nothing of the root from the folder.
        for (field, found, wanted) in fields {
            if u64::from(found) != wanted || bytes == b"/" {
                set(field, wanted)?;
            }
        }
        if (found.mode() ^ wanted.mode) & libc::S_IFMT != 0 {
            // An empty file stands in for a special one. Its extent header makes way for the device number.
            let (major, minor) =
                (u64::from(wanted.device.0 & 0xfff), u64::from(wanted.device.1 & 0xf_ffff));
            let device = (minor & 0xff) | (major << 8) | ((minor & !0xff) << 12);
            [("flags", 0), ("block[0]", 0), ("block[1]", device)]
                .into_iter()
                .try_for_each(|(field, value)| set(field, value))?;
            // Its directory entry holds a type too, which only a new link takes from the inode.
            const ASIDE: &str = "/lost+found/special";
            self.line("ln", bytes, ASIDE)?;
            self.line("unlink", bytes, "")?;
            self.line(&format!("ln {ASIDE}"), bytes, "")?;
            self.line("unlink", ASIDE.as_bytes(), "")?;
        }
        let plain = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        for (name, value) in wanted.xattrs.iter().filter(|(name, _)| plain(name)) {
            self.values += 1;
            let file = format!("value-{}", self.values);
            fs::write(self.scratch.join(&file), value).doing("write a temporary file")?;
            self.line(&format!("ea_set -f {file}"), bytes, &format!("-- {name}"))?;
        }
        Ok(())
    }

    fn line(&mut self, command: &str, path: &[u8], arguments: &str) -> Result<()> {
        // Either would end the line early, and make the rest of a name a command.
        if path.contains(&b'\n') || path.contains(&b'\r') || path.len() + arguments.len() > 3000 {
            return Err(Error::Image(format!(
                "the name {:.200} has a line break or is too long",
                path.escape_ascii()
            )));
        }
        let quoted = path.split(|byte| *byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
        let line = [command.as_bytes(), b" \"", &quoted, b"\" ", arguments.as_bytes(), b"\n"];
        self.text.write_all(&line.concat()).doing("write a script")
    }
}
