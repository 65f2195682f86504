//! Writing and reading the audit log. No entry holds a secret's value, a token, a file's content or a command's arguments.

use std::fmt::Display;
use std::time::SystemTime;

use ramet_fs::Files;
use ramet_protocol::audit::{AuditEntry, AuditQuery, Door};
use ramet_protocol::keys::Right::Admin;
use ramet_protocol::{Result, units};
use ramet_store::VolumeId;

use super::Service;
use crate::state::Daemon;
use crate::state::audit::Line;

const USUAL_LIMIT: usize = 1000;

impl Service {
    /// Records what the caller has done.
    pub(super) fn record(
        &self,
        volume: Option<VolumeId>,
        action: &str,
        target: &str,
        detail: impl Display,
    ) {
        self.add_to_audit(volume, action, target, &detail.to_string(), false);
    }

    /// Records what the caller has done to a ref.
    pub(super) fn record_on(&self, files: &Files, action: &str, detail: impl Display) {
        self.record(Some(files.volume().id()), action, &files.reference().label(), detail);
    }

    pub(super) fn add_to_audit(
        &self,
        volume: Option<VolumeId>,
        action: &str,
        target: &str,
        detail: &str,
        refused: bool,
    ) {
        let entry = entry(self.caller_name(), self.door, [action, target, detail], refused);
        self.daemon.audit.add(Line { volume_id: volume.map(|id| id.0), entry });
    }

    /// Records a request that had no key.
    pub fn turn_away(daemon: &Daemon, door: Door, request: &str, why: &str) {
        daemon.audit.add(Line {
            volume_id: None,
            entry: entry("nobody".into(), door, [request, "", why], true),
        });
    }

    pub fn audit(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
        let need = (Admin, "audit");
        // A key for one volume sees that volume, and no earlier one of its name.
        let only = match self.grant().and_then(|grant| grant.scope.as_ref()) {
            None => self.require(need).map(|()| None)?,
            Some(scope) => {
                let own = scope.label.split('/').next().unwrap_or_default();
                Some(self.volume_id(query.volume.as_deref().unwrap_or(own), need)?.0)
            }
        };
        let wanted = |line: &Line| match (only, &query.volume) {
            (Some(id), _) => line.volume_id == Some(id),
            (None, Some(name)) => {
                line.volume_id.is_some() && line.entry.target.split('/').next() == Some(name)
            }
            (None, None) => true,
        };
        Ok(self.daemon.audit.read(query.limit.unwrap_or(USUAL_LIMIT), wanted)?)
    }
}

fn entry(by: String, door: Door, texts: [&str; 3], refused: bool) -> AuditEntry {
    let [action, target, detail] = texts.map(String::from);
    AuditEntry {
        time: units::rfc3339(SystemTime::now()),
        by,
        door,
        action,
        target,
        detail,
        refused,
    }
}
