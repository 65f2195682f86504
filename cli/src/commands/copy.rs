//! `cp`. The command reads and writes the user's own files: the daemon opens none.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use ramet_fs::archive::local::may_have_holes;
use ramet_fs::copy::lands_inside;
use ramet_fs::disk::sparse;
use ramet_protocol::address::escape;
use ramet_protocol::files::{Copied, CopyRequest, FileKind, FileView, own_name};
use ramet_protocol::{Doing, Error, FilePath, Location, Result, units};

use super::Context;
use super::create::upload_folder;
use super::files::{broke_off, print_file};
use crate::output::progress_bar;
use crate::unpack::{Unpacked, unpack};

/// A smaller file is read whole, holes or not: those of `/sys` state a size that they do not have.
const MIN_SPARSE_BYTES: u64 = 1 << 20;

/// One end of a copy.
#[derive(Clone)]
enum End {
    /// Standard input or output.
    Stream,
    Local(PathBuf),
    Ref(Location),
}

fn end() -> impl TypedValueParser<Value = End> {
    OsStringValueParser::new().try_map(|typed: OsString| match typed.as_bytes() {
        b"-" => Ok(End::Stream),
        [b'/' | b'.', ..] => Ok(End::Local(typed.into())),
        _ => Location::parse(typed).map(End::Ref),
    })
}

#[derive(Args)]
pub struct Cp {
    /// VOLUME/REF/PATH, a local path that starts with / or ., or - for standard input; FOLDER/. is its contents
    #[arg(value_parser = end())]
    source: End,
    /// The copy's path, or a folder to put it in; a folder is laid over one of its own name
    #[arg(value_parser = end())]
    target: End,
    /// Remove from a folder in a branch what its source lacks
    #[arg(long)]
    delete: bool,
    /// Keep times of modification
    #[arg(short, long)]
    preserve: bool,
    /// The source is in the root disk of the ref's machine
    #[arg(long)]
    root_disk: bool,
    /// Folders are always copied whole
    #[arg(short, short_alias = 'R', long, hide = true)]
    recursive: bool,
}

impl Cp {
    pub fn run(mut self, context: &Context) -> Result<()> {
        self.check_delete()?;
        match &mut self.source {
            End::Ref(source) => source.root_disk = self.root_disk,
            _ if self.root_disk => {
                return Err(Error::misuse("--root-disk copies only out of a root disk")
                    .hint("copy into the branch, and on from /workspace with `ramet vm exec`"));
            }
            _ => {}
        }
        let copied = match (&self.source, &self.target) {
            (End::Ref(source), End::Stream) => return print_file(context, source),
            (End::Ref(source), End::Local(target)) => self.download(context, source, target),
            (End::Ref(source), End::Ref(target)) if source.root_disk => {
                self.pass_on(context, source, target)
            }
            (End::Ref(source), End::Ref(target)) => {
                let request = CopyRequest {
                    from: source.address.to_string(),
                    from_path: source.path.clone(),
                    path: target.path.clone(),
                    delete: self.delete,
                    preserve: self.preserve,
                };
                context.client.post(&target.address.ref_url("/copy"), &request)
            }
            (End::Local(source), End::Ref(target)) => self.upload(context, source, target),
            (End::Stream, End::Ref(target)) => {
                context.client.upload("PUT", &target.url("file"), |out| {
                    Ok(io::copy(&mut io::stdin(), out).map(drop)?)
                })
            }
            _ => {
                return Err(Error::misuse("neither the source nor the target is in a ref")
                    .hint("write one of them as VOLUME/REF/PATH"));
            }
        };
        let copied: Copied = copied.map_err(|error| match error.code.as_str() {
            "no_volume" | "bad_name" => error.hint("a local path starts with / or ., as in ./NAME"),
            _ => error,
        })?;
        context.print(&copied, |out| {
            let (files, size) =
                (units::count(copied.files, "file", "files"), units::size(copied.bytes));
            write!(out, "copied {files}, {size}, to {}", copied.path)?;
            if let End::Ref(target) = &self.target {
                write!(out, " in {}", target.address)?;
            }
            if copied.removed > 0 {
                write!(out, ", and removed {}", units::count(copied.removed, "file", "files"))?;
            }
            writeln!(out)
        })
    }

    /// `app/main/$UNSET` and a bare `app` must not pass for the whole of a branch.
    fn check_delete(&self) -> Result<()> {
        match &self.target {
            _ if !self.delete => Ok(()),
            _ if matches!(&self.source, End::Ref(source) if source.path.0 == b"/") => {
                Err(Error::misuse("with --delete, the source must not end after its ref's slash")
                    .hint("for the whole ref write VOLUME/REF/.; is a shell variable unset?"))
            }
            End::Ref(target) if target.path.0.ends_with(b"/") => {
                Err(Error::misuse("with --delete, the target must not end with a slash")
                    .hint("name the folder itself; is a shell variable unset?"))
            }
            End::Ref(target) => target.address.require_ref("cp --delete"),
            _ => Err(Error::misuse("--delete removes files only from a branch")
                .hint("copy into a new local folder instead")),
        }
    }

