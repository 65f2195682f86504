//! The remote: MinIO on loopback, behind a proxy that holds up each request for 20 ms.

use std::time::Duration;

use ramet_tests::{Bucket, Outcome, Ramet};

use crate::measure::{
    create_tree, file_content, file_path, medians, peak_memory_bytes, peak_memory_of, start, time,
    write_tree,
};
use crate::report::{Figure, Report, Target};

const DELAY: Duration = Duration::from_millis(20);
const ROUNDS: usize = 7;

fn bucket() -> Bucket {
    let bucket = Bucket::start(Duration::from_secs(3600));
    bucket.proxy.set_delay(DELAY);
    bucket
}

fn host(bucket: &Bucket, arguments: &str) -> Ramet {
    let ramet = start();
    bucket.run(&ramet, &format!("remote set s3://team/{arguments}")).ok();
    ramet
}

/// Requests that began within one delay of each other cannot have waited for each other.
fn round_trips(bucket: &Bucket) -> Figure {
    let mut arrivals = bucket.proxy.take_requests();
    arrivals.dedup_by(|next, first| next.0 < first.0 + DELAY);
    Figure::Count(arrivals.len() as f64)
}

/// The round trips and the time for a new host to attach, fork and read one file.
fn first_read(bucket: &Bucket, files: usize) -> (Figure, Duration) {
    let writer = start();
    create_tree(&writer, "app", files);
    bucket.run(&writer, &format!("remote set s3://team/{files}")).ok();
    writer.ok("sync");
    writer.ok("stop");
    let reader = start();
    bucket.proxy.take_requests();
    let took = time(|| {
        bucket.run(&reader, &format!("remote set s3://team/{files}")).ok();
        reader.ok("branch app/main try");
        let path = reader.path("app/try").join(file_path(files / 2));
        assert_eq!(std::fs::read_to_string(path).unwrap(), file_content(files / 2));
    });
    (round_trips(bucket), took)
}

pub fn attach(report: &mut Report) {
    let bucket = bucket();
    let [small, large] = [1000, 1_000_000].map(|files| first_read(&bucket, files));
    let (what, peer) = ("attach, fork and read, 1,000,000 files", "the same, 1,000 files");
    report.row(
        &format!("round trips to {what}"),
        large.0,
        peer,
        small.0,
        Target::AtMost(Figure::Count(15.0)),
    );
    report.row(&format!("time to {what}"), large.1, peer, small.1, Target::None);

    let ramet = host(&bucket, "small");
    write_tree(std::fs::File::create(ramet.dir().join("tree.tar")).unwrap(), 10_000);
    bucket.proxy.take_requests();
    ramet.sh(
        ".",
        "ramet create app; tar -xf tree.tar --no-same-owner -C store.mnt/app/main; ramet sync",
    );
    let requests = Figure::Count(bucket.proxy.take_requests().len() as f64);
    let target = Target::AtMost(Figure::Count(49.0));
    report.row(
        "requests to publish 10,000 small files",
        requests,
        "an object each",
        Figure::Count(1e4),
        target,
    );
}

/// Half of the guest's memory holds random bytes, so that fetching all that is stored would miss the target.
pub fn guest(report: &mut Report) {
    let bucket = bucket();
    let old = host(&bucket, "guest");
    old.sh(
        ".",
        "ramet create app; ramet vm create app --memory 512M
         ramet vm exec app -- sh -ec 'mkdir /held; mount -t tmpfs -o size=300M held /held
             head -c 268435456 /dev/urandom > /held/random; echo awake > /held/word'
         ramet vm suspend app; ramet sync; ramet stop",
    );
    let new = host(&bucket, "guest");
    new.ok("branch app/main moved");
    assert_eq!(new.ok("vm exec app/moved -- cat /held/word"), "awake\n");
    report.row(
        "fetched by a guest's first answer on a second host",
        Figure::bytes(new.json("remote show")["fetched_bytes"].as_u64().unwrap()),
        "the guest's memory",
        Figure::bytes(512 << 20),
        Target::Ratio(0.25),
    );
}

