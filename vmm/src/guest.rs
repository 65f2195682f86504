//! A running guest: a hypervisor and the link to its agent. It knows nothing of the store.

use std::net::Shutdown;
use std::sync::Arc;

use crate::hypervisor::{Directory, Hardware, Hypervisor, Origin, PageSink, Process, Vm};
use crate::link::{Link, Service, patience};
use crate::wire::BANNER;
use crate::{Error, Result};

/// A boot may take this many times as long as a request.
const BOOT_PATIENCE: u32 = 4;

/// Dropping it kills the hypervisor.
pub struct Guest {
    vm: Box<dyn Vm>,
    link: Arc<Link>,
    boots: bool,
    /// Whether a save has failed since the last good one: the hypervisor may have forgotten which pages changed.
    needs_full_save: bool,
    _directory: Directory,
}

impl Guest {
    /// Launches the hypervisor. A restored guest does not run until [`Self::start`].
    pub fn launch(
        hypervisor: &dyn Hypervisor,
        directory: Directory,
        hardware: Hardware,
        origin: Origin,
        service: Service,
    ) -> Result<Self> {
        let (vm, listener) = hypervisor.launch(&directory, hardware, origin)?;
        let link = Link::new(listener, vm.process().clone(), service)?;
        let boots = matches!(origin, Origin::Boot { .. });
        Ok(Self { vm, link, boots, needs_full_save: false, _directory: directory })
    }

    /// Runs the guest until its agent answers. Its processes stay frozen until [`Link::wake`].
    pub fn start(&mut self) -> Result<()> {
        self.vm.resume()?;
        match self.link.greet(true, patience() * if self.boots { BOOT_PATIENCE } else { 1 }) {
            Err(error) if self.boots && !self.process().console().contains(BANNER) => {
                Err(Error::Silent(error.into()))
            }
            greeted => greeted,
        }
    }

    /// The conversation with its agent.
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// Its hypervisor.
    pub fn process(&self) -> &Arc<Process> {
        self.vm.process()
    }

    /// Pauses a guest whose workload is frozen, stores its memory, and returns its device state.
    /// Whatever the result, [`Self::carry_on`] or a drop comes next.
    pub fn save(&mut self, pages: PageSink) -> Result<Vec<u8>> {
        self.link.park()?;
        self.vm.pause()?;
        // If the save fails before it resets the connection, closing it makes the agent dial all the same.
        let reset = self.vm.save_resets_channel().then(|| self.link.disown_connection()).flatten();
        let full = std::mem::replace(&mut self.needs_full_save, true);
        let state = self.vm.save(full, pages);
        reset.map(|connection| connection.shutdown(Shutdown::Both));
        self.needs_full_save = state.is_err();
        state
    }

    /// Runs the guest again after [`Self::save`], with its streams intact.
    pub fn carry_on(&mut self) -> Result<()> {
        self.vm.resume()?;
        self.link.greet(false, patience())
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.link.end("was stopped");
    }
}
