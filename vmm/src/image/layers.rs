//! Stacks tar archives into one root.
//!
//! The tree is a map in memory, and file contents wait under numbers in a spool. So no name or symlink
//! of an archive ever reaches the host's own path lookup, and owners and devices need no root.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use super::ext4::Attributes;
use crate::compression::decompress;
use crate::error::{Doing, printable};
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
    File(PathBuf),
    Symlink(PathBuf),
    Special,
}

impl Layers {
    pub fn new(spool: PathBuf) -> Result<Self> {
        fs::create_dir(&spool).doing("make a temporary folder")?;
        let mut layers = Self { spool, spooled: 0, layer: 0, nodes: BTreeMap::new() };
        layers.nodes.insert(PathBuf::new(), layers.plain_directory());
        Ok(layers)
    }

    /// Adds an archive, packed or not, and reads it to its end. With `whiteouts`, `.wh.` entries delete.
    pub fn apply(&mut self, archive: impl Read, whiteouts: bool) -> Result<()> {
        self.layer += 1;
        let unpack = || {
            let mut archive =
                tar::Archive::new(decompress(BufReader::with_capacity(1 << 16, archive))?);
            archive.entries()?.try_for_each(|entry| self.add(&mut entry?, whiteouts))?;
            io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
        };
        unpack().map_err(|error| {
            Error::Image(format!(
                "the archive cannot be unpacked: {:.200}",
                printable(error.to_string().as_bytes())
            ))
        })
    }

    /// Opens a file of the tree.
    pub fn open(&self, path: &str) -> Option<File> {
        match &self.nodes.get(&self.resolve(Path::new(path)).ok()?)?.content {
            Content::File(spooled) => File::open(spooled).ok(),
            _ => None,
        }
    }

    /// Builds the tree under `root`, and returns what each path should be in the file system.
    pub fn lay_out(self, root: &Path) -> Result<Vec<(PathBuf, Attributes)>> {
        let lay = |(path, node): (PathBuf, Node)| {
            let at = root.join(&path);
            // Where the true mode lets the owner in, it needs no mending later.
            let permit = |needed: u32| {
                fs::set_permissions(
                    &at,
                    PermissionsExt::from_mode(node.attributes.mode & 0o777 | needed),
                )
            };
            let made = match &node.content {
                Content::Directory => fs::create_dir_all(&at).and_then(|()| permit(0o700)),
                Content::File(spooled) => fs::hard_link(spooled, &at).and_then(|()| permit(0o400)),
                Content::Symlink(target) => symlink(target, &at),
                Content::Special => File::create(&at).map(drop),
            };
            made.doing(format_args!("unpack {}", path.display())).map(|()| (path, node.attributes))
        };
        self.nodes.into_iter().map(lay).collect()
    }

    fn add(&mut self, entry: &mut tar::Entry<impl Read>, whiteouts: bool) -> io::Result<()> {
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let path = self.locate(&entry.path()?)?;
        let name = path.file_name().unwrap_or_default().as_bytes();
        if let Some(hidden) = name.strip_prefix(b".wh.").filter(|_| whiteouts) {
            let parent = path.parent().unwrap_or(&path);
            self.make_directories(parent)?;
            match hidden {
                b".wh..opq" => self.remove(parent, self.layer),
                b"" | b"." | b".." => {}
                _ => self.remove(&parent.join(std::ffi::OsStr::from_bytes(hidden)), self.layer),
            }
            return Ok(());
        }

        let mut attributes = attributes_of(entry)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let content = match kind {
            EntryType::Directory => Content::Directory,
            EntryType::Symlink => Content::Symlink(target),
            EntryType::Char | EntryType::Block | EntryType::Fifo => Content::Special,
            EntryType::Link => {
                let linked = self
                    .nodes
                    .get(&self.locate(&target)?)
                    .filter(|node| !matches!(node.content, Content::Directory));
                let linked = linked
                    .ok_or_else(|| invalid(&path, "is a link to a file that is not there"))?;
                attributes = linked.attributes.clone();
                linked.content.clone()
            }
            _ => Content::File(self.spool(entry, attributes.mtime)?),
        };
        if !matches!(content, Content::Directory) {
            self.remove(&path, u32::MAX);
        }
        match path.parent() {
            Some(parent) => self.make_directories(parent)?,
            None if kind != EntryType::Directory => {
                return Err(invalid(Path::new("/"), "is not a directory"));
            }
            None => {}
        }
        self.nodes.insert(path, Node { content, attributes, layer: self.layer });
        Ok(())
    }

    fn spool(&mut self, entry: &mut tar::Entry<impl Read>, mtime: u64) -> io::Result<PathBuf> {
        self.spooled += 1;
        let path = self.spool.join(self.spooled.to_string());
        let mut file = File::create(&path)?;
        if io::copy(entry, &mut file)? != entry.size() {
            return Err(invalid(&entry.path()?, "is cut short"));
        }
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(mtime))?;
        Ok(path)
    }

    /// Where an entry goes: symlinks are followed in all but its last component.
    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        if path.components().any(|component| component == Component::ParentDir) {
            return Err(invalid(path, "climbs out with `..`"));
        }
        let parent = self.resolve(path.parent().unwrap_or(path))?;
        Ok(path.file_name().map_or_else(|| parent.clone(), |name| parent.join(name)))
    }

    /// Follows symlinks as a chroot would.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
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

    fn make_directories(&mut self, path: &Path) -> io::Result<()> {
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
        let attributes = Attributes { mode: libc::S_IFDIR | 0o755, ..Attributes::default() };
        Node { content: Content::Directory, attributes, layer: self.layer }
    }
}

fn attributes_of(entry: &mut tar::Entry<impl Read>) -> io::Result<Attributes> {
    let extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    let xattr = |pax: tar::PaxExtension| {
        Some((pax.key().ok()?.strip_prefix("SCHILY.xattr.")?.into(), pax.value_bytes().into()))
    };
    let xattrs = extensions.filter_map(xattr).collect();
    let header = entry.header();
    let kind = match header.entry_type() {
        EntryType::Directory => libc::S_IFDIR,
        EntryType::Symlink => libc::S_IFLNK,
        EntryType::Char => libc::S_IFCHR,
        EntryType::Block => libc::S_IFBLK,
        EntryType::Fifo => libc::S_IFIFO,
        _ => libc::S_IFREG,
    };
    // Archivers leave blank the fields that they have no use for.
    let number = |field: io::Result<Option<u32>>| field.ok().flatten().unwrap_or(0);
    Ok(Attributes {
        mode: kind | if kind == libc::S_IFLNK { 0o777 } else { header.mode()? & 0o7777 },
        uid: header.uid().unwrap_or(0),
        gid: header.gid().unwrap_or(0),
        mtime: header.mtime().unwrap_or(0).min(i32::MAX as u64),
        device: (number(header.device_major()), number(header.device_minor())),
        xattrs,
    })
}

fn invalid(path: &Path, why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{:.150} {why}", path.to_string_lossy()))
}
