//! Where a store is, and the daemon's own files in it.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{Doing, Error, Result};

const SOCKET: &str = "api.sock";

/// The way out of any fault of a store's directory.
pub const ELSEWHERE: &str =
    "with --store or RAMET_STORE, give a store or a new directory that you can write";

/// A Unix socket's address holds this many bytes.
const MAX_SOCKET_PATH: usize = 107;

/// The absolute path of a store's directory, which need not exist yet.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreDir(PathBuf);

impl StoreDir {
    /// The directory that the user chose, else `ramet` in the XDG data directory.
    pub fn locate(chosen: Option<&Path>) -> Result<Self> {
        let Some(path) = chosen else {
            return Self::standard().ok_or_else(|| {
                Error::misuse("cannot tell where the store is: HOME is not set")
                    .hint("pass --store DIR, or set RAMET_STORE")
            });
        };
        if path.as_os_str().is_empty() {
            return Err(Error::misuse("--store or RAMET_STORE is empty")
                .hint("name a directory, or unset it for the default store"));
        }
        Ok(Self(std::path::absolute(path).doing("find the store")?.components().collect()))
    }

    fn standard() -> Option<Self> {
        let data = absolute_variable("XDG_DATA_HOME")
            .or_else(|| Some(absolute_variable("HOME")?.join(".local/share")));
        Some(Self(data?.join("ramet")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the directory, for its owner alone, if it is missing.
    pub fn create(&self) -> Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.doing(format_args!("make the store {}", self.0.display()))
            .map_err(|error| error.hint(ELSEWHERE))?;
        self.refuse_foreign_files()
    }

    /// A mistyped `--store` must not scatter a store among somebody's files.
    pub fn refuse_foreign_files(&self) -> Result<()> {
        let has_files = std::fs::read_dir(&self.0)
            .is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() != "lost+found"));
        // Looked for afterwards, since another command may be making the store just now.
        let first_made = [self.log(), self.0.join("volumes"), self.0.join("format")];
        if !has_files || first_made.iter().any(|path| path.exists()) {
            return Ok(());
        }
        let why = format!("{} is not a store, and holds other files", self.0.display());
        Err(Error::new("refused", why).hint(ELSEWHERE))
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.0.join("daemon.pid")
    }

    pub fn settings(&self) -> PathBuf {
        self.0.join("settings.json")
    }

    /// Where the whole store is mounted until the user says otherwise. It is never inside the store,
    /// where a backup or a `du` would walk every ref.
    pub fn default_mount(&self) -> PathBuf {
        match absolute_variable("HOME") {
            Some(home) if Self::standard().as_ref() == Some(self) => home.join("mnt/ramet"),
            _ => self.0.with_added_extension("mnt"),
        }
    }

    /// Calls `bind_or_connect` with a path to the socket that fits an address, however deep the store lies.
    pub fn with_socket<T>(
        &self,
        bind_or_connect: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        with_short_path(&self.socket(), bind_or_connect)
    }
}

/// Calls `bind_or_connect` with a path to `socket` that fits an address.
pub fn with_short_path<T>(
    socket: &Path,
    bind_or_connect: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match socket.parent().zip(socket.file_name()) {
        Some((directory, name)) if socket.as_os_str().len() > MAX_SOCKET_PATH => {
            let directory = File::open(directory)?;
            bind_or_connect(
                &Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name),
            )
        }
        _ => bind_or_connect(socket),
    }
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
