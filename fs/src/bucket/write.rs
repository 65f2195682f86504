//! Storing, copying and deleting objects.

use std::ops::Range;

use ramet_store::{MAIN, MAX_EXTENT_BYTES, Timestamp};

use super::key::{Key, Trail};
use super::object::Place;
use super::{Condition, Error, Metadata, Object, Result};
use crate::{Edit, Files, Ino, Kind, NewInode, SetInode, Staged, Tree, Workspaces};

const MAX_MARKER_BYTES: usize = 1 << 10;
const FILE_MODE: u16 = 0o644;
pub(super) const DIRECTORY_MODE: u16 = 0o755;

/// The bytes of an object that has no key yet.
pub enum Content {
    /// Few enough to go in the record that names them: at most [`Content::MAX_INLINE_BYTES`].
    Inline(Vec<u8>),
    /// Already in the log, in a nameless file that is freed if this is dropped.
    Staged(Staged),
}

impl Content {
    /// The most that [`Content::Inline`] may hold.
    pub const MAX_INLINE_BYTES: usize = 64 << 10;

    /// Stages ranges of objects, in order. Within a volume this shares extents and copies no data.
    pub(super) fn share<'a>(
        into: &Files,
        ranges: impl IntoIterator<Item = (&'a Object, Range<u64>)>,
    ) -> Result<Self> {
        let mut staged = stage(into)?;
        for (object, range) in ranges.into_iter().filter(|(_, range)| !range.is_empty()) {
            if matches!(object.place, Place::File) {
                staged.append_shared(
                    &object.tree,
                    object.ino,
                    range.start,
                    range.end - range.start,
                )?;
                continue;
            }
            for offset in range.clone().step_by(MAX_EXTENT_BYTES) {
                let left = usize::try_from(range.end - offset).unwrap_or(usize::MAX);
                staged.append(&object.read(offset, left.min(MAX_EXTENT_BYTES))?)?;
            }
        }
        Ok(Self::Staged(staged))
    }

    /// The bytes, as the body of a key that ends in a slash. It is kept with the directory's metadata.
    fn marker_body(&self, tree: &Tree) -> Result<Vec<u8>> {
        match self {
            Self::Inline(bytes) if bytes.len() <= MAX_MARKER_BYTES => Ok(bytes.clone()),
            Self::Staged(staged) if staged.size() <= MAX_MARKER_BYTES as u64 => {
                Ok(tree.read(staged.ino(), 0, MAX_MARKER_BYTES)?)
            }
            _ => Err(Error::BadKey(
                "one that ends in a slash is a directory, and holds at most 1 KiB",
            )),
        }
    }

    /// Gives the content its metadata and a name, over any file that has the name.
    pub(super) fn publish(
        &self,
        edit: &mut Edit,
        directory: Ino,
        name: &str,
        metadata: &Metadata,
    ) -> Result<Ino> {
        let ino = match self {
            Self::Inline(bytes) => {
                let (ino, _) = edit.create_nameless(NewInode::file(FILE_MODE))?;
                edit.write(ino, 0, bytes)?;
                ino
            }
            Self::Staged(staged) => staged.ino(),
        };
        describe(edit, ino, metadata, &[])?;
        edit.replace(ino, directory, name.as_bytes())?;
        Ok(ino)
    }
}

pub(super) fn stage(files: &Files) -> Result<Staged> {
    Ok(files.stage(NewInode::file(FILE_MODE))?)
}

/// Stores `metadata` as true of the inode's present bytes, which for a directory are `body`.
pub(super) fn describe(edit: &mut Edit, ino: Ino, metadata: &Metadata, body: &[u8]) -> Result<()> {
    let inode = edit.set(
        ino,
        &SetInode { mtime: Some(edit.now()), implicit: Some(false), ..SetInode::default() },
    )?;
    Ok(edit.set_object_metadata(ino, Some(&[&metadata.encode(inode.version)?, body].concat()))?)
}

/// What a write stored.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The object's modification time.
    pub modified: Timestamp,
    /// The object's metadata.
    pub metadata: Metadata,
}

/// A ref, as a bucket.
#[derive(Clone)]
pub struct Bucket {
    files: Files,
}

impl Bucket {
    /// The view of `files`.
    pub fn new(files: Files) -> Self {
        Self { files }
    }

    /// The ref behind the view.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// The present version of the object under `key`.
    pub fn open(&self, key: &str) -> Result<Object> {
        Object::open(&self.files.tree()?, key)
    }

    /// Fails as a [`put`](Self::put) would now, so that a large body is not received in vain.
    pub fn check(&self, key: &str, condition: &Condition) -> Result<()> {
        admit(&self.files.tree()?, &Key::parse(key)?, condition).map(drop)
    }

    /// A nameless file to receive a large object.
    pub fn stage(&self) -> Result<Staged> {
        stage(&self.files)
    }

    /// Stores an object if `condition` holds, making the directories on its way.
    pub fn put(
        &self,
        key: &str,
        content: Content,
        metadata: Metadata,
        condition: &Condition,
    ) -> Result<Stored> {
        let key = Key::parse(key)?;
        let modified = self.files.edit(|edit| place(edit, &key, &content, &metadata, condition))?;
        drop(content);
        self.files.commit()?;
        Ok(Stored { modified, metadata })
    }

    /// Stores the bytes of `source`, which may be in any bucket, under `key`.
    pub fn copy(
        &self,
        source: &Object,
        key: &str,
        metadata: Metadata,
        condition: &Condition,
    ) -> Result<Stored> {
        self.check(key, condition)?;
        self.put(key, Content::share(&self.files, [(source, 0..source.size)])?, metadata, condition)
    }

