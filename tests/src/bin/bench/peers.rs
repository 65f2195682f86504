//! Other file systems, mounted in a benchmark's sandbox. Their servers listen on loopback and call nobody.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use ramet_tests::{Ramet, eventually};

use crate::measure::peak_memory_of;
use crate::s3::Servers;

/// A mounted peer, whose processes end when this is dropped.
pub struct Peer {
    pub root: PathBuf,
    processes: Vec<Child>,
}

impl Peer {
    fn new(ramet: &Ramet, name: &str) -> Self {
        ramet.sh("", &format!("mkdir {name} {name}-data"));
        Self { root: ramet.dir().join(name), processes: Vec::new() }
    }

    fn data(&self) -> String {
        format!("{}-data", self.root.display())
    }

    fn spawn(&mut self, ramet: &Ramet, command: &mut Command) {
        let child =
            command.env("HOME", self.data()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|error| panic!("{command:?}: {error}; see tests/bench"));
        ramet.sandbox().adopt(child.id());
        self.processes.push(child);
    }

    /// Waits until the mount is there and can store a file.
    fn ready(self, ramet: &Ramet) -> Self {
        let outside = ramet.dir().metadata().unwrap().dev();
        eventually("the peer is mounted", || {
            self.root.metadata().is_ok_and(|root| root.dev() != outside)
        });
        eventually("the peer stores a file", || {
            ramet.try_sh(&self.root, "echo x > probe && sync probe && rm probe").status == 0
        });
        self
    }

    /// FUSE with nothing behind it but a directory of the local disk.
    pub fn bindfs(ramet: &Ramet) -> Self {
        let mut peer = Self::new(ramet, "bindfs");
        peer.spawn(
            ramet,
            ramet.program("bindfs").args(["-f", "--no-allow-other", &peer.data()]).arg(&peer.root),
        );
        peer.ready(ramet)
    }

    /// `rclone mount` of a bucket in MinIO, with the write cache that ordinary programs need.
    pub fn rclone(servers: &Servers) -> Self {
        let ramet = &servers.ramet;
        let mut peer = Self::new(ramet, "rclone");
        let mut rclone = ramet.program("rclone");
        rclone.args(["mount", ":s3:bench"]).arg(&peer.root);
        rclone.args([
            "--vfs-cache-mode",
            "writes",
            "--cache-dir",
            &peer.data(),
            "--config",
            "/dev/null",
        ]);
        rclone
            .args(["--s3-provider", "Minio", "--s3-endpoint", &servers.endpoints[1]])
            .env_remove("AWS_CA_BUNDLE");
        rclone
            .env("RCLONE_S3_ACCESS_KEY_ID", &servers.minio.key[0])
            .env("RCLONE_S3_SECRET_ACCESS_KEY", &servers.minio.key[1]);
        peer.spawn(ramet, &mut rclone);
        peer.ready(ramet)
    }

    /// `weed mount` of a one-process SeaweedFS.
    pub fn seaweedfs(ramet: &Ramet) -> Self {
        let mut peer = Self::new(ramet, "seaweedfs");
        let data = peer.data();
        let listeners = [(); 6].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut server = ramet.program("weed");
        server.current_dir(&data).args([
            "server",
            "-filer",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ]);
        server.args([format!("-dir={data}"), format!("-filer.localSocket={data}/filer.sock")]);
        server.args(["-volume.max=32", "-master.volumeSizeLimitMB=1024"]);
        for (part, pair) in ["master", "volume", "filer"].into_iter().zip(ports.chunks(2)) {
            server.args([
                format!("-{part}.port={}", pair[0]),
                format!("-{part}.port.grpc={}", pair[1]),
            ]);
        }
        peer.spawn(ramet, &mut server);
        eventually("the filer listens", || {
            std::net::TcpStream::connect(("127.0.0.1", ports[5])).is_ok()
        });
        let mut mount = ramet.program("weed");
        mount.args([
            "mount",
            "-allowOthers=false",
            &format!("-filer=127.0.0.1:{}.{}", ports[4], ports[5]),
        ]);
        mount.args([
            format!("-dir={}", peer.root.display()),
            format!("-cacheDir={data}"),
            format!("-localSocket={data}/mount.sock"),
        ]);
        peer.spawn(ramet, &mut mount);
        peer.ready(ramet)
    }

    /// btrfs in a file of the local disk, with the subvolume `main`. It needs root.
    pub fn btrfs(ramet: &Ramet) -> Self {
        let peer = Self::new(ramet, "btrfs");
        let script = "truncate -s 8G btrfs-data/disk && mkfs.btrfs -q btrfs-data/disk
                      mount -o loop btrfs-data/disk btrfs && btrfs -q subvolume create btrfs/main";
        ramet.sh("", script);
        peer.ready(ramet)
    }

    /// The sum of the most that each of its processes has held.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.processes.iter().map(|process| peak_memory_of(process.id())).sum()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // The sandbox clears the dead mount.
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
