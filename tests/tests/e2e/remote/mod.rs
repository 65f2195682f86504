//! The remote, on a directory, on MinIO behind a proxy that makes faults, on Azurite, and on a mock of GCS.

mod encrypted;
mod faults;
mod gcs;
mod hosts;
mod hung;
mod peers;
mod providers;
mod space;

use ramet_tests::{Ramet, Sandbox};

const DEADLINE: std::time::Duration = std::time::Duration::from_secs(240);

/// A remote in a directory that outlives any store.
struct Directory(Sandbox);

impl Directory {
    fn new() -> Self {
        Self(Sandbox::new(DEADLINE))
    }

    fn url(&self) -> String {
        format!("file://{}/remote", self.0.path().display())
    }

    /// A new host on it.
    fn host(&self) -> Ramet {
        let ramet = Ramet::start();
        ramet.ok(format!("remote set {}", self.url()));
        ramet
    }

    /// The size of all its objects.
    fn bytes(&self, ramet: &Ramet) -> u64 {
        let sizes = ramet.sh(self.0.path(), "find remote -type f -printf '%s\\n'");
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    }
}

fn host_id(ramet: &Ramet) -> String {
    ramet.json("remote show")["host"].as_str().unwrap().to_owned()
}

fn read(ramet: &Ramet, address: &str) -> String {
    std::fs::read_to_string(ramet.path(address)).unwrap_or_else(|error| format!("{error}"))
}

fn write(ramet: &Ramet, address: &str, text: &str) {
    std::fs::write(ramet.path(address), text).unwrap();
}

/// Makes `app` with a branch, a checkpoint, and files of each kind.
fn fill(ramet: &Ramet) {
    ramet.ok("create app");
    ramet.sh(
        ramet.path("app/main"),
        "mkdir src; for n in $(seq 200); do seq $n > src/$n; done
         head -c 9M /dev/urandom > random; seq 300000 > text; truncate -s 1G sparse
         ln text link; ln -s src/1 symlink; chmod 750 text",
    );
    ramet.ok("checkpoint app/main first");
    ramet.ok("branch app/main try");
    ramet.sh(ramet.path("app/try"), "rm src/7; echo more >> text; echo patch | dd of=random bs=1 seek=5000 conv=notrunc status=none");
}

/// All that a user can see of each ref of `app`.
fn portrait(ramet: &Ramet) -> String {
    let refs = ramet.json("list app --all");
    let describe = |view: &serde_json::Value| {
        let files = ramet.sh(
            ramet.path(&format!("app/{}", view["name"].as_str().unwrap())),
            "find . -printf '%p %y %s %m %n %T@ %l\\n' | sort | md5sum; find . -type f -size -100M | sort | xargs cat | md5sum",
        );
        let fields = ["name", "id", "kind", "created", "parents", "base", "size_bytes"];
        format!("{:?} {files}", fields.map(|field| view[field].to_string()))
    };
    refs.as_array().unwrap().iter().map(describe).collect()
}

/// Writes, syncs, destroys the store, and finds every ref the same from a new one.
fn outlives_its_host(attach: impl Fn(&Ramet)) {
    let old = Ramet::start();
    fill(&old);
    attach(&old);
    write(&old, "app/main/late", "after the remote was set");
    old.ok("sync");
    let (before, lost) = (portrait(&old), host_id(&old));
    old.kill();
    drop(old);

    let new = Ramet::start();
    attach(&new);
    assert_eq!(portrait(&new), before);
    new.ok(format!("host forget {lost}"));
    write(&new, "app/main/late", "from the new host");
    new.ok("sync");
    new.restart();
    assert_eq!(read(&new, "app/main/late"), "from the new host");
    assert_eq!(new.json("host list").as_array().unwrap().len(), 1);
}
