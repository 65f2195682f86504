//! Does operations on the real store.

use std::rc::Rc;
use std::sync::Arc;

use ramet_fs::{
    Edit, Error, Ino, NewBranches, NewCheckpoint, NewInode, Result, SetInode, Staged, Tree,
    Workspaces,
};
use ramet_store::Volume;

use crate::model::{self, FIRST_MODE, State};
use crate::op::{Change, Chore, Op};

const MAX_PINS: usize = 3;

/// A tree that a slow reader holds, and what it must read for as long as it does.
pub(crate) struct Pin {
    pub volume: &'static str,
    pub real: Tree,
    pub expected: Rc<model::Tree>,
}

/// A file that a slow upload fills.
pub(crate) struct Upload {
    pub volume: &'static str,
    pub branch: String,
    pub data: Vec<u8>,
    /// Its branch has been rolled back, which may have ended it.
    pub may_be_stale: bool,
    staged: Staged,
}

/// All that a crash takes away.
pub(crate) struct Process {
    pub upload: Option<Upload>,
    pub pins: Vec<Pin>,
    pub workspaces: Arc<Workspaces>,
}

fn do_chore(volume: &Volume, chore: Chore) -> Result<()> {
    Ok(match chore {
        Chore::Sync => volume.sync(),
        Chore::Attest => volume.attest(),
        Chore::Rest => {
            volume.rest();
            Ok(())
        }
        Chore::Flush => volume.flush(),
        Chore::Collect => volume.collect().map(drop),
    }?)
}

fn find(tree: &Tree, path: &str) -> Result<Ino> {
    tree.resolve(Ino::ROOT, path.as_bytes())
}

/// The directory that holds a path, and the name in it.
fn place<'a>(edit: &Edit, path: &'a str) -> Result<(Ino, &'a [u8])> {
    let (parent, name) = path.rsplit_once('/').ok_or(Error::NotFound)?;
    Ok((find(&edit.tree(), parent)?, name.as_bytes()))
}

impl Process {
    pub fn new(workspaces: Arc<Workspaces>) -> Self {
        Self { upload: None, pins: Vec::new(), workspaces }
    }

    /// Returns the name of the automatic checkpoint that keeps a replaced tree, if there is one.
    pub fn perform(
        &mut self,
        name: &'static str,
        op: &Op,
        before: &State,
    ) -> Result<Option<String>> {
        let workspaces = self.workspaces.clone();
        let files = |reference: &str| workspaces.files(name, reference);
        let volume = || workspaces.store().volume(name);
        match op {
            Op::CreateVolume => drop(workspaces.create_volume(name)?),
            Op::DeleteVolume => {
                self.pins.retain(|pin| pin.volume != name);
                self.upload.take_if(|upload| upload.volume == name);
                workspaces.delete_volume(name)?;
            }
            Op::Edit { branch, changes, midway, commits } => {
                let files = files(branch)?;
                let make = |edit: &mut Edit| {
                    changes.iter().try_for_each(|change| self.change(edit, change))?;
                    midway.map_or(Ok(()), |chore| do_chore(files.volume(), chore))?;
                    if *commits { Ok(()) } else { Err(Error::Invalid("given up")) }
                };
                let frees = changes.iter().all(Change::frees);
                if frees { files.edit_freeing(make) } else { files.edit(make) }?;
                if changes.iter().any(|change| matches!(change, Change::Publish { .. })) {
                    self.upload = None;
                }
            }
            Op::Checkpoint { branch, name } => {
                let new = NewCheckpoint { name: Some(name.clone()), ..NewCheckpoint::default() };
                workspaces.checkpoint(&files(branch)?, &new)?;
            }
            Op::Fork { from, names } => {
                let new = NewBranches { names: names.clone(), ..NewBranches::default() };
                workspaces.branch(&files(from)?, &new)?;
            }
            Op::Rollback { branch, to } => {
                if let Some(upload) = &mut self.upload {
                    upload.may_be_stale |= upload.volume == name && upload.branch == *branch;
                }
                return Ok(Some(workspaces.rollback(&files(branch)?, to.as_deref())?.undo.name));
            }
            Op::Promote { source, target, rules, .. } => {
                if let Some(upload) = self.upload.as_mut().filter(|_| rules.replace) {
                    upload.may_be_stale |= upload.volume == name && upload.branch == *target;
                }
                let done = workspaces.promote(&files(source)?, &files(target)?, &rules.real()?)?;
                return match done.conflicts[..] {
                    [] => Ok(done.undo.map(|undo| undo.name)),
                    _ => Err(Error::Invalid("a conflict")),
                };
            }
            Op::DeleteRefs { names } => {
                self.upload
                    .take_if(|upload| upload.volume == name && names.contains(&upload.branch));
                workspaces.delete_refs(&volume()?, names)?;
            }
            Op::Chore(chore) => do_chore(&*volume()?, *chore)?,
            Op::Gc { drop_automatic } => {
                workspaces.collect(&volume()?, *drop_automatic).map(drop)?
            }
            Op::Quota(quota) => volume()?.set_quota(*quota)?,
            Op::Stage { branch, data } => {
                let mut upload = match self.upload.take() {
                    Some(upload)
                        if upload.volume == name
                            && upload.branch == *branch
                            && !upload.may_be_stale =>
                    {
                        upload
                    }
                    _ => Upload {
                        staged: files(branch)?.stage(NewInode::file(FIRST_MODE))?,
                        volume: name,
                        branch: branch.clone(),
                        data: Vec::new(),
                        may_be_stale: false,
                    },
                };
                upload.staged.append(data)?;
                upload.data.extend_from_slice(data);
                self.upload = Some(upload);
            }
            Op::Pin { name: reference } => {
                let real = files(reference)?.tree()?;
                let expected = before.refs.get(reference).ok_or(Error::NotFound)?.tree.clone();
                self.pins.insert(0, Pin { volume: name, real, expected });
                self.pins.truncate(MAX_PINS);
            }
        }
        Ok(None)
    }

