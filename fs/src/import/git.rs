//! Keeps git, run in what was imported, away from the files of the host.
//!
//! A repository names other places in a few files. One that leads out of the import would let a commit in a fork land
//! on the host, where no rollback reaches it, and would lead nowhere in a guest or on another host.

use std::collections::BTreeSet;

use super::Error;
use crate::{Files, Ino, Kind, Tree, path};

/// More than any of those files has.
const MAX_POINTER_BYTES: usize = 16 << 20;
/// What git writes in its directory, through a symbolic link too.
const WRITTEN: [&str; 7] = ["HEAD", "config", "index", "logs", "objects", "packed-refs", "refs"];

const CLONE: &str = "`git clone` the repository and give the clone, or leave out .git; \
    a linked worktree or a submodule works as a folder, in the place where git made it";
const DISSOCIATE: &str =
    "in that repository run `git repack -a -d`, and then delete objects/info/alternates";

/// Whether [`untie`] needs to know of a member with this name.
pub(super) fn is_landmark(name: &[u8]) -> bool {
    matches!(name, b".git" | b"HEAD")
}

/// Refuses a repository under `top` that needs files outside it, and makes the others forget their work trees out there.
pub(super) fn untie(files: &Files, top: Ino, landmarks: &BTreeSet<Vec<u8>>) -> Result<(), Error> {
    let import = Import { tree: files.tree()?, top };
    for landmark in landmarks {
        let (folder, name) = path::split(landmark);
        let inside = |name: &str| path::join(folder, name.as_bytes());
        if name == b".git" {
            import.check_link(landmark)?;
            let text = import.read(landmark)?;
            check(landmark, folder, git_directory(&text).unwrap_or_default(), CLONE)?;
        } else if import.find(&inside("objects"))?.or(import.find(&inside("commondir"))?).is_some()
        {
            import.check_git_directory(folder)?;
            for config in ["config", "config.worktree"].map(inside) {
                let (rest, worktree) = take_setting(&import.read(&config)?, "worktree");
                if worktree.is_some_and(|worktree| leads_out(folder, &worktree)) {
                    let ino = import.tree.resolve(top, &config)?;
                    files.edit(|edit| edit.truncate(ino, 0))?;
                    files.write(ino, 0, &rest)?;
                }
            }
            // Without this file git ignores the worktree. With it, `git worktree remove` would delete the host's.
            if leads_out(folder, import.read(&inside("gitdir"))?.trim_ascii()) {
                let directory = import.tree.resolve(top, folder)?;
                files.edit(|edit| edit.unlink(directory, b"gitdir"))?;
            }
        }
    }
    Ok(())
}

/// The path in a `.git` that is a file.
pub fn git_directory(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(b"gitdir:").map(<[u8]>::trim_ascii)
}

/// A git configuration without the setting `core.KEY`, and the value that it had.
pub fn take_setting(config: &[u8], key: &str) -> (Vec<u8>, Option<Vec<u8>>) {
    let (mut rest, mut found, mut in_core) = (Vec::new(), None, false);
    for line in config.split_inclusive(|byte| *byte == b'\n') {
        let mut sides = line.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        let (name, value) = (sides.next().unwrap_or_default(), sides.next().unwrap_or_default());
        if name.starts_with(b"[") {
            in_core = name.to_ascii_lowercase().starts_with(b"[core]");
        }
        if in_core && name.eq_ignore_ascii_case(key.as_bytes()) {
            found = Some(unquoted(value));
        } else {
            rest.extend_from_slice(line);
        }
    }
    (rest, found)
}

fn unquoted(text: &[u8]) -> Vec<u8> {
    str::from_utf8(text).ok().and_then(path::unquote).unwrap_or_else(|| text.to_vec())
}

struct Import {
    tree: Tree,
    top: Ino,
}

impl Import {
    fn check_git_directory(&self, folder: &[u8]) -> Result<(), Error> {
        let inside = |name: &str| path::join(folder, name.as_bytes());
        WRITTEN.iter().try_for_each(|name| self.check_link(&inside(name)))?;
        let common = inside("commondir");
        check(&common, folder, self.read(&common)?.trim_ascii(), CLONE)?;
        let alternates = inside("objects/info/alternates");
        for line in self.read(&alternates)?.split(|byte| *byte == b'\n') {
            check(&alternates, &inside("objects"), &unquoted(line), DISSOCIATE)?;
        }
        Ok(())
    }

    fn check_link(&self, at: &[u8]) -> Result<(), Error> {
        match self.find(at)? {
            Some((ino, Kind::Symlink)) => {
                check(at, path::split(at).0, &self.tree.read_link(ino)?, CLONE)
            }
            _ => Ok(()),
        }
    }

    /// Empty if it is no regular file.
    fn read(&self, at: &[u8]) -> Result<Vec<u8>, Error> {
        match self.find(at)? {
            Some((ino, Kind::File)) if self.tree.inode(ino)?.size > MAX_POINTER_BYTES as u64 => {
                Err(Error::member(at, "is too large for that file of git's"))
            }
            Some((ino, Kind::File)) => Ok(self.tree.read(ino, 0, MAX_POINTER_BYTES)?),
            _ => Ok(Vec::new()),
        }
    }

    fn find(&self, at: &[u8]) -> Result<Option<(Ino, Kind)>, Error> {
        match self.tree.resolve(self.top, at) {
            Err(crate::Error::NotFound | crate::Error::NotDirectory) => Ok(None),
            found => Ok(found.and_then(|ino| Ok(Some((ino, self.tree.inode(ino)?.kind))))?),
        }
    }
}

/// The file `at` names `target`, which git looks for from `folder`.
fn check(at: &[u8], folder: &[u8], target: &[u8], hint: &'static str) -> Result<(), Error> {
    if !leads_out(folder, target) {
        return Ok(());
    }
    let [path, target] = [at, target].map(|text| format!("{:.300}", String::from_utf8_lossy(text)));
    Err(Error::TiedToHost { path, target, hint })
}

fn leads_out(folder: &[u8], target: &[u8]) -> bool {
    let step =
        |depth: usize, name: &[u8]| depth.checked_add_signed(if name == b".." { -1 } else { 1 });
    target.starts_with(b"/")
        || path::names(folder).chain(path::names(target)).try_fold(0, step).is_none()
}
