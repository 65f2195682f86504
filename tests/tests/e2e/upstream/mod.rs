//! Existing buckets shown in place: on MinIO behind a proxy that makes faults, and on Azurite.

mod azure;
mod google;
mod hosts;
mod pull;
mod push;
mod reading;

use ramet_tests::{Bucket, Outcome, Ramet};

const DEADLINE: std::time::Duration = std::time::Duration::from_secs(240);
const URL: &str = "s3://team/data";

/// A bucket with some objects, and a store whose volume `app` shows it.
struct Shown {
    bucket: Bucket,
    ramet: Ramet,
}

impl Shown {
    /// `script` makes the first objects, as files in the folder `seed` of the server's sandbox.
    fn new(script: &str) -> Self {
        let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::with_deadline(DEADLINE));
        bucket.home.sh(".", &format!("mkdir seed; cd seed; {script}"));
        bucket.s5cmd(&format!("cp seed/ {URL}/"));
        bucket.run(&ramet, &format!("create app --from {URL}")).ok();
        Self { bucket, ramet }
    }

    fn sh(&self, reference: &str, script: &str) -> String {
        self.ramet.sh(self.ramet.path(&format!("app/{reference}")), script)
    }

    /// Someone else writes an object.
    fn put(&self, key: &str, text: &str) {
        std::fs::write(self.bucket.home.dir().join("body"), text).unwrap();
        self.bucket.s5cmd(&format!("cp body {URL}/{key}"));
    }

    fn get(&self, key: &str) -> String {
        self.bucket.s5cmd(&format!("cat {URL}/{key}"))
    }

    /// A request of `curl` for a key, past the proxy.
    fn curl(&self, flags: &str, key: &str) -> String {
        let (address, secret) = (self.bucket.minio.address, Bucket::SECRET);
        let signed = format!(
            "--aws-sigv4 aws:amz:us-east-1:s3 -u tester:{secret} -H x-amz-content-sha256:UNSIGNED-PAYLOAD"
        );
        let curl =
            format!("curl -fsS --noproxy '*' {signed} {flags} 'http://{address}/team/data/{key}'");
        self.bucket.home.sh(".", &curl)
    }

    fn seed(&self) -> String {
        sums(&self.bucket.home, self.bucket.home.dir().join("seed"))
    }

    fn files(&self, reference: &str) -> String {
        sums(&self.ramet, self.ramet.path(&format!("app/{reference}")))
    }

    fn objects(&self) -> String {
        self.bucket.home.sh(".", "rm -rf copy");
        self.bucket.s5cmd(&format!("cp {URL}/* copy/"));
        sums(&self.bucket.home, self.bucket.home.dir().join("copy"))
    }

    /// The first lines of the requests since the last call that begin with one of `methods`.
    fn requests(&self, methods: &[&str]) -> Vec<String> {
        let lines = self.bucket.proxy.take_requests().into_iter().map(|(_, line)| line);
        lines.filter(|line| methods.iter().any(|method| line.starts_with(method))).collect()
    }

    fn writes(&self) -> Vec<String> {
        self.requests(&["PUT", "POST", "DELETE"])
    }
}

/// The path and digest of each file in a folder.
fn sums(ramet: &Ramet, folder: std::path::PathBuf) -> String {
    ramet.sh(folder, "find . -type f -print0 | sort -z | xargs -0r md5sum")
}

/// The lines of a push or a pull that list its changes.
fn listed(outcome: Outcome) -> Vec<String> {
    let is_change = |line: &&str| line.get(1..3) == Some("  ");
    outcome.ok().lines().filter(is_change).map(str::to_owned).collect()
}
