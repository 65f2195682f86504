//! Serves a ref over one [`Line`]. The view ends with the line, and so do its locks.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use ramet_fs::fuse::{Locking, Mount, Options, Scope};
use ramet_fs::{Files, Workspaces};

use super::line::Line;
use super::{Far, Pump};
use crate::error::Doing;
use crate::wire::Tag;
use crate::{Error, Result};

/// Longer than the other end's, so that a holder has given up before its locks go to another.
const SILENCE: Duration = Duration::from_secs(20);
/// Each takes a dozen threads.
const MOUNTS_MAX: usize = 256;

/// How a ref is shown.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Whether every change is refused.
    pub read_only: bool,
    /// The user and the group that the files show as belonging to.
    pub owner: (u32, u32),
    /// Whether the other end is trusted to say which files its kernel holds already. Those could be the machine's.
    pub may_resume: bool,
}

/// Returns the socket that carries the line.
pub fn serve(workspaces: &Arc<Workspaces>, files: Files, terms: Terms) -> Result<UnixStream> {
    static SERVED: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
    let place = SERVED.clone();
    if Arc::strong_count(&place) > MOUNTS_MAX + 1 {
        return Err(Error::refused(
            format!("the daemon serves {MOUNTS_MAX} mounts over the network already"),
            "unmount one",
        ));
    }
    let (ours, theirs) = UnixStream::pair().doing("make a socket")?;
    let (line, workspaces) =
        (Line::new(ours, SILENCE, terms.may_resume).doing("make a socket")?, workspaces.clone());
    let run = move || {
        if let Err(error) = converse(&workspaces, &files, terms, &Arc::new(line)) {
            tracing::debug!(
                "a mount of {} over the network ends: {error}",
                files.reference().label()
            );
        }
        drop(place);
    };
    thread::Builder::new()
        .name("network-mount".into())
        .spawn(run)
        .map(|_| theirs)
        .doing("start a thread")
}

fn converse(
    workspaces: &Arc<Workspaces>,
    files: &Files,
    terms: Terms,
    line: &Arc<Line>,
) -> Result<()> {
    let resume =
        Some(line.receive()?.payload).filter(|saved| terms.may_resume && !saved.is_empty());
    let (hear, heard) = mpsc::sync_channel(16);
    let (pump, socket) = Pump::start(line.clone(), move |message| drop(hear.send(message)))?;
    let (read_only, owner, await_notices) =
        (terms.read_only, Some(terms.owner), Some(pump.notice_waiter()));
    let options =
        Options { read_only, locking: Locking::Relayed, owner, resume, await_notices, root: None };
    let (was_writable, _lease) = (files.is_writable(), files.lease());
    let serve = || {
        let (view, mut syncing) =
            (Mount::from_fd(workspaces, Scope::Ref(files.clone()), socket, &options)?, None);
        for message in heard {
            // The next line leads to the host that has taken the ref.
            if files.is_writable() != was_writable || files.reference().info().is_err() {
                break;
            }
            match message?.tag {
                Tag::End => line.send(Tag::End, &view.save())?,
                Tag::Exit
                    if syncing.as_ref().is_none_or(|earlier| Arc::strong_count(earlier) == 1) =>
                {
                    sync(files.clone(), line.clone(), syncing.insert(Arc::new(())).clone())?
                }
                _ => line.send(Tag::Done, &[])?,
            }
        }
        Ok(())
    };
    let served = serve();
    pump.end();
    served
}

/// On a thread of its own, since it may wait for a bucket. `turn` is dropped before the answer leaves.
fn sync(files: Files, line: Arc<Line>, turn: Arc<()>) -> io::Result<()> {
    let run = move || {
        let failure = files.sync().err().map(|error| error.to_string()).unwrap_or_default();
        drop(turn);
        line.send(Tag::Exit, failure.as_bytes())
    };
    thread::Builder::new().spawn(run).map(drop)
}
