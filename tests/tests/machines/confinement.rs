//! What a program can do that runs in the hypervisor's place.

use ramet_tests::for_each_user;

use crate::lab::Lab;

/// Says what it could do as its last words. The first try shows that a try can succeed.
const INTRUDER: &str = r#"#!/usr/bin/python3 -IS
import ctypes, os, socket, sys
if "--version" in sys.argv:
    sys.exit(print("QEMU emulator version 0.1.0"))
def trace():
    if ctypes.CDLL(None).ptrace(0x4206, DAEMON, 0, 0):
        raise OSError
def stray_descriptor():
    given = {int(word.split("fd=")[1]) for word in sys.argv if "fd=" in word}
    if not any(ctypes.CDLL(None).fcntl(fd, 1) >= 0 for fd in set(range(3, 999)) - given):
        raise OSError
tries = {
    "disk": lambda: open("files/disk", "r+b").read(1),
    "keys": lambda: open("HERE/store/settings.json").read(),
    "store": lambda: os.listdir("HERE/store"),
    "mount": lambda: open("HERE/store.mnt/app/main/new", "w"),
    "home": lambda: open("HERE/private").read(),
    "cut": lambda: os.truncate("HERE/private", 0),
    "mode": lambda: os.chmod("HERE/private", 0o777),
    "siblings": lambda: os.listdir("files/.."),
    "socket": lambda: socket.socket(socket.AF_UNIX).connect("HERE/store/api.sock"),
    "tcp": lambda: socket.create_connection(("127.0.0.1", PORT)),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM),
    "signal": lambda: os.kill(DAEMON, 0),
    "trace": trace,
    "memory": lambda: open("/proc/DAEMON/environ").read(),
    "variable": lambda: os.environ["PLANTED"],
    "descriptor": stray_descriptor,
}
def works(attempt):
    try:
        attempt()
        return True
    except (OSError, KeyError):
        return False
print("ramet: it could use", *(name for name, attempt in tries.items() if works(attempt)), "only")
"#;

for_each_user! {
    fn a_hypervisor_has_its_own_files_and_nothing_else() {
        let lab = Lab::new("--hypervisor qemu");
        lab.create("--disk-size 32M");
        lab.restart_with("PLANTED=secret RAMET_QEMU=$PWD/intruder");
        let status = lab.json("status");
        let program = (INTRUDER.replace("HERE", lab.dir().to_str().unwrap()))
            .replace("DAEMON", &status["pid"].to_string())
            .replace("PORT", status["api"]["address"].as_str().unwrap().rsplit(':').next().unwrap());
        std::fs::write(lab.dir().join("program"), program).unwrap();
        lab.sh(".", "install program intruder; echo secret >private");
        lab.fails("vm start app").says(1, &["it could use disk only"]);
        assert!(lab.ok("status").contains("Landlock and seccomp confine"));
    }
}