pub fn data(report: &mut Report) {
    let bucket = bucket();
    let source = bucket.home.dir().join("big").display().to_string();
    bucket.home.sh(".", "head -c 512M /dev/urandom > big");
    bucket.s5cmd("cp big s3://team/big");
    let write = |ramet: &Ramet, volume: &str| {
        ramet.ok(format!("create {volume}"));
        ramet.sh(".", "sync -f .");
        let script = format!("dd if={source} of=big bs=1M conv=fsync status=none");
        time(|| ramet.sh(ramet.path(&format!("{volume}/main")), &script))
    };
    let [with, without] = medians(ROUNDS, |contestant, round| {
        if contestant == 1 {
            return write(&start(), "app");
        }
        let ramet = host(&bucket, &round.to_string());
        let took = write(&ramet, "app");
        ramet.ok("sync");
        took
    });
    report.row(
        "write and fsync 512 MiB, with a remote that it does not wait for",
        with,
        "with none",
        without,
        Target::Ratio(1.25),
    );

    // Each side reads the same objects in every round, so that the server has cached them alike.
    let [ours, theirs] = medians(ROUNDS, |contestant, _| {
        let reader = host(&bucket, "0");
        reader.sh(".", "sync -f .");
        let mut s5cmd = bucket.minio.s5cmd(&reader, &bucket.proxy.endpoint, "cp s3://team/big big");
        let (took, copy) = match contestant {
            0 => (
                time(|| reader.sh(".", "cat store.mnt/app/main/big > /dev/null")),
                "store.mnt/app/main/big",
            ),
            _ => (time(|| Outcome::of(&mut s5cmd).ok()), "big"),
        };
        reader.sh(".", &format!("cmp {source} {copy}"));
        took
    });
    report.row(
        "cold read of 512 MiB on a second host",
        ours,
        "s5cmd cp",
        theirs,
        Target::Ratio(1.43),
    );

    let ramet = host(&bucket, "cached --cache 50M");
    write(&ramet, "app");
    // Eviction follows within one cycle.
    ramet.sh(".", "ramet sync; sleep 5");
    ramet.sh(".", &format!("dd if=store.mnt/app/main/big iflag=nocache count=0 status=none; cmp {source} store.mnt/app/main/big"));
    let [ours, theirs] =
        [peak_memory_bytes(&ramet), peak_memory_of(bucket.minio.pid())].map(Figure::bytes);
    let target = Target::AtMost(Figure::bytes(512 << 20));
    report.row("peak memory, a volume of ten times its cache", ours, "MinIO", theirs, target);
}

pub fn encrypted(report: &mut Report) {
    let bucket = bucket();
    let (source, key) = (bucket.home.dir().join("big"), bucket.home.dir().join("key"));
    bucket.home.sh(".", "head -c 256M /dev/urandom > big");
    let prefix = |contestant, round| match contestant {
        0 => format!("encrypted-{round} --key-file {}", key.display()),
        _ => format!("plain-{round}"),
    };
    let [ours, theirs] = medians(ROUNDS, |contestant, round| {
        let ramet = start();
        ramet.sh(
            ".",
            &format!(
                "ramet create app; cp {source:?} store.mnt/app/main; sync -f store.mnt/app/main ."
            ),
        );
        time(|| {
            bucket.run(&ramet, &format!("remote set s3://team/{}", prefix(contestant, round))).ok();
            ramet.ok("sync")
        })
    });
    report.row("publish 256 MiB, encrypted", ours, "in the clear", theirs, Target::Ratio(1.15));
    let [ours, theirs] = medians(ROUNDS, |contestant, _| {
        let reader = host(&bucket, &prefix(contestant, 0));
        reader.sh(".", "sync -f .");
        let took = time(|| reader.sh(".", "cat store.mnt/app/main/big > /dev/null"));
        reader.sh(".", &format!("cmp {source:?} store.mnt/app/main/big"));
        took
    });
    report.row(
        "cold read of that on a second host",
        ours,
        "in the clear",
        theirs,
        Target::Ratio(1.15),
    );
}
