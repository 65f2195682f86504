//! A real MinIO server on loopback.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use crate::{Outcome, Ramet, eventually};

/// A port of loopback that was free a moment ago.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// A server with one empty bucket. It is killed when this is dropped.
pub struct Minio {
    process: Child,
    /// The id and the secret of its root key.
    pub key: [String; 2],
    /// Where it listens.
    pub address: SocketAddr,
    region: &'static str,
}

impl Minio {
    /// Starts a server whose root key is `id` and `secret`, with its data in the sandbox of `ramet`.
    pub fn start(ramet: &Ramet, bucket: &str, id: &str, secret: &str) -> Self {
        Self::start_in(ramet, bucket, [id, secret], "us-east-1")
    }

    /// The same, which takes only requests that are signed for this region.
    pub fn start_in(
        ramet: &Ramet,
        bucket: &str,
        [id, secret]: [&str; 2],
        region: &'static str,
    ) -> Self {
        let (address, mut minio) = (free_address(), ramet.program("minio"));
        minio.args(["server", "--quiet", "--address", &address.to_string()]);
        minio.arg(ramet.dir().join("minio")).env("HOME", ramet.dir());
        minio.envs(
            ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")),
        );
        minio
            .env("MINIO_ROOT_USER", id)
            .env("MINIO_ROOT_PASSWORD", secret)
            .env("MINIO_SITE_REGION", region);
        let process = minio.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = process.expect("minio is missing: tests/run installs it");
        ramet.sandbox().adopt(process.id());
        let minio = Self { process, key: [id.into(), secret.into()], address, region };
        eventually("MinIO has made the bucket", || {
            let arguments = format!("--retry-count 0 mb s3://{bucket}");
            Outcome::of(&mut minio.s5cmd(ramet, &format!("http://{address}"), &arguments)).status
                == 0
        });
        minio
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Gives a command this server's key and an endpoint, and nothing of the user's own.
    pub fn admit<'a>(&self, command: &'a mut Command, endpoint: &str) -> &'a mut Command {
        command.env("AWS_ACCESS_KEY_ID", &self.key[0]).env("AWS_SECRET_ACCESS_KEY", &self.key[1]);
        command.env("AWS_REGION", self.region).env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("AWS_ENDPOINT_URL", endpoint).env_remove("AWS_ENDPOINT_URL_S3");
        command.env_remove("AWS_PROFILE").env_remove("AWS_SESSION_TOKEN")
    }

    /// `s5cmd` with this server's key, not yet run.
    pub fn s5cmd(&self, ramet: &Ramet, endpoint: &str, arguments: &str) -> Command {
        let mut command = ramet.program("s5cmd");
        self.admit(&mut command, endpoint);
        command.args(["--log", "error", "--endpoint-url", endpoint]).args(arguments.split(' '));
        command
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
