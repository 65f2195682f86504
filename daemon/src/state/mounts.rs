//! The user's mounts: made on request, saved in the settings, and brought back at each start.
//!
//! - A saved mount names its ref by id, so it never shows a later ref of the same name.
//! - One that cannot be brought back stays saved, with the reason, until the user unmounts it.
//! - The automatic mount, which nobody asked for, is closed to other users even if the daemon is root's.
//! - No mount lies in or over another, or the store, so the daemon never walks into its own file system.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ramet_fs::{Files, Workspaces, fuse};
use ramet_protocol::mounts::{MountRequest, MountView};
use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Doing, Error, Result};
use ramet_store::{RefId, VolumeId};
use serde::{Deserialize, Serialize};

use super::settings::SettingsFile;

/// The kernel's own limit on symbolic links in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct SavedMount {
    path: PathBuf,
    /// The ids of a volume and a ref, or `None` for the whole store.
    ids: Option<(u64, u64)>,
    read_only: bool,
    #[serde(default)]
    shared: bool,
    /// It was the automatic mount when it was saved, wherever the store has moved since.
    #[serde(default)]
    private: bool,
}

struct Entry {
    saved: SavedMount,
    mount: Result<fuse::Mount>,
}

impl Entry {
    fn is_alive(&self) -> bool {
        self.mount.as_ref().is_ok_and(fuse::Mount::is_alive)
    }
}

type Entries = BTreeMap<PathBuf, Entry>;

pub struct Mounts {
    store: PathBuf,
    default: PathBuf,
    workspaces: Arc<Workspaces>,
    settings: Arc<SettingsFile>,
    entries: Mutex<Entries>,
}

impl Mounts {
    pub fn new(
        dir: &StoreDir,
        workspaces: &Arc<Workspaces>,
        settings: &Arc<SettingsFile>,
    ) -> Result<Self> {
        Ok(Self {
            store: dir.path().canonicalize()?,
            default: dir.default_mount(),
            workspaces: Arc::clone(workspaces),
            settings: Arc::clone(settings),
            entries: Mutex::default(),
        })
    }

    /// Brings back the saved mounts. The whole store goes to `chosen` if that is given, and nowhere if `none` is set.
    pub fn restore(
        &self,
        chosen: Option<&Path>,
        none: bool,
        mut inherited: BTreeMap<PathBuf, fuse::Inherited>,
    ) -> Result<()> {
        let mut entries = self.entries.lock();
        let whole_store =
            |path| SavedMount { path, ids: None, read_only: false, shared: false, private: false };
        let replaced = none || chosen.is_some();
        for saved in
            self.settings.get().mounts.unwrap_or_else(|| vec![whole_store(self.default.clone())])
        {
            if (replaced && saved.ids.is_none())
                || self.files(&saved).is_err_and(|error| is_gone(&error))
            {
                inherited.remove(&saved.path).into_iter().for_each(fuse::Inherited::abandon);
                // A daemon that was killed may have left it behind.
                let _ = fuse::clear_dead(&saved.path);
                continue;
            }
            let path = resolve(&entries, &saved.path).unwrap_or(saved.path);
            let private =
                saved.private || (saved.ids.is_none() && self.is_default(&entries, &path));
            let saved = SavedMount { path, private, ..saved };
            let mount = self.attach(&entries, &saved, inherited.remove(&saved.path));
            if let Err(error) = &mount {
                tracing::warn!(hint = error.hint, "{error}");
            }
            entries.insert(saved.path.clone(), Entry { saved, mount });
        }
        for (path, unwanted) in inherited {
            unwanted.abandon();
            let _ = fuse::clear_dead(&path);
        }
        if let Some(path) = chosen {
            let path = resolve(&entries, &std::path::absolute(path)?)?;
            let saved =
                SavedMount { private: self.is_default(&entries, &path), ..whole_store(path) };
            let mount = Ok(self.attach(&entries, &saved, None)?);
            entries.insert(saved.path.clone(), Entry { saved, mount });
        }
        if replaced { self.save(entries.values()) } else { Ok(()) }
    }

