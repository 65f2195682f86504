//! Small files of JSON beside the volumes, such as keys and settings, that their owner alone can read.
//!
//! A file is replaced whole, and is durable before a change takes effect.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Such a file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {source}", path.display())]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

impl crate::Coded for Error {
    fn code(&self) -> &str {
        "io"
    }

    fn hint(&self) -> Option<String> {
        let is_malformed = self.source.kind() == io::ErrorKind::InvalidData;
        is_malformed.then(|| "mend the file, or delete it to forget what it holds".into())
    }
}

/// A value, and the file that holds it.
pub struct Saved<T> {
    path: PathBuf,
    current: Mutex<Arc<T>>,
    /// Held across a change, so that readers never wait for the disk.
    changing: Mutex<()>,
}

impl<T: Clone + Default + DeserializeOwned + PartialEq + Serialize> Saved<T> {
    /// With no file, the value is the default.
    pub fn load(path: PathBuf) -> Result<Self, Error> {
        let current = Mutex::new(Arc::new(read(&path)?.unwrap_or_default()));
        Ok(Self { path, current, changing: Mutex::default() })
    }

    /// The value as it is now.
    pub fn get(&self) -> Arc<T> {
        self.current.lock().clone()
    }

    /// Applies `change` and saves the result. After an error nothing has changed.
    pub fn update<R, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut T) -> Result<R, E>,
    ) -> Result<R, E> {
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

/// Makes a private folder for such files, unless it is there.
pub fn create_directory(path: &Path) -> Result<(), Error> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| sync_parent(path)).map_err(at(path)),
    }
}

/// None if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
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

/// A crash leaves the old file or the new, whole. Callers for one path must take turns.
pub fn write(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let replace = || {
        let draft = path.with_added_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(value)?)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    replace().map_err(at(path))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error { path: path.to_owned(), source }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_is_private_and_is_replaced_whole_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys.json");
        write(&path, &"a longer one").unwrap();
        write(&path, &"short").unwrap();
        fs::create_dir(directory.path().join("keys.json.new")).unwrap();
        write(&path, &"has no room for its draft").unwrap_err();
        assert_eq!(read::<String>(&path).unwrap().unwrap(), "short");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}
