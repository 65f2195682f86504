//! The guest's end of its only way out: each connection that leaves becomes a stream to the host.

use std::fs;
use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::wire::{APT_CONFIG, CERTIFICATE, Mux, PROXY_ADDRESS, Request, Stream, Tag};

const REFUSAL: &str = "HTTP/1.1 503 ramet: too many connections at once\r\n\
    X-Ramet-Refusal: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
/// How soon the host hears that a client which only listened has left.
const LISTENER_CHECK: Duration = Duration::from_millis(100);

/// Where a connection leads.
pub struct Route {
    pub request: Request,
    /// The ports of the client's own socket: its own, and its peer's.
    pub ports: (u16, u16),
    /// Dropped when the connection is over.
    pub hold: Arc<()>,
}

/// Offers the proxy's port from now on.
pub fn start(mux: Arc<Mux>) -> io::Result<()> {
    fs::write(APT_CONFIG, format!("Acquire::https::CaInfo \"{CERTIFICATE}\";\n"))?;
    serve(mux, TcpListener::bind(PROXY_ADDRESS)?, |client| {
        let ports = (client.peer_addr().ok()?.port(), client.local_addr().ok()?.port());
        Some(Route { request: Request::Connect, ports, hold: Arc::default() })
    });
    Ok(())
}

/// Hands the host each connection that `route` knows, from now on.
pub fn serve(
    mux: Arc<Mux>,
    listener: TcpListener,
    route: impl Fn(&TcpStream) -> Option<Route> + Send + 'static,
) {
    thread::spawn(move || {
        for client in listener.incoming() {
            let serve =
                |client| route(&client).map_or(Ok(()), |route| connect(&mux, client, route));
            // Descriptors or threads have run out, and may come back.
            if client.and_then(serve).is_err() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    });
}

fn connect(mux: &Arc<Mux>, mut client: TcpStream, route: Route) -> io::Result<()> {
    // One at a time, since the host takes a burst of requests for a flood.
    let stream = mux.open(&route.request)?;
    if stream.receive().is_none_or(|answer| answer.tag != Tag::Done) {
        return client.write_all(REFUSAL.as_bytes());
    }
    client.set_nodelay(true)?;
    let ends = Arc::new((client, stream, route.hold));
    let outward = ends.clone();
    thread::Builder::new().spawn(move || carry_in(&ends.0, &ends.1))?;
    let spawned = thread::Builder::new().spawn({
        let ends = outward.clone();
        move || carry_out(&ends.0, &ends.1, route.ports)
    });
    spawned.map(drop).inspect_err(|_| outward.1.close())
}

fn carry_in(client: &TcpStream, stream: &Stream) {
    stream.receive_all(client, || drop(client.shutdown(Shutdown::Write)));
    stream.close();
    let _ = client.shutdown(Shutdown::Both);
}

/// A client that has only stopped sending still waits for its reply. One that has left must not count as having seen it.
fn carry_out(client: &TcpStream, stream: &Stream, ports: (u16, u16)) {
    let listens = || !stream.is_closed() && is_held(ports);
    if stream.send_all(client).is_ok() && listens() && stream.send(Tag::Shut, &[]).is_ok() {
        while listens() {
            thread::sleep(LISTENER_CHECK);
        }
    }
    let _ = stream.send(Tag::End, &[]);
}

/// Whether a process still has the socket with these ports. The kernel lists one that was closed with no inode.
fn is_held((own, peers): (u16, u16)) -> bool {
    let (own, peers) = (format!(":{own:04X}"), format!(":{peers:04X}"));
    let is_it = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields.len() > 9
            && fields[1].ends_with(&own)
            && fields[2].ends_with(&peers)
            && fields[9] != "0"
    };
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string);
    tables.any(|table| table.lines().any(is_it))
}