    /// Mounts `files`, or the whole store. Asking again for what is there already succeeds.
    pub fn mount(&self, files: Option<&Files>, request: &MountRequest) -> Result<MountView> {
        let mut entries = self.entries.lock();
        let path = resolve(&entries, &request.path)?;
        let saved = SavedMount {
            private: files.is_none() && self.is_default(&entries, &path),
            path,
            ids: files.map(|files| (files.volume().id().0, files.reference().id().0)),
            shared: request.shared,
            read_only: request.read_only
                || files.is_some_and(|files| {
                    files.reference().kind() == ramet_store::RefKind::Checkpoint
                }),
        };
        if let Some(entry) =
            entries.get(&saved.path).filter(|entry| entry.saved == saved && entry.is_alive())
        {
            return Ok(self.view(entry));
        }
        // What is left of a mount that has ended must go first, or dropping it would unmount its successor.
        if let Some(entry) = entries.get_mut(&saved.path).filter(|entry| !entry.is_alive()) {
            entry.mount = Err(unmounted());
        }
        let entry = Entry { mount: Ok(self.attach(&entries, &saved, None)?), saved };
        self.save(
            entries.values().filter(|other| other.saved.path != entry.saved.path).chain([&entry]),
        )?;
        let view = self.view(&entry);
        entries.insert(entry.saved.path.clone(), entry);
        Ok(view)
    }

    /// Unmounts `path` and forgets it. Processes that still use it keep their files until they let go.
    pub fn unmount(&self, path: &Path) -> Result<MountView> {
        let mut entries = self.entries.lock();
        let path = resolve(&entries, path)?;
        let Some(entry) = entries.get(&path) else {
            return Err(Error::new(
                "no_mount",
                format!("{} is not a mount of this store", path.display()),
            )
            .hint("`ramet status` lists the mounts"));
        };
        let view = self.view(entry);
        self.save(entries.values().filter(|other| other.saved.path != path))?;
        entries.remove(&path);
        Ok(view)
    }

    pub fn list(&self) -> Vec<MountView> {
        self.entries.lock().values().map(|entry| self.view(entry)).collect()
    }

    /// Where the whole store is mounted for writing, if it is.
    pub fn whole_store(&self) -> Option<PathBuf> {
        let fits = |entry: &&Entry| {
            entry.saved.ids.is_none() && !entry.saved.read_only && entry.is_alive()
        };
        self.entries.lock().values().find(fits).map(|entry| entry.saved.path.clone())
    }

    /// Refuses if a mount shows the ref `reference` of `volume` or, with `None`, any ref of it.
    pub fn require_unmounted(&self, volume: VolumeId, reference: Option<RefId>) -> Result<()> {
        let shows = |(v, r)| VolumeId(v) == volume && reference.is_none_or(|id| id == RefId(r));
        match self
            .entries
            .lock()
            .values()
            .find(|entry| entry.is_alive() && entry.saved.ids.is_some_and(shows))
        {
            None => Ok(()),
            Some(entry) => {
                let path = entry.saved.path.display();
                Err(Error::new("busy", format!("it is mounted at {path}"))
                    .hint(format!("run `ramet unmount {path}` first")))
            }
        }
    }

    /// Refuses a directory that leads into the store or into one of its mounts.
    pub fn require_outside(&self, directory: &Path) -> Result<()> {
        let entries = self.entries.lock();
        let resolved = resolve(&entries, directory)?;
        let Some(ours) =
            entries.keys().chain([&self.store]).find(|ours| resolved.starts_with(ours))
        else {
            return Ok(());
        };
        let why =
            format!("{} is inside {}, which is Ramet's own", directory.display(), ours.display());
        Err(Error::new("refused", why).hint("choose a directory on another disk"))
    }

    pub fn pause(&self, deadline: Instant, interrupts: bool) -> ramet_fs::Result<fuse::Paused> {
        fuse::Paused::new(
            self.entries.lock().values().flat_map(|entry| &entry.mount),
            deadline,
            interrupts,
        )
    }

    /// Unmounts everything, and forgets nothing.
    pub fn close(&self) {
        for entry in self.entries.lock().values_mut() {
            entry.mount = Err(Error::new("stopped", "the daemon is stopping"));
        }
    }

    fn is_default(&self, entries: &Entries, resolved: &Path) -> bool {
        resolve(entries, &self.default).is_ok_and(|default| default == resolved)
    }

