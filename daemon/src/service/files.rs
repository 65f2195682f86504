//! A ref's files without a mount: listing, reading, and copying in, out and between refs.

use std::io::{self, Read as _};

use ramet_fs::copy::{self, CopyOptions};
use ramet_fs::diff::Node;
use ramet_fs::disk::sparse;
use ramet_fs::import::import;
use ramet_fs::{Files, Ino, Kind, NewInode, SetInode, Tree, path};
use ramet_protocol::address::Address;
use ramet_protocol::files::*;
use ramet_protocol::keys::Right::{Read, Write};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, FilePath, Result, units};
use ramet_store::{MAIN, MAX_EXTENT_BYTES};

use super::access::Need;
use super::{Download, Service};

pub(super) fn kind_of(kind: Kind) -> FileKind {
    match kind {
        Kind::File => FileKind::File,
        Kind::Directory => FileKind::Directory,
        Kind::Symlink => FileKind::Symlink,
        _ => FileKind::Special,
    }
}

fn view(tree: &Tree, name: Vec<u8>, ino: Ino) -> Result<FileView> {
    let inode = tree.inode(ino)?;
    let target = (inode.kind == Kind::Symlink).then(|| tree.read_link(ino).map(FilePath));
    Ok(FileView {
        name: FilePath(name),
        kind: kind_of(inode.kind),
        size: inode.size,
        mode: inode.mode,
        modified: units::rfc3339(inode.mtime),
        target: target.transpose()?,
    })
}

fn options(query: &WriteQuery) -> CopyOptions {
    let (to, name) = (query.path.0.clone(), query.name.0.clone());
    CopyOptions { to, name, delete: query.delete, preserve: query.preserve, keep_modes: false }
}

/// A frozen version of a ref, and what a path names in it.
pub(super) fn locate(files: &Files, path: &FilePath) -> Result<(Tree, Node)> {
    let (tree, label) = (files.tree()?, files.reference().label());
    let missing = || {
        let folder = FilePath(path::join(label.as_bytes(), path::split(&path.0).0));
        Error::new("not_found", format!("{label} has no {path}"))
            .hint(format!("`ramet ls {folder}` shows what is there"))
    };
    let node = tree.find(&path.0).doing(format_args!("find {path} in {label}"))?;
    Ok((tree, node.ok_or_else(missing)?))
}

impl Service {
    /// The ref that a path is in. One that does not exist is most often the start of that path.
    fn open_for(&self, at: &RefPath, file: &FilePath, need: Need) -> Result<Files> {
        let RefPath { volume, reference } = at;
        self.open_at(at, file, need).map_err(|error| match &*error.code {
            "no_ref" => error.hint(format!(
                "a path follows its ref, as in {volume}/{MAIN}/{reference}; `ramet list {volume}` shows the refs"
            )),
            _ => error,
        })
    }

    fn read_at(&self, at: &RefPath, file: &FilePath) -> Result<(Tree, Node)> {
        let files = self.open_for(at, file, (Read, "read"))?;
        self.refresh(&files, false)?;
        locate(&files, file)
    }

    fn copied(
        &self,
        into: &Files,
        copy::Copied { path, files, bytes, removed }: copy::Copied,
    ) -> Copied {
        let path = FilePath(path);
        self.record_on(into, "write", format_args!("{path}: {files} written, {removed} removed"));
        Copied { path, files, bytes, removed }
    }

    pub fn list_files(&self, at: &RefPath, query: &ListQuery) -> Result<Vec<FileView>> {
        let (tree, top) = self.read_at(at, &query.path)?;
        if query.itself || !top.is_directory() {
            return Ok(vec![view(&tree, own_name(&query.path.0).into(), top.ino)?]);
        }
        let (mut views, mut pending) = (Vec::new(), vec![(Vec::new(), top.ino)]);
        while let Some((folder, ino)) = pending.pop() {
            for entry in tree.entries(ino, b"") {
                let entry = entry?;
                let name = path::join(&folder, &entry.name);
                if query.recursive && entry.kind == Kind::Directory {
                    pending.push((name.clone(), entry.ino));
                }
                views.push(view(&tree, name, entry.ino)?);
            }
        }
        views.sort_by(|a, b| path::names(&a.name.0).cmp(path::names(&b.name.0)));
        Ok(views)
    }

