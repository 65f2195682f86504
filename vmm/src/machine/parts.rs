//! A machine as files under the tree's second root. None of them names anything of a host.
//!
//! | File | What |
//! |---|---|
//! | `config` | [`Config`], as JSON |
//! | `disk` | the root disk |
//! | `kernel`, `modules` | what it boots |
//! | `memory` | guest memory as of the last save. It means something only beside `state` |
//! | `state` | [`Saved`]: the machine is suspended |

use std::collections::BTreeMap;
use std::io::Read;

use ramet_fs::disk::{ROOT_DISK, RootDisk, sparse};
use ramet_fs::{Edit, Files, Ino, NewInode, Rename, Staged, Tree};
use ramet_store::codec::{Reader, Writer};
use ramet_store::waiting::without_waiting;
use serde::{Deserialize, Serialize};

use super::{Change, Config, address, require_branch};
use crate::hypervisor::{Hardware, Identity};
use crate::wire::Account;
use crate::wire::JobInfo;
use crate::{Error, Result};

const CONFIG: &[u8] = b"config";
pub const KERNEL: &[u8] = b"kernel";
pub const MODULES: &[u8] = b"modules";
pub const MEMORY: &[u8] = b"memory";
const STATE: &[u8] = ramet_fs::SAVED_STATE[0];
/// The state, while a checkpoint is taken without it.
const STATE_ASIDE: &[u8] = ramet_fs::SAVED_STATE[1];

pub const PAGE_BYTES: usize = 4096;

/// All that a paused guest is, but for its memory and its disk.
pub struct Saved {
    pub identity: Identity,
    /// What it runs on; `None` if the machine's settings say so.
    pub hardware: Option<Hardware>,
    pub protocol: u8,
    pub devices: Vec<u8>,
    pub views: Views,
    /// Its last jobs, each encoded, so that they can be listed without waking it.
    pub jobs: Vec<Vec<u8>>,
}

/// What the guest's kernel knows of each mount, by its directory.
pub type Views = BTreeMap<String, SavedView>;

pub struct SavedView {
    /// The files that the kernel holds, and a digest of them as it last heard of them.
    pub nodes: Vec<u8>,
    pub fingerprint: u128,
}

/// The part of [`Saved`] that is JSON.
#[derive(Deserialize, Serialize)]
struct Origin {
    #[serde(flatten)]
    identity: Identity,
    hardware: Option<Hardware>,
    #[serde(default)]
    jobs: Vec<Vec<u8>>,
}

impl Saved {
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.u8(self.protocol);
        let origin = Origin {
            identity: self.identity.clone(),
            hardware: self.hardware,
            jobs: self.jobs.clone(),
        };
        out.bytes(&serde_json::to_vec(&origin).unwrap_or_default());
        out.bytes(&self.devices);
        for (directory, view) in &self.views {
            out.bytes(directory.as_bytes()).bytes(&view.nodes).raw(&view.fingerprint.to_le_bytes());
        }
        out
    }

    fn decode(bytes: &[u8]) -> ramet_store::Result<Self> {
        let mut from = Reader::new(bytes, "a machine's saved state");
        let protocol = from.u8()?;
        let Origin { identity, hardware, jobs } =
            serde_json::from_slice(from.bytes()?).map_err(|_| from.malformed())?;
        let mut saved = Self {
            identity,
            hardware,
            protocol,
            devices: from.bytes()?.to_vec(),
            views: BTreeMap::new(),
            jobs,
        };
        while !from.is_empty() {
            let (directory, nodes) = (from.string()?, from.bytes()?.to_vec());
            saved.views.insert(
                directory,
                SavedView { nodes, fingerprint: u128::from_le_bytes(from.array()?) },
            );
        }
        Ok(saved)
    }
}

/// The machine's files in one version of a tree.
pub struct Parts<'a> {
    files: &'a Files,
    pub tree: Tree,
}

impl<'a> Parts<'a> {
    pub fn of(files: &'a Files) -> Result<Self> {
        Ok(Self { files, tree: files.tree()? })
    }

    pub fn ino(&self, name: &[u8]) -> Result<Ino> {
        Ok(self.tree.resolve(Ino::MACHINE, name)?)
    }