    fn change(&self, edit: &mut Edit, change: &Change) -> Result<()> {
        match change {
            Change::Create { path, kind } => {
                let (directory, name) = place(edit, path)?;
                edit.create(directory, name, NewInode { kind: *kind, ..NewInode::file(FIRST_MODE) })
                    .map(drop)
            }
            Change::Symlink { path, target } => {
                let (directory, name) = place(edit, path)?;
                edit.symlink(directory, name, target, NewInode::file(FIRST_MODE)).map(drop)
            }
            Change::Link { from, to } => {
                let (directory, name) = place(edit, to)?;
                edit.link(find(&edit.tree(), from)?, directory, name).map(drop)
            }
            Change::Remove { path, is_directory } => {
                let (directory, name) = place(edit, path)?;
                if *is_directory {
                    edit.remove_dir(directory, name)
                } else {
                    edit.unlink(directory, name)
                }
            }
            Change::Rename { from, to, how } => {
                let ((from, name), (to, new_name)) = (place(edit, from)?, place(edit, to)?);
                edit.rename(from, name, to, new_name, *how)
            }
            Change::Write { path, offset, data } => {
                edit.write(find(&edit.tree(), path)?, *offset as u64, data)
            }
            Change::Truncate { path, size } => {
                edit.truncate(find(&edit.tree(), path)?, *size as u64)
            }
            Change::Punch { path, offset, len } => {
                edit.punch(find(&edit.tree(), path)?, *offset as u64, *len as u64)
            }
            Change::Copy { pin, from, start, data, path, offset } => {
                let (source, range) =
                    (&self.pins[*pin].real, *start as u64..(start + data.len()) as u64);
                let (from, to) = (find(source, from)?, find(&edit.tree(), path)?);
                edit.copy(source, from, range, to, *offset as u64).map(drop)
            }
            Change::Publish { path, .. } => {
                let (directory, name) = place(edit, path)?;
                edit.replace(
                    self.upload.as_ref().ok_or(Error::Stale)?.staged.ino(),
                    directory,
                    name,
                )
                .map(drop)
            }
            Change::Chmod { path, mode } => {
                let set = SetInode { mode: Some(*mode), ..SetInode::default() };
                edit.set(find(&edit.tree(), path)?, &set).map(drop)
            }
            Change::Xattr { path, name, value } => {
                let ino = find(&edit.tree(), path)?;
                match value {
                    Some(value) => edit.set_xattr(ino, name.as_bytes(), value),
                    None => edit.remove_xattr(ino, name.as_bytes()),
                }
            }
        }
    }
}
