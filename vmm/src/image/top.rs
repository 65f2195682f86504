//! Finds the root in a folder or an archive. `tar -c rootfs` puts it one level down.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::oci;
use crate::error::printable;
use crate::{Error, Result};

/// With one of these at its top, an image is taken as it is.
const STANDARD: [&str; 9] = ["bin", "etc", "home", "lib", "nix", "opt", "sbin", "usr", "var"];
/// With one of these in it, a folder further down is the root. `bin` and `lib` are in any program's folder too.
const TELLING: [&str; 4] = ["bin/busybox", "bin/sh", "etc", "usr"];
/// The Finder's zip files mirror every folder in this one.
const MIRROR: &str = "__MACOSX";

/// Files, by their paths from the top.
pub trait Source {
    /// The names of the folders in a folder.
    fn folders(&self, at: &Path) -> Vec<OsString>;
    fn has(&self, at: &Path) -> bool;
    fn open(&self, at: &Path) -> Option<File>;
}

impl Source for &Path {
    fn folders(&self, at: &Path) -> Vec<OsString> {
        let entries = fs::read_dir(self.join(at)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| entry.file_name()).collect()
    }

    fn has(&self, at: &Path) -> bool {
        self.join(at).symlink_metadata().is_ok()
    }

    fn open(&self, at: &Path) -> Option<File> {
        File::open(self.join(at)).ok()
    }
}

/// The folder that is the root, or that holds a container image. It is empty for the top.
pub fn find(source: &dyn Source) -> Result<PathBuf> {
    let shows = |at: &Path, signs: &[&str]| {
        signs.iter().any(|sign| source.has(&at.join(sign)))
            || oci::is_image(&|name| source.open(&at.join(name)))
    };
    let mut at = PathBuf::new();
    while !shows(&at, &STANDARD) {
        let names = source.folders(&at).into_iter().filter(|name| name != MIRROR);
        let mut folders: Vec<_> = names.map(|name| at.join(name)).collect();
        folders.sort();
        let roots: Vec<_> = folders.iter().filter(|folder| shows(folder, &TELLING)).collect();
        match (&roots[..], &folders[..]) {
            ([root], _) => return Ok((*root).clone()),
            ([], [only]) => at.clone_from(only),
            ([], _) => break,
            ([first, second, ..], _) => {
                let both = format!("{} and {}", first.display(), second.display());
                return Err(Error::refused(
                    format!(
                        "the image holds several roots, such as {}",
                        printable(both.as_bytes())
                    ),
                    "give the folder of one, or an archive of that folder",
                ));
            }
        }
    }
    Ok(PathBuf::new())
}
