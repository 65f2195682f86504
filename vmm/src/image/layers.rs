//! Stacks archives into one root.
//!
//! The tree is a map in memory, and file contents wait under numbers in a spool. So no name or symlink
//! of an archive ever reaches the host's own path lookup, and owners and devices need no root.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use ramet_fs::Kind;
use ramet_fs::archive::{self, Data, Member, local};
use rustix::fs::{CWD, Mode, mkfifoat};

use super::mend::Attributes;
use super::top::Source;
use crate::error::Doing;
use crate::{Error, Result};

const LINKS_FOLLOWED_MAX: usize = 40;
/// Each directory on a path is a key of the map, so a path costs the square of its length.
const PATH_BYTES_MAX: usize = 4096;

pub struct Layers {
    spool: PathBuf,
    spooled: u64,
    layer: u32,
    /// By path from the root, which is the empty path. A directory sorts just before its contents.
    nodes: BTreeMap<PathBuf, Node>,
}

#[derive(Clone)]
struct Node {
    content: Content,
    attributes: Attributes,
    /// The last layer that put something here or below.
    layer: u32,
}

#[derive(Clone)]
enum Content {
    Directory,
    /// A file of the spool. For a device it is empty.
    Spooled(PathBuf),
    Symlink(PathBuf),
}

/// What an archive is.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// All of an image.
    Whole,
    /// A layer, whose `.wh.` entries delete.
    Layer,
    /// A layer that its digest shows to be whole. Some builders leave out the mark of its end.
    CheckedLayer,
}

impl Layers {
    pub fn new(spool: PathBuf) -> Result<Self> {
        fs::create_dir(&spool).doing("make a temporary folder")?;
        let mut layers = Self { spool, spooled: 0, layer: 0, nodes: BTreeMap::new() };
        layers.nodes.insert(PathBuf::new(), layers.plain_directory());
        Ok(layers)
    }

    /// Adds an archive, and reads it to its end.
    pub fn apply(&mut self, input: impl Read, role: Role) -> Result<()> {
        self.layer += 1;
        let spool = self.spool.clone();
        match archive::read(input, &spool, |member, data| self.add(member, data, role)) {
            Err(Error::Archive(archive::Error::Empty | archive::Error::Unfinished))
                if role == Role::CheckedLayer =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// Makes the folder `top` the root, and drops what is outside it.
    pub fn descend(&mut self, top: &Path) {
        let moved =
            |(path, node): (PathBuf, Node)| Some((path.strip_prefix(top).ok()?.into(), node));
        self.nodes = std::mem::take(&mut self.nodes).into_iter().filter_map(moved).collect();
    }

    /// Builds the tree under `root`, and returns what each path should be in the file system.
    pub fn lay_out(self, root: &Path) -> Result<Vec<(PathBuf, Attributes)>> {
        for (path, node) in &self.nodes {
            let at = root.join(path);
            // Where the true mode lets the owner in, it needs no mending later.
            let permit = |needed: u32| {
                fs::set_permissions(
                    &at,
                    PermissionsExt::from_mode(node.attributes.mode & 0o777 | needed),
                )
            };
            let made = match &node.content {
                Content::Directory => fs::create_dir_all(&at).and_then(|()| permit(0o700)),
                Content::Spooled(spooled) => {
                    fs::hard_link(spooled, &at).and_then(|()| permit(0o400))
                }
                Content::Symlink(target) => symlink(target, &at),
            };
            made.doing(format_args!("unpack {path:?}"))?;
        }
        // mke2fs looks for each file that has a second link in a list of all the others.
        fs::remove_dir_all(&self.spool).doing("remove a temporary folder")?;
        let date = |(path, node): (PathBuf, Node)| {
            local::set_time(&root.join(&path), node.attributes.mtime)
                .doing(format_args!("unpack {path:?}"))?;
            Ok((path, node.attributes))
        };
        self.nodes.into_iter().map(date).collect()
    }

    /// Adds one member.
    pub fn add(&mut self, member: Member, data: Data, role: Role) -> Result<()> {
        let path = self.locate(as_path(&member.path))?;
        let name = path.file_name().unwrap_or_default().as_bytes();
        if let Some(hidden) = name.strip_prefix(b".wh.").filter(|_| role != Role::Whole) {
            let parent = path.parent().unwrap_or(&path);
            self.make_directories(parent)?;
            match hidden {
                b".wh..opq" => self.remove(parent, self.layer),
                b"" | b"." | b".." => {}
                _ => self.remove(&parent.join(as_path(hidden)), self.layer),
            }
            return Ok(());
        }

        let mut attributes = attributes_of(&member)?;
        let content = match &member.content {
            archive::Content::Directory => Content::Directory,
            archive::Content::Symlink(target) => Content::Symlink(as_path(target).into()),
            archive::Content::HardLink(target) => {
                let linked = self.nodes.get(&self.locate(as_path(target))?);
                let linked = linked
                    .filter(|node| !matches!(node.content, Content::Directory))
                    .ok_or_else(|| invalid(&path, "is a link to a file that is not there"))?;
                attributes = linked.attributes.clone();
                linked.content.clone()
            }
            content => Content::Spooled(self.spool(&path, content, data)?),
        };
        if !matches!(content, Content::Directory) {
            if path.parent().is_none() {
                return Err(invalid(Path::new("/"), "is not a directory"));
            }
            self.remove(&path, u32::MAX);
        }
        path.parent().map_or(Ok(()), |parent| self.make_directories(parent))?;
        self.nodes.insert(path, Node { content, attributes, layer: self.layer });
        Ok(())
    }

    fn spool(
        &mut self,
        path: &Path,
        content: &archive::Content,
        mut data: Data,
    ) -> Result<PathBuf> {
        self.spooled += 1;
        let (at, unpack) =
            (self.spool.join(self.spooled.to_string()), format_args!("unpack {path:?}"));
        if matches!(content, archive::Content::Special(Kind::Fifo, _)) {
            return mkfifoat(CWD, &at, Mode::RUSR).doing(unpack).map(|()| at);
        }
        let file = File::create(&at).doing(unpack)?;
        while let Some((offset, bytes)) = data.next_chunk()? {
            file.write_all_at(&bytes, offset).doing(unpack)?;
        }
        if let archive::Content::File { size, .. } = content {
            file.set_len(*size).doing(unpack)?;
        }
        Ok(at)
    }

    /// Where an entry goes: symlinks are followed in all but its last component.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        if path.components().any(|component| component == Component::ParentDir) {
            return Err(invalid(path, "climbs out with `..`"));
        }
        let parent = self.resolve(path.parent().unwrap_or(path))?;
        Ok(path.file_name().map_or_else(|| parent.clone(), |name| parent.join(name)))
    }

