//! Connections to servers in a guest.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use ramet_fs::Files;
use rustix::event::{PollFd, PollFlags, poll};

use super::{Machines, address};
use crate::error::Doing;
use crate::wire::{Request, Tag, ability};
use crate::{Error, Result};

/// Commands and connections of one guest, at which it takes no more connections.
const USERS_MAX: usize = 128;

impl Machines {
    /// A socket that leads to a port on the guest's loopback. A suspended machine is woken.
    pub fn dial(&self, files: &Files, port: u16) -> Result<UnixStream> {
        let door = self.enter_unless_stopped(files)?.ok_or_else(|| {
            Error::refused(
                format!("{} is stopped, so nothing listens in it", address(files)),
                "start its server with `ramet vm exec --detach`",
            )
        })?;
        door.require(ability::PORTS, "ports")?;
        if door.visit.company() > USERS_MAX {
            return Err(Error::refused(
                format!("the machine has {USERS_MAX} connections and commands already"),
                "try again when some have ended",
            ));
        }
        door.settle()?;
        let stream = door.link.open(&Request::Dial { port })?;
        door.link.answer(&stream)?;
        let (ours, theirs) = UnixStream::pair().doing("make a socket")?;
        let ends = Arc::new((ours, stream, door.visit));
        let (inward, named) = (ends.clone(), || thread::Builder::new().name("guest-port".into()));
        let carry_in = move || {
            let (socket, stream, _) = &*inward;
            if stream.send_all(socket).and_then(|()| stream.send(Tag::Shut, &[])).is_ok() {
                // With no event asked for, this waits until both directions have ended.
                let _ = rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(socket, PollFlags::empty())], None)
                });
            }
            stream.close();
        };
        let carry_out = move || {
            let (socket, stream, _) = &*ends;
            stream.receive_all(socket, || drop(socket.shutdown(Shutdown::Write)));
            socket.shutdown(Shutdown::Both)
        };
        named().spawn(carry_in).and_then(|_| named().spawn(carry_out)).doing("start a thread")?;
        Ok(theirs)
    }
}
