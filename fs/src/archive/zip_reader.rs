//! The members of a zip file.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use ramet_store::Timestamp;
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::{ExtraField, System, ZipArchive};

use super::error::broken;
use super::{Content, Data, Error, Member};
use crate::MAX_LINK_BYTES;

pub fn read<E: From<Error>>(
    input: impl BufRead,
    spool: &Path,
    mut visit: impl FnMut(Member, Data) -> Result<(), E>,
) -> Result<(), E> {
    let mut archive = open(input, spool)?;
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(broken)?;
        let name = entry.name_raw().to_vec();
        if entry.encrypted() {
            return Err(Error::member(&name, "needs a password").into());
        }
        let unreadable = |error| Error::member(&name, format!("cannot be read: {error}"));
        let mut file = archive.by_index(index).map_err(unreadable)?;
        let member = describe(&mut file)?;
        let size = file.size();
        let mut content = (&mut file).take(size);
        let data = Data::new(&member.content, &mut content);
        visit(member, data)?;
        // The read that finds its end verifies its checksum.
        let rest = io::copy(&mut content, &mut io::sink()).and_then(|_| file.read(&mut [0]));
        if rest.map_err(Error::from)? > 0 {
            return Err(broken("an entry is longer than its size").into());
        }
    }
    Ok(())
}

fn open(
    mut input: impl BufRead,
    spool: &Path,
) -> Result<ZipArchive<BufReader<std::fs::File>>, Error> {
    let mut copy = tempfile::tempfile_in(spool).map_err(Error::Spool)?;
    while let bytes @ [_, ..] = input.fill_buf()? {
        let count = copy.write(bytes).map_err(Error::Spool)?;
        input.consume(count);
    }
    let no_index = || broken("the zip file's index is missing or damaged; is it cut short?");
    let mut archive = ZipArchive::new(BufReader::new(copy)).map_err(|error| match error {
        ZipError::InvalidArchive(_) => no_index(),
        error => broken(error),
    })?;
    // That is the index of a zip file inside it, which has come to be last.
    if archive.offset() > 0 {
        return Err(no_index());
    }
    if archive.has_overlapping_entries().map_err(broken)? {
        return Err(broken("its entries overlap"));
    }
    Ok(archive)
}

fn describe(file: &mut ZipFile<impl Read>) -> Result<Member, Error> {
    let is_unix = file.system() == System::Unix;
    let path = match str::from_utf8(file.name_raw()) {
        _ if is_unix => file.name_raw().to_vec(),
        Ok(name) => name.replace('\\', "/").into(),
        Err(_) => file.name().map_err(broken)?.replace('\\', "/").into(),
    };
    let (content, usual_mode) = if path.ends_with(b"/") {
        (Content::Directory, 0o755)
    } else if file.is_symlink() {
        let mut target = Vec::new();
        file.take(MAX_LINK_BYTES as u64 + 1).read_to_end(&mut target)?;
        (Content::Symlink(target), 0o777)
    } else {
        (Content::dense(file.size()), 0o644)
    };
    // `unix_mode` would drop the set-id and sticky bits, which a root needs.
    let stated = Some(file.external_attributes() >> 16).filter(|mode| is_unix && *mode != 0);
    let mode = stated.map_or(usual_mode, |mode| (mode & 0o7777) as u16);
    Ok(Member::new(path, content, mode, Timestamp { seconds: time(file).unwrap_or(0), nanos: 0 }))
}

/// A time with no zone is local, as it is to `unzip`.
fn time(file: &ZipFile<impl Read>) -> Option<i64> {
    let exact = file.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time(),
        _ => None,
    });
    exact.map(i64::from).or_else(|| {
        let local = jiff::civil::DateTime::try_from(file.last_modified()?).ok()?;
        Some(jiff::tz::TimeZone::system().to_timestamp(local).ok()?.as_second())
    })
}
