//! A guest's files wherever they lie, as the guest itself sees them; and what else an errand finds there.

use std::io::{self, Read};
use std::time::Duration;

use ramet_fs::Files;
use ramet_protocol::keys::Right::Exec;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Doing, Error, Result};
use ramet_vmm::machine::Errand;
use ramet_vmm::wire::{Entry, Finding, Usage};

use super::{Download, Service};

/// Bounds what a guest can make the daemon hold.
const FINDINGS_BYTES_MAX: usize = 64 << 20;

/// A path in a guest: absolute, in the home folder with `~`, or else in the branch.
pub struct GuestPath<'a> {
    pub at: &'a RefPath,
    /// Who owns what is made; by default the machine's user. As with `sudo`, no permission stands in the way.
    pub user: Option<&'a str>,
    pub path: &'a str,
}

/// A name below a watched folder, inotify's bits for what became of it, and what is there now.
pub type Change = (String, u64, Option<Entry>);

/// The changes in a folder. Dropping it ends the watch.
pub struct Watch(Errand);

/// Reads until the errand has ended or caught up.
fn findings(errand: &mut Errand) -> Result<Vec<Finding>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    let size = |entry: &Entry| {
        let texts = [&entry.path, &entry.owner, &entry.group, &entry.target]
            .into_iter()
            .chain(&entry.attributes);
        texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    };
    while let Some(finding) =
        errand.finding()?.filter(|finding| !matches!(finding, Finding::CaughtUp))
    {
        bytes += size_of::<Finding>()
            + match &finding {
                Finding::Entry(entry) => size(entry),
                Finding::Change(name, _, entry) => name.len() + entry.as_ref().map_or(0, size),
                _ => 0,
            };
        if bytes > FINDINGS_BYTES_MAX {
            return Err(Error::new("limit", "the answer would be over 64 MiB")
                .hint("ask for a smaller folder, or less depth"));
        }
        found.push(finding);
    }
    Ok(found)
}

fn entries(errand: &mut Errand) -> Result<Vec<Entry>> {
    let entry = |finding| if let Finding::Entry(entry) = finding { Some(entry) } else { None };
    Ok(findings(errand)?.into_iter().filter_map(entry).collect())
}

fn the_one<T>(mut all: Vec<T>) -> Result<T> {
    all.pop().ok_or_else(|| Error::new("guest", "the guest gave no answer"))
}

impl Service {
    fn errand(
        &self,
        at: &RefPath,
        user: Option<&str>,
        arguments: &[&str],
    ) -> Result<(Files, Errand)> {
        let files = self.open(at, (Exec, "vm files"))?;
        let errand = self
            .run_guest(&files, "vm files", |machines| machines.errand(&files, user, arguments))?;
        Ok((files, errand))
    }

    /// Runs an errand that changes files, and makes that durable.
    fn change_in_guest(
        &self,
        file: &GuestPath,
        verb: &str,
        more: &[&str],
        mut input: impl Read,
    ) -> Result<Vec<Entry>> {
        let mut change = || {
            let (files, mut errand) =
                self.errand(file.at, file.user, &[&[verb, file.path], more].concat())?;
            let mut buffer = vec![0; 256 << 10];
            // An errand that takes no more has failed, and says why below.
            while let length @ 1.. = input.read(&mut buffer)?
                && errand.execution().write(&buffer[..length]).is_ok()
            {}
            let _ = errand.execution().end_input();
            let entries = entries(&mut errand)?;
            errand.execution().commit()?;
            self.record_on(&files, "vm files", format_args!("{verb} {}", file.path));
            Ok::<_, Error>(entries)
        };
        change().doing(format_args!("{verb} {}", file.path))
    }

    pub fn guest_entry(&self, file: &GuestPath) -> Result<Entry> {
        the_one(
            entries(&mut self.errand(file.at, file.user, &["stat", file.path])?.1)
                .doing(format_args!("find {}", file.path))?,
        )
    }

