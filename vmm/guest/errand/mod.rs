//! The agent's program as a command: see `wire::errand`. It runs as root, and gives what it makes to the user that is named.

mod files;
mod machine;
mod sys;
mod watch;

use std::io::{self, BufWriter, Write};

use self::files::Files;
use crate::wire::Finding;

const EIO: i32 = 5;

pub fn main() -> ! {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(error) = run(&Vec::from_iter(arguments.iter().map(String::as_str))) else {
        std::process::exit(0)
    };
    eprint!("{error}");
    std::process::exit(error.raw_os_error().unwrap_or(EIO))
}

fn run(arguments: &[&str]) -> io::Result<()> {
    let (user, errand) = arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (files, mut out) = (Files::new(user)?, BufWriter::new(io::stdout().lock()));
    let mut tell = |entry| Finding::Entry(entry).write(&mut out);
    match *errand {
        ["stat", path] => tell(files.entry(&files.path(path)?)?)?,
        ["list", path, depth] => {
            files.list(&files.path(path)?, depth.parse().map_err(io::Error::other)?, &mut tell)?
        }
        ["mkdir", path] => tell(files.make_folder(&files.path(path)?)?)?,
        ["move", from, to] => tell(files.rename(&files.path(from)?, &files.path(to)?)?)?,
        ["remove", path] => files::remove(&files.path(path)?)?,
        ["read", path] => files::read(&files.path(path)?, &mut out)?,
        ["write", path, prefix, ref attributes @ ..] => {
            tell(files.write(&files.path(path)?, prefix, attributes)?)?
        }
        ["watch", path] => watch::run(&files, &files.path(path)?, false, &mut out)?,
        ["watch-all", path] => watch::run(&files, &files.path(path)?, true, &mut out)?,
        ["usage"] => Finding::Usage(machine::usage()?).write(&mut out)?,
        ["ports"] => {
            machine::ports().into_iter().try_for_each(|port| Finding::Port(port).write(&mut out))?
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    }
    out.flush()
}
