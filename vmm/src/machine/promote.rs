//! A promote between branches whose machines may be running.
//!
//! - Both guests are saved and paused while it is decided, so it judges their memory too.
//! - The source runs on. So does the target, with its commands, unless it gets another tree.

use ramet_fs::Files;
use ramet_fs::merge::{Method, Promote, Promoted};

use super::parts::Parts;
use super::running::Running;
use super::{Machines, key};
use crate::Result;

impl Machines {
    /// Brings the changes of `source` into the branch `target`, machine and all.
    pub fn promote(&self, source: &Files, target: &Files, how: &Promote) -> Result<Promoted> {
        if source.is(target) {
            return Ok(self.workspaces.promote(source, target, how)?);
        }
        let has_machine = Parts::of(target)?.config()?.is_some();
        let act = |giver: &mut Option<Running>, taker: &mut Option<Running>| {
            let ran = taker.is_some();
            let promoted =
                Running::capture(giver, || self.promote_into(taker, source, target, how));
            let promoted = promoted.flatten().and_then(|promoted| {
                match &promoted.undo {
                    Some(undo) if has_machine => self.publish_or_undo(target, &undo.name)?,
                    _ if how.dry_run || !promoted.conflicts.is_empty() => {}
                    _ => self.await_bucket(target)?,
                }
                Ok(promoted)
            });
            if ran {
                self.resume_if_saved(target, taker)?;
            }
            promoted
        };
        // The older branch is locked first, so that promotes in opposite directions cannot deadlock.
        let (from, into) = (self.slot(source), self.slot(target));
        if key(source) < key(target) {
            self.with(&from, |giver| self.with(&into, |taker| act(giver, taker)))
        } else {
            self.with(&into, |taker| self.with(&from, |giver| act(giver, taker)))
        }
    }

    fn promote_into(
        &self,
        taker: &mut Option<Running>,
        source: &Files,
        target: &Files,
        how: &Promote,
    ) -> Result<Promoted> {
        let outcome_if_no_change = || {
            let dry = Promote { dry_run: true, ..how.clone() };
            let mut trial = self.workspaces.promote(source, target, &dry)?;
            trial.preview.take_if(|_| !how.dry_run);
            let stays =
                how.dry_run || trial.method == Method::UpToDate || !trial.conflicts.is_empty();
            if !stays {
                target.check_only_machine("promote into")?;
                self.await_bucket(target)?;
            }
            Ok(stays.then_some(trial))
        };
        match Running::suspend_unless(taker, "was suspended", outcome_if_no_change)? {
            Some(unchanged) => Ok(unchanged),
            None => Ok(self.workspaces.promote(source, &target.local(), how)?),
        }
    }
}