    /// Changes what is stored with an object. Its bytes and its time stay.
    pub fn amend(&self, key: &str, change: impl FnOnce(&mut Metadata)) -> Result<()> {
        self.files.edit(|edit| {
            let Object { ino, place, mut metadata, .. } = Object::open(&edit.tree(), key)?;
            let body = if let Place::Marker(body) = place { body } else { Vec::new() };
            change(&mut metadata);
            let stored = [metadata.encode(edit.tree().inode(ino)?.version)?, body].concat();
            Ok::<_, Error>(edit.set_object_metadata(ino, Some(&stored))?)
        })?;
        Ok(self.files.commit()?)
    }

    /// Deletes each key whose condition holds, and says how each fared. A missing key is no error.
    pub fn delete(&self, keys: &[(String, Condition)]) -> Result<Vec<Result<()>>> {
        let delete = |key: &str, condition: &Condition| match Key::parse(key) {
            Ok(key) => self.files.edit_freeing(|edit| remove(edit, &key, condition)),
            Err(_) => Ok(()),
        };
        let outcomes = keys.iter().map(|(key, condition)| delete(key, condition)).collect();
        self.files.commit()?;
        Ok(outcomes)
    }

    /// Deletes the branch, or for `main` the volume, unless a file or another ref would go with it.
    pub fn destroy(&self, workspaces: &Workspaces) -> Result<()> {
        workspaces.delete_if(&self.files, || {
            check_bare(&self.files.tree()?)?;
            if self.files.reference().name() == MAIN && !self.files.volume().close_if_only_main() {
                return Err(Error::NotEmpty("its volume has other branches or checkpoints"));
            }
            Ok(())
        })
    }
}

/// Checks that `tree` holds nothing, even where no key reaches, but directories that no PUT stored.
fn check_bare(tree: &Tree) -> Result<()> {
    if !tree.is_empty(Ino::MACHINE)? {
        return Err(Error::NotEmpty("it has a machine"));
    }
    let mut pending = vec![Ino::ROOT];
    while let Some(directory) = pending.pop() {
        for entry in tree.entries(directory, b"") {
            let entry = entry?;
            match entry.kind {
                Kind::Directory if tree.object_metadata(entry.ino)?.is_none() => {
                    pending.push(entry.ino)
                }
                Kind::Directory | Kind::File => return Err(Error::NotEmpty("it holds files")),
                _ => {
                    return Err(Error::NotEmpty(
                        "it holds symlinks or special files, which no listing shows",
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Checks that `key` may be written.
fn admit(tree: &Tree, key: &Key, condition: &Condition) -> Result<Trail> {
    let trail = key.trace(tree)?;
    if let Some(entry) = &trail.entry {
        match (key.is_directory, entry.kind == Kind::Directory) {
            (true, false) => return Err(Error::FileInTheWay(key.names.join("/"))),
            // A mount can empty an implicit directory. No listing shows it then, so it must not be in the way.
            (false, true) if !is_spent(tree, entry.ino)? => {
                return Err(Error::DirectoryInTheWay(key.names.join("/")));
            }
            _ => {}
        }
    }
    condition.check(tree, trail.entry.as_ref().map(|entry| entry.ino))?;
    Ok(trail)
}

fn place(
    edit: &mut Edit,
    key: &Key,
    content: &Content,
    metadata: &Metadata,
    condition: &Condition,
) -> Result<Timestamp> {
    let trail = admit(&edit.tree(), key, condition)?;
    let last = key.names.len() - 1;
    let mut parent = trail.parent();
    for name in &key.names[trail.directories.len() - 1..last] {
        (parent, _) = edit.create(parent, name.as_bytes(), NewInode::implicit_directory())?;
    }
    let name = key.names[last];
    match trail.entry {
        _ if key.is_directory => {
            let body = content.marker_body(&edit.tree())?;
            let new = NewInode::directory(DIRECTORY_MODE);
            let ino = edit.ensure_directory(parent, name.as_bytes(), new)?;
            describe(edit, ino, metadata, &body)?;
        }
        Some(entry) if entry.kind == Kind::File => {
            let old = edit.tree().inode(entry.ino)?;
            let ino = content.publish(edit, parent, name, metadata)?;
            // As after any write, the new bytes do not inherit setuid or setgid.
            let mode = Some(old.mode & 0o777);
            edit.set(
                ino,
                &SetInode { mode, uid: Some(old.uid), gid: Some(old.gid), ..SetInode::default() },
            )?;
        }
        other => {
            if other.is_some_and(|entry| entry.kind == Kind::Directory) {
                edit.remove_dir(parent, name.as_bytes())?;
            }
            content.publish(edit, parent, name, metadata)?;
        }
    }
    Ok(edit.now())
}

fn remove(edit: &mut Edit, key: &Key, condition: &Condition) -> Result<()> {
    let Some((mut trail, ino)) = key.find(&edit.tree())? else { return Ok(()) };
    match condition.check(&edit.tree(), Some(ino)) {
        Err(Error::NoKey) => return Ok(()),
        checked => checked?,
    }
    if key.is_directory {
        edit.set(ino, &SetInode { implicit: Some(true), ..SetInode::default() })?;
        edit.set_object_metadata(ino, None)?;
        trail.directories.push(ino);
    } else {
        edit.unlink(trail.parent(), key.names[key.names.len() - 1].as_bytes())?;
    }
    for (pair, name) in trail.directories.windows(2).zip(&key.names).rev() {
        if !is_spent(&edit.tree(), pair[1])? {
            break;
        }
        edit.remove_dir(pair[0], name.as_bytes())?;
    }
    Ok(())
}

/// Whether the directory existed only for entries that are now gone.
fn is_spent(tree: &Tree, directory: Ino) -> Result<bool> {
    Ok(tree.inode(directory)?.implicit && tree.is_empty(directory)?)
}
