//! The default image: the host's static busybox, and little else.

use std::fs;
use std::process::Command;

use tar::{Builder, EntryType, Header};

use super::Layers;
use crate::error::Doing;
use crate::{Error, Result, programs};

const HINT: &str =
    "install a static one (Debian and Ubuntu: `apt install busybox-static`), or give an --image";

pub fn install(layers: &mut Layers) -> Result<()> {
    let path = programs::find("busybox", Some("RAMET_BUSYBOX"), HINT)?;
    let program = fs::read(&path).doing("read busybox")?;
    // A dynamic program names its loader in its first page.
    if program.windows(7).take(4096).any(|text| text == b"/ld-lin" || text == b"/ld-mus") {
        return Err(Error::missing(format!("{} is not linked statically", path.display()), HINT));
    }
    let applets = Command::new(&path).arg("--list").output().doing("run busybox")?.stdout;

    let mut archive = Builder::new(Vec::new());
    let mut add = |path: &str, kind, mode, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        if kind == EntryType::Symlink {
            header.set_size(0);
            return archive.append_link(
                &mut header,
                path,
                String::from_utf8_lossy(content).as_ref(),
            );
        }
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)
    };
    let mut fill = || {
        add("bin/busybox", EntryType::Regular, 0o755, &program)?;
        for applet in
            String::from_utf8_lossy(&applets).lines().filter(|applet| *applet != "busybox")
        {
            add(&format!("bin/{applet}"), EntryType::Symlink, 0o777, b"busybox")?;
        }
        add("usr/bin", EntryType::Symlink, 0o777, b"../bin")?;
        add(
            "etc/passwd",
            EntryType::Regular,
            0o644,
            b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
        )?;
        add("etc/group", EntryType::Regular, 0o644, b"root:x:0:\nnogroup:x:65534:\n")?;
        add("root", EntryType::Directory, 0o700, b"")?;
        add("tmp", EntryType::Directory, 0o1777, b"")
    };
    let bytes = fill().and_then(|()| archive.into_inner()).doing("pack busybox")?;
    layers.apply(&bytes[..], false)
}
