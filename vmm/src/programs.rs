//! Finds the host's programs.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The program `name`: in the variable `setting` if that is set, else on `PATH` or in an `sbin`.
pub fn find(name: &str, setting: Option<&str>, hint: &str) -> Result<PathBuf> {
    let runs = |path: &Path| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    if let Some((variable, path)) =
        setting.and_then(|name| Some((name, PathBuf::from(env::var_os(name)?))))
    {
        let found = path.canonicalize().ok().filter(|path| runs(path));
        return found.ok_or_else(|| {
            Error::missing(format!("${variable} is {}, which is no program", path.display()), hint)
        });
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let found =
        folders.map(|folder| folder.join(name)).find(|path| path.is_absolute() && runs(path));
    found.ok_or_else(|| Error::missing(format!("{name} is not installed"), hint))
}
