//! The requests that find, list, make and remove names.

use fuser::{FileAttr, Owner, RenameFlags};
use ramet_store::Intent;
use ramet_store::waiting::Interrupt;

use super::adapter::Adapter;
use crate::view::{Found, Node, NodeId};
use crate::{Edit, Error, Files, Ino, Inode, Kind, NewInode, Rename, Result};

/// Takes an entry of a listing (node, cookie, name, attributes), unless the reply is full.
pub(super) type Add<'a> = &'a mut dyn FnMut(NodeId, u64, &[u8], &FileAttr) -> bool;

/// Lists a name without giving the kernel a node for it: it refuses the root's id as a child's and
/// keeps the name. Zero would say the same, but fuser sends it as `d_ino` too, which libc skips.
const NO_NODE: NodeId = NodeId::ROOT;

impl Adapter {
    pub fn find(&self, parent: NodeId, name: &[u8]) -> Result<Option<FileAttr>> {
        if self.view.is_listing(parent) {
            return self.find_in_listing(parent, name).map(Some);
        }
        let parent = self.view.node(parent)?;
        if self.is_own_kernel && matches!(name, b"." | b"..") {
            return self.find_by_handle(&parent, name == b"..").map(Some);
        }
        parent.check()?;
        let found = self.view.hold(&parent.files, |tree| {
            let entry = tree.lookup(parent.ino, name)?;
            entry.map(|entry| Ok((entry.ino, tree.inode(entry.ino)?))).transpose()
        })?;
        Ok(found.map(|found| self.describe(&found)))
    }

    /// For `open_by_handle_at`: a file that the kernel may have forgotten, or the directory above it.
    fn find_by_handle(&self, Node { id, files, ino }: &Node, is_above: bool) -> Result<FileAttr> {
        self.view.with_viewer(files, |viewer| {
            let tree = files.tree()?;
            let kind = tree.find_inode(*ino)?.ok_or(Error::Stale)?.kind;
            if viewer.id_for(files, *ino, kind) != *id {
                return Err(Error::Stale);
            }
            let ino = if is_above { tree.parent(*ino)?.ok_or(Error::Stale)?.0 } else { *ino };
            let inode = tree.inode(ino)?;
            Ok(self.describe(&Found { id: viewer.hold(files, ino, inode.kind), inode }))
        })
    }

    /// A name that is missing here is an error, which the kernel does not cache.
    fn find_in_listing(&self, listing: NodeId, name: &[u8]) -> Result<FileAttr> {
        let (store, name) =
            (self.workspaces.store(), str::from_utf8(name).map_err(|_| Error::NotFound)?);
        let Some(volume) = self.view.volume_of(listing) else {
            return Ok(self.identity.listing(self.view.hold_volume(store.volume(name)?.id())));
        };
        let (files, root) =
            (self.workspaces.files_of(store.volume_by_id(volume)?.get(name)?), self.view.root);
        let found = self.view.hold(&files, |tree| Ok(Some((root, tree.inode(root)?))))?;
        Ok(self.describe(&found.ok_or(Error::NotFound)?))
    }

    fn describe(&self, found: &Found) -> FileAttr {
        self.identity.attributes(found.id, &found.inode)
    }

    /// Lists a directory past `cookie`. The kernel holds each entry that is added.
    pub fn list(&self, id: NodeId, cookie: u64, add: Add) -> Result<()> {
        if self.view.is_listing(id) {
            return self.list_listing(id, cookie, add);
        }
        let Node { files, ino, .. } = &self.view.node(id)?;
        self.view.with_viewer(files, |viewer| {
            let tree = files.tree()?;
            viewer.check(files, *ino, id)?;
            let parent = || Ok::<_, Error>(tree.parent(*ino)?.filter(|_| *ino != self.view.root));
            if cookie < 2 {
                let parent = parent()?
                    .map_or(id, |(parent, _)| viewer.id_for(files, parent, Kind::Directory));
                if self.add_dots(id, parent, cookie, add) {
                    return Ok(());
                }
            }
            for (index, entry) in tree.entries_after(*ino, cookie).enumerate() {
                let (entry, inode) = match entry
                    .and_then(|entry| tree.inode(entry.ino).map(|inode| (entry, inode)))
                {
                    Ok(found) => found,
                    // The kernel must get the entries that were added; it meets the error next time.
                    Err(_) if index > 0 || cookie < 2 => break,
                    Err(error) => return Err(error),
                };
                let child = viewer.id_for(files, entry.ino, inode.kind);
                if add(child, entry.cookie, &entry.name, &self.identity.attributes(child, &inode)) {
                    break;
                }
                viewer.hold(files, entry.ino, inode.kind);
            }
            Ok(())
        })
    }

