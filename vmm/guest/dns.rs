//! Names for the guest's programs. No query leaves: each name gets an address that stands for it.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{lock, sys};

/// Within 198.18.0.0/15, which is kept for benchmarks, and above the agent's own two.
const FIRST: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
/// After this many names, the oldest gives up its address.
const NAMES_MAX: u32 = 1 << 16;
const HEADER_BYTES: usize = 12;
const SETTINGS: &str = "/dev/ramet/resolv.conf";

#[derive(Default)]
pub struct Names {
    addresses: HashMap<String, Ipv4Addr>,
    names: HashMap<Ipv4Addr, String>,
    next: u32,
}

impl Names {
    /// The name that an address stands for, or else the address itself.
    pub fn host(&self, address: Ipv4Addr) -> String {
        self.names.get(&address).cloned().unwrap_or_else(|| address.to_string())
    }

    fn address(&mut self, name: &str) -> Ipv4Addr {
        let own = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        if name.eq_ignore_ascii_case(own.trim()) || name.rsplit('.').next() == Some("localhost") {
            return Ipv4Addr::LOCALHOST;
        }
        if let Some(known) = self.addresses.get(name) {
            return *known;
        }
        let address = Ipv4Addr::from_bits(FIRST + self.next);
        self.next = (self.next + 1) % NAMES_MAX;
        self.names.insert(address, name.into()).map(|old| self.addresses.remove(&old));
        self.addresses.insert(name.into(), address);
        address
    }

    /// A name has one IPv4 address, and no other record.
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut rest) = (Vec::new(), query.get(HEADER_BYTES..)?);
        while let length @ 1.. = *rest.split_off_first()? {
            labels.push(str::from_utf8(rest.split_off(..usize::from(length))?).ok()?);
        }
        let wants_address = rest.split_off(..4)? == [0, 1, 0, 1];
        let mut reply = query[..query.len() - rest.len()].to_vec();
        // A reply to a recursive query, with the question and perhaps one answer.
        reply[2..HEADER_BYTES].copy_from_slice(&[
            0x81,
            0x80,
            0,
            1,
            0,
            wants_address.into(),
            0,
            0,
            0,
            0,
        ]);
        if wants_address {
            // The question's name, type and class; a minute to live; four bytes.
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            reply.extend(self.address(&labels.join(".").to_ascii_lowercase()).octets());
        }
        Some(reply)
    }
}

/// Answers from now on, where a resolver with no settings asks.
pub fn start(names: Arc<Mutex<Names>>) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?;
    fs::write(SETTINGS, "nameserver 127.0.0.1\noptions ndots:0\n")?;
    // An image has the settings of whoever built it. They are covered, so that the disk stays as it is.
    if fs::exists("/etc/resolv.conf")? {
        sys::mount(SETTINGS, "/etc/resolv.conf", "", sys::MS_BIND, "")?;
    }
    thread::spawn(move || {
        let mut query = [0; 512];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut query) {
                let reply = lock(&names).answer(&query[..length]);
                reply.map(|reply| socket.send_to(&reply, client));
            }
        }
    });
    Ok(())
}
