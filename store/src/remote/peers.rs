//! What hosts ask of each other directly, and the cards by which they find each other in the bucket.

use std::io;
use std::sync::Arc;

use super::session::Session;
use super::{HostId, Link, Remote};
use crate::address::Address;
use crate::codec::{Reader, Writer};
use crate::{Error, MAX_EXTENT_BYTES, Result, Volume, VolumeId, waiting};

/// How many hosts in a row may be asked to publish, each for the sake of a fork of the one before.
pub(super) const MAX_HOPS: u8 = 4;

/// The way to other hosts.
pub trait Peers: Send + Sync {
    /// What [`Volume::answer`] returns on that host. It should give up once [`waiting::check`] fails.
    fn ask(&self, host: HostId, volume: VolumeId, question: Vec<u8>) -> io::Result<Vec<u8>>;
}

#[derive(Clone, Copy)]
pub(super) enum Question {
    /// Bytes of the log, unverified, as its disk has them. The answer is empty if it lacks them.
    OnDisk(Address, u32),
    /// The same from the packs that it knows.
    InBucket(Address, u32),
    /// The answer is the number of a manifest that has all its earlier changes.
    Publish { hops: u8 },
    /// It is to know the manifest with this number.
    CatchUp(u64),
}

impl Question {
    fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::OnDisk(address, len) => address.encode(out.u8(1)).u32(len),
            Self::InBucket(address, len) => address.encode(out.u8(2)).u32(len),
            Self::Publish { hops } => out.u8(3).u8(hops),
            Self::CatchUp(number) => out.u8(4).u64(number),
        };
        out
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut input = Reader::new(bytes, "another host's question");
        let range = |input: &mut Reader| {
            let (address, len) = (Address::decode(input)?, input.u32()?);
            input.require(len as usize <= MAX_EXTENT_BYTES).map(|()| (address, len))
        };
        match input.u8()? {
            1 => range(&mut input).map(|(address, len)| Self::OnDisk(address, len)),
            2 => range(&mut input).map(|(address, len)| Self::InBucket(address, len)),
            3 => Ok(Self::Publish { hops: input.u8()?.min(MAX_HOPS) }),
            4 => input.u64().map(Self::CatchUp),
            _ => Err(input.malformed()),
        }
    }
}

impl Link {
    pub(super) fn ask(
        &self,
        host: HostId,
        volume: VolumeId,
        question: Question,
    ) -> Result<Vec<u8>> {
        waiting::check()?;
        let peers = self
            .peers
            .get()
            .ok_or_else(|| io::Error::other(format!("there is no way to host {host}")));
        let answer = peers.and_then(|peers| peers.ask(host, volume, question.encode()));
        answer.or_else(|error| waiting::check().and(Err(Error::Remote(error.to_string()))))
    }
}

impl Volume {
    /// Answers what another host has asked through [`Peers`].
    pub fn answer(self: &Arc<Self>, question: &[u8]) -> Result<Vec<u8>> {
        let log = &self.nodes.log;
        let read = |len: u32, read: &dyn Fn(&mut [u8]) -> Result<()>| {
            let mut bytes = vec![0; len as usize];
            read(&mut bytes).map_or(Vec::new(), |()| bytes)
        };
        Ok(match Question::decode(question)? {
            Question::OnDisk(address, len) => read(len, &|out| log.read_local(address, out)),
            Question::InBucket(address, len) => {
                read(len, &|out| log.mirror.read(address, out, &|_| Ok(())))
            }
            Question::Publish { hops } => {
                self.publish_with_loans(hops)?;
                self.known_manifest().to_le_bytes().into()
            }
            Question::CatchUp(number) => self.catch_up_to(number).map(|()| Vec::new())?,
        })
    }

    /// The number of the newest manifest that this host has seen.
    pub fn known_manifest(&self) -> u64 {
        self.nodes.log.mirror.state().number
    }

    fn catch_up_to(self: &Arc<Self>, number: u64) -> Result<()> {
        let mut session = Session::begin(self)?;
        if session.memory.followed.as_ref().is_none_or(|state| state.number < number) {
            session.catch_up()
        } else {
            Ok(())
        }
    }

    /// Has another host publish all its changes, and takes them in.
    pub fn hear_from(self: &Arc<Self>, host: HostId) -> Result<()> {
        self.hear_within(host, MAX_HOPS)
    }

    pub(super) fn hear_within(self: &Arc<Self>, host: HostId, hops: u8) -> Result<()> {
        let answer =
            self.nodes.log.mirror.link()?.ask(host, self.id(), Question::Publish { hops })?;
        self.catch_up_to(Reader::new(&answer, "another host's answer").u64()?)
    }

    /// Has another host take in all that this one has seen published.
    pub fn tell(&self, host: HostId) -> Result<()> {
        self.nodes
            .log
            .mirror
            .link()?
            .ask(host, self.id(), Question::CatchUp(self.known_manifest()))
            .map(drop)
    }
}

pub(super) fn card_key(host: HostId) -> String {
    format!("hosts/{host}")
}

impl Remote<'_> {
    /// Gives the store its way to other hosts, unless it has one.
    pub fn set_peers(&self, peers: Arc<dyn Peers>) {
        self.link.peers.get_or_init(|| peers);
    }

    /// What a host has told the others about itself.
    pub fn card(&self, host: HostId) -> Result<Option<Vec<u8>>> {
        self.link.get(&card_key(host), None)
    }

    /// Replaces this host's.
    pub fn set_card(&self, card: Vec<u8>) -> Result<()> {
        self.link.put(&card_key(self.host()), card)
    }
}
