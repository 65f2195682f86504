//! The host's connections to servers in the guest.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::thread;

use crate::context;
use crate::wire::{Stream, Tag};

pub fn dial(port: u16, stream: &Stream) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|error| TcpStream::connect((Ipv6Addr::LOCALHOST, port)).map_err(|_| error))
        .map_err(context(format!("connect to port {port}")))?;
    server.set_nodelay(true)?;
    stream.send_number(Tag::Done, 0)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            stream.receive_all(server, || drop(server.shutdown(Shutdown::Write)));
            stream.close();
            server.shutdown(Shutdown::Both)
        })?;
        if stream.send_all(server).and_then(|()| stream.send(Tag::Shut, &[])).is_err() {
            stream.close();
        }
        Ok(())
    })
}