    pub fn read(&self, name: &[u8]) -> Result<Vec<u8>> {
        let ino = self.ino(name)?;
        Ok(self.tree.read(ino, 0, usize::try_from(self.tree.inode(ino)?.size).unwrap_or(0))?)
    }

    pub fn config(&self) -> Result<Option<Config>> {
        let damaged = |error| {
            ramet_store::Error::Damaged(format!("a machine's configuration: {error}")).into()
        };
        let parse = || serde_json::from_slice(&self.read(CONFIG)?).map_err(damaged);
        self.has(CONFIG)?.then(parse).transpose()
    }

    pub fn require_config(&self) -> Result<Config> {
        self.config()?.ok_or_else(|| Error::NoMachine(address(self.files)))
    }

    pub fn is_saved(&self) -> Result<bool> {
        self.has(STATE)
    }

    pub fn saved(&self) -> Result<Option<Saved>> {
        self.is_saved()?.then(|| Ok(Saved::decode(&self.read(STATE)?)?)).transpose()
    }

    pub fn saved_jobs(&self) -> Result<Vec<JobInfo>> {
        let jobs = self.saved()?.map(|saved| saved.jobs).unwrap_or_default();
        Ok(jobs.iter().flat_map(|line| JobInfo::decode(line)).collect())
    }

    fn has(&self, name: &[u8]) -> Result<bool> {
        Ok(self.tree.lookup(Ino::MACHINE, name)?.is_some())
    }
}

/// A machine on its way into a branch. It appears whole or not at all.
pub struct NewMachine<'a> {
    files: &'a Files,
    config: &'a Config,
}

impl<'a> NewMachine<'a> {
    /// Fails if the branch cannot take this machine.
    pub fn check(files: &'a Files, config: &'a Config) -> Result<Self> {
        require_branch(files)?;
        config.check()?;
        refuse_second(&files.tree()?)?;
        Ok(Self { files, config })
    }

    /// Reads three [`sparse`] streams: the root disk, the kernel and its modules.
    pub fn receive(self, from: &mut dyn Read) -> Result<()> {
        let Self { files, config } = self;
        let mut staged = Vec::new();
        for name in [ROOT_DISK, KERNEL, MODULES] {
            staged.push((name, sparse::stage::<Error>(files, from)?));
        }
        let owner =
            config.user.as_ref().map(|user| find_owner(&files.tree()?, staged[0].1.ino(), user));
        let config = Config { owner: owner.transpose()?.unwrap_or_default(), ..config.clone() };
        staged.push((CONFIG, stage(files, &serde_json::to_vec(&config).unwrap_or_default())?));
        staged.push((MEMORY, stage(files, &[])?));
        files.edit(|edit| {
            refuse_second(&edit.tree())?;
            staged.iter().try_for_each(|(name, file)| {
                edit.replace(file.ino(), Ino::MACHINE, name).map(drop).map_err(Error::from)
            })
        })?;
        Ok(files.sync()?)
    }
}

/// The ids of `user` in a new root disk.
fn find_owner(tree: &Tree, disk: Ino, user: &str) -> Result<(u32, u32)> {
    let disk = RootDisk::open_file(tree, disk).ok();
    let [passwd, groups] = ["etc/passwd", "etc/group"].map(|path| {
        disk.as_ref().and_then(|disk| disk.text(path.as_bytes(), 16 << 20)).unwrap_or_default()
    });
    let account = Account::find(user, &passwd, &groups).map_err(|why| {
        Error::refused(
            format!("the image's {why}"),
            "give --user a name that the image has, or a number such as 1000",
        )
    })?;
    Ok((account.uid, account.gid))
}

/// Saved memory goes on with the hardware that it has.
pub fn change_config(files: &Files, change: &Change) -> Result<Config> {
    let parts = Parts::of(files)?;
    let mut config = parts.require_config()?;
    let hardware = Some(config.hardware());
    config.apply(change, parts.tree.inode(parts.ino(ROOT_DISK)?)?.size)?;
    if let Some(saved) = parts.saved()?.filter(|saved| saved.hardware.is_none()) {
        put_saved(files, &Saved { hardware, ..saved })?;
    }
    let staged = stage(files, &serde_json::to_vec(&config).unwrap_or_default())?;
    files.edit(|edit| edit.replace(staged.ino(), Ino::MACHINE, CONFIG).map(drop))?;
    Ok(config)
}

