//! Unpacks an archive into a tree.
//!
//! - The archive is untrusted. No name leads out of the target directory, by `..` or through a symbolic link.
//! - It is read between edits, so a slow sender never holds up the branch; many members share one edit.
//! - An error leaves part of it unpacked: import into what nobody sees yet, and discard that on failure.
//! - Everything belongs to whoever views it. Of two members with one name the later wins, as with `tar`.
//! - No repository in it leads [`git`] out of it.

pub mod git;

use std::collections::{BTreeSet, VecDeque};
use std::io::Read;
use std::path::Path;

use ramet_store::Timestamp;

pub use crate::archive::Error;
use crate::archive::{self, Content, Member};
use crate::{Edit, Files, Ino, Kind, NewInode, SetInode, path};

/// So much is read ahead of an edit.
const BATCH_BYTES: usize = 2 << 20;

/// What a member without data counts for in a batch.
const MEMBER_BYTES: usize = 1024;

/// What an archive held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Imported {
    /// Everything but directories.
    pub files: u64,
    /// The directories that it listed.
    pub directories: u64,
    /// The data of its files, without their holes.
    pub bytes: u64,
}

/// Unpacks what [`archive::read`] reads into the directory `into`. It does not sync.
pub fn import(files: &Files, into: Ino, input: impl Read, spool: &Path) -> Result<Imported, Error> {
    let mut unpacker = Unpacker::new(files, into);
    archive::read(input, spool, |member, mut data| {
        let Content::File { size, .. } = member.content else {
            return unpacker.push(Step::Create(member));
        };
        let (mtime, mut written) = (member.mtime, 0);
        unpacker.push(Step::Create(member))?;
        while let Some((offset, bytes)) = data.next_chunk()? {
            written = offset + bytes.len() as u64;
            unpacker.push(Step::Write { offset, bytes })?;
        }
        unpacker.push(Step::Finish { grow_to: (written < size).then_some(size), mtime })
    })?;
    unpacker.finish()
}

enum Step {
    Create(Member),
    /// Data for the file that was created last.
    Write {
        offset: u64,
        bytes: Vec<u8>,
    },
    /// The end of that file.
    Finish {
        grow_to: Option<u64>,
        mtime: Timestamp,
    },
    /// A directory's time, which every new entry would change again.
    Date(Ino, Timestamp),
}

struct Unpacker<'a> {
    files: &'a Files,
    root: Ino,
    batch: VecDeque<Step>,
    batch_bytes: usize,
    /// The directories that lead to the last member, which most members share with the next.
    trail: Vec<(Vec<u8>, Ino)>,
    /// The last member, and its name.
    current: (Ino, Vec<u8>),
    directory_times: Vec<(Ino, Timestamp)>,
    /// The paths that may belong to a git repository.
    landmarks: BTreeSet<Vec<u8>>,
    imported: Imported,
}

impl<'a> Unpacker<'a> {
    fn new(files: &'a Files, root: Ino) -> Self {
        Self {
            files,
            root,
            batch: VecDeque::new(),
            batch_bytes: 0,
            trail: Vec::new(),
            current: (root, Vec::new()),
            directory_times: Vec::new(),
            landmarks: BTreeSet::new(),
            imported: Imported::default(),
        }
    }

