//! A promote between branches whose machines may be running.
//!
//! - It is decided on what the guests have synced, with neither paused. So a dry run, a conflict and a promote of
//!   files alone disturb no machine.
//! - Only if it takes the source's machine is the source saved, and the target suspended. The source runs on.

use ramet_fs::Files;
use ramet_fs::merge::{Method, Promote, Promoted};

use super::parts::Parts;
use super::running::Running;
use super::{Machines, key};
use crate::Result;

impl Machines {
    /// Brings the changes of `source` into the branch `target`, machine and all.
    pub fn promote(&self, source: &Files, target: &Files, how: &Promote) -> Result<Promoted> {
        let has_machine = |files| Parts::of(files)?.config().map(|config| config.is_some());
        let had_machine = has_machine(target)?;
        if source.is(target) || !(had_machine || has_machine(source)?) {
            return Ok(self.workspaces.promote(source, target, how)?);
        }
        self.sync_guest(source);
        self.sync_guest(target);
        if how.dry_run {
            return Ok(self.workspaces.promote(source, target, how)?);
        }
        let act = |giver: &mut Option<Running>, taker: &mut Option<Running>| {
            let ran = taker.is_some();
            let promoted = match self.workspaces.promote(source, &target.local(), how) {
                Err(ramet_fs::Error::Busy(_)) => {
                    target.check_only_machine("promote into")?;
                    let promote = || self.promote_suspended(taker, source, target, how);
                    Running::capture(giver, promote).flatten()
                }
                promoted => Ok(promoted?),
            };
            let promoted = promoted.and_then(|promoted| match &promoted.undo {
                Some(undo) if had_machine && promoted.takes_machine => {
                    self.publish_or_undo(target, &undo.name).map(|()| promoted)
                }
                _ => Ok(promoted),
            });
            if ran {
                self.resume_if_saved(target, taker)?;
            }
            promoted
        };
        // The older branch is locked first, so that promotes in opposite directions cannot deadlock.
        let (from, into) = (self.slot(source), self.slot(target));
        let promoted = if key(source) < key(target) {
            self.with(&from, |giver| self.with(&into, |taker| act(giver, taker)))
        } else {
            self.with(&into, |taker| self.with(&from, |giver| act(giver, taker)))
        }?;
        if promoted.conflicts.is_empty() && !(had_machine && promoted.takes_machine) {
            target.sync()?;
        }
        Ok(promoted)
    }

    /// The target keeps its commands unless all is ready for it to get another machine.
    fn promote_suspended(
        &self,
        taker: &mut Option<Running>,
        source: &Files,
        target: &Files,
        how: &Promote,
    ) -> Result<Promoted> {
        // A guest may have written more before it was paused.
        let outcome_if_no_change = || {
            let dry = Promote { dry_run: true, ..how.clone() };
            let trial =
                Promoted { preview: None, ..self.workspaces.promote(source, target, &dry)? };
            if trial.method == Method::UpToDate || !trial.conflicts.is_empty() {
                return Ok(Some(trial));
            }
            self.await_bucket(target).map(|()| None)
        };
        match Running::suspend_unless(taker, "was suspended", outcome_if_no_change)? {
            Some(unchanged) => Ok(unchanged),
            None => Ok(self.workspaces.promote(source, &target.local(), how)?),
        }
    }
}