fn refuse_second(tree: &Tree) -> Result<()> {
    if tree.lookup(Ino::MACHINE, CONFIG)?.is_none() {
        return Ok(());
    }
    Err(Error::refused(
        "the branch has a machine already",
        "`ramet vm remove` deletes it, with its root disk",
    ))
}

fn stage(files: &Files, bytes: &[u8]) -> Result<Staged> {
    let mut staged = files.stage(NewInode::file(0o600))?;
    staged.append(bytes)?;
    Ok(staged)
}

fn unlink_if_there(edit: &mut Edit, name: &[u8]) -> ramet_fs::Result<()> {
    edit.tree().lookup(Ino::MACHINE, name)?.map_or(Ok(()), |_| edit.unlink(Ino::MACHINE, name))
}

pub fn remove(files: &Files) -> Result<()> {
    let names = [CONFIG, ROOT_DISK, KERNEL, MODULES, MEMORY, STATE, STATE_ASIDE];
    files.edit_freeing(|edit| names.iter().try_for_each(|name| unlink_if_there(edit, name)))?;
    files.sweep()?;
    Ok(files.local().sync()?)
}

/// Marks the machine as suspended. The guest must be paused, and `memory` up to date.
pub fn put_saved(files: &Files, saved: &Saved) -> Result<()> {
    let files = &files.past_quota();
    let staged = stage(files, &saved.encode())?;
    Ok(files.edit(|edit| edit.replace(staged.ino(), Ino::MACHINE, STATE).map(drop))?)
}

/// Unmarks it. Only then may its disk change. No sync is needed: a crash that undoes this undoes all later
/// changes of the branch too.
pub fn drop_saved(edit: &mut Edit) -> ramet_fs::Result<()> {
    unlink_if_there(edit, STATE)
}

/// Drops the saved state, and makes the memory `size_bytes` of zeros.
pub fn clear_memory(files: &Files, size_bytes: u64) -> Result<()> {
    files.edit_freeing(|edit| {
        [STATE, STATE_ASIDE].iter().try_for_each(|name| unlink_if_there(edit, name))?;
        let memory = edit.tree().resolve(Ino::MACHINE, MEMORY)?;
        [0, size_bytes].into_iter().try_for_each(|size| edit.truncate(memory, size))
    })?;
    // No guest holds an unlinked file open any more.
    files.sweep()?;
    Ok(files.local().sync()?)
}

/// Calls `act` while a suspended machine looks stopped. A crash meanwhile leaves it stopped.
pub fn without_saved<T>(files: &Files, act: impl FnOnce() -> T) -> Result<T> {
    if !Parts::of(files)?.is_saved()? {
        return Ok(act());
    }
    let rename = |from, to| {
        files
            .edit_freeing(|edit| edit.rename(Ino::MACHINE, from, Ino::MACHINE, to, Rename::Replace))
    };
    rename(STATE, STATE_ASIDE)?;
    let result = act();
    rename(STATE_ASIDE, STATE)?;
    files.local().sync()?;
    Ok(result)
}

/// Writes those of `pages` that differ from the file's, so that a save costs what changed.
pub fn store_pages(files: &Files, memory: Ino, offset: u64, pages: &[u8]) -> ramet_fs::Result<()> {
    let (files, tree) = (files.past_quota(), files.tree()?);
    if offset.saturating_add(pages.len() as u64) > tree.inode(memory)?.size {
        return Err(ramet_fs::Error::Invalid("pages beyond the end of the guest's memory"));
    }
    // A bucket that is slow or down must not cost the guest its save.
    let Ok(stored) = without_waiting(|| tree.read(memory, offset, pages.len())) else {
        return files.write(memory, offset, pages);
    };
    let changed: Vec<bool> = pages
        .chunks(PAGE_BYTES)
        .zip(stored.chunks(PAGE_BYTES))
        .map(|(new, old)| new != old)
        .collect();
    let mut start = 0;
    for run in changed.chunk_by(|a, b| a == b) {
        let end = pages.len().min(start + run.len() * PAGE_BYTES);
        if run[0] {
            files.write(memory, offset + start as u64, &pages[start..end])?;
        }
        start = end;
    }
    Ok(())
}
