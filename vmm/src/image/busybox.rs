//! The default image: the host's static busybox, and little else.

use std::fs;
use std::process::Command;

use ramet_fs::Timestamp;
use ramet_fs::archive::{Content, Data, Member};

use super::layers::{Layers, Role};
use crate::error::Doing;
use crate::{Error, Result, programs};

const HINT: &str = "install a static one (Debian and Ubuntu: `sudo apt install busybox-static`; Fedora: `sudo dnf install busybox`), or give an --image";

pub fn install(layers: &mut Layers) -> Result<()> {
    let path = programs::find("busybox", Some("RAMET_BUSYBOX"), HINT)?;
    let program = fs::read(&path).doing("read busybox")?;
    // A dynamic program names its loader in its first page.
    if program.windows(7).take(4096).any(|text| text == b"/ld-lin" || text == b"/ld-mus") {
        return Err(Error::missing(format!("{} is not linked statically", path.display()), HINT));
    }
    let applets = Command::new(&path).arg("--list").output().doing("run busybox")?.stdout;

    let mut add = |path: &str, content, mode, mut bytes: &[u8]| {
        let data = Data::new(&content, &mut bytes);
        layers.add(Member::new(path, content, mode, Timestamp::default()), data, Role::Whole)
    };
    let files = [
        ("bin/busybox", 0o755, &program[..]),
        ("etc/passwd", 0o644, b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"),
        ("etc/group", 0o644, b"root:x:0:\nnogroup:x:65534:\n"),
    ];
    for (path, mode, bytes) in files {
        add(path, Content::dense(bytes.len() as u64), mode, bytes)?;
    }
    for applet in String::from_utf8_lossy(&applets).lines().filter(|applet| *applet != "busybox") {
        add(&format!("bin/{applet}"), Content::Symlink("busybox".into()), 0o777, b"")?;
    }
    add("usr/bin", Content::Symlink("../bin".into()), 0o777, b"")?;
    add("root", Content::Directory, 0o700, b"")?;
    add("tmp", Content::Directory, 0o1777, b"")
}
