//! Disks over NBD, with real clients.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ramet_tests::{Ramet, eventually};
use serde_json::Value;

/// A daemon with the 64 MiB disk `app/main/d.img`.
fn start() -> Ramet {
    let ramet = Ramet::start();
    ramet.ok("create app");
    ramet.ok("disk create app/main/d.img --size 64M");
    ramet
}

/// Runs a script in which `$(uri REF/PATH)` is an export of `app`.
#[track_caller]
fn sh(ramet: &Ramet, script: &str) -> String {
    ramet.sh(
        ".",
        &format!("uri() {{ echo \"nbd+unix:///app/$1?socket=$PWD/store/nbd.sock\"; }}\n{script}"),
    )
}

#[test]
fn writes_trims_and_zeros_show_in_reads_and_block_status() {
    let ramet = start();
    let map = sh(
        &ramet,
        r#"qemu-io -f raw "$(uri main/d.img)" -c 'write -P 1 0 4M' -c 'write -f -P 2 1001 3' -c 'discard 1M 1M' \
               -c 'write -z 3M 512k' -c flush -c 'read -P 1 0 1001' -c 'read -P 2 1001 3' -c 'read -P 0 1M 1M' \
               -c 'read -P 0 3M 512k' -c 'read -P 0 63M 1M' >&2
           nbdcopy "$(uri main/d.img)" copy; cmp copy store.mnt/app/main/d.img
           for can in flush fua trim zero multi-conn structured-reply; do nbdinfo --can $can "$(uri main/d.img)"; done
           qemu-img map -f raw --output=json "$(uri main/d.img)" | grep -c '"data": true' | grep -qx 3
           nbdinfo --map --json "$(uri main/d.img)""#,
    );
    let map: Vec<Value> = serde_json::from_str(&map).unwrap();
    let data = map
        .iter()
        .filter(|extent| extent["type"] == 0)
        .map(|data| ["offset", "length"].map(|key| data[key].as_u64().unwrap() >> 10));
    assert_eq!(data.collect::<Vec<_>>(), [[0, 1024], [2048, 1024], [3584, 512]]);
}

#[test]
fn fio_verifies_many_requests_in_flight_across_a_crash() {
    let ramet = start();
    let fio = r#"fio --name=check --ioengine=nbd --uri="$(uri main/d.img)" --rw=randwrite --bsrange=512-64k --size=16M \
        --iodepth=32 --verify=crc32c --verify_fatal=1 --randseed=7"#;
    sh(&ramet, &format!("{fio} --end_fsync=1\nqemu-io -f raw \"$(uri main/d.img)\" -c flush"));
    ramet.kill();
    ramet.serve("");
    sh(&ramet, &format!("{fio} --verify_only"));
}

#[test]
fn a_checkpoints_disk_is_read_only_and_a_forks_is_its_own() {
    sh(
        &start(),
        r#"qemu-io -f raw "$(uri main/d.img)" -c 'write -P 1 0 8k'
           ramet checkpoint app before; ramet branch app fork
           qemu-io -f raw "$(uri fork/d.img)" -c 'write -P 2 4k 512' -c 'read -P 1 0 4k' -c 'read -P 2 4k 512'
           qemu-io -f raw "$(uri main/d.img)" -c 'read -P 1 0 8k'
           nbdinfo --is read-only "$(uri before/d.img)"
           qemu-io -r -f raw "$(uri before/d.img)" -c 'read -P 1 0 8k'"#,
    );
}

