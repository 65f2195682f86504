//! A mount whose requests this process passes on, to a view elsewhere.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use fuser::{Filesystem, KernelConfig, Request, Session};

use super::mount_point::{self, refusal};
use super::terms::agree;
use super::{Locking, mounting};
use crate::Result;

const SOURCE: &str = "ramet-relay:";

/// Dropping it unmounts.
pub struct Unserved {
    session: Session<Greeter>,
    /// The INIT with which a view takes it on.
    pub terms: Vec<u8>,
}

/// Answers the kernel's first request, and no other.
struct Greeter {
    max_write: u32,
    terms: Arc<OnceLock<Vec<u8>>>,
}

impl Filesystem for Greeter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let _ = config.set_max_readahead(self.max_write);
        self.terms.get_or_init(|| agree(config, Locking::Relayed, self.max_write, false));
        Ok(())
    }
}

impl Unserved {
    /// Mounts on an empty directory. No request reads or writes more than `max_bytes`.
    pub fn mount(path: &Path, label: &str, read_only: bool, max_bytes: u32) -> Result<Self> {
        mount_point::check()?;
        let terms = Arc::new(OnceLock::new());
        let (greeter, config) = (
            Greeter { max_write: max_bytes, terms: terms.clone() },
            mounting(format!("{SOURCE}{label}"), !read_only, false),
        );
        let session = Session::new(greeter, path, &config).map_err(|error| {
            refusal(
                format!("cannot mount on {}: {error}", path.display()),
                "give a directory that is yours",
            )
        })?;
        Ok(Self { session, terms: terms.get().cloned().unwrap_or_default() })
    }

    /// Each read of it is one request, and each write one answer or notice.
    pub fn device(&self) -> io::Result<OwnedFd> {
        self.session.as_fd().try_clone_to_owned()
    }
}

/// Whether such a mount is at an absolute path.
pub fn is_unserved(path: &Path) -> bool {
    mount_point::device_at(path, SOURCE).is_some()
}
