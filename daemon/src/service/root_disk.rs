//! The files inside a machine's root disk, with no guest and no mount.

use std::io;

use ramet_fs::disk::{ROOT_DISK, RootDisk, RootEntry, sparse};
use ramet_fs::{Files, Ino, Kind, Tree, path};
use ramet_protocol::files::{ArchiveQuery, FileView, ListQuery, own_name};
use ramet_protocol::keys::Right::{Exec, Read};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, FilePath, Result, units};

use super::files::kind_of;
use super::{Download, Service};

const ACTION: &str = "read the root disk";

/// What a path leads to, in one version of a root disk.
struct Found {
    tree: Tree,
    path: Vec<u8>,
    entry: RootEntry,
}

fn view(name: &[u8], entry: &RootEntry, target: Option<Vec<u8>>) -> FileView {
    FileView {
        name: FilePath(name.into()),
        kind: kind_of(entry.kind),
        size: entry.size,
        mode: entry.mode,
        modified: units::rfc3339(entry.mtime),
        target: target.map(FilePath),
    }
}

impl Service {
    /// A root disk holds what programs keep for themselves, so `read` alone does not open it.
    pub(super) fn check_root_disk(&self, at: &RefPath, opened: Result<Files>) -> Result<Files> {
        let files = opened?;
        let may_run = self.may(files.volume().id(), &files.reference().info()?, Exec);
        // A key that opens only S3 runs nothing, not even in a fork of its own.
        if (may_run && self.grant().is_none_or(|grant| !grant.s3_only))
            || self.grant().is_some_and(|grant| grant.root_disk)
        {
            return Ok(files);
        }
        Err(self.forbid(
            ACTION,
            &at.label(),
            "a root disk needs the right exec, or a key made with --root-disk",
        ))
    }

    /// A running guest writes out its caches first.
    fn tree_with_root_disk(&self, at: &RefPath) -> Result<Tree> {
        Ok(self
            .daemon
            .machines
            .synced_tree(&self.check_root_disk(at, self.open(at, (Read, ACTION)))?)?)
    }

    fn locate_in_root_disk(&self, at: &RefPath, file: &FilePath) -> Result<Found> {
        let (tree, label, path) =
            (self.tree_with_root_disk(at)?, at.label(), path::normalize(&file.0)?);
        match RootDisk::open(&tree)?.entry(&path, true) {
            Err(ramet_fs::Error::NotFound) => {
                let folder = FilePath(path::join(label.as_bytes(), path::split(&path).0));
                Err(Error::new("not_found", format!("the root disk of {label} has no {file}"))
                    .hint(format!("`ramet ls --root-disk {folder}` shows what is there")))
            }
            entry => {
                let entry = entry.doing(format_args!("find {file} in the root disk of {label}"))?;
                Ok(Found { tree, path, entry })
            }
        }
    }

    pub fn list_root_disk(&self, at: &RefPath, query: &ListQuery) -> Result<Vec<FileView>> {
        let Found { tree, path: top, entry } = self.locate_in_root_disk(at, &query.path)?;
        if query.itself || entry.kind != Kind::Directory {
            return Ok(vec![view(own_name(&query.path.0), &entry, None)]);
        }
        let (disk, mut views) = (RootDisk::open(&tree)?, Vec::new());
        disk.walk(&top, query.recursive, |name, entry| {
            let is_link = entry.kind == Kind::Symlink;
            let target = is_link.then(|| disk.read_link(&path::join(&top, name))).transpose()?;
            views.push(view(name, entry, target));
            Ok::<_, Error>(())
        })?;
        views.sort_by(|a, b| path::names(&a.name.0).cmp(path::names(&b.name.0)));
        Ok(views)
    }

    pub fn read_root_disk_file(&self, at: &RefPath, file: &FilePath) -> Result<Download> {
        let Found { tree, path, entry } = self.locate_in_root_disk(at, file)?;
        match entry.kind {
            Kind::File => Ok(Box::new(move |out| {
                Ok(io::copy(&mut RootDisk::open(&tree)?.reader(&path, 0)?, out).map(drop)?)
            })),
            Kind::Directory => Err(Error::new("is_directory", format!("{file} is a folder"))
                .hint("`ramet ls --root-disk` lists it, and `ramet cp --root-disk` copies it")),
            _ => Err(Error::new("not_file", format!("{file} is a special file, with no content"))),
        }
    }

    pub fn read_root_disk_archive(&self, at: &RefPath, query: &ArchiveQuery) -> Result<Download> {
        let Found { tree, path, entry } = self.locate_in_root_disk(at, &query.path)?;
        let mut name = path::normalize(&query.name.0)?;
        if name.is_empty() {
            name = if entry.kind == Kind::Directory { b".".into() } else { entry.name };
        }
        Ok(Box::new(move |out| Ok(RootDisk::open(&tree)?.export(&path, &name, out)?)))
    }

    pub fn export_root_disk(&self, at: &RefPath) -> Result<Download> {
        let tree = self.tree_with_root_disk(at)?;
        let disk = tree.resolve(Ino::MACHINE, ROOT_DISK)?;
        Ok(Box::new(move |out| Ok(sparse::send(&tree, disk, out)?)))
    }
}
