//! `disk create` and `disk import`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use ramet_fs::disk::sparse;
use ramet_protocol::address::Address;
use ramet_protocol::address::escape;
use ramet_protocol::disks::DiskView;
use ramet_protocol::{Doing, Error, Result, units};

use super::Context;

#[derive(Args)]
pub struct Disk {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make an empty disk, which takes no space until it is written
    Create {
        #[arg(value_name = "VOLUME/BRANCH/PATH", value_parser = parse_target)]
        target: (Address, String),
        /// Such as 10G
        #[arg(long, value_parser = units::parse_size)]
        size: u64,
    },
    /// Copy in a raw or qcow2 image, with its holes
    Import {
        /// An image or a block device
        file: PathBuf,
        #[arg(value_name = "VOLUME/BRANCH/PATH", value_parser = parse_target)]
        target: (Address, String),
        /// Take the bytes as they are, even if they look like qcow2
        #[arg(long)]
        raw: bool,
    },
}

impl Disk {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.command {
            Command::Create { size, .. } if size == 0 || size % 512 != 0 => {
                Err(Error::misuse(format!("a disk cannot have {size} bytes"))
                    .hint("give a multiple of 512, such as 10G"))
            }
            Command::Create { target, size } => {
                upload(context, target, |out| sparse::send_hole(size, out))
            }
            Command::Import { file, target, raw } => {
                let opened = File::open(&file).doing(format_args!("open {}", file.display()))?;
                let mut magic = [0; 4];
                opened.read_at(&mut magic, 0).doing(format_args!("read {}", file.display()))?;
                let image =
                    if &magic == b"QFI\xfb" && !raw { convert_qcow2(&file)? } else { opened };
                upload(context, target, |out| sparse::send_file(&image, out))
            }
        }
    }
}

fn upload(
    context: &Context,
    (branch, path): (Address, String),
    send: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let url = branch.ref_url(&format!("/disks?path={}", escape(path)));
    let disk: DiskView =
        context.client.upload("POST", &url, |out| send(out).doing("send the disk"))?;
    context.print(&disk, |out| {
        writeln!(
            out,
            "made {}: {}, with {} of data",
            disk.address,
            units::size(disk.size_bytes),
            units::size(disk.data_bytes)
        )?;
        writeln!(out, "{}", disk.uri)
    })
}

/// A raw, sparse copy in a file that has no name.
fn convert_qcow2(image: &Path) -> Result<File> {
    let mut qemu_img = std::process::Command::new(ramet_vmm::programs::find(
        "qemu-img",
        None,
        "qcow2 needs it: install qemu-utils",
    )?);
    let scratch = ramet_vmm::image::scratch()?;
    let raw = scratch.path().join("disk");
    let output = qemu_img
        .args(["convert", "-f", "qcow2", "-O", "raw"])
        .arg(std::path::absolute(image)?)
        .arg(&raw)
        .output()?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new("bad_image", why.trim())
            .hint("`qemu-img check` may mend it; --raw takes it as it is"));
    }
    Ok(File::open(raw)?)
}

fn parse_target(text: &str) -> Result<(Address, String)> {
    let split = text.match_indices('/').nth(1).map(|(at, _)| (&text[..at], &text[at + 1..]));
    match split.filter(|(_, path)| path.split('/').all(|name| !matches!(name, "" | "." | ".."))) {
        Some((branch, path)) => Ok((branch.parse()?, path.to_owned())),
        None => Err(Error::misuse(format!("{text:?} names no file"))
            .hint("write VOLUME/BRANCH/PATH, such as app/main/data.img")),
    }
}
