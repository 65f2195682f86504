//! The listening sockets, which outlive a restart, so that no client is refused meanwhile.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

use parking_lot::Mutex;
use ramet_protocol::store_dir::StoreDir;
use tokio::net::{TcpListener, UnixListener, UnixSocket};

use super::inheritance::{Descriptor, Inheritance};

#[derive(Default)]
struct Set {
    unix: Option<OwnedFd>,
    tcp: Vec<std::net::TcpListener>,
}

pub struct Sockets {
    inherited: Mutex<Set>,
    /// A copy of each that is in use.
    open: Mutex<Set>,
}

impl Sockets {
    pub fn new(left: &mut Inheritance) -> Self {
        let (unix, tcp) = (
            left.socket.take().map(|left| left.0),
            left.listeners.drain(..).map(|left| left.0.into()).collect(),
        );
        Self { inherited: Mutex::new(Set { unix, tcp }), open: Mutex::default() }
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let is_it = |known: &mut std::net::TcpListener| {
            known.local_addr().is_ok_and(|known| known == address)
        };
        let inherited = self.inherited.lock().tcp.extract_if(.., is_it).next();
        let listener = inherited
            .map_or_else(|| ramet_gateway::door::listen(address), TcpListener::from_std)?;
        self.open.lock().tcp.push(listener.as_fd().try_clone_to_owned()?.into());
        Ok(listener)
    }

    /// The store's socket, which comes after all others. It becomes private before it accepts anything.
    pub fn listen_in(&self, dir: &StoreDir) -> io::Result<UnixListener> {
        let bind = || {
            let _ = fs::remove_file(dir.socket());
            let socket = UnixSocket::new_stream()?;
            dir.with_socket(|path| socket.bind(path))?;
            fs::set_permissions(dir.socket(), Permissions::from_mode(0o600))?;
            socket.listen(1024)
        };
        let inherited = std::mem::take(&mut *self.inherited.lock()).unix;
        let listener =
            inherited.map_or_else(bind, |inherited| UnixListener::from_std(inherited.into()))?;
        self.open.lock().unix = Some(listener.as_fd().try_clone_to_owned()?);
        Ok(listener)
    }

    /// Gives the copies up: the store's, and those on TCP.
    pub fn bequeath(&self) -> (Option<Descriptor>, Vec<Descriptor>) {
        let Set { unix, tcp } = std::mem::take(&mut *self.open.lock());
        (
            unix.map(Descriptor),
            tcp.into_iter().map(|listener| Descriptor(listener.into())).collect(),
        )
    }
}
