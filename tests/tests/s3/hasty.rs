//! A gateway in this process, for tests that wait out its deadlines or look inside its store.

use std::sync::Arc;
use std::time::Duration;

use ramet_fs::{Files, Workspaces};
use ramet_gateway::s3::{Refusal, Use};
use ramet_gateway::{door, s3};

use crate::wire::Wire;

const SECRET: &str = "a-secret-for-this-test";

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
        let workspaces = Workspaces::open_dir(dir.path()).unwrap();
        workspaces.create_volume("app").unwrap();
        let (patience, upload_lifetime) = (Duration::from_secs(2), Duration::from_secs(3));
        let config = s3::Config { patience, upload_lifetime, ..Default::default() };
        let _entered = runtime.enter();
        let listener = door::listen("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let keyring = Arc::new(OneKey(workspaces.clone()));
        let server = s3::Server::start(listener, workspaces.clone(), keyring, config).unwrap();
        let s3 = Wire { address, id: "RKHASTY".into(), secret: SECRET.into() };
        Self { s3, workspaces, _running: (server, runtime, dir) }
    }

    /// The bytes of file data in `app/main` and in its uploads, whether or not they have a name.
    pub fn data_bytes(&self) -> u64 {
        let main = self.workspaces.files("app", "main").unwrap();
        let scratch = self.workspaces.scratch(main.volume()).unwrap();
        [main, scratch].iter().map(|files| files.reference().snapshot().unwrap().data_bytes()).sum()
    }
}

/// Stands in for the daemon: its key opens every ref, and makes and deletes none.
struct OneKey(Arc<Workspaces>);

fn refusal() -> Refusal {
    Refusal { code: "forbidden".into(), message: String::new() }
}

impl s3::Keyring for OneKey {
    fn secret(&self, _: &str) -> Option<String> {
        Some(SECRET.into())
    }
    fn holder(&self, _: &str) -> Option<Arc<dyn s3::Holder>> {
        Some(Arc::new(Self(self.0.clone())))
    }
    fn turn_away(&self, _: &str) {}
}

impl s3::Holder for OneKey {
    fn open(&self, volume: &str, reference: &str, _: Use) -> Result<Files, Refusal> {
        self.0.files(volume, reference).map_err(|_| refusal())
    }
    fn admit_change(&self) -> Result<(), Refusal> {
        Ok(())
    }
    fn path(&self) -> &str {
        ""
    }
    fn refuse_path(&self) -> Refusal {
        refusal()
    }
    fn refs(&self) -> Vec<(String, ramet_store::RefInfo)> {
        Vec::new()
    }
    fn create_volume(&self, _: &str) -> Result<(), Refusal> {
        Err(refusal())
    }
    fn fork(&self, _: &str, _: &str, _: &str) -> Result<(), Refusal> {
        Err(refusal())
    }
    fn delete_if_empty(&self, _: &str, _: &str) -> Result<(), Refusal> {
        Err(refusal())
    }
    fn ended(&self) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(std::future::pending())
    }
}
