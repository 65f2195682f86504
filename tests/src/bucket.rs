//! A bucket for stores to share: MinIO, behind a proxy.

use std::time::Duration;

use crate::{Minio, Outcome, Proxy, Ramet};

/// The bucket `team` of a server of its own.
pub struct Bucket {
    /// The server.
    pub minio: Minio,
    /// What the stores talk to.
    pub proxy: Proxy,
    /// The sandbox of the server, which outlives any store.
    pub home: Ramet,
}

impl Bucket {
    /// The secret half of its key.
    pub const SECRET: &str = "a-secret-for-loopback";

    /// Starts the server, for at most `deadline`.
    pub fn start(deadline: Duration) -> Self {
        let home = Ramet::with_deadline(deadline);
        let minio = Minio::start(&home, "team", "tester", Self::SECRET);
        Self { proxy: Proxy::start(minio.address), minio, home }
    }

    /// Runs a command of `ramet` that has the bucket's key in its environment.
    pub fn run(&self, ramet: &Ramet, arguments: &str) -> Outcome {
        Outcome::of(self.minio.admit(&mut ramet.command(arguments), &self.proxy.endpoint))
    }

    /// Runs `s5cmd` in the server's sandbox, past the proxy.
    #[track_caller]
    pub fn s5cmd(&self, arguments: &str) -> String {
        let endpoint = format!("http://{}", self.minio.address);
        Outcome::of(&mut self.minio.s5cmd(&self.home, &endpoint, arguments)).ok()
    }
}
