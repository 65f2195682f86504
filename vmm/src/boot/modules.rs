//! Picks the modules that a guest needs from an installed kernel's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use ramet_fs::archive::decompress;

use super::cpio;
use crate::Result;
use crate::error::Doing;

/// One that `modules.dep` does not list is built in. ext4 asks for CRC32C without depending on it.
const NEEDED: [&str; 10] = [
    "virtio_mmio",
    "virtio_blk",
    "virtio_console",
    "vmw_vsock_virtio_transport",
    "crc32c_generic",
    "ext4",
    "fuse",
    "tun",
    "loop",
    "overlay",
];

/// An archive of the needed modules under `tree`, unpacked, and named so that they sort in the order of loading.
pub fn archive(tree: &Path) -> Result<Vec<u8>> {
    let Ok(listing) = fs::read_to_string(tree.join("modules.dep")) else { return Ok(Vec::new()) };
    let needs: HashMap<_, _> = listing.lines().filter_map(|line| line.split_once(':')).collect();
    let mut order = Vec::new();
    for wanted in NEEDED {
        needs
            .keys()
            .filter(|path| name(path) == wanted)
            .for_each(|path| add(path, &needs, &mut order, 0));
    }
    let mut archive = cpio::Archive::default();
    archive.directory("modules");
    for (index, path) in order.iter().enumerate() {
        let mut module = Vec::new();
        let file = File::open(tree.join(path)).and_then(decompress);
        file.and_then(|mut file| file.read_to_end(&mut module))
            .doing(format_args!("read the module {path}"))?;
        archive.file(&format!("modules/{index:03}-{}.ko", name(path)), &module);
    }
    Ok(archive.finish())
}

fn name(path: &str) -> String {
    path.rsplit('/')
        .next()
        .and_then(|file| file.split('.').next())
        .unwrap_or(path)
        .replace('-', "_")
}

/// Adds `path` after all that it needs.
fn add<'a>(path: &'a str, needs: &HashMap<&str, &'a str>, order: &mut Vec<&'a str>, depth: usize) {
    if order.contains(&path) || depth > 16 {
        return;
    }
    for needed in needs.get(path).into_iter().flat_map(|list| list.split_whitespace().rev()) {
        add(needed, needs, order, depth + 1);
    }
    order.push(path);
}
