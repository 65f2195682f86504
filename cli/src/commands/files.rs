//! `ls` and `cat`.

use std::fmt::Display;
use std::io::{self, Write};

use clap::Args;
use ramet_protocol::files::{FileKind, FileView};
use ramet_protocol::{Error, Location, Result, units};

use super::Context;
use crate::output::{Table, to_stdout};

#[derive(Args)]
pub struct Ls {
    /// A folder to list, or a file
    #[arg(value_name = "VOLUME[/REF[/PATH]]", value_parser = Location::parser())]
    location: Location,
    /// Also modes, sizes and times
    #[arg(short, long)]
    long: bool,
    /// All that is beneath the folder too
    #[arg(short = 'R', long, short_alias = 'r')]
    recursive: bool,
    /// The path is in the root disk of the ref's machine
    #[arg(long)]
    root_disk: bool,
}

impl Ls {
    pub fn run(self, context: &Context) -> Result<()> {
        let location = Location { root_disk: self.root_disk, ..self.location };
        let url = format!("{}&recursive={}", location.url("files"), self.recursive);
        let files: Vec<FileView> = context.client.get(&url)?;
        context.print(&files, |out| {
            if !self.long {
                return files.iter().try_for_each(|file| writeln!(out, "{}", name(file)));
            }
            let mut table = Table::new(&["MODE", ">SIZE", "MODIFIED", "NAME"]);
            for file in &files {
                let link = file.target.as_ref().map(|target| format!(" -> {target}"));
                table.row([
                    format!("{:04o}", file.mode),
                    if file.kind == FileKind::File {
                        units::size(file.size)
                    } else {
                        "-".to_owned()
                    },
                    units::relative(&file.modified),
                    name(file) + &link.unwrap_or_default(),
                ]);
            }
            write!(out, "{table}")
        })
    }
}

fn name(file: &FileView) -> String {
    format!("{}{}", file.name, if file.kind == FileKind::Directory { "/" } else { "" })
}

#[derive(Args)]
pub struct Cat {
    /// The files to print
    #[arg(value_name = "VOLUME/REF/PATH", value_parser = Location::parser(), required = true)]
    locations: Vec<Location>,
    /// The paths are in the root disk of the ref's machine
    #[arg(long)]
    root_disk: bool,
}

impl Cat {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { locations, root_disk } = self;
        let print = |location| print_file(context, &Location { root_disk, ..location });
        locations.into_iter().try_for_each(print)
    }
}

pub fn print_file(context: &Context, location: &Location) -> Result<()> {
    let mut content = context.client.send("GET", &location.url("file"), b"")?;
    print_stream(context, location, |out| io::copy(&mut content, out).map(drop))
}

/// Prints what `copy` reads from the daemon, and tells a failure to read `what` from one to write it.
pub fn print_stream(
    context: &Context,
    what: impl Display,
    copy: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut broken = None;
    to_stdout(|out| match copy(out) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            broken = Some(error);
            Ok(())
        }
        copied => copied,
    })?;
    broken.map_or(Ok(()), |error| Err(broke_off(context, what, &error)))
}

/// The daemon can only end a stream early when it fails half-way.
pub fn broke_off(context: &Context, what: impl Display, error: &io::Error) -> Error {
    Error::new("io", format!("cannot read all of {what}: {error}"))
        .hint(format!("the cause is in {}", context.client.log()))
}
