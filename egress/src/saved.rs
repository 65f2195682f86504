//! A value in a JSON file that its owner alone can read.
//!
//! The file is replaced whole, and is durable before a change takes effect.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use ramet_store::host::save_private;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub struct Saved<T> {
    path: PathBuf,
    current: Mutex<Arc<T>>,
    /// Held across a change, so that readers never wait for the disk.
    changing: Mutex<()>,
}

impl<T: Clone + Default + DeserializeOwned + PartialEq + Serialize> Saved<T> {
    pub fn load(path: PathBuf) -> Result<Self> {
        let current = Mutex::new(Arc::new(read(&path)?.unwrap_or_default()));
        Ok(Self { path, current, changing: Mutex::default() })
    }

    pub fn get(&self) -> Arc<T> {
        self.current.lock().clone()
    }

    /// Applies `change` and saves the result. After an error nothing has changed.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let _changing = self.changing.lock();
        let old = self.get();
        let mut new = T::clone(&old);
        let result = change(&mut new)?;
        if new != *old {
            write(&self.path, &new)?;
            *self.current.lock() = Arc::new(new);
        }
        Ok(result)
    }
}

pub fn create_directory(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| sync_parent(path)).map_err(at(path)),
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(at(path))?,
    };
    // The parser's own message would quote the file, which may hold a secret.
    serde_json::from_slice(&bytes).map(Some).map_err(|error| {
        let why = format!("it is malformed at line {}", error.line());
        at(path)(io::Error::new(io::ErrorKind::InvalidData, why))
    })
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec_pretty(value).map_err(io::Error::from);
    bytes.and_then(|bytes| save_private(path, &bytes)).map_err(at(path))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Names the file in an error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::File { path: path.to_owned(), source }
}
