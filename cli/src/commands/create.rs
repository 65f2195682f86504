//! `create`. The command reads the user's files and streams them: the daemon opens none.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::mounts::MountView;
use ramet_protocol::volumes::{CreateRequest, Created};
use ramet_protocol::{Doing, Error, Result, units};
use serde::de::DeserializeOwned;

use super::Context;
use super::credentials::AccessFlags;
use crate::output::{self, printable, progress_bar};
use crate::pack::Folder;

#[derive(Args)]
pub struct Create {
    /// The new volume's name: lower-case letters, digits and single hyphens
    volume: String,
    /// Fill it from a folder, a zip file or a tar archive (plain, gzip, zstd, xz or bzip2); `-` reads an archive from standard input.
    /// With s3://BUCKET/PREFIX, gs://… or az://…, show that bucket in place, and copy nothing
    #[arg(long, value_name = "DIR|TAR|URL")]
    from: Option<PathBuf>,
    #[command(flatten)]
    access: AccessFlags,
}

impl Create {
    pub fn run(self, context: &Context) -> Result<()> {
        ramet_store::names::check_volume(&self.volume)?;
        let is_bucket = |url: &&str| ["s3://", "gs://", "az://"].iter().any(|s| url.starts_with(s));
        let bucket = self.from.as_ref().and_then(|from| from.to_str()).filter(is_bucket);
        if bucket.is_none() && self.access.is_given() {
            return Err(Error::misuse("an endpoint and credentials are only for a bucket")
                .hint("write --from s3://BUCKET/PREFIX, or leave them out"));
        }
        let created: Created = match self.from.as_ref().filter(|_| bucket.is_none()) {
            None => {
                let from = bucket.map(|url| self.access.gather(url)).transpose()?;
                context.client.post("/v1/volumes", &CreateRequest { name: self.volume, from })?
            }
            Some(source) => import(
                context,
                &Address { volume: self.volume, reference: None }.volume_url(""),
                source,
            )?,
        };
        super::upstream::warn_of(context, &created.skipped);
        if let (Some(url), 0) = (bucket, created.files) {
            output::warn(format_args!("there is no file under {}/", url.trim_end_matches('/')));
        }
        context.print(&created, |out| {
            write!(out, "created {}", created.volume.name)?;
            if self.from.is_some() {
                write!(
                    out,
                    " with {}, {}",
                    units::count(created.files, "file", "files"),
                    units::size(created.bytes)
                )?;
            }
            match &created.path {
                Some(path) => writeln!(out, ", at {}", printable(&path.to_string_lossy())),
                None => writeln!(out),
            }
        })
    }
}

fn import(context: &Context, url: &str, source: &Path) -> Result<Created> {
    let send_archive = |archive: &mut dyn Read, length| {
        let mut archive = progress_bar(length).wrap_read(archive);
        context.client.upload("PUT", url, |out| {
            io::copy(&mut archive, out).map(drop).doing(format_args!("read {}", source.display()))
        })
    };
    if source == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err(Error::misuse("standard input is a terminal")
                .hint("pipe a tar archive into the command"));
        }
        return send_archive(&mut io::stdin().lock(), None);
    }
    if source.is_dir() {
        return upload_folder(context, url, source);
    }
    let mut file =
        File::open(source).doing(format_args!("read {}", source.display())).map_err(|error| {
            if source.to_string_lossy().contains("://") {
                error.hint(
                    "to import an archive from the web: curl -L URL | ramet create VOLUME --from -",
                )
            } else {
                error.hint("--from takes a folder, a tar archive, a zip file or s3://BUCKET/PREFIX")
            }
        })?;
    let length =
        file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    send_archive(&mut file, length)
}

/// Sends a folder as a tar archive.
pub fn upload_folder<T: DeserializeOwned>(
    context: &Context,
    url: &str,
    source: &Path,
) -> Result<T> {
    // A folder that holds the store, or a mount of it, would otherwise be copied into itself.
    let mut ours = Vec::new();
    if let Ok(store) = context.client.store() {
        let mounts: Vec<MountView> = context.client.get("/v1/mounts")?;
        ours.extend(mounts.into_iter().map(|mount| mount.path).chain(store.path().canonicalize()));
    }
    let folder = Folder::new(source, ours)?;
    let progress = progress_bar(io::stderr().is_terminal().then(|| folder.estimate_bytes()));
    context.client.upload("PUT", url, |out| folder.pack(&mut progress.wrap_write(out)))
}
