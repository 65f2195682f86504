//! Starting the daemon for a command inside `ramet run`.
//!
//! A daemon that began in a job's mount namespace would mount where nobody else can see. So the command asks the
//! `run` process, which is outside. That listens on an abstract socket, named for the store and the job's namespace.

use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use ramet_protocol::store_dir::StoreDir;
use ramet_protocol::{Error, Failure, Result};
use rustix::net::sockopt::socket_peercred;

use super::launch;
use crate::output;

/// The variable that names a job's ref.
pub const REF_VARIABLE: &str = "RAMET_REF";

/// Starts the daemon whenever a process in the namespace of `job` asks, for as long as this process lives.
pub fn serve(store: &StoreDir, job: u32) -> io::Result<()> {
    let (listener, store) = (UnixListener::bind_addr(&address(store, job)?)?, store.clone());
    let answer = move || {
        for mut asker in listener.incoming().map_while(io::Result::ok).filter(is_same_user) {
            if let Err(error) = launch::start_and_connect(&store) {
                let _ = output::json_line(&mut asker, &Failure { error });
            }
        }
    };
    std::thread::Builder::new().spawn(answer).map(drop)
}

/// Has the `run` that this process is inside start the daemon. False if there is none.
pub(super) fn ask_for_daemon(store: &StoreDir) -> Result<bool> {
    let Some(mut run) = connect(store) else { return Ok(false) };
    let mut answer = Vec::new();
    run.read_to_end(&mut answer)?;
    serde_json::from_slice(&answer).map_or(Ok(true), |Failure { error }| Err(error))
}

/// Refuses to become or to start the daemon of the store that this process is a job of.
pub fn refuse_inside(store: &StoreDir) -> Result<()> {
    let is_own = |path| Path::new(&path) == store.path();
    if std::env::var_os(REF_VARIABLE).is_none()
        || !std::env::var_os("RAMET_STORE").is_some_and(is_own)
    {
        return Ok(());
    }
    Err(Error::new("refused", "a daemon that started inside `ramet run` would mount only there")
        .hint("run `ramet serve --detach` outside"))
}

fn connect(store: &StoreDir) -> Option<UnixStream> {
    UnixStream::connect_addr(&address(store, "self").ok()?).ok().filter(is_same_user)
}

fn address(store: &StoreDir, process: impl std::fmt::Display) -> io::Result<SocketAddr> {
    let namespace = std::fs::metadata(format!("/proc/{process}/ns/mnt"))?.ino();
    let store = std::fs::metadata(store.path())?;
    SocketAddr::from_abstract_name(format!("ramet-run/{}/{}/{namespace}", store.dev(), store.ino()))
}

fn is_same_user(peer: &UnixStream) -> bool {
    socket_peercred(peer).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}
