//! Disks: files that NBD clients use as block devices.

use std::io::Read;

use ramet_fs::disk::sparse;
use ramet_fs::{Edit, Ino, NewInode};
use ramet_protocol::address::escape;
use ramet_protocol::disks::DiskView;
use ramet_protocol::keys::Right::Write;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, FilePath, Result};

use super::Service;

impl Service {
    pub fn create_disk(&self, at: &RefPath, path: &str, mut body: impl Read) -> Result<DiskView> {
        let address = format!("{}/{path}", at.label());
        let mut create = || -> Result<_> {
            let files = self.open_at(at, &FilePath(path.into()), (Write, "disk create"))?;
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            // Before the upload too, which can be long.
            if files.tree()?.resolve(Ino::ROOT, path.as_bytes()).is_ok() {
                return Err(Error::from(ramet_fs::Error::Exists)
                    .hint("choose another path, or delete that file first"));
            }
            let disk = sparse::stage::<Error>(&files, &mut body)?;
            files.edit(|edit| {
                make_folders(edit, folder)
                    .and_then(|folder| edit.link(disk.ino(), folder, name.as_bytes()))
            })?;
            self.record_on(&files, "disk create", path);
            files.commit()?;
            Ok(files.tree()?.inode(disk.ino())?)
        };
        let inode = create().doing(format_args!("make {address}"))?;
        let in_uri = |path: &[u8]| escape(path).replace("%2F", "/").replace("%2E", ".");
        let socket = self.daemon.nbd.socket().as_os_str().as_encoded_bytes();
        let uri = format!("nbd+unix:///{}?socket={}", in_uri(address.as_bytes()), in_uri(socket));
        Ok(DiskView { address, size_bytes: inode.size, data_bytes: inode.allocated, uri })
    }
}

fn make_folders(edit: &mut Edit, path: &str) -> ramet_fs::Result<Ino> {
    path.split('/').filter(|name| !name.is_empty()).map(str::as_bytes).try_fold(
        Ino::ROOT,
        |folder, name| match edit.tree().lookup(folder, name)? {
            Some(entry) => Ok(entry.ino),
            None => Ok(edit.create(folder, name, NewInode::directory(0o755))?.0),
        },
    )
}
