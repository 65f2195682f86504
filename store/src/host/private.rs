//! Small files beside the volumes, such as keys and settings.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Durably makes or replaces a file of the real disk that its owner alone can read. A crash leaves
/// the old one or the new, whole. Callers for one path must take turns.
pub fn save_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_file_is_private_and_is_replaced_whole_or_not_at_all() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("keys.json");
        save_private(&path, b"a longer one").unwrap();
        save_private(&path, b"short").unwrap();
        fs::create_dir(directory.path().join("keys.json.new")).unwrap();
        save_private(&path, b"has no room for its draft").unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"short");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}
