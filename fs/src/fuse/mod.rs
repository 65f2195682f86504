//! The mount: a view served over FUSE, to this machine's kernel or to a guest's.

mod adapter;
mod attributes;
mod call;
mod content;
mod handover;
mod locking;
mod mount_point;
mod names;
mod notifier;
mod parked;
mod replies;
mod requests;
mod terms;
mod turns;
mod unserved;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use fuser::{BackgroundSession, Config, MountOption, Session, SessionACL};
use rustix::process::{getegid, geteuid};

use self::adapter::Adapter;
use self::attributes::{Generations, Identity};
pub use self::handover::{Bequest, Inherited, Paused};
pub use self::locking::Locking;
use self::mount_point::refusal;
pub use self::mount_point::{check, clear_dead, detach};
use self::parked::Parked;
use self::terms::{Lifetimes, max_background};
use self::turns::Turns;
pub use self::unserved::{Unserved, is_unserved};
use crate::view::{View, random};
use crate::{Files, Ino, Result, Workspaces};

/// Enough that a few requests which wait for the disk hold up no others.
const MIN_WORKERS: usize = 4;
const MAX_WORKERS: usize = 16;

/// What a mount shows.
#[derive(Clone)]
pub enum Scope {
    /// The files of one ref.
    Ref(Files),
    /// Every ref, as `VOLUME/REF/PATH`.
    Store {
        /// Other users cannot enter it, even if it is root's.
        is_private: bool,
    },
}

/// How a mount shows it.
#[derive(Clone, Default)]
pub struct Options {
    /// Refuses every change. A checkpoint does so anyway.
    pub read_only: bool,
    /// Who grants file locks.
    pub locking: Locking,
    /// The directory of each ref to show, if not [`Ino::ROOT`].
    pub root: Option<Ino>,
    /// The user and group that [`crate::VIEWER`] stands for, if not this process's. What root makes is then theirs too.
    pub owner: Option<(u32, u32)>,
    /// What [`Mount::save`] returned, to take over a kernel that already has the ref mounted.
    pub resume: Option<Vec<u8>>,
    /// For a kernel behind a relay: waits, briefly, until it has taken the notices that were written so far.
    pub await_notices: Option<Arc<dyn Fn() + Send + Sync>>,
}

/// A running mount. Dropping it unmounts; files that are open stay usable until they are closed.
pub struct Mount {
    adapter: Adapter,
    session: Option<BackgroundSession>,
    place: Option<Place>,
    /// Its session did not mount it, and so does not unmount it.
    is_inherited: bool,
}

impl Drop for Mount {
    /// Returns once the path is free. Dropping a session goes on to wait seconds for its last user,
    /// such as a shell that is still inside, so that happens on a thread of its own.
    fn drop(&mut self) {
        let Some(Place(_, path)) = &self.place else { return };
        if self.is_inherited && self.is_alive() && mount_point::has_mount(path) {
            return detach(path).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        let session = self.session.take();
        let Ok(ending) = std::thread::Builder::new().spawn(move || drop(session)) else { return };
        while !ending.is_finished() && mount_point::has_mount(path) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

/// A mount point, listed with the store for as long as this lives.
struct Place(Arc<Workspaces>, PathBuf);

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.0.mount_points.lock();
        if let Some(index) = places.iter().position(|place| *place == self.1) {
            places.swap_remove(index);
        }
    }
}

impl Mount {
    /// Mounts on a directory, given by an absolute path with no symbolic links in it. A mount that
    /// a killed daemon left there is cleared first.
    pub fn new(
        workspaces: &Arc<Workspaces>,
        scope: Scope,
        path: &Path,
        options: &Options,
    ) -> Result<Self> {
        mount_point::prepare(workspaces, path)?;
        let (source, is_writable) = match &scope {
            Scope::Ref(files) => {
                // Another host's branch may become this one's while it is mounted.
                let is_branch = files.reference().kind() != ramet_store::RefKind::Checkpoint;
                (format!("ramet:{}", files.reference().label()), is_branch)
            }
            Scope::Store { .. } => ("ramet".into(), true),
        };
        let is_private = matches!(scope, Scope::Store { is_private: true });
        let config = mounting(source, is_writable && !options.read_only, is_private);
        let connect = |adapter: Adapter| {
            let turns = adapter.turns.clone();
            let session = Session::new(adapter, path, &config)?;
            let _ = turns.device.set(session.as_fd().try_clone_to_owned()?);
            Ok(session)
        };
        let view = view_of(workspaces, &scope, options)?;
        let mount =
            Self::serve(workspaces, view, &scope, options, Some(Generations(random())), connect)
                .map_err(|error| {
                    let hint =
                        "give a directory that exists and is yours; `ramet doctor` checks the rest";
                    refusal(format!("cannot mount on {}: {error}", path.display()), hint)
                })?;
        mount_point::widen_readahead(path);
        Ok(mount.at(path))
    }