    fn push(&mut self, step: Step) -> Result<(), Error> {
        self.batch_bytes += match &step {
            Step::Create(Member { path, content, xattrs, .. }) => {
                let xattrs: usize =
                    xattrs.iter().map(|(name, value)| name.len() + value.len()).sum();
                let target = match content {
                    Content::Symlink(target) | Content::HardLink(target) => target.len(),
                    _ => 0,
                };
                MEMBER_BYTES + path.len() + target + xattrs
            }
            Step::Write { bytes, .. } => bytes.len(),
            Step::Finish { .. } | Step::Date(..) => MEMBER_BYTES,
        };
        self.batch.push_back(step);
        if self.batch_bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<(), Error> {
        while !self.batch.is_empty() {
            self.files.edit(|edit| {
                while !edit.is_large()
                    && let Some(step) = self.batch.pop_front()
                {
                    self.apply(edit, step).map_err(|error| match error {
                        Error::Files(crate::Error::Store(_)) => error,
                        Error::Files(error) => {
                            Error::member(&self.current.1, format!("cannot be stored: {error}"))
                        }
                        _ => error,
                    })?;
                }
                Ok::<_, Error>(())
            })?;
        }
        self.batch_bytes = 0;
        Ok(())
    }

    fn finish(mut self) -> Result<Imported, Error> {
        self.flush()?;
        git::untie(self.files, self.root, &self.landmarks)?;
        for (ino, mtime) in std::mem::take(&mut self.directory_times) {
            self.push(Step::Date(ino, mtime))?;
        }
        self.flush()?;
        Ok(self.imported)
    }

    fn apply(&mut self, edit: &mut Edit, step: Step) -> Result<(), Error> {
        let (ino, mtime) = match step {
            Step::Create(member) => return self.create(edit, &member),
            Step::Write { offset, bytes } => {
                self.imported.bytes += bytes.len() as u64;
                edit.write(self.current.0, offset, &bytes)?;
                return Ok(());
            }
            Step::Finish { grow_to, mtime } => {
                grow_to.map(|size| edit.truncate(self.current.0, size)).transpose()?;
                (self.current.0, mtime)
            }
            Step::Date(ino, mtime) => (ino, mtime),
        };
        set_time(edit, ino, mtime)
    }

    fn create(&mut self, edit: &mut Edit, member: &Member) -> Result<(), Error> {
        self.current.1.clone_from(&member.path);
        let is_directory = member.content == Content::Directory;
        let ino = match components(&member.path, &member.path)?.split_last() {
            Some((name, parents)) => {
                let parent = self.descend(edit, parents)?;
                if git::is_landmark(name) {
                    self.landmarks.insert(path::normalize(&member.path)?);
                }
                self.place(edit, parent, name, member)?
            }
            None if is_directory => set_mode(edit, self.root, member.mode)?,
            None => return Err(Error::member(&member.path, "has no name")),
        };
        self.current.0 = ino;
        *(if is_directory { &mut self.imported.directories } else { &mut self.imported.files }) +=
            1;
        match member.content {
            Content::HardLink(_) => return Ok(()),
            Content::Directory => self.directory_times.push((ino, member.mtime)),
            Content::File { .. } => {}
            Content::Symlink(_) | Content::Special(..) => set_time(edit, ino, member.mtime)?,
        }
        // Labels and access lists name the policy and the users of another machine.
        let is_kept = |name: &[u8]| !name.starts_with(b"system.") && name != b"security.selinux";
        for (name, value) in member.xattrs.iter().filter(|(name, _)| is_kept(name)) {
            edit.set_xattr(ino, name, value)?;
        }
        Ok(())
    }

    /// The directory at `names`, made if the archive has not listed it.
    fn descend(&mut self, edit: &mut Edit, names: &[&[u8]]) -> Result<Ino, Error> {
        let shared =
            self.trail.iter().zip(names).take_while(|((known, _), name)| known == *name).count();
        self.trail.truncate(shared);
        let mut directory = self.trail.last().map_or(self.root, |&(_, ino)| ino);
        for name in &names[shared..] {
            let found = edit.tree().lookup(directory, name)?;
            directory = match found {
                None => edit.create(directory, name, NewInode::directory(0o755))?.0,
                Some(entry) if entry.kind == Kind::Directory => entry.ino,
                Some(_) => {
                    let why = format!(
                        "lies under {:?}, which is not a directory",
                        String::from_utf8_lossy(name)
                    );
                    return Err(Error::member(&self.current.1, why));
                }
            };
            self.trail.push((name.to_vec(), directory));
        }
        Ok(directory)
    }

    fn place(
        &self,
        edit: &mut Edit,
        parent: Ino,
        name: &[u8],
        member: &Member,
    ) -> Result<Ino, Error> {
        let existing = edit.tree().lookup(parent, name)?;
        let linked = match &member.content {
            Content::HardLink(target) => Some(self.link_target(edit, target, member)?),
            _ => None,
        };
        match existing {
            Some(entry) if linked == Some(entry.ino) => return Ok(entry.ino),
            Some(entry) if entry.kind != Kind::Directory => edit.unlink(parent, name)?,
            Some(entry) if member.content == Content::Directory => {
                return set_mode(edit, entry.ino, member.mode);
            }
            Some(_) => return Err(Error::member(&member.path, "is both a directory and a file")),
            None => {}
        }
        let file = NewInode::file(member.mode);
        Ok(match (&member.content, linked) {
            (_, Some(ino)) => edit.link(ino, parent, name).map(|_| ino)?,
            (Content::Directory, _) => {
                edit.create(parent, name, NewInode::directory(member.mode))?.0
            }
            (Content::Symlink(target), _) => edit.symlink(parent, name, target, file)?.0,
            (&Content::Special(kind, device), _) => {
                edit.create(parent, name, NewInode { kind, device, ..file })?.0
            }
            _ => edit.create(parent, name, file)?.0,
        })
    }

    fn link_target(&self, edit: &Edit, target: &[u8], member: &Member) -> Result<Ino, Error> {
        match edit.tree().resolve(self.root, &components(target, &member.path)?.join(&b'/')) {
            Err(crate::Error::NotFound | crate::Error::NotDirectory) => {
                let why = format!(
                    "is a hard link to {:?}, which is not before it",
                    String::from_utf8_lossy(target)
                );
                Err(Error::member(&member.path, why))
            }
            found => Ok(found?),
        }
    }
}

/// The names in `path`, which `member` gave. A leading `/` means the top of the archive.
fn components<'a>(path: &'a [u8], member: &[u8]) -> Result<Vec<&'a [u8]>, Error> {
    let names: Vec<_> = path::names(path).collect();
    if names.contains(&&b".."[..]) {
        Err(Error::member(member, "climbs out with `..`"))
    } else {
        Ok(names)
    }
}

fn set_mode(edit: &mut Edit, ino: Ino, mode: u16) -> Result<Ino, Error> {
    edit.set(ino, &SetInode { mode: Some(mode), ..Default::default() })?;
    Ok(ino)
}

fn set_time(edit: &mut Edit, ino: Ino, time: Timestamp) -> Result<(), Error> {
    edit.set(ino, &SetInode { atime: Some(time), mtime: Some(time), ..Default::default() })?;
    Ok(())
}
