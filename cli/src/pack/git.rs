//! What a linked worktree or a submodule's checkout needs to stand alone in a volume.
//!
//! Its `.git` is a file that names a directory elsewhere. That directory is used only if it names the checkout in
//! turn, so a folder from a stranger cannot draw in another repository of the host. The daemon refuses what is left.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ramet_fs::import::git::{git_directory, take_setting};

use crate::output::warn;

/// What all worktrees of a repository share, by gitrepository-layout(5), and the objects of git-lfs.
const SHARED: [&str; 12] = [
    "branches",
    "common",
    "config",
    "hooks",
    "info",
    "lfs",
    "logs",
    "objects",
    "packed-refs",
    "refs",
    "rr-cache",
    "shallow",
];
/// What in those is the main worktree's own.
const UNSHARED: [&str; 8] = [
    "info/sparse-checkout",
    "logs/HEAD",
    "logs/refs/bisect",
    "logs/refs/rewritten",
    "logs/refs/worktree",
    "refs/bisect",
    "refs/rewritten",
    "refs/worktree",
];
/// What ties a git directory to others. Each submodule that is checked out gets its own.
const TIES: [&str; 5] = ["commondir", "gitdir", "locked", "modules", "worktrees"];

/// What is packed after the folder, and so replaces what that had. `to` is where it would be in the folder.
pub enum Addition {
    Copy { from: PathBuf, to: PathBuf, except: Vec<PathBuf> },
    Text { to: PathBuf, text: Vec<u8> },
}

/// For the `.git` at `entry`, somewhere under `root`. Both paths are canonical.
pub fn additions(root: &Path, entry: &Path) -> Option<Vec<Addition>> {
    let checkout = entry.parent()?;
    let pointer = entry.symlink_metadata().ok()?.is_file().then(|| fs::read(entry).ok())??;
    let named = git_directory(&pointer)?;
    let own = follow(checkout, named)?;
    let read = |name: &str| follow(&own, fs::read(own.join(name)).ok()?.trim_ascii());
    let common = read("commondir");
    let is_mutual = match &common {
        Some(common) => read("gitdir")? == entry && own.starts_with(common),
        None => {
            follow(&own, &take_setting(&fs::read(own.join("config")).ok()?, "worktree").1?)?
                == checkout
        }
    };
    if !is_mutual {
        return None;
    }
    if !common.as_ref().unwrap_or(&own).starts_with(root) {
        return embed(entry, &own, common.as_deref());
    }
    let mut additions = Vec::new();
    let line = |prefix: &str, path: PathBuf| {
        [prefix.as_bytes(), &path.into_os_string().into_vec(), b"\n"].concat()
    };
    let mut write = |to: PathBuf, text| additions.push(Addition::Text { to, text });
    if named.starts_with(b"/") {
        write(entry.into(), line("gitdir: ", relative(checkout, &own)));
        if common.is_some() {
            write(own.join("gitdir"), line("", relative(&own, entry)));
            write(
                own.join("locked"),
                b"its path is relative, so a git before 2.48 would prune it\n".into(),
            );
        }
    }
    Some(additions)
}

/// Puts a repository of its own in place of the file `entry`.
fn embed(entry: &Path, own: &Path, common: Option<&Path>) -> Option<Vec<Addition>> {
    let within =
        |folder: &Path, names: &[&str]| names.iter().map(|name| folder.join(name)).collect();
    let mut additions =
        vec![Addition::Copy { from: own.into(), to: entry.into(), except: within(own, &TIES) }];
    if let Some(common) = common {
        // Two stacks of these tables cannot be joined by copying files.
        if common.join("reftable").exists() {
            return None;
        }
        for name in SHARED.into_iter().filter(|name| common.join(name).exists()) {
            let (from, to, except) =
                (common.join(name), entry.join(name), within(common, &UNSHARED));
            additions.push(Addition::Copy { from, to, except });
        }
    }
    let repository = common.unwrap_or(own);
    let config = fs::read(repository.join("config")).ok()?;
    let text = take_setting(&take_setting(&config, "worktree").0, "bare").0;
    additions.push(Addition::Text { to: entry.join("config"), text });
    let (entry, repository) = (entry.display(), repository.display());
    warn(format_args!("{entry} is packed as a copy of its repository, {repository}"));
    Some(additions)
}

fn follow(folder: &Path, path: &[u8]) -> Option<PathBuf> {
    folder.join(OsStr::from_bytes(path)).canonicalize().ok()
}

/// The path from the folder `from` to `to`.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| OsStr::new("..")).chain(to.iter().skip(shared)).collect()
}
