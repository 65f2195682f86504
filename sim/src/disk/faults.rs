//! When the disk fails, and how much a failure loses.

use std::io;

use fastrand::Rng;

/// A failure that waits for some number of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process ends in a call that changes the disk. No later call of it does anything.
    Crash,
    /// One call that changes the disk fails, perhaps half done.
    Write,
    /// One sync of a file fails.
    Sync,
    /// One read fails.
    Read,
}

/// The chance that each unsynced change has of reaching the disk, in 256ths.
#[derive(Clone, Copy)]
pub(super) struct Loss(u16);

impl Loss {
    pub fn draw(rng: &mut Rng) -> Self {
        Self([0, 32, 128, 224, 248, 256][rng.usize(..6)])
    }

    pub fn spares(self, rng: &mut Rng) -> bool {
        rng.u16(..256) < self.0
    }

    pub fn tears(self, rng: &mut Rng) -> bool {
        self.0 > 0 && rng.bool()
    }
}

#[derive(Default)]
pub(super) struct Faults {
    /// Each with the number of calls that it still lets pass.
    pub waiting: Vec<(Fault, u32)>,
    pub is_suspended: bool,
    pub has_crashed: bool,
    /// Those that have struck this process.
    pub struck: Vec<Fault>,
}

impl Faults {
    /// Counts a call that the given faults can strike, and fails it if one does.
    pub fn pass(&mut self, exposed_to: &[Fault], rng: &mut Rng) -> io::Result<()> {
        if self.has_crashed {
            return Err(io::Error::other("the process is gone"));
        }
        let mut counting = self.waiting.iter_mut().map(|(fault, calls)| {
            let counts = !self.is_suspended && exposed_to.contains(fault);
            counts && std::mem::replace(calls, calls.saturating_sub(1)) == 0
        });
        let Some(index) = counting.position(|strikes| strikes) else { return Ok(()) };
        let (fault, _) = self.waiting.remove(index);
        self.struck.push(fault);
        self.has_crashed = fault == Fault::Crash;
        // Thin volumes and network disks report a lack of space from any call.
        let kind = match fault {
            Fault::Write | Fault::Sync if rng.u8(..4) == 0 => io::ErrorKind::StorageFull,
            _ => io::ErrorKind::Other,
        };
        Err(io::Error::new(kind, format!("injected: {fault:?}")))
    }
}
