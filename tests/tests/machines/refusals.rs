//! Commands that are refused while a machine runs.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::lab::{Lab, eventually};

pub fn a_refused_delete_rollback_or_promote_leaves_commands_running(lab: &Lab) {
    lab.create("--disk-size 32M");
    lab.sh(".", "ramet disk create app/main/d.img --size 1M; ramet branch app try --count 2");
    fs::write(lab.path("app/try-2/news"), "news").unwrap();
    let output = lab.dir().join("echoed");
    let mut command = lab.command("vm exec app/try-1 -- cat");
    command.stdin(Stdio::piped()).stdout(fs::File::create(&output).unwrap()).stderr(Stdio::null());
    let mut cat = command.spawn().unwrap();
    let mut input = cat.stdin.take().unwrap();
    input.write_all(b"before\n").unwrap();
    eventually("the command runs", || fs::read(&output).unwrap() == b"before\n");
    let pid = lab.machine("try-1")["pid"].clone();

    lab.fails("rollback app/try-1 nothing").says(1, &["nothing"]);
    lab.fails("rollback app/try-1 try-2").says(1, &["not a checkpoint"]);
    lab.try_s3("", "-X DELETE app--try-1").says(22, &[]);
    let client = attach(lab, "app/try-1/d.img");
    let open = "disk d.img is open over NBD";
    lab.fails("rollback app/try-1")
        .says(1, &[&format!("error: cannot roll back app/try-1: {open}")]);
    for refused in ["promote app/try-2 --into try-1", "delete app/try-1", "delete app --yes"] {
        lab.fails(refused).says(1, &[open]);
    }
    assert_eq!(lab.machine("try-1")["pid"], pid);
    input.write_all(b"after\n").unwrap();
    drop((input, client));
    assert!(cat.wait().unwrap().success());
    assert_eq!(fs::read(&output).unwrap(), b"before\nafter\n");

    eventually("the disk is free", || lab.run("delete app --yes").status == 0);
    assert!(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty());
}

/// Holds an export open over NBD.
fn attach(lab: &Lab, export: &str) -> UnixStream {
    let mut socket = UnixStream::connect(lab.store().join("nbd.sock")).unwrap();
    let length = u32::try_from(export.len()).unwrap().to_be_bytes();
    let hello = [b"\0\0\0\x03IHAVEOPT\0\0\0\x01", &length[..], export.as_bytes()].concat();
    socket.write_all(&hello).unwrap();
    socket.read_exact(&mut [0; 18 + 10]).unwrap();
    socket
}