    fn files(&self, saved: &SavedMount) -> Result<Option<Files>> {
        Ok(saved
            .ids
            .map(|(volume, id)| self.workspaces.files_by_id(VolumeId(volume), RefId(id)))
            .transpose()?)
    }

    fn attach(
        &self,
        entries: &Entries,
        saved: &SavedMount,
        inherited: Option<fuse::Inherited>,
    ) -> Result<fuse::Mount> {
        let attach = || -> Result<_> {
            let whole_store = fuse::Scope::Store { is_private: saved.private };
            let scope = self.files(saved)?.map_or(whole_store, fuse::Scope::Ref);
            let locking = if saved.shared { fuse::Locking::Shared } else { fuse::Locking::Local };
            let options =
                fuse::Options { read_only: saved.read_only, locking, ..Default::default() };
            if let Some(inherited) = inherited {
                return Ok(inherited.serve(&self.workspaces, &scope, &saved.path, &options)?);
            }
            fuse::check()?;
            self.prepare(entries, &saved.path)?;
            Ok(fuse::Mount::new(&self.workspaces, scope, &saved.path, &options)?)
        };
        attach().doing(format_args!("mount {}", saved.path.display()))
    }

    /// Makes sure that `path` is an empty directory, clear of the store and of its other mounts.
    fn prepare(&self, entries: &Entries, path: &Path) -> Result<()> {
        let refused = |why: String| {
            Err(Error::new("refused", why).hint("choose an empty or new directory elsewhere"))
        };
        let overlaps = |other: &Path| path.starts_with(other) || other.starts_with(path);
        if overlaps(&self.store) {
            return refused(format!("it overlaps the store {}", self.store.display()));
        }
        if let Some((other, _)) =
            entries.iter().find(|(other, entry)| entry.is_alive() && overlaps(other))
        {
            return refused(format!("this store is already mounted at {}", other.display()));
        }
        fuse::clear_dead(path)?;
        if path.exists() && !path.is_dir() {
            return refused("it is not a directory".to_owned());
        }
        fs::create_dir_all(path)?;
        if fs::read_dir(path)?.next().is_some() {
            return refused("it is not empty, and a mount would hide its files".to_owned());
        }
        Ok(())
    }

    fn save<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Result<()> {
        let saved = entries.map(|entry| entry.saved.clone()).collect();
        self.settings.update(|settings| settings.mounts = Some(saved))
    }

    fn view(&self, entry: &Entry) -> MountView {
        let address = self.files(&entry.saved).and_then(|files| {
            files
                .map(|files| {
                    Ok(format!("{}/{}", files.volume().name(), files.reference().info()?.name))
                })
                .transpose()
        });
        let problem = match (&entry.mount, &address) {
            (Err(error), _) | (_, Err(error)) => Some(error.clone()),
            _ => (!entry.is_alive()).then(unmounted),
        };
        let address = address.unwrap_or_else(|_| Some("(deleted)".to_owned()));
        MountView {
            path: entry.saved.path.clone(),
            address,
            read_only: entry.saved.read_only,
            shared: entry.saved.shared,
            problem,
        }
    }
}

fn unmounted() -> Error {
    Error::new("unmounted", "another program unmounted it")
        .hint("mount it again, or forget it with `ramet unmount`")
}

fn is_gone(error: &Error) -> bool {
    ["gone", "no_ref", "no_volume"].contains(&error.code.as_str())
}

/// Follows the symbolic links and `..` of `path`, as far as it exists, without looking inside a live mount.
fn resolve(entries: &Entries, path: &Path) -> Result<PathBuf> {
    if !path.is_absolute() || path.to_str().is_none() {
        return Err(Error::misuse(format!("{path:?} is not an absolute path in UTF-8")));
    }
    let mut path = path.to_owned();
    'restart: for _ in 0..MAX_LINKS {
        let mut resolved = PathBuf::new();
        let mut rest = path.components();
        while let Some(component) = rest.next() {
            if component == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(component);
            let is_ours = entries
                .iter()
                .any(|(mount, entry)| entry.is_alive() && resolved.starts_with(mount));
            if !is_ours && let Ok(target) = fs::read_link(&resolved) {
                resolved.pop();
                path = resolved.join(target).join(rest.as_path());
                continue 'restart;
            }
        }
        return Ok(resolved);
    }
    Err(Error::misuse(format!("{} has a loop of symbolic links", path.display())))
}
