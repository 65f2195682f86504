//! A guest whose root misuses the agent's channel.

use crate::lab::{Lab, debian};

/// Borrows the agent's descriptor, and writes the value of a Python expression to it.
const INJECT: &str = r#"
import ctypes, os, struct, sys, time
def frame(kind, tag, stream, payload=b""):
    return b"Rm" + struct.pack("<BBII", kind, tag, stream, len(payload)) + payload
def fuse(opcode, body):
    MOUNT_STREAM = 3
    return frame(2, 2, MOUNT_STREAM, struct.pack("<IIQQ16x", 40 + len(body), opcode, 99, 1) + body)
port = next(int(fd) for fd in os.listdir("/proc/1/fd") if "vport" in os.readlink(f"/proc/1/fd/{fd}"))
PIDFD_GETFD = 438
channel = open(ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(1), port, 0), "wb")
channel.write(eval(sys.argv[1]))
channel.flush()
time.sleep(600)
"#;

#[test]
fn a_guest_that_breaks_the_protocol_harms_only_itself() {
    let lab = Lab::new("--hypervisor qemu");
    lab.create(&format!("--image {}", debian().display()));
    let secret = lab.start_witness();
    let attempts = [
        ("b'garbage' * 9", "a frame of no known kind"),
        ("b'Rm' + struct.pack('<BBII', 2, 2, 1, 2**32 - 1)", "an oversized frame"),
        ("frame(1, 4, 2, b'\\xff' * 16)", "a short message"),
        ("b''.join(frame(1, 7, 2 * n) for n in range(1, 200_000))", "flooded"),
        // A write that claims more than it carries, and a read of 4 GiB.
        ("fuse(16, struct.pack('<QQI20x', 0, 0, 4096))", "a malformed FUSE request"),
        ("fuse(15, struct.pack('<QQI20x', 0, 0, 2**32 - 1))", "a malformed FUSE request"),
    ];
    lab.ok(format!("branch app bad --count {}", attempts.len()));
    for ((bytes, complaint), number) in attempts.into_iter().zip(1..) {
        let branch = format!("app/bad-{number}");
        lab.run(["vm", "exec", &branch, "--timeout", "2m", "--", "python3", "-c", INJECT, bytes])
            .says(125, &[complaint, "was stopped"]);
    }

    lab.inside(
        "main",
        r"head -c 100000 /dev/zero | tr '\0' x >/dev/console; printf '\033[2J' >/dev/console",
    );
    let console = lab.ok("vm console app");
    assert!(console.len() <= 64 << 10 && console.contains("xxxx") && !console.contains('\x1b'));
    assert_eq!(lab.ask_witness("main"), (secret, 2));
}
