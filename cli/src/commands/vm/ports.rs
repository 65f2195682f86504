//! `vm forward` and `vm url`.

use std::io::{self, Read};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use clap::Args;
use ramet_protocol::machines::MachineView;
use ramet_protocol::ports::{UrlRequest, UrlView, UrlsRevoked};
use ramet_protocol::{Doing, Error, Result, units};

use super::{Branch, Context};
use crate::client::Client;
use crate::output;

const CHUNK_BYTES: usize = 128 << 10;

#[derive(Args)]
pub struct Forward {
    #[command(flatten)]
    of: Branch,
    /// The guest's port, after the one to listen on here if that is another; 0 takes a free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = parse_ports)]
    ports: (u16, u16),
}

fn parse_ports(text: &str) -> Result<(u16, u16)> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    (local.parse().ok()).zip(port.parse().ok().filter(|port| *port > 0)).ok_or_else(|| {
        Error::misuse(format!("{text:?} names no port"))
            .hint("write PORT or LOCAL:PORT, as in 8080:80")
    })
}

impl Forward {
    /// Serves until it is interrupted.
    pub fn run(self, context: &Context) -> Result<()> {
        let machine: MachineView = context.client.get(&self.of.branch.ref_url("/machine"))?;
        let (local, port) = self.ports;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
            .map_err(|error| Error::from(error).hint(format!("take a free one, with 0:{port}")))
            .doing(format_args!("listen on port {local}"))?;
        let (address, url) = (listener.local_addr()?, self.of.url(&format!("connect?port={port}")));
        let view = serde_json::json!({"address": address, "port": port});
        context.print(&view, |out| {
            writeln!(out, "{address} leads to port {port} of {}", machine.address())
        })?;
        loop {
            let (socket, client, url) =
                (listener.accept()?.0, context.client.without_start(), url.clone());
            thread::Builder::new().spawn(move || {
                if carry(&client, &url, &socket)
                    .inspect_err(|error| output::warn(&error.message))
                    .is_err()
                {
                    let _ = socket.shutdown(Shutdown::Both);
                }
            })?;
        }
    }
}

fn carry(client: &Client, url: &str, socket: &TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut input = socket.try_clone()?;
    let response = client.converse(url, move |out| {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let length @ 1.. = input.read(&mut buffer)? {
            out.write_all(&buffer[..length]).and_then(|()| out.flush())?;
        }
        Ok(())
    })?;
    // Either end may hang up at any time, which is no news.
    let _ = io::copy(&mut io::BufReader::with_capacity(CHUNK_BYTES, response), &mut &*socket);
    let _ = socket.shutdown(Shutdown::Both);
    Ok(())
}

#[derive(Args)]
pub struct Url {
    #[command(flatten)]
    of: Branch,
    /// The guest's port
    #[arg(required_unless_present = "revoke")]
    port: Option<u16>,
    /// How long the link works [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    expires: Option<Duration>,
    /// End every link to this branch instead
    #[arg(long, conflicts_with_all = ["port", "expires"])]
    revoke: bool,
}

impl Url {
    pub fn run(self, context: &Context) -> Result<()> {
        let Some(port) = self.port else {
            let done: UrlsRevoked = context.client.delete(&self.of.url("urls"))?;
            return context.print(&done, |out| {
                writeln!(out, "revoked {}", units::count(done.revoked, "link", "links"))
            });
        };
        let request = UrlRequest { port, expires_seconds: self.expires.map(|time| time.as_secs()) };
        let link: UrlView = context.client.post(&self.of.url("urls"), &request)?;
        context.print(&link, |out| writeln!(out, "{}", link.url))
    }
}
