//! A network that needs no settings. No packet leaves the guest.
//!
//! Every route leads to a TUN device. A TCP packet from it gets other addresses and ports, and goes back in, so that
//! the guest's own kernel delivers it to the agent's listener. Replies are changed back.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::dns::{self, Names};
use crate::proxy::{self, Route};
use crate::wire::{Mux, Request};
use crate::{lock, sys};

const OWN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// Where the listener's clients seem to be.
const MIRROR: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
const PACKET_BYTES: u16 = u16::MAX;
const HEADER_BYTES: usize = 20;
const ICMP: u8 = 1;
const TCP: u8 = 6;
/// The mirror's ports, which are used in turn.
const FLOWS_MAX: u16 = 16_384;

/// A source and a destination.
type Ends = (SocketAddrV4, SocketAddrV4);

/// Each connection has a port of the mirror.
#[derive(Default)]
struct Flows {
    ports: HashMap<Ends, u16>,
    /// One whose hold is shared is in use.
    ends: HashMap<u16, (Ends, Arc<()>)>,
    last: u16,
}

impl Flows {
    fn port(&mut self, ends: Ends) -> Option<u16> {
        if let Some(known) = self.ports.get(&ends) {
            return Some(*known);
        }
        let is_free =
            |port: &u16| self.ends.get(port).is_none_or(|flow| Arc::strong_count(&flow.1) == 1);
        self.last = (0..FLOWS_MAX).map(|step| (self.last + step) % FLOWS_MAX + 1).find(is_free)?;
        self.ends.insert(self.last, (ends, Arc::default())).map(|old| self.ports.remove(&old.0));
        self.ports.insert(ends, self.last);
        Some(self.last)
    }
}

/// Carries connections from now on.
pub fn start(mux: Arc<Mux>) -> io::Result<()> {
    let device = sys::open_tun(c"ramet0", OWN, PACKET_BYTES.into())?;
    let listener = TcpListener::bind((OWN, 0))?;
    let gate = SocketAddrV4::new(OWN, listener.local_addr()?.port());
    let (names, flows) = (Arc::<Mutex<Names>>::default(), Arc::<Mutex<Flows>>::default());
    dns::start(names.clone())?;
    let known = flows.clone();
    proxy::serve(mux, listener, move |client: &TcpStream| {
        let peer = client.peer_addr().ok().filter(|peer| peer.ip() == MIRROR)?;
        let ((from, to), hold) = lock(&known).ends.get(&peer.port())?.clone();
        let request = Request::Reach { host: lock(&names).host(*to.ip()), port: to.port() };
        Some(Route { request, ports: (from.port(), to.port()), hold })
    });
    thread::spawn(move || {
        let mut buffer = vec![0; PACKET_BYTES.into()];
        while let Ok(length) = (&device).read(&mut buffer) {
            let packet = &mut buffer[..length];
            // Only IPv4 with no options, and with the ports or the like that a refusal must quote.
            let _ = match packet {
                _ if length < HEADER_BYTES + 8 || packet[0] != 0x45 => continue,
                _ if packet[9] != TCP => (&device).write(&refusal(packet)),
                _ if turn(packet, gate, &flows).is_some() => (&device).write(packet),
                _ => continue,
            };
        }
    });
    Ok(())
}

/// Makes a client's packet one from the mirror to `gate`, and the other way round.
fn turn(packet: &mut [u8], gate: SocketAddrV4, flows: &Mutex<Flows>) -> Option<()> {
    // The two addresses and the two ports follow each other.
    let old: [u8; 12] = packet.get(..HEADER_BYTES + 20)?[12..24].try_into().ok()?;
    let end = |address: usize, port: usize| {
        let address =
            Ipv4Addr::new(old[address], old[address + 1], old[address + 2], old[address + 3]);
        SocketAddrV4::new(address, u16::from_be_bytes([old[port], old[port + 1]]))
    };
    let (from, to) = match (end(0, 8), end(4, 10)) {
        (from, to) if from == gate => {
            lock(flows).ends.get(&to.port()).map(|((from, to), _)| (*to, *from))?
        }
        ends => (SocketAddrV4::new(MIRROR, lock(flows).port(ends)?), gate),
    };
    let new = [
        &from.ip().octets()[..],
        &to.ip().octets(),
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
    ]
    .concat();
    packet[12..24].copy_from_slice(&new);
    // The header's checksum covers the addresses, and TCP's the ports too. RFC 1624 mends each.
    for (at, covered) in [(10, 8), (HEADER_BYTES + 16, 12)] {
        let undone = packet[at..at + 2].iter().chain(&old[..covered]).map(|byte| !byte);
        let sum = checksum(&undone.chain(new[..covered].iter().copied()).collect::<Vec<_>>());
        packet[at..at + 2].copy_from_slice(&sum);
    }
    Some(())
}

/// Tells the sender of anything but TCP that it is prohibited, so that it does not wait.
fn refusal(packet: &[u8]) -> Vec<u8> {
    let mut header =
        [&[0x45, 0, 0, 56, 0, 0, 0, 0, 64, ICMP, 0, 0], &MIRROR.octets()[..], &packet[12..16]]
            .concat();
    let mut message = [&[3, 13, 0, 0, 0, 0, 0, 0], &packet[..HEADER_BYTES + 8]].concat();
    let sums = (checksum(&header), checksum(&message));
    header[10..12].copy_from_slice(&sums.0);
    message[2..4].copy_from_slice(&sums.1);
    [header, message].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    (!bytes.as_chunks().0.iter().fold(0, add)).to_be_bytes()
}