    pub fn list_in_guest(&self, folder: &GuestPath, depth: u32) -> Result<Vec<Entry>> {
        let (_, mut errand) =
            self.errand(folder.at, folder.user, &["list", folder.path, &depth.to_string()])?;
        entries(&mut errand).doing(format_args!("list {}", folder.path))
    }

    pub fn read_in_guest(&self, file: &GuestPath) -> Result<Download> {
        let (_, mut errand) = self.errand(file.at, file.user, &["read", file.path])?;
        // Once the answer has begun, it can no longer say why it fails.
        errand.wait().doing(format_args!("read {}", file.path))?;
        Ok(Box::new(move |out| Ok(io::copy(&mut errand, out).map(drop)?)))
    }

    /// The file's extended attributes that begin with `prefix` become `attributes`, each `NAME=VALUE`.
    pub fn write_in_guest(
        &self,
        file: &GuestPath,
        prefix: &str,
        attributes: &[String],
        content: impl Read,
    ) -> Result<Entry> {
        let more =
            Vec::from_iter([prefix].into_iter().chain(attributes.iter().map(String::as_str)));
        the_one(self.change_in_guest(file, "write", &more, content)?)
    }

    pub fn make_folder_in_guest(&self, folder: &GuestPath) -> Result<Entry> {
        the_one(self.change_in_guest(folder, "mkdir", &[], io::empty())?)
    }

    pub fn move_in_guest(&self, file: &GuestPath, to: &str) -> Result<Entry> {
        the_one(self.change_in_guest(file, "move", &[to], io::empty())?)
    }

    pub fn remove_in_guest(&self, file: &GuestPath) -> Result<()> {
        self.change_in_guest(file, "remove", &[], io::empty()).map(drop)
    }

    pub fn watch_in_guest(&self, folder: &GuestPath, is_recursive: bool) -> Result<Watch> {
        let verb = if is_recursive { "watch-all" } else { "watch" };
        let (_, mut errand) = self.errand(folder.at, folder.user, &[verb, folder.path])?;
        findings(&mut errand).doing(format_args!("watch {}", folder.path))?;
        Ok(Watch(errand))
    }

    pub fn guest_usage(&self, at: &RefPath) -> Result<Usage> {
        let usage = |finding| if let Finding::Usage(usage) = finding { Some(usage) } else { None };
        the_one(
            findings(&mut self.errand(at, None, &["usage"])?.1)?
                .into_iter()
                .filter_map(usage)
                .collect(),
        )
    }

    pub fn listening_ports(&self, at: &RefPath) -> Result<Vec<u16>> {
        let port = |finding| if let Finding::Port(port) = finding { Some(port) } else { None };
        Ok(findings(&mut self.errand(at, None, &["ports"])?.1)?
            .into_iter()
            .filter_map(port)
            .collect())
    }

    /// A file that no name leads to, in which an upload can become whole before it replaces anything.
    pub fn spool(&self) -> Result<std::fs::File> {
        Ok(tempfile::tempfile_in(self.daemon.dir.path())?)
    }
}

impl Watch {
    pub fn has_ended(&self) -> bool {
        self.0.execution().is_closed()
    }

    /// All that has changed since the last call. If that is nothing yet, it waits for up to `wait`.
    pub fn changes(&mut self, wait: Option<Duration>) -> Result<Vec<Change>> {
        if let Some(wait) = wait
            && !self.0.is_ready(wait)?
        {
            return Ok(Vec::new());
        }
        // If it has ended, what it said last tells why.
        let asked = self.0.execution().write(b"?");
        let change = |finding| {
            if let Finding::Change(name, bits, entry) = finding {
                Some((name, bits, entry))
            } else {
                None
            }
        };
        let changes = findings(&mut self.0)?.into_iter().filter_map(change).collect();
        asked.map(|()| changes).map_err(|_| Error::new("guest", "the watch has ended"))
    }
}
