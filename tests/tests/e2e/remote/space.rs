//! The cache, eviction, and what is uploaded.

use ramet_tests::{Ramet, eventually};

use super::Directory;

/// Overwrites some bytes of each of these files.
const DAMAGE: &str = "-type f -size +100k -exec dd if=/dev/urandom of={} bs=1 count=8 seek=70000 conv=notrunc status=none ';'";

#[test]
fn only_live_data_is_uploaded_and_it_is_compressed() {
    let (remote, ramet) = (Directory::new(), Ramet::start());
    ramet.ok("create app");
    ramet.sh(ramet.path("app/main"), "head -c 8M /dev/urandom > dead; : > dead; yes text | head -c 8M > text || true; cp text copy");
    ramet.ok("branch app/main try --count 20");
    ramet.ok(format!("remote set {}", remote.url()));
    ramet.ok("sync");
    assert!(remote.bytes(&ramet) < 200 << 10);
}

#[test]
fn a_volume_can_be_far_larger_than_its_cache() {
    let (remote, ramet) = (Directory::new(), Ramet::start());
    ramet.ok(format!("remote set {} --cache 16M", remote.url()));
    ramet.ok("create app");
    let sum =
        ramet.sh(ramet.path("app/main"), "head -c 96M /dev/urandom | tee big | md5sum; sync big");
    let is_small = || {
        let sizes = ramet.try_sh("store", "du -scb cache; du -sB1 volumes").stdout;
        let sizes: Vec<u64> =
            sizes.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        matches!(sizes[..], [cache, _, volumes] if cache + volumes < 20 << 20)
    };
    eventually("the published bytes are evicted", is_small);
    ramet.kill();
    ramet.serve("");
    assert_eq!(ramet.sh(ramet.path("app/main"), "md5sum < big"), sum);
    ramet.ok("gc app");
    assert!(is_small());
}

#[test]
fn a_host_fetches_what_it_reads_and_never_returns_damaged_bytes() {
    let remote = Directory::new();
    let a = remote.host();
    a.ok("create app");
    let sum = a.sh(
        a.path("app/main"),
        "echo small > small; head -c 12M /dev/urandom | tee big | md5sum; ramet sync >&2",
    );
    let b = remote.host();
    b.sh(b.path("app/main"), "cat small");
    assert!(b.json("remote show")["fetched_bytes"].as_u64().unwrap() < 2 << 20);
    assert_eq!(b.sh(b.path("app/main"), "md5sum < big"), sum);

    // Damage to a local copy is healed from the bucket.
    for (host, files) in [(&a, "store/volumes"), (&b, "store/cache")] {
        host.ok("stop");
        host.sh(".", &format!("find {files} {DAMAGE}"));
        host.serve("");
        assert_eq!(host.sh(host.path("app/main"), "md5sum < big"), sum);
    }
    b.ok("verify app");
    a.sh(remote.0.path(), &format!("find remote {DAMAGE}"));
    assert!(b.fails("verify app").stdout.contains("app/main/big"), "the cache hides nothing");
    let c = remote.host();
    c.try_sh(c.path("app/main"), "md5sum < big").says(1, &["Input/output error"]);
    assert!(c.fails("verify app").stdout.contains("app/main/big"));
}

#[test]
fn a_small_sync_among_many_branches_writes_little_and_survives_a_crash() {
    let remote = Directory::new();
    let ramet = remote.host();
    ramet.sh("", "ramet create app; ramet branch app/main b --count 10000; ramet set app durability=remote; ramet sync");
    let written = || {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", ramet.pid())).unwrap();
        counters
            .lines()
            .find_map(|line| line.strip_prefix("wchar: "))
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = written();
    ramet.sh(ramet.path("app/main"), "for n in $(seq 40); do printf x >> note; sync note; done");
    let each = (written() - before) / 40;
    assert!(each < 150 << 10, "{each} bytes for each sync");
    let manifest = ramet.json("sync")[0]["manifest"].take();
    ramet.kill();
    ramet.serve("");
    assert_eq!(ramet.json("remote show")["volumes"][0]["manifest"], manifest);
    ramet.sh(ramet.path("app/main"), "printf y >> note; sync note");
    assert_eq!(super::read(&remote.host(), "app/main/note"), "x".repeat(40) + "y");
}