    /// A regular file, and its size.
    fn regular_at(&self, at: &RefPath, file: &FilePath) -> Result<(Tree, Ino, u64)> {
        let (tree, Node { ino, kind }) = self.read_at(at, file)?;
        match kind {
            Kind::File => Ok(tree.inode(ino).map(|inode| (tree.clone(), ino, inode.size))?),
            Kind::Directory => Err(Error::new("is_directory", format!("{file} is a folder"))
                .hint("`ramet ls` lists it, and `ramet cp` copies it")),
            Kind::Symlink => {
                let why =
                    format!("{file} is a symbolic link to {}", FilePath(tree.read_link(ino)?));
                Err(Error::new("not_file", why).hint("name the file that it points to"))
            }
            _ => Err(Error::new("not_file", format!("{file} is a special file, with no content"))),
        }
    }

    pub fn read_file(&self, at: &RefPath, file: &FilePath) -> Result<Download> {
        let (tree, ino, size) = self.regular_at(at, file)?;
        // Once the answer has begun, it can no longer say why it fails.
        tree.read(ino, 0, 1)?;
        let mut reader = tree.reader(ino, 0..size);
        Ok(Box::new(move |out| Ok(io::copy(&mut reader, out).map(drop)?)))
    }

    /// Up to `length` bytes of a file, and its whole size.
    pub fn read_part(
        &self,
        at: &RefPath,
        file: &FilePath,
        offset: u64,
        length: usize,
    ) -> Result<(Vec<u8>, u64)> {
        let (tree, ino, size) = self.regular_at(at, file)?;
        Ok((tree.read(ino, offset.min(size), length)?, size))
    }

    /// Replaces the one place where a file has `old`, or with `all` every such place. Returns how many there were.
    pub fn replace_text(
        &self,
        at: &RefPath,
        file: &FilePath,
        old: &str,
        new: &str,
        all: bool,
    ) -> Result<u64> {
        const BYTES_MAX: usize = 16 << 20;
        // Agents send several edits of one file at once, and none may undo another.
        let editing = self.daemon.editing.of(&self.open_for(at, file, (Write, "write"))?);
        let _turn = editing.lock();
        let (bytes, size) = self.read_part(at, file, 0, BYTES_MAX)?;
        let text = String::from_utf8(bytes).ok().filter(|_| size <= BYTES_MAX as u64);
        let text = text.ok_or_else(|| {
            Error::new("not_text", format!("{file} is not UTF-8, or is over 16 MiB"))
                .hint("edit it with a command")
        })?;
        // The same edit fits a file that was saved on Windows.
        let is_crlf =
            text.contains("\r\n") && text.matches("\r\n").count() == text.matches('\n').count();
        let [old, new] = [old, new].map(|part| {
            if is_crlf { part.replace("\r\n", "\n").replace('\n', "\r\n") } else { part.into() }
        });
        let count = if old.is_empty() { 0 } else { text.matches(&old).count() };
        if count == 0 || (count > 1 && !all) {
            let hint = if count == 0 {
                "read the file again"
            } else {
                "give more of the text around it, or replace them all"
            };
            return Err(Error::new(
                "refused",
                format!("{file} has that text {count} times, and is unchanged"),
            )
            .hint(hint));
        }
        if count.saturating_mul(new.len()) > BYTES_MAX {
            return Err(Error::new("limit", format!("{file} would grow past 16 MiB"))
                .hint("edit it with a command"));
        }
        let query = WriteQuery { path: file.clone(), ..WriteQuery::default() };
        self.write_file(at, &query, text.replace(&old, &new).as_bytes()).map(|_| count as u64)
    }

    pub fn read_archive(&self, at: &RefPath, query: &ArchiveQuery) -> Result<Download> {
        let ((tree, top), mut name) =
            (self.read_at(at, &query.path)?, path::normalize(&query.name.0)?);
        if name.is_empty() {
            name = if top.is_directory() { b"." } else { own_name(&query.path.0) }.into();
        }
        Ok(Box::new(move |out| Ok(tree.export(top, &name, out)?)))
    }