    fn at(mut self, path: &Path) -> Self {
        self.adapter.workspaces.mount_points.lock().push(path.into());
        self.place = Some(Place(self.adapter.workspaces.clone(), path.into()));
        self
    }

    /// Serves a descriptor that carries one FUSE message in each read, beginning with an INIT.
    pub fn from_fd(
        workspaces: &Arc<Workspaces>,
        scope: Scope,
        fd: OwnedFd,
        options: &Options,
    ) -> Result<Self> {
        let connect = |adapter| Session::from_fd(adapter, fd, SessionACL::All, config());
        let view = view_of(workspaces, &scope, options).map_err(io::Error::other);
        view.and_then(|view| Self::serve(workspaces, view, &scope, options, None, connect)).map_err(
            |error| {
                refusal(format!("cannot serve a guest's files: {error}"), "start the machine again")
            },
        )
    }

    /// Only this machine's own kernel has `generations`.
    fn serve(
        workspaces: &Arc<Workspaces>,
        view: Arc<View>,
        scope: &Scope,
        options: &Options,
        generations: Option<Generations>,
        connect: impl FnOnce(Adapter) -> io::Result<Session<Adapter>>,
    ) -> io::Result<Self> {
        let is_frozen = matches!(scope, Scope::Ref(files) if files.reference().kind() == ramet_store::RefKind::Checkpoint);
        let (uid, gid) = options.owner.unwrap_or_else(|| (geteuid().as_raw(), getegid().as_raw()));
        let parked = Parked::new(2 * usize::from(max_background(generations.is_some())));
        let adapter = Adapter {
            workspaces: workspaces.clone(),
            view: view.clone(),
            turns: Arc::new(Turns::new(worker_count())),
            parked: parked.clone(),
            is_own_kernel: generations.is_some(),
            generations: generations.unwrap_or_default(),
            identity: Identity { uid, gid, with_root: options.owner.is_some() },
            read_only: options.read_only,
            locking: options.locking,
            lifetimes: if options.locking == Locking::Local || is_frozen {
                Lifetimes::LONG
            } else {
                Lifetimes::SHORT
            },
            terms: Arc::default(),
            can_write_directly: false,
        };
        let session = connect(adapter.clone())
            .and_then(Session::spawn)
            .inspect_err(|_| view.close(&workspaces.reserves_locks))?;
        let await_notices = options.await_notices.clone();
        let (notified, kernel) = (view.clone(), session.notifier());
        std::thread::Builder::new()
            .name("ramet-notify".into())
            .spawn(move || notifier::run(&notified, &kernel, &parked, await_notices.as_deref()))?;
        Ok(Self { adapter, session: Some(session), place: None, is_inherited: false })
    }

    /// Unmounts.
    pub fn unmount(self) {
        drop(self);
    }

    /// False once the kernel has let go, as after `umount`.
    pub fn is_alive(&self) -> bool {
        !self.adapter.view.notices.is_closed()
    }

    /// Waits, with a deadline, until the kernel has been sent all that it must forget.
    pub fn settle(&self) {
        self.adapter.view.settle();
    }

    /// What the kernel holds of a mount of one ref, for [`Options::resume`].
    pub fn save(&self) -> Vec<u8> {
        self.adapter.view.save()
    }

    /// A digest of the files that the kernel holds, as they are in `tree`. While it stays the same,
    /// all that the kernel has cached is true.
    pub fn fingerprint(&self, tree: &crate::Tree) -> Result<u128> {
        self.adapter.view.fingerprint(tree)
    }
}

fn view_of(workspaces: &Workspaces, scope: &Scope, options: &Options) -> Result<Arc<View>> {
    let root = options.root.unwrap_or(Ino::ROOT);
    if let Scope::Ref(files) = scope {
        return View::of_ref(
            files,
            root,
            options.resume.as_deref(),
            options.locking == Locking::Relayed,
        );
    }
    let view = View::of_store(root);
    workspaces.store_views.lock().push(Arc::downgrade(&view));
    Ok(view)
}

fn mounting(source: String, is_writable: bool, is_private: bool) -> Config {
    let mut config = config();
    config.mount_options.extend([
        MountOption::FSName(source),
        MountOption::Subtype("ramet".into()),
        MountOption::NoAtime,
        MountOption::NoDev,
        MountOption::NoSuid,
        if is_writable { MountOption::RW } else { MountOption::RO },
    ]);
    // Only root may let other users in; the kernel then checks their permissions as usual.
    config.acl =
        if geteuid().is_root() && !is_private { SessionACL::All } else { SessionACL::Owner };
    config
}

fn config() -> Config {
    let mut config = Config::default();
    config.mount_options.push(MountOption::DefaultPermissions);
    config.n_threads = Some(worker_count());
    config
}

fn worker_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, usize::from).clamp(MIN_WORKERS, MAX_WORKERS)
    });
    *COUNT
}
