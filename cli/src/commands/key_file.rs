//! The file that holds the key of an encrypted remote.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ramet_protocol::{Doing, Error, Result};
use ramet_store::remote::Secret;

pub struct KeyFile {
    pub path: PathBuf,
    pub key: String,
    pub is_new: bool,
}

impl KeyFile {
    /// Reads it, or makes it if there is none. A new one is on the disk before anything is encrypted under it.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(4096).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let key = make(&path).doing(format_args!("make {}", path.display()))?;
                return Ok(Self { path, key, is_new: true });
            }
            read => read.doing(format_args!("read {}", path.display()))?,
        };
        let digits: String = encoding_rs::UTF_8.decode(&bytes).0.split_whitespace().collect();
        let wrong = || {
            Error::misuse(format!(
                "{} holds no key, which is 64 hexadecimal digits",
                path.display()
            ))
            .hint("for a new key, name a file that does not exist")
        };
        let key = Secret::parse(&digits).ok_or_else(wrong)?.spell();
        Ok(Self { path, key, is_new: false })
    }

    /// For a key that the remote has certainly not taken.
    pub fn withdraw(&self) {
        let _ = self.is_new.then(|| fs::remove_file(&self.path));
    }
}

fn make(path: &Path) -> io::Result<String> {
    let (key, mut file) = (
        Secret::generate()?.spell(),
        File::options().write(true).create_new(true).mode(0o600).open(path)?,
    );
    writeln!(file, "{key}")?;
    file.sync_all()?;
    std::path::absolute(path)?
        .parent()
        .map(File::open)
        .transpose()?
        .map(|folder| folder.sync_all())
        .transpose()?;
    Ok(key)
}