#[test]
fn import_keeps_bytes_and_holes_of_raw_and_qcow2() {
    let ramet = start();
    sh(
        &ramet,
        "truncate -s 1G raw; qemu-io -f raw raw -c 'write -P 9 700M 100k' -c 'write -P 8 0 1'; qemu-img convert -O qcow2 raw image",
    );
    for (file, path) in [("raw", "a/raw.img"), ("image", "a/b/from qcow2")] {
        let disk = ramet.json(["disk", "import", file, &format!("app/main/{path}")]);
        assert!(
            disk["size_bytes"] == 1 << 30 && disk["data_bytes"].as_u64().unwrap() < 200 << 10,
            "{disk}"
        );
        sh(&ramet, &format!("qemu-img compare -f raw -F raw raw {}", disk["uri"]));
    }
    ramet.fails("disk import raw app/main/d.img").says(1, &["app/main/d.img", "another path"]);
    ramet.fails("disk import missing app/main/e.img").says(1, &["missing"]);
    ramet.fails("disk create app/main --size 1G").says(2, &["VOLUME/BRANCH/PATH"]);
    ramet.fails("disk create app/main/e.img --size 1000").says(2, &["multiple of 512"]);
    ramet.sh(".", "head -c 100 image >broken");
    ramet.fails("disk import broken app/main/e.img").says(1, &["qemu-img"]);
    assert_eq!(ramet.sh(ramet.path("app/main"), "ls"), "a\nd.img\n");
}

/// A client of the oldest kind, which can send what no library would.
struct Raw(UnixStream);

impl Raw {
    fn open(ramet: &Ramet, export: &str) -> Self {
        let mut socket = UnixStream::connect(ramet.store().join("nbd.sock")).unwrap();
        let length = u32::try_from(export.len()).unwrap().to_be_bytes();
        socket
            .write_all(&[b"\0\0\0\x03IHAVEOPT\0\0\0\x01", &length[..], export.as_bytes()].concat())
            .unwrap();
        socket.read_exact(&mut [0; 18 + 10]).unwrap();
        Self(socket)
    }

    /// The error in the reply; `None` if the server hangs up.
    fn ask(&mut self, command: u8, offset: u64, length: u32, payload: &[u8]) -> Option<u8> {
        let head = [0x25, 0x60, 0x95, 0x13, 0, 0, 0, command];
        self.0
            .write_all(
                &[&head, b"a cookie", &offset.to_be_bytes(), &length.to_be_bytes()[..], payload]
                    .concat(),
            )
            .ok()?;
        let mut reply = [0; 16];
        self.0.read_exact(&mut reply).ok().map(|()| reply[7])
    }
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let (read, write, trim, eperm, einval, enospc) = (0, 1, 4, Some(1), Some(22), Some(28));
    let ramet = start();
    ramet.ok("checkpoint app frozen");
    let mut frozen = Raw::open(&ramet, "app/frozen/d.img");
    assert_eq!([frozen.ask(write, 0, 1, b"x"), frozen.ask(trim, 0, 1, b"")], [eperm; 2]);
    let mut client = Raw::open(&ramet, "app/main/d.img");
    assert_eq!(
        [
            client.ask(read, u64::MAX, 2, b""),
            client.ask(read, 0, 60 << 20, b""),
            client.ask(99, 0, 0, b"")
        ],
        [einval; 3]
    );
    assert_eq!(client.ask(write, (64 << 20) - 1, 2, b"xx"), enospc);
    assert_eq!(client.ask(write, 0, u32::MAX, b""), None);
    let said = sh(
        &ramet,
        r#"cmp store.mnt/app/{main,frozen}/d.img; qemu-img info "$(uri main/nothing)" 2>&1 || true"#,
    );
    assert!(said.contains("cannot open app/main/nothing"), "{said}");
}

#[test]
fn an_attached_disk_is_held_exclusively() {
    let ramet = start();
    ramet.ok("checkpoint app before");
    let client = Raw::open(&ramet, "app/main/d.img");
    ramet.fails("rollback app/main").says(1, &["disk d.img is open over NBD"]);
    ramet.try_sh(ramet.path("app/main"), "echo x >>d.img").says(1, &["busy"]);
    ramet.ok("branch app fork");
    drop(client);
    eventually("the disk is free", || ramet.run("rollback app/main").status == 0);
}

#[test]
fn a_chosen_socket_is_private_and_remembered() {
    let ramet = start();
    ramet.ok("stop");
    ramet.serve("--nbd disks.sock");
    ramet.kill();
    ramet.serve("");
    assert_eq!(
        ramet.sh(
            ".",
            "stat -c %a disks.sock; nbdinfo --size 'nbd+unix:///app/main/d.img?socket=disks.sock'"
        ),
        "600\n67108864\n"
    );
}
