//! A gateway in this process, for tests that wait out its deadlines or look inside its store.

use std::sync::Arc;
use std::time::Duration;

use ramet_fs::Workspaces;
use ramet_gateway::{Keys, s3};

use crate::wire::Wire;

/// A gateway that soon gives up on a slow client or an abandoned upload.
pub struct Hasty {
    pub s3: Wire,
    pub workspaces: Arc<Workspaces>,
    _running: (s3::Server, tokio::runtime::Runtime, tempfile::TempDir),
}

impl Hasty {
    pub fn new() -> Self {
        let (dir, runtime) =
            (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let (workspaces, keys) =
            (Workspaces::open_dir(dir.path()).unwrap(), Keys::open(dir.path()).unwrap());
        workspaces.create_volume("app").unwrap();
        let (patience, upload_lifetime) = (Duration::from_secs(2), Duration::from_secs(3));
        let config = s3::Config { patience, upload_lifetime, ..Default::default() };
        let server =
            runtime.block_on(s3::Server::start(workspaces.clone(), keys.clone(), config)).unwrap();
        let owner = keys.owner().unwrap();
        let s3 = Wire {
            address: server.address().to_string(),
            id: owner.id.clone(),
            secret: owner.secret.clone(),
        };
        Self { s3, workspaces, _running: (server, runtime, dir) }
    }

    /// The bytes of file data in `app/main` and in its uploads, whether or not they have a name.
    pub fn data_bytes(&self) -> u64 {
        let main = self.workspaces.files("app", "main").unwrap();
        let scratch = self.workspaces.scratch(main.volume()).unwrap();
        [main, scratch].iter().map(|files| files.reference().snapshot().unwrap().data_bytes()).sum()
    }
}
