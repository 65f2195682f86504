//! The guest's end of its only way out: each connection to the proxy's port becomes a stream to the host.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::wire::{APT_CONFIG, CERTIFICATE, Mux, PROXY_ADDRESS, Request, Stream, Tag};

const CHUNK_BYTES: usize = 64 << 10;
const REFUSAL: &str = "HTTP/1.1 503 ramet: too many connections at once\r\n\
    X-Ramet-Refusal: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

/// Listens from now on.
pub fn start(mux: Arc<Mux>) -> io::Result<()> {
    fs::create_dir_all("/dev/ramet")?;
    fs::write(APT_CONFIG, format!("Acquire::https::CaInfo \"{CERTIFICATE}\";\n"))?;
    let listener = TcpListener::bind(PROXY_ADDRESS)?;
    thread::spawn(move || {
        for client in listener.incoming() {
            // Descriptors or threads have run out, and may come back.
            if client.and_then(|client| connect(&mux, client)).is_err() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    });
    Ok(())
}

/// Stores the authority of the host's proxy, which is another after a move to another store.
pub fn trust(certificate: &str) {
    // What the guest does to its own files must not keep it from waking.
    if !fs::read(CERTIFICATE).is_ok_and(|known| known == certificate.as_bytes()) {
        let _ = fs::write(CERTIFICATE, certificate);
    }
}

fn connect(mux: &Arc<Mux>, mut client: TcpStream) -> io::Result<()> {
    // One at a time, since the host takes a burst of requests for a flood.
    let stream = mux.open(&Request::Connect)?;
    if stream.receive().is_none_or(|answer| answer.tag != Tag::Done) {
        return client.write_all(REFUSAL.as_bytes());
    }
    client.set_nodelay(true)?;
    let ends = Arc::new((client, stream));
    let outward = ends.clone();
    thread::Builder::new().spawn(move || carry_in(&ends.0, &ends.1))?;
    let spawned = thread::Builder::new().spawn({
        let ends = outward.clone();
        move || carry_out(&ends.0, &ends.1)
    });
    spawned.map(drop).inspect_err(|_| outward.1.close())
}

fn carry_in(mut client: &TcpStream, stream: &Stream) {
    while stream.receive().is_some_and(|message| client.write_all(&message.payload).is_ok()) {}
    stream.close();
    let _ = client.shutdown(Shutdown::Both);
}

fn carry_out(mut client: &TcpStream, stream: &Stream) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = client.read(&mut buffer)
        && stream.send(Tag::Bytes, &buffer[..length]).is_ok()
    {}
    let _ = stream.send(Tag::End, &[]);
}
