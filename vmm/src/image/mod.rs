//! Makes a root disk from what users have, without root and without mounting anything.

mod busybox;
mod ext4;
mod layers;
mod login;
mod mend;
mod oci;
mod registry;
mod top;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::Doing;
use crate::{Error, Result};
use layers::{Layers, Role};
pub use oci::Defaults;
use top::Source;

/// An ext4 file system in a local file, which lasts as long as this does.
pub struct RootDisk {
    /// The sparse image.
    pub path: PathBuf,
    /// What a container's image gives its commands.
    pub defaults: Defaults,
    _scratch: TempDir,
}

impl RootDisk {
    /// Builds the disk for `image`: an ext4 image, a root folder or archive, an OCI layout or archive, or a
    /// registry reference. With none, busybox. `report` hears of each slow step.
    pub fn build(
        image: Option<&str>,
        size_bytes: Option<u64>,
        report: &dyn Fn(&str),
    ) -> Result<Self> {
        let scratch = scratch()?;
        let work = scratch.path().to_owned();
        let mut disk =
            Self { path: work.join("disk"), defaults: Defaults::default(), _scratch: scratch };
        let mut layers = Layers::new(work.join("files"))?;
        let find_root = |source: &dyn Source| {
            let top = top::find(source)?;
            if top.parent().is_some() {
                report(&format!("taking the folder {top:?} for the image"));
            }
            Ok::<_, Error>(top)
        };
        match image.map(|image| (image, Path::new(image))) {
            None => busybox::install(&mut layers)?,
            Some((_, path)) if ext4::is_image(path)? => {
                match size_bytes {
                    Some(size_bytes) => ext4::resize(path, &disk.path, size_bytes)?,
                    None => disk.path = path.to_owned(),
                }
                return Ok(disk);
            }
            Some((_, path)) if path.is_dir() => {
                let path = &path.join(find_root(&path)?);
                let open = |name: &str| File::open(path.join(name)).ok();
                if !oci::is_image(&open) {
                    report("making the file system");
                    return ext4::from_folder(path, &disk.path, size_bytes).map(|()| disk);
                }
                disk.defaults = oci::apply_local(&open, &mut layers, report)?;
            }
            Some((image, path)) if path.exists() => {
                report("unpacking the archive");
                layers.apply(File::open(path).doing(format_args!("open {image}"))?, Role::Whole)?;
                layers.descend(&find_root(&layers)?);
                if oci::is_image(&|name| layers.open(name.as_ref())) {
                    let archive = std::mem::replace(&mut layers, Layers::new(work.join("layers"))?);
                    disk.defaults =
                        oci::apply_local(&|name| archive.open(name.as_ref()), &mut layers, report)?;
                }
            }
            Some((image, _)) => disk.defaults = registry::pull(image, &mut layers, report)?,
        }
        report("making the file system");
        let root = work.join("root");
        fs::create_dir(&root).doing("make a temporary folder")?;
        let wanted = layers.lay_out(&root)?;
        if wanted.len() <= 1 {
            return Err(Error::Image("it holds no files".into()));
        }
        ext4::make(&root, &wanted, &disk.path, size_bytes)?;
        Ok(disk)
    }
}

/// A temporary folder for an image, closed to other users. That can be gigabytes, and `/tmp` is often memory.
pub fn scratch() -> Result<TempDir> {
    let mut private = tempfile::Builder::new();
    private.permissions(PermissionsExt::from_mode(0o700));
    let roomy = std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    private.tempdir_in(roomy).or_else(|_| private.tempdir()).doing("make a temporary folder")
}