    /// Returns whether the reply is full.
    fn add_dots(&self, id: NodeId, parent: NodeId, cookie: u64, add: Add) -> bool {
        let dots = [(id, 1, "."), (parent, 2, "..")].into_iter();
        dots.filter(|dot| dot.1 > cookie)
            .any(|(id, cookie, name)| add(id, cookie, name.as_bytes(), &self.identity.listing(id)))
    }

    /// Gives no attributes, so that listing refs opens none of them.
    fn list_listing(&self, id: NodeId, cookie: u64, add: Add) -> Result<()> {
        let store = self.workspaces.store();
        let names: Vec<(u64, String)> = match self.view.volume_of(id) {
            Some(volume) => store
                .volume_by_id(volume)?
                .refs()
                .into_iter()
                .map(|info| (info.id.0, info.name))
                .collect(),
            None => (0..).zip(store.volumes().into_iter().map(|(_, name)| name)).collect(),
        };
        if !self.add_dots(id, NodeId::ROOT, cookie, add) {
            let mut rest = names
                .iter()
                .map(|(place, name)| (place + 3, name))
                .filter(|(place, _)| *place > cookie);
            rest.any(|(place, name)| {
                add(NodeId(place), place, name.as_bytes(), &self.identity.listing(NO_NODE))
            });
        }
        Ok(())
    }

    /// Runs an edit that yields an inode, which the kernel then holds.
    pub fn make(
        &self,
        parent: NodeId,
        make: impl FnOnce(&mut Edit, &Node) -> Result<(Ino, Inode)>,
    ) -> Result<FileAttr> {
        let mut held = None;
        let made = self.edit(parent, Intent::Grow, |edit, parent| {
            let (ino, inode) = make(edit, parent)?;
            let id = self.view.with_viewer(&parent.files, |viewer| {
                Ok(viewer.hold(&parent.files, ino, inode.kind))
            })?;
            held = Some(id);
            Ok(self.describe(&Found { id, inode }))
        });
        if let (Err(_), Some(id)) = (&made, held) {
            // This must not fail for a lock that is taken.
            Interrupt::default().during(|| self.view.forget(id, 1))?;
        }
        made
    }

    /// Takes the kernel's holds off `nodes`. After a failure it can go on with what is left of both arguments.
    pub fn let_go(
        &self,
        nodes: &mut Vec<(NodeId, u64)>,
        unheld: &mut Option<(Files, Ino)>,
    ) -> Result<()> {
        loop {
            if let Some((files, ino)) = unheld {
                files.release_unless_waiting(*ino)?;
                *unheld = None;
            }
            let Some(&(id, count)) = nodes.last() else { return Ok(()) };
            *unheld = self.view.forget(id, count)?;
            nodes.pop();
        }
    }

    pub fn make_named(
        &self,
        parent: NodeId,
        name: &[u8],
        new: Result<NewInode>,
    ) -> Result<FileAttr> {
        self.make(parent, |edit, parent| edit.create(parent.ino, name, new?))
    }

    /// Creates a file for `open`. If another view has just taken the name, and the caller would
    /// accept that, ESTALE has the kernel look the name up again and open what is there.
    pub fn create_file(
        &self,
        parent: NodeId,
        name: &[u8],
        new: Result<NewInode>,
        flags: i32,
    ) -> Result<FileAttr> {
        match self.make_named(parent, name, new) {
            Err(Error::Exists) if flags & libc::O_EXCL == 0 => Err(Error::Stale),
            result => result,
        }
    }

    pub fn make_link(&self, id: NodeId, parent: NodeId, name: &[u8]) -> Result<FileAttr> {
        self.make(parent, |edit, parent| {
            let ino = self.beside(parent, id)?;
            Ok((ino, edit.link(ino, parent.ino, name)?))
        })
    }

    pub fn move_name(
        &self,
        from: NodeId,
        name: &[u8],
        to: NodeId,
        new_name: &[u8],
        flags: RenameFlags,
        whiteout: Option<Owner>,
    ) -> Result<()> {
        let flags = flags - RenameFlags::RENAME_WHITEOUT;
        let how = match flags {
            RenameFlags::RENAME_NOREPLACE => Rename::NoReplace,
            RenameFlags::RENAME_EXCHANGE => Rename::Exchange,
            _ if flags.is_empty() => Rename::Replace,
            _ => return Err(Error::Invalid("an unknown flag of rename")),
        };
        self.edit(from, Intent::Grow, |edit, from| {
            edit.rename(from.ino, name, self.beside(from, to)?, new_name, how)?;
            let Some(owner) = whiteout else { return Ok(()) };
            edit.create(from.ino, name, self.identity.new_inode(libc::S_IFCHR, 0, owner)?).map(drop)
        })
    }

    /// The inode of a second node in a request, which must be in the same ref as the first.
    fn beside(&self, first: &Node, id: NodeId) -> Result<Ino> {
        let second = self.view.node(id)?;
        if !second.files.is(&first.files) {
            return Err(Error::CrossRef);
        }
        second.check().map(|()| second.ino)
    }
}