    pub fn write_file(
        &self,
        at: &RefPath,
        query: &WriteQuery,
        mut body: impl io::Read,
    ) -> Result<Copied> {
        let branch = self.open_for(at, &query.path, (Write, "write"))?;
        let modified = query.modified.as_deref().map(str::parse::<jiff::Timestamp>).transpose();
        let mtime =
            modified.map_err(Error::misuse)?.map(|time| std::time::SystemTime::from(time).into());
        let fill = |files: &Files, folder: Ino| {
            let new = NewInode::file(query.mode.unwrap_or(0o644));
            let (ino, _) = files.edit(|edit| edit.create(folder, b"file", new))?;
            let write = |offset, bytes: &[u8]| files.write(ino, offset, bytes).map_err(Error::from);
            if query.sparse {
                let size = sparse::receive(&mut body, write)?;
                files.edit(|edit| edit.truncate(ino, size))?;
            } else {
                let (mut offset, mut chunk) = (0, Vec::new());
                let mut read = |chunk: &mut Vec<u8>| {
                    body.by_ref().take(MAX_EXTENT_BYTES as u64).read_to_end(chunk)
                };
                while read(&mut chunk).map_err(Error::broken_body)? > 0 {
                    write(offset, &chunk)?;
                    offset += chunk.len() as u64;
                    chunk.clear();
                }
            }
            files.edit(|edit| edit.set(ino, &SetInode { mtime, ..SetInode::default() }))?;
            Ok::<_, Error>(ino)
        };
        let options = CopyOptions { keep_modes: query.mode.is_none(), ..options(query) };
        Ok(self.copied(&branch, branch.receive(&options, fill)?))
    }

    /// Writes a file. One that is there already is replaced only if `replace` says so, and is then kept for a day in the
    /// checkpoint whose name this returns.
    pub fn upload(
        &self,
        at: &RefPath,
        file: FilePath,
        replace: bool,
        body: impl io::Read,
    ) -> Result<Option<String>> {
        let branch = self.open_for(at, &file, (Write, "write"))?;
        let is_there = branch.tree()?.find(&file.0)?.is_some();
        if is_there && !replace {
            return Err(Error::new("exists", format!("{file} is there already, and is unchanged"))
                .hint("allow it to be replaced, or give yours another name"));
        }
        let kept = is_there.then(|| self.keep_for_undo(&branch, "an upload")).transpose()?;
        self.write_file(at, &WriteQuery { path: file, ..WriteQuery::default() }, body).map(|_| kept)
    }

    pub fn write_archive(
        &self,
        at: &RefPath,
        query: &WriteQuery,
        archive: impl io::Read,
    ) -> Result<Copied> {
        let branch = self.open_for(at, &query.path, (Write, "write"))?;
        let fill = |files: &Files, folder| {
            import(files, folder, archive, self.daemon.dir.path()).map(|_| folder)
        };
        Ok(self.copied(&branch, branch.receive(&options(query), fill)?))
    }

    pub fn copy_files(&self, at: &RefPath, request: CopyRequest) -> Result<Copied> {
        let branch = self.open_for(at, &request.path, (Write, "write"))?;
        let source = RefPath::from(&request.from.parse::<Address>()?);
        if let Some(owner) = self.owner_of(&branch) {
            return owner.show_at(&source).and_then(|()| owner.change(&branch, "/copy", &request));
        }
        let CopyRequest { from_path, path: to, delete, preserve, .. } = request;
        let (tree, top) = self.read_at(&source, &from_path)?;
        let options = CopyOptions {
            to: to.0,
            name: own_name(&from_path.0).into(),
            delete,
            preserve,
            keep_modes: false,
        };
        Ok(self.copied(&branch, branch.copy_from(&tree, top, &options)?))
    }

    pub fn settle(&self, at: &RefPath) -> Result<Settled> {
        let (files, mounts, label) =
            (self.open_part(at, (Read, "settle"))?, &self.daemon.mounts, at.label());
        files.commit()?;
        let own_mount = || {
            let shows_it = |mount: &ramet_protocol::mounts::MountView| {
                mount.problem.is_none()
                    && mount.address.as_ref() == Some(&label)
                    && mount.read_only != files.is_writable()
            };
            mounts.list().into_iter().find(shows_it).map(|mount| mount.path)
        };
        let path = mounts.whole_store().map(|mount| mount.join(&label)).or_else(own_mount);
        Ok(Settled { path: path.filter(|_| self.key().is_none()) })
    }
}
