//! An NBD server on a Unix socket. The export `VOLUME/REF/PATH` is that file, as a block device.
//!
//! Each connection has a thread, which works through all the requests that have arrived and then answers them
//! in one write, after one sync for all their flushes. Connections to one file share its claim, and see one
//! another's writes at once, so a client may open several.

mod export;
mod handshake;
mod protocol;
mod transmission;

use std::collections::HashMap;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use ramet_fs::Workspaces;

use self::export::Exports;

const CONNECTIONS_MAX: usize = 512;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
const CLOSE_DEADLINE: Duration = Duration::from_secs(10);

/// A running server. Dropping it disconnects every client.
pub struct Server {
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    listener: UnixListener,
    exports: Exports,
    closed: AtomicBool,
    connections: Mutex<HashMap<u64, Arc<UnixStream>>>,
    left: Condvar,
}

impl Server {
    /// Serves every file of `workspaces` to whoever can connect to `listener`.
    pub fn start(listener: UnixListener, workspaces: Arc<Workspaces>) -> io::Result<Self> {
        let (exports, closed) = (Exports::new(workspaces), AtomicBool::new(false));
        let shared = Arc::new(Shared {
            listener,
            exports,
            closed,
            connections: Mutex::default(),
            left: Condvar::new(),
        });
        let accepting = shared.clone();
        let acceptor =
            thread::Builder::new().name("nbd-accept".into()).spawn(move || accepting.accept())?;
        Ok(Self { shared, acceptor: Mutex::new(Some(acceptor)) })
    }

    /// How many connections it has.
    pub fn clients(&self) -> usize {
        self.shared.connections.lock().len()
    }

    /// Disconnects every client, and waits until none can write.
    pub fn close(&self) {
        self.shared.closed.store(true, Ordering::Relaxed);
        if rustix::net::shutdown(&self.shared.listener, rustix::net::Shutdown::Both).is_ok() {
            self.acceptor.lock().take().map(JoinHandle::join);
        }
        let mut connections = self.shared.connections.lock();
        connections.values().for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
        self.shared.left.wait_while_for(&mut connections, |open| !open.is_empty(), CLOSE_DEADLINE);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn accept(self: Arc<Self>) {
        for (id, socket) in
            (0..).zip(self.listener.incoming()).take_while(|_| !self.closed.load(Ordering::Relaxed))
        {
            if let Err(error) = socket.and_then(|socket| self.admit(id, Arc::new(socket))) {
                tracing::warn!("cannot accept an NBD client: {error}");
                thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn admit(self: &Arc<Self>, id: u64, socket: Arc<UnixStream>) -> io::Result<()> {
        let mut connections = self.connections.lock();
        if connections.len() >= ramet_store::descriptor_share(16, CONNECTIONS_MAX) {
            return Err(io::Error::other(format!("{} are connected", connections.len())));
        }
        let (shared, served) = (self.clone(), socket.clone());
        thread::Builder::new().name("nbd".into()).spawn(move || {
            if let Err(error) = shared.serve(&served) {
                tracing::debug!("an NBD connection ended: {error}");
            }
            shared.connections.lock().remove(&id);
            shared.left.notify_all();
        })?;
        connections.insert(id, socket);
        Ok(())
    }

    fn serve(&self, socket: &UnixStream) -> io::Result<()> {
        socket.set_read_timeout(Some(HANDSHAKE_DEADLINE))?;
        let Some(mut agreed) = handshake::negotiate(socket, &self.exports)? else { return Ok(()) };
        socket.set_read_timeout(None)?;
        let served = transmission::serve(socket, &agreed);
        self.exports.close(&mut agreed.export);
        served
    }
}
