//! The audit log: lines of JSON in the store's `audit` folder, outside every volume.
//!
//! - It is bounded: a full file takes the place of the one before it.
//! - Refusals have files of their own, so that a flood of them pushes out nothing that was done.
//! - An entry is written when its operation has succeeded, and is not synced by itself.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use ramet_protocol::audit::AuditEntry;
use serde::{Deserialize, Serialize};

const MAX_CHANGES_BYTES: u64 = 16 << 20;
const MAX_REFUSALS_BYTES: u64 = 1 << 20;
/// A longer target or detail is cut.
const MAX_TEXT_BYTES: usize = 400;

#[derive(Deserialize, Serialize)]
pub struct Line {
    /// The id of the volume that it concerns, whose name may be given to another.
    pub volume_id: Option<u64>,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

pub struct Audit {
    changes: Mutex<Ring>,
    refusals: Mutex<Ring>,
}

/// A file, and the one before it.
struct Ring {
    path: PathBuf,
    limit: u64,
    /// With its length.
    open: Option<(File, u64)>,
}

impl Audit {
    pub fn new(store: &Path) -> Self {
        let ring = |name: &str, limit| {
            Mutex::new(Ring { path: store.join("audit").join(name), limit, open: None })
        };
        Self {
            changes: ring("changes.jsonl", MAX_CHANGES_BYTES),
            refusals: ring("refusals.jsonl", MAX_REFUSALS_BYTES),
        }
    }

    /// On a full disk the entry goes to the daemon's log, so that something can still be deleted.
    pub fn add(&self, mut line: Line) {
        let AuditEntry { target, detail, action, refused, .. } = &mut line.entry;
        for text in [target, detail, action] {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        let ring = if *refused { &self.refusals } else { &self.changes };
        let text = serde_json::to_string(&line).unwrap_or_default() + "\n";
        if let Err(error) = ring.lock().append(text.as_bytes()) {
            tracing::error!(%error, entry = text.trim_end(), "cannot write the audit log");
        }
    }

    /// The newest `limit` entries that are `wanted`, oldest first.
    pub fn read(
        &self,
        limit: usize,
        wanted: impl Fn(&Line) -> bool,
    ) -> io::Result<Vec<AuditEntry>> {
        let mut entries = Vec::new();
        for ring in [&self.changes, &self.refusals] {
            let files = ring.lock().files()?;
            for text in files.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')) {
                // A line that a crash or a full disk has cut short is passed over.
                let line = serde_json::from_slice(&text?).ok().filter(&wanted);
                entries.extend(line.map(|line| line.entry));
            }
        }
        entries.sort_by_cached_key(|entry| entry.time.parse::<jiff::Timestamp>().ok());
        Ok(entries.split_off(entries.len().saturating_sub(limit)))
    }
}

impl Ring {
    fn older(&self) -> PathBuf {
        self.path.with_added_extension("1")
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let (mut file, mut len) = self.open.take().map_or_else(|| self.reopen(), Ok)?;
        if len + line.len() as u64 > self.limit {
            fs::rename(&self.path, self.older())?;
            (file, len) = self.reopen()?;
        }
        file.write_all(line)?;
        self.open = Some((file, len + line.len() as u64));
        Ok(())
    }

    fn reopen(&self) -> io::Result<(File, u64)> {
        self.path.parent().map_or(Ok(()), |folder| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)
        })?;
        let mut file = File::options().read(true).append(true).create(true).open(&self.path)?;
        let (len, mut last) = (file.metadata()?.len(), *b"\n");
        file.read_at(&mut last, len.saturating_sub(1))?;
        // The next entry must not join one that was cut short.
        file.write_all(if last == *b"\n" { b"" } else { b"\n" })?;
        Ok((file, len))
    }

    fn files(&self) -> io::Result<Vec<File>> {
        let files = [self.older(), self.path.clone()].into_iter().map(File::open);
        files
            .filter(|file| {
                !file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use ramet_protocol::audit::Door;

    use super::*;

    fn line(action: &str, refused: bool) -> Line {
        let time = ramet_protocol::units::rfc3339(std::time::SystemTime::now());
        let (action, target, detail) = (action.into(), "é".repeat(900), String::new());
        let entry = AuditEntry {
            time,
            by: "owner".into(),
            door: Door::Socket,
            action,
            target,
            detail,
            refused,
        };
        Line { volume_id: None, entry }
    }

    #[test]
    fn a_flood_of_refusals_is_bounded_and_pushes_out_no_change() {
        let store = tempfile::tempdir().unwrap();
        let audit = Audit::new(store.path());
        audit.add(line("delete", false));
        (0..10_000).for_each(|_| audit.add(line("knock", true)));
        let sizes = fs::read_dir(store.path().join("audit"))
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len());
        assert!(sizes.sum::<u64>() <= 2 * MAX_REFUSALS_BYTES + 1000);
        assert_eq!(audit.read(usize::MAX, |_| true).unwrap()[0].action, "delete");
    }

    #[test]
    fn an_entry_after_a_torn_one_is_read() {
        let store = tempfile::tempdir().unwrap();
        fs::create_dir(store.path().join("audit")).unwrap();
        fs::write(store.path().join("audit/changes.jsonl"), "{\"time\": \"20").unwrap();
        let audit = Audit::new(store.path());
        audit.add(line("delete", false));
        assert_eq!(audit.read(9, |_| true).unwrap().len(), 1);
    }
}
