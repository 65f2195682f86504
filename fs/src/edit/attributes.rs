//! Changing an inode's attributes, plain and extended.

use super::Edit;
use crate::keys::{Key, Part};
use crate::{Error, Ino, Inode, MAX_NAME_BYTES, MAX_XATTR_BYTES, Result, SetInode};

const CAPABILITY_XATTR: &[u8] = b"security.capability";

impl Edit<'_> {
    /// Changes the attributes that `set` gives.
    pub fn set(&mut self, ino: Ino, set: &SetInode) -> Result<Inode> {
        let old = self.tree().inode(ino)?;
        let mut inode = Inode {
            mode: set.mode.unwrap_or(old.mode) & 0o7777,
            uid: set.uid.unwrap_or(old.uid),
            gid: set.gid.unwrap_or(old.gid),
            atime: set.atime.unwrap_or(old.atime),
            mtime: set.mtime.unwrap_or(old.mtime),
            implicit: set.implicit.unwrap_or(old.implicit),
            ..old
        };
        self.update_inode(ino, &mut inode)?;
        Ok(inode)
    }

    /// Takes away what a change of content or owner must not keep: file capabilities and, if
    /// asked, setuid and (on an executable) setgid. Returns whether the mode changed.
    pub fn drop_privileges(&mut self, ino: Ino, setuid_too: bool) -> Result<bool> {
        if self.tree().xattr(ino, CAPABILITY_XATTR)?.is_some() {
            self.remove_xattr(ino, CAPABILITY_XATTR)?;
        }
        if !setuid_too {
            return Ok(false);
        }
        let old = self.tree().inode(ino)?.mode;
        let mode = old & !if old & 0o010 == 0 { 0o4000 } else { 0o6000 };
        if mode != old {
            self.set(ino, &SetInode { mode: Some(mode), ..SetInode::default() })?;
        }
        Ok(mode != old)
    }

    /// Sets an extended attribute.
    pub fn set_xattr(&mut self, ino: Ino, name: &[u8], value: &[u8]) -> Result<()> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(&0) {
            return Err(Error::Invalid(
                "an extended attribute's name has 1 to 255 bytes, and no NUL",
            ));
        }
        let mut inode = self.tree().inode(ino)?;
        // The kernel could not list more names than this.
        let others = self.tree().xattr_names(ino)?.into_iter().filter(|other| other != name);
        let listed = others.map(|other| other.len() + 1).sum::<usize>() + name.len() + 1;
        if value.len().max(listed) > MAX_XATTR_BYTES {
            return Err(Error::AttributeTooLarge);
        }
        self.transaction.put(&Key::new(ino, Part::Xattr).bytes(name), value)?;
        self.update_inode(ino, &mut inode)
    }

    /// Removes an extended attribute.
    pub fn remove_xattr(&mut self, ino: Ino, name: &[u8]) -> Result<()> {
        let mut inode = self.tree().inode(ino)?;
        self.tree().xattr(ino, name)?.ok_or(Error::NoAttribute)?;
        self.transaction.delete(&Key::new(ino, Part::Xattr).bytes(name))?;
        self.update_inode(ino, &mut inode)
    }

    /// Stores or clears what the bucket view keeps with an inode. No mount sees it.
    pub fn set_object_metadata(&mut self, ino: Ino, metadata: Option<&[u8]>) -> Result<()> {
        self.tree().inode(ino)?;
        self.set_value(&Key::new(ino, Part::Object), metadata)
    }
}
