//! Errands on files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, chown, fchown};
use std::path::{Component, Path, PathBuf};

use super::sys;
use crate::wire::{Account, Entry};

const ENOENT: i32 = 2;
const EEXIST: i32 = 17;
const ENOTDIR: i32 = 20;
const EISDIR: i32 = 21;
const EINVAL: i32 = 22;

/// The guest's files, for one user.
pub struct Files {
    account: Account,
    passwd: String,
    groups: String,
}

impl Files {
    pub fn new(user: &str) -> io::Result<Self> {
        let [passwd, groups] =
            ["/etc/passwd", "/etc/group"].map(|path| fs::read_to_string(path).unwrap_or_default());
        Ok(Self { account: crate::exec::account(user)?, passwd, groups })
    }

    /// Absolute, and with no `..`.
    pub fn path(&self, typed: &str) -> io::Result<PathBuf> {
        let mut path = std::env::current_dir()?;
        for part in Path::new(&self.account.expand(typed)).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                Component::CurDir => {}
                part => path.push(part),
            }
        }
        Ok(path)
    }

    pub fn entry(&self, path: &Path) -> io::Result<Entry> {
        let own = fs::symlink_metadata(path)?;
        let target =
            own.is_symlink().then(|| fs::canonicalize(path).or_else(|_| fs::read_link(path)));
        let attribute =
            |name: String| Some(format!("{name}={}", sys::attribute(path, &name).ok()?));
        let seconds_ns = u64::try_from(own.mtime()).unwrap_or(0).saturating_mul(1_000_000_000);
        Ok(Entry {
            path: path.to_string_lossy().into(),
            mode: fs::metadata(path).map_or(own.mode(), |followed| followed.mode()).into(),
            size: own.len(),
            owner: Account::name_in(&self.passwd, own.uid()),
            group: Account::name_in(&self.groups, own.gid()),
            modified_ns: seconds_ns.saturating_add(own.mtime_nsec().cast_unsigned()),
            target: target.transpose()?.unwrap_or_default().to_string_lossy().into(),
            attributes: sys::attribute_names(path).into_iter().filter_map(attribute).collect(),
        })
    }

    /// By name, each folder before what is in it.
    pub fn list(
        &self,
        folder: &Path,
        depth: u32,
        tell: &mut dyn FnMut(Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut paths =
            fs::read_dir(folder)?.map(|found| Ok(found?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            let told = self.entry(&path).and_then(&mut *tell).and_then(|()| {
                let descends = depth > 1 && fs::symlink_metadata(&path)?.is_dir();
                if descends { self.list(&path, depth - 1, tell) } else { Ok(()) }
            });
            // It may have been removed meanwhile.
            told.or_else(
                |error| if error.raw_os_error() == Some(ENOENT) { Ok(()) } else { Err(error) },
            )?;
        }
        Ok(())
    }

    pub fn make_folder(&self, path: &Path) -> io::Result<Entry> {
        if let Ok(there) = fs::metadata(path) {
            return Err(io::Error::from_raw_os_error(if there.is_dir() {
                EEXIST
            } else {
                ENOTDIR
            }));
        }
        self.make_folders(Some(path))?;
        self.entry(path)
    }

    fn make_folders(&self, path: Option<&Path>) -> io::Result<()> {
        let Some(path) = path.filter(|path| !path.exists()) else { return Ok(()) };
        self.make_folders(path.parent())?;
        match fs::create_dir(path) {
            Err(_) if path.is_dir() => Ok(()),
            made => made.and_then(|()| chown(path, Some(self.account.uid), Some(self.account.gid))),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<Entry> {
        fs::symlink_metadata(from)?;
        self.make_folders(to.parent())?;
        match fs::rename(from, to) {
            // The branch and the root disk are two file systems, which a caller need not know.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let moved = std::process::Command::new("mv").arg("-T").args([from, to]).status();
                moved.is_ok_and(|status| status.success()).then_some(()).ok_or(error)?
            }
            renamed => renamed?,
        }
        self.entry(to)
    }

    /// Fills a file from standard input. Its attributes that begin with `prefix` become those given, each `NAME=VALUE`.
    pub fn write(&self, path: &Path, prefix: &str, attributes: &[&str]) -> io::Result<Entry> {
        self.make_folders(path.parent())?;
        let file = match File::create_new(path) {
            Ok(new) => {
                fchown(&new, Some(self.account.uid), Some(self.account.gid)).map(|()| new)?
            }
            Err(_) => check_regular(path).and_then(|()| File::create(path))?,
        };
        copy(io::stdin().lock(), &file)?;
        let mut stale =
            sys::attribute_names(path).into_iter().filter(|name| name.starts_with(prefix));
        stale.try_for_each(|name| sys::remove_attribute(path, &name))?;
        let mut given = attributes.iter().filter_map(|pair| pair.split_once('='));
        given.try_for_each(|(name, value)| {
            sys::set_attribute(path, &format!("{prefix}{name}"), value)
        })?;
        self.entry(path)
    }
}

/// Opening a pipe or a device could wait for ever.
fn check_regular(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(there) if there.is_dir() => Err(io::Error::from_raw_os_error(EISDIR)),
        Ok(there) if !there.is_file() => Err(io::Error::from_raw_os_error(EINVAL)),
        _ => Ok(()),
    }
}

pub fn read(path: &Path, out: impl Write) -> io::Result<()> {
    check_regular(path)?;
    copy(File::open(path)?, out)
}

pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(there) if there.is_dir() => fs::remove_dir_all(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        _ => fs::remove_file(path),
    }
}

/// `io::copy` would splice, of which older kernels tell no watcher.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
