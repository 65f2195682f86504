//! Serves one mount of a guest: from a view of a ref here, or from the host that has the ref.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ramet_fs::fuse::{Locking, Mount, Options, Scope};
use ramet_fs::{Files, Workspaces};

use super::Machines;
use super::parts::SavedView;
use crate::Result;
use crate::error::Doing;
use crate::link::{Link, patience};
use crate::relay::{self, Dial, Far, Kernel, Pump, Stage, Terms, Tether};
use crate::wire::{Message, Request, Stream, Tag};

/// The way to the hosts that have refs.
pub trait Owners: Send + Sync {
    /// A line to [`relay::serve`] on the host of another's branch. `None` if that takes no requests.
    fn mount(&self, files: &Files, terms: Terms) -> crate::Result<Option<UnixStream>>;
}

/// What to mount, and where.
pub struct Source {
    pub files: Files,
    pub directory: String,
    pub locking: Locking,
    pub terms: Terms,
    /// A line to another host that serves it, and the way to the next.
    pub lines: Option<(UnixStream, Dial)>,
    /// What [`Relay::save`] returned, if the guest has the mount already.
    pub saved: Option<SavedView>,
}

impl Machines {
    /// The lines for a share of another host's branch. One that is only read makes do with what that host has published.
    pub(super) fn lines_to_owner(
        &self,
        files: &Files,
        terms: Terms,
    ) -> Result<Option<(UnixStream, Dial)>> {
        let first = match self.owners.mount(files, terms) {
            Err(_) if terms.read_only => None,
            first => first?,
        };
        let (owners, workspaces, files) =
            (self.owners.clone(), self.workspaces.clone(), files.clone());
        let dial = move || {
            let line = match files.is_writable() {
                true => relay::serve(&workspaces, files.clone(), terms).map(Some),
                false => owners.mount(&files, terms),
            };
            line.map_err(io::Error::other)?.ok_or(io::ErrorKind::NotConnected.into())
        };
        Ok(first.map(|first| (first, Box::new(dial) as Dial)))
    }
}

pub struct Relay {
    link: Arc<Link>,
    pump: Arc<Pump>,
    server: Server,
    files: Files,
    directory: String,
}

enum Server {
    Here(Box<Mount>),
    Elsewhere(Tether),
}

struct Guest(Arc<Link>, Stream);

impl Far for Guest {
    fn send(&self, tag: Tag, payload: &[u8]) -> io::Result<()> {
        self.1.send(tag, payload)
    }

    fn receive_within(&self, wait: Duration) -> io::Result<Message> {
        self.1.receive_within(wait)
    }

    fn close(&self) {
        self.1.close();
    }

    fn stop(&self, why: &str) {
        self.0.end(why);
    }
}

impl Relay {
    /// Returns once the guest sees the files as they are now.
    pub fn open(workspaces: &Arc<Workspaces>, link: &Arc<Link>, source: Source) -> Result<Self> {
        let Source {
            files,
            directory,
            locking,
            terms: Terms { read_only, owner, .. },
            lines,
            saved,
        } = source;
        let stream = link.open(&Request::Mount { directory: directory.clone(), read_only })?;
        let (answer, answered) = mpsc::sync_channel(1);
        let (pump, socket) = Pump::start(Arc::new(Guest(link.clone(), stream)), move |heard| {
            drop(answer.try_send(heard))
        })?;

        let (resume, fingerprint) = saved.map(|saved| (saved.nodes, saved.fingerprint)).unzip();
        let (resume, await_notices) =
            (resume.filter(|nodes| !nodes.is_empty()), pump.notice_waiter());
        let server = match lines {
            Some((first, dial)) => {
                Tether::start(Kernel::Guest { socket, await_notices, resume }, first, dial)
                    .map(Server::Elsewhere)
                    .doing(format_args!("mount {} from its host", files.reference().label()))
            }
            None => {
                let await_notices = Some(await_notices);
                let options = Options {
                    read_only,
                    locking,
                    owner: Some(owner),
                    resume,
                    await_notices,
                    root: None,
                };
                Mount::from_fd(workspaces, Scope::Ref(files.clone()), socket, &options)
                    .map(|view| Server::Here(view.into()))
                    .map_err(Into::into)
            }
        };
        let relay = server.map(|server| Self {
            link: link.clone(),
            pump: pump.clone(),
            server,
            files,
            directory,
        });
        // If the agent has failed, its reason is the better one.
        let answer = answered.recv_timeout(if relay.is_ok() { patience() } else { Duration::ZERO });
        let relay = relay.inspect_err(|_| pump.end());
        if relay.is_ok() || answer.is_ok() {
            link.judge(answer.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())))?;
        }
        let relay = relay?;
        let is_current = |fingerprint| match &relay.server {
            Server::Here(view) => {
                Ok::<_, crate::Error>(fingerprint == view.fingerprint(&relay.files.tree()?)?)
            }
            Server::Elsewhere(_) => Ok(false),
        };
        if !fingerprint.map_or(Ok(true), is_current)? {
            link.ask(&Request::Forget { directory: relay.directory.clone() })?;
        }
        Ok(relay)
    }

    /// Waits until the guest's kernel has forgotten all that was changed elsewhere so far.
    pub fn settle(&self) -> Result<()> {
        self.catch_up(Stage::Taken)
    }

    /// Has another host make durable what the guest has written there.
    pub fn commit_elsewhere(&self) -> Result<()> {
        let Server::Elsewhere(tether) = &self.server else { return Ok(()) };
        tether.commit().doing(format_args!("sync {} on its host", self.files.reference().label()))
    }

    /// The mount's directory, and what a later relay needs to take it over. The guest must be drained.
    pub fn save(&self) -> Result<(String, SavedView)> {
        let tree = self.files.tree()?;
        // The kernel may not take a notice while a request is held back, but it is saved in the agent's queue.
        self.catch_up(Stage::Sent)?;
        let saved = match &self.server {
            Server::Here(view) => {
                SavedView { nodes: view.save(), fingerprint: view.fingerprint(&tree)? }
            }
            Server::Elsewhere(tether) => SavedView { nodes: tether.save(), fingerprint: 0 },
        };
        Ok((self.directory.clone(), saved))
    }

    fn catch_up(&self, stage: Stage) -> Result<()> {
        if let Server::Here(view) = &self.server {
            view.settle();
        }
        match self.pump.reach(stage, patience()) {
            true => Ok(()),
            false => Err(self.link.explain(&io::ErrorKind::TimedOut.into(), patience())),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.pump.end();
    }
}