    /// Follows symlinks as a chroot would.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut resolved, mut rest, mut followed) = (PathBuf::new(), reversed(path), 0);
        while let Some(name) = rest.pop() {
            match name.as_bytes() {
                b"/" => resolved.clear(),
                b"." => {}
                b".." => drop(resolved.pop()),
                _ => resolved.push(name),
            }
            if resolved.as_os_str().len() > PATH_BYTES_MAX {
                return Err(invalid(path, "is too long a path"));
            }
            if let Some(Node { content: Content::Symlink(target), .. }) = self.nodes.get(&resolved)
            {
                followed += 1;
                if followed > LINKS_FOLLOWED_MAX {
                    return Err(invalid(path, "is a loop of symlinks"));
                }
                resolved.pop();
                rest.extend(reversed(target));
            }
        }
        Ok(resolved)
    }

    fn make_directories(&mut self, path: &Path) -> Result<()> {
        let plain = self.plain_directory();
        for ancestor in path.ancestors() {
            let node = self.nodes.entry(ancestor.to_owned()).or_insert_with(|| plain.clone());
            if !matches!(node.content, Content::Directory) {
                return Err(invalid(ancestor, "is a file, and has entries below it"));
            }
            node.layer = plain.layer;
        }
        Ok(())
    }

    /// Removes `path` and all below it, but for what layer `keep` has put there.
    fn remove(&mut self, path: &Path, keep: u32) {
        let below = self.nodes.range(path.to_owned()..).take_while(|(at, _)| at.starts_with(path));
        let doomed: Vec<_> =
            below.filter(|(_, node)| node.layer != keep).map(|(at, _)| at.clone()).collect();
        doomed.iter().for_each(|at| drop(self.nodes.remove(at)));
    }

    fn plain_directory(&self) -> Node {
        let (mode, mtime) = (libc::S_IFDIR | 0o755, SystemTime::now().into());
        let attributes = Attributes { mode, mtime, ..Attributes::default() };
        Node { content: Content::Directory, attributes, layer: self.layer }
    }
}

impl Source for Layers {
    fn folders(&self, at: &Path) -> Vec<OsString> {
        let below = self.nodes.range(at.to_owned()..).take_while(|(path, _)| path.starts_with(at));
        let folders = below.filter(|(path, node)| {
            path.parent() == Some(at) && matches!(node.content, Content::Directory)
        });
        folders.filter_map(|(path, _)| path.file_name().map(OsString::from)).collect()
    }

    fn has(&self, at: &Path) -> bool {
        self.nodes.contains_key(at)
    }

    fn open(&self, at: &Path) -> Option<File> {
        let Node { content, attributes, .. } = self.nodes.get(&self.resolve(at).ok()?)?;
        match content {
            Content::Spooled(spooled) if attributes.mode & libc::S_IFMT == libc::S_IFREG => {
                File::open(spooled).ok()
            }
            _ => None,
        }
    }
}

fn attributes_of(member: &Member) -> Result<Attributes> {
    let (kind, mode, device) = match member.content {
        archive::Content::Directory => (Kind::Directory, member.mode, 0),
        archive::Content::Symlink(_) => (Kind::Symlink, 0o777, 0),
        archive::Content::Special(kind, device) => (kind, member.mode, device),
        _ => (Kind::File, member.mode, 0),
    };
    let id = |id: u64| match u32::try_from(id) {
        // To chown this means "as it is", so tar leaves such a file root's.
        Ok(u32::MAX) => Ok(0),
        id => id.map_err(|_| invalid(as_path(&member.path), "has too large an owner")),
    };
    Ok(Attributes {
        mode: (kind as u32) << 12 | u32::from(mode),
        uid: id(member.uid)?,
        gid: id(member.gid)?,
        mtime: member.mtime,
        device,
        xattrs: member.xattrs.clone(),
    })
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn invalid(path: &Path, why: &str) -> Error {
    archive::Error::member(path.as_os_str().as_bytes(), why).into()
}