    /// How a copy of the path `source` is to be written.
    fn query(&self, source: &[u8]) -> String {
        let name = FilePath(own_name(source).into()).escaped();
        format!("&name={name}&delete={}&preserve={}", self.delete, self.preserve)
    }

    /// A root disk's files have no extents of their own to share, so their bytes pass through here.
    fn pass_on(&self, context: &Context, source: &Location, target: &Location) -> Result<Copied> {
        let found: Vec<FileView> = context.client.get(&(source.url("files") + "&itself=true"))?;
        let (route, more) = match found.first().filter(|file| file.kind != FileKind::Directory) {
            Some(file) => {
                ("file", format!("&mode={}&modified={}", file.mode, escape(&file.modified)))
            }
            None => ("archive", String::new()),
        };
        let content = context.client.send("GET", &source.url(route), b"")?;
        let mut content = progress_bar(None).wrap_read(content);
        let url = format!("{}{}{more}", target.url(route), self.query(&source.path.0));
        context.client.upload("PUT", &url, |out| Ok(io::copy(&mut content, out).map(drop)?))
    }

    fn upload(&self, context: &Context, source: &Path, target: &Location) -> Result<Copied> {
        let reading = format!("read {}", source.display());
        let query = self.query(source.as_os_str().as_bytes());
        if source.is_dir() {
            return upload_folder(context, &(target.url("archive") + &query), source);
        }
        let file = File::open(source).doing(&reading)?;
        let metadata = file.metadata().doing(&reading)?;
        let (mode, modified) =
            (metadata.mode() & 0o7777, escape(units::rfc3339(metadata.modified()?)));
        let url = format!("{}{query}&mode={mode}&modified={modified}", target.url("file"));
        if may_have_holes(&metadata) && metadata.len() >= MIN_SPARSE_BYTES {
            let progress = progress_bar(Some(metadata.blocks() * 512));
            return context.client.upload("PUT", &(url + "&sparse=true"), |out| {
                sparse::send_file(&file, &mut progress.wrap_write(out)).doing(&reading)
            });
        }
        let mut file = progress_bar(metadata.is_file().then_some(metadata.len())).wrap_read(file);
        context.client.upload("PUT", &url, |out| io::copy(&mut file, out).map(drop).doing(&reading))
    }

    fn download(&self, context: &Context, source: &Location, target: &Path) -> Result<Copied> {
        let found: Vec<FileView> = context.client.get(&(source.url("files") + "&itself=true"))?;
        let is_folder = found.iter().any(|file| file.kind == FileKind::Directory);
        let name = own_name(&source.path.0);
        let is_inside =
            lands_inside(target.as_os_str().as_bytes(), target.is_dir(), name, is_folder);
        let path = if is_inside { target.join(OsStr::from_bytes(name)) } else { target.to_owned() };
        // A link that the user did not name may have come from a ref, with an earlier copy.
        let is_over_folder = path.is_dir() && !(is_inside && path.is_symlink());
        check_replaceable(&path, is_over_folder, is_folder)?;
        let (folder, name) = (path.parent().zip(path.file_name()))
            .filter(|_| !is_over_folder)
            .unwrap_or((&path, OsStr::new(".")));
        let url = format!(
            "{}&name={}",
            source.url("archive"),
            FilePath(name.as_bytes().into()).escaped()
        );
        let archive = progress_bar(None).wrap_read(context.client.send("GET", &url, b"")?);
        let Unpacked { files, bytes } =
            unpack(archive, folder, self.preserve).map_err(|error| match error.code.as_str() {
                "bad_archive" => broke_off(context, source, &io::ErrorKind::UnexpectedEof.into()),
                _ => error,
            })?;
        Ok(Copied { path: path.into_os_string().into(), files, bytes, removed: 0 })
    }
}

/// Refuses to put a file in place of a local folder or the reverse, and anything in place of a device.
fn check_replaceable(path: &Path, is_folder: bool, by_folder: bool) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let elsewhere = "remove it first, or copy to another path";
    // `/dev/stdout` is a link, which may lead to a regular file.
    let is_special = match found.is_symlink() {
        true => path.parent() == Some(Path::new("/dev")),
        false => !found.is_file(),
    };
    let (what, hint) = match (is_folder, by_folder) {
        (true, true) => return Ok(()),
        (true, false) => ("a folder", elsewhere),
        _ if is_special => ("a special file", "the target - is standard output"),
        (false, true) if found.is_symlink() => ("a symbolic link", elsewhere),
        (false, true) => ("a file", elsewhere),
        (false, false) => return Ok(()),
    };
    let new = if by_folder { "folder" } else { "file" };
    let why = format!("{} is {what}, and a {new} would replace it", path.display());
    Err(Error::new("refused", why).hint(hint))
}
