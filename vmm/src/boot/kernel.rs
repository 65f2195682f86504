//! Finds a kernel, and unpacks it for a hypervisor that wants ELF.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ramet_fs::archive::decompress;

use super::modules;
use crate::error::Doing;
use crate::{Error, Result};

const ELF: &[u8] = b"\x7fELF";
const LZ4_LEGACY: &[u8] = &[0x02, 0x21, 0x4c, 0x18];
const LZ4_BLOCK_BYTES: usize = 8 << 20;
const KERNEL_BYTES_MAX: u64 = 1 << 30;

/// A kernel with the modules that a guest needs. A machine keeps its own copy of both.
pub struct Kernel {
    /// A `vmlinuz` or a `vmlinux`.
    pub image: Vec<u8>,
    /// A cpio archive; empty if the drivers are built in.
    pub modules: Vec<u8>,
}

impl Kernel {
    /// Reads the kernel at `path`. Its modules come from `/lib/modules`, if that has its release.
    pub fn read(path: &Path) -> Result<Self> {
        let mut image = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(KERNEL_BYTES_MAX).read_to_end(&mut image));
        read.doing(format_args!("read the kernel {}", path.display()))?;
        let release = release(&image)
            .ok_or_else(|| Error::Kernel(format!("{} is not Linux for x86", path.display())))?;
        Ok(Self { modules: modules::archive(&Path::new("/lib/modules").join(release))?, image })
    }

    /// The installed kernel that suits a guest best: one made for virtual machines, and then the newest.
    pub fn installed() -> Result<PathBuf> {
        let releases = fs::read_dir("/lib/modules").into_iter().flatten().flatten();
        let kernels = releases.filter_map(|modules| {
            let release = modules.file_name().into_string().ok()?;
            let places =
                [PathBuf::from(format!("/boot/vmlinuz-{release}")), modules.path().join("vmlinuz")];
            let path = places.into_iter().find(|path| File::open(path).is_ok())?;
            let small = ["cloud", "kvm", "virt"].iter().any(|flavour| release.contains(flavour));
            let numbers: Vec<u32> =
                release.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
            Some((small, numbers, path))
        });
        let hint = "install one (Debian: `sudo apt install linux-image-cloud-amd64`; Fedora: `sudo dnf install kernel-core`; \
                    Ubuntu, where only root may read it: `sudo apt install linux-image-virtual && sudo chmod a+r /boot/vmlinuz-*`), \
                    or give one with --kernel";
        kernels
            .max()
            .map(|(.., path)| path)
            .ok_or_else(|| Error::missing("no readable kernel is installed", hint))
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn length_at(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(|length| u32::from_le_bytes(length) as usize)
}

fn release(image: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    let start = if image.starts_with(ELF) {
        image.windows(BANNER.len()).position(|window| window == BANNER)? + BANNER.len()
    } else {
        field(image, 0x202).filter(|magic| magic == b"HdrS")?;
        0x200 + usize::from(u16::from_le_bytes(field(image, 0x20e)?))
    };
    let word = image.get(start..)?.split(|byte| b" /\0".contains(byte)).next()?;
    String::from_utf8(word.to_vec()).ok()
}

/// The ELF kernel in `image`.
pub fn unpack_kernel(image: &[u8]) -> Result<Cow<'_, [u8]>> {
    if image.starts_with(ELF) {
        return Ok(image.into());
    }
    let elf = unpack_payload(image).filter(|elf| elf.starts_with(ELF));
    elf.map(Cow::from).ok_or_else(|| {
        Error::Kernel("it is damaged, or packed with none of gzip, LZ4, xz and zstd".into())
    })
}

/// The boot protocol's header locates the payload, which ends with its unpacked size.
fn unpack_payload(image: &[u8]) -> Option<Vec<u8>> {
    let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + length_at(image, 0x248)?;
    let payload = image.get(start..start + length_at(image, 0x24c)?)?;
    let size = length_at(payload, payload.len().checked_sub(4)?)
        .filter(|size| *size as u64 <= KERNEL_BYTES_MAX)?;
    let mut elf = vec![0; size];
    if let Some(mut blocks) = payload.strip_prefix(LZ4_LEGACY) {
        for unpacked in elf.chunks_mut(LZ4_BLOCK_BYTES) {
            let block = blocks.split_off(..4 + length_at(blocks, 0)?)?;
            lz4_flex::decompress_into(&block[4..], unpacked).ok()?;
        }
    } else {
        decompress(payload).ok()?.read_exact(&mut elf).ok()?;
    }
    Some(elf)
}

/// Whether `elf` has the note that names its entry for the PVH boot protocol.
pub fn has_pvh_entry(elf: &[u8]) -> bool {
    const PT_NOTE: usize = 4;
    const ENTRY_NOTE: &[u8] = b"\x12\0\0\0Xen\0";
    let notes = |index: usize| {
        let header = elf
            .get(length_at(elf, 32)? + index * 56..)
            .filter(|header| length_at(header, 0) == Some(PT_NOTE))?;
        elf.get(length_at(header, 8)?..)?.get(..length_at(header, 32)?)
    };
    let count = field(elf, 56).map_or(0, u16::from_le_bytes).into();
    (0..count)
        .filter_map(notes)
        .any(|notes| notes.windows(ENTRY_NOTE.len()).any(|window| window == ENTRY_NOTE))
}
