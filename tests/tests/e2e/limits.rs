//! Descriptors, memory and depth stay within their bounds.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use ramet_tests::{Ramet, eventually};
use rustix::fs::{Mode, OFlags, mkdirat, openat, renameat};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::posix::empty_volume;

/// A daemon that may have 1,024 descriptors, for a test that may have more.
fn limited(ramet: Ramet) -> Ramet {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    ramet.sh("", "ulimit -n 1024; ramet serve --detach --s3 127.0.0.1:0 --metrics 127.0.0.1:0");
    ramet
}

fn descriptors(ramet: &Ramet) -> usize {
    fs::read_dir(format!("/proc/{}/fd", ramet.pid())).unwrap().count()
}

fn memory_kib(ramet: &Ramet) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", ramet.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn idle_clients_leave_the_store_its_descriptors_and_make_way_for_others() {
    let ramet = limited(Ramet::unstarted());
    ramet.ok("create app");
    let status = ramet.json("status");
    let (s3, metrics) =
        (status["s3"]["address"].as_str().unwrap(), status["metrics"].as_str().unwrap());
    let metrics = metrics.split('/').nth(2).unwrap();
    let over_tcp =
        |address, count| Vec::from_iter((0..count).map(|_| TcpStream::connect(address).unwrap()));
    let over_socket = |name, count| {
        Vec::from_iter((0..count).map(|_| UnixStream::connect(ramet.store().join(name)).unwrap()))
    };
    let _idle = (over_tcp(s3, 1100), over_tcp(metrics, 100));
    let _more = (over_socket("api.sock", 400), over_socket("nbd.sock", 100));

    ramet.sh(
        ramet.path("app/main"),
        "head -c 80M <(yes) > big; sync big; cmp big <(yes | head -c 80M)",
    );
    assert!(descriptors(&ramet) < 600);
    assert_eq!(ramet.json("status")["problems"], serde_json::json!([]));
    ramet.sh("", r#"curl -sf --noproxy '*' -r 0-1 "$(ramet share app/main/big)""#);
}

#[test]
fn downloads_that_go_unread_leave_room_for_status_and_stop() {
    let ramet = limited(Ramet::unstarted());
    ramet.sh("", "ramet create app; head -c 4M <(yes) > store.mnt/app/main/big");
    let mut statuses = Vec::new();
    let download = |_| {
        let mut stream = UnixStream::connect(ramet.store().join("api.sock")).unwrap();
        let head =
            "GET /v1/volumes/app/refs/main/file?path=big HTTP/1.1\r\nhost: localhost\r\n\r\n";
        stream.write_all(head.as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        statuses.push(String::from_utf8_lossy(&start[9..]).into_owned());
        stream
    };
    let _unread: Vec<_> = (0..150).map(download).collect();
    statuses.dedup();
    assert_eq!(statuses, ["200", "503"]);
    ramet.run("list").says(1, &["too many requests"]);
    ramet.ok("status");
    ramet.ok("stop");
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "echo early > early; sync early");
    let (daemon, most) =
        (Pid::from_raw(ramet.pid().cast_signed()), getrlimit(Resource::Nofile).maximum);
    let allow =
        |current| prlimit(daemon, Resource::Nofile, Rlimit { current, maximum: most }).unwrap();
    let (mut file, part) = (File::create(main.join("big")).unwrap(), vec![7; 1 << 20]);
    allow(Some(3));
    // The log's next segment needs one.
    let refusal = (0..80).find_map(|_| file.write_all(&part).err()).unwrap();
    assert_eq!(Errno::from_io_error(&refusal), Some(Errno::NFILE));
    allow(most);
    file.write_all(&part).and_then(|()| file.sync_all()).unwrap();
    let size = file.metadata().unwrap().len();
    ramet.kill();
    ramet.serve("");
    assert_eq!(fs::metadata(main.join("big")).unwrap().len(), size);
    ramet.ok("verify");
}

#[test]
fn idle_volumes_keep_no_descriptor_and_go_on_where_they_were() {
    rest_and_wake(&Ramet::start());
}

#[test]
fn idle_volumes_with_a_remote_keep_no_descriptor() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet remote set file://$PWD/remote");
    rest_and_wake(&ramet);
}

fn rest_and_wake(ramet: &Ramet) {
    let before = descriptors(ramet);
    ramet.sh(
        "",
        "for n in $(seq 40); do ramet create vol-$n; echo a >store.mnt/vol-$n/main/file; done",
    );
    assert!(descriptors(ramet) > before + 20);
    eventually("the volumes rest", || descriptors(ramet) <= before + 4);
    ramet.sh(
        "",
        "for file in store.mnt/*/main/file; do echo b >>$file; done; ramet checkpoint vol-1 one",
    );
    ramet.restart();
    assert_eq!(ramet.sh("", "cat store.mnt/*/main/file"), "a\nb\n".repeat(40));
    ramet.ok("verify");
}

/// `RAMET_VOLUMES=10000` takes some minutes.
#[test]
fn volumes_that_come_and_go_leave_descriptors_and_memory_flat() {
    let count: u64 = std::env::var("RAMET_VOLUMES").map_or(150, |count| count.parse().unwrap());
    let ramet = limited(Ramet::with_deadline(std::time::Duration::from_secs(240 + count / 4)));
    let content = vec![7; 600 << 10];
    let live = |number| {
        let name = format!("vol-{number}");
        ramet.ok(["create", &name]);
        let file = ramet.path(&name).join("main/file");
        fs::write(&file, &content).unwrap();
        assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
        ramet.ok(["delete", &name, "--yes"]);
    };
    let warm = count / 5;
    (0..warm).for_each(live);
    let before = (descriptors(&ramet), memory_kib(&ramet));
    (warm..count).for_each(live);
    eventually("no descriptor is left behind", || descriptors(&ramet) <= before.0);
    let after = (descriptors(&ramet), memory_kib(&ramet));
    println!("descriptors and KiB after {warm} volumes: {before:?}; after {count}: {after:?}");
    assert!(after.1 < before.1 + (8 << 10), "{before:?} {after:?}");
}

#[test]
fn a_move_cannot_take_any_folder_past_the_limit_of_depth() {
    let (_ramet, main) = empty_volume();
    let top = File::open(&main).unwrap();
    // The folder `depth` levels below the top, in a new one named `name`.
    let nest = |name: &str, depth| {
        let names = [name].into_iter().chain(std::iter::repeat("d")).take(depth);
        names.fold(top.try_clone().unwrap(), |parent, name| {
            mkdirat(&parent, name, Mode::RWXU).unwrap();
            openat(&parent, name, OFlags::DIRECTORY, Mode::empty()).unwrap().into()
        })
    };
    let bottom = nest("deep", 1000);
    nest("fits", 1048);
    nest("tall", 1049);
    assert_eq!(renameat(&top, "tall", &bottom, "tall"), Err(Errno::NAMETOOLONG));
    renameat(&top, "fits", &bottom, "fits").unwrap();
    assert_eq!(renameat(&top, "deep", &top, "tall/deep"), Err(Errno::NAMETOOLONG));
    renameat(&bottom, "fits", &top, "tall/fits").unwrap();
}
