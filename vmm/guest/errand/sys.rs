//! The system calls that only errands need.

use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sys::{check, own};

/// The kernel's limit on a value, and on a list of names.
const ATTRIBUTE_BYTES: usize = 64 << 10;

unsafe extern "C" {
    safe fn inotify_init() -> c_int;
    safe fn fstatfs(fd: c_int, found: &mut [u64; 15]) -> c_int;
    fn inotify_add_watch(fd: c_int, path: *const c_char, bits: u32) -> c_int;
    fn listxattr(path: *const c_char, list: *mut u8, size: usize) -> isize;
    fn getxattr(path: *const c_char, name: *const c_char, value: *mut u8, size: usize) -> isize;
    fn setxattr(
        path: *const c_char,
        name: *const c_char,
        value: *const u8,
        size: usize,
        flags: c_int,
    ) -> c_int;
    fn removexattr(path: *const c_char, name: *const c_char) -> c_int;
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

pub fn inotify() -> io::Result<File> {
    own(inotify_init())
}

pub fn watch(inotify: &File, path: &Path, bits: u32) -> io::Result<u32> {
    let path = c_path(path)?;
    // SAFETY: the string outlives the call.
    check(unsafe { inotify_add_watch(inotify.as_raw_fd(), path.as_ptr(), bits) })
        .map(i32::cast_unsigned)
}

/// Its size, and how much of that is free.
pub fn root_disk_space() -> io::Result<(u64, u64)> {
    let mut found = [0; 15];
    check(fstatfs(File::open("/")?.as_raw_fd(), &mut found))?;
    let [_, block_bytes, blocks, free, ..] = found;
    Ok((blocks * block_bytes, free * block_bytes))
}

/// The text that `call` puts into a buffer.
fn fetch(call: impl FnOnce(&mut [u8]) -> isize) -> io::Result<String> {
    let mut buffer = vec![0; ATTRIBUTE_BYTES];
    let length = usize::try_from(call(&mut buffer)).map_err(|_| io::Error::last_os_error())?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into())
}

/// Those in the namespace `user`. A file system that has no attributes gives none.
pub fn attribute_names(path: &Path) -> Vec<String> {
    let list = |path: CString| {
        // SAFETY: the string outlives the call, and the pointer and the size are those of one buffer.
        fetch(|list| unsafe { listxattr(path.as_ptr(), list.as_mut_ptr(), list.len()) })
    };
    let names = c_path(path).and_then(list).unwrap_or_default();
    names.split('\0').filter(|name| name.starts_with("user.")).map(String::from).collect()
}

pub fn attribute(path: &Path, name: &str) -> io::Result<String> {
    let (path, name) = (c_path(path)?, CString::new(name)?);
    // SAFETY: as above.
    fetch(|value| unsafe {
        getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr(), value.len())
    })
}

pub fn set_attribute(path: &Path, name: &str, value: &str) -> io::Result<()> {
    let (path, name) = (c_path(path)?, CString::new(name)?);
    // SAFETY: as above.
    check(unsafe { setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr(), value.len(), 0) })
        .map(drop)
}

pub fn remove_attribute(path: &Path, name: &str) -> io::Result<()> {
    let (path, name) = (c_path(path)?, CString::new(name)?);
    // SAFETY: both strings outlive the call.
    check(unsafe { removexattr(path.as_ptr(), name.as_ptr()) }).map(drop)
}
