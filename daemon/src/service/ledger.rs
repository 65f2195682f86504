//! The ledger of effects on the outside world.

use std::collections::HashSet;

use ramet_egress::{Action, Effect};
use ramet_protocol::keys::Right::{Promote, Read, Write};
use ramet_protocol::ledger::{AckRequest, EffectView, LedgerQuery, RecordRequest};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result, units};
use ramet_store::Volume;

use super::Service;

/// Stands for the name of a branch that the caller does not see.
const HIDDEN: &str = "another branch";

impl Service {
    /// What stops a ref concerns whoever reads that ref. Who caused it may not.
    fn hide_causes(&self, volume: &Volume, mut effects: Vec<Effect>) -> Vec<Effect> {
        if !self.covers(volume.id()) {
            let label = |info: ramet_store::RefInfo| format!("{}/{}", volume.name(), info.name);
            let visible: HashSet<String> =
                self.visible_refs(volume).into_iter().map(label).collect();
            let hidden = effects.iter_mut().filter(|effect| !visible.contains(&effect.branch));
            hidden.for_each(|effect| effect.branch = HIDDEN.into());
        }
        effects
    }

    pub fn list_effects(&self, name: &str, query: &LedgerQuery) -> Result<Vec<EffectView>> {
        let (ledger, need) = (&self.daemon.egress.ledger, (Read, "ledger list"));
        let files = query
            .reference
            .as_ref()
            .map(|reference| self.open(&RefPath::new(name, reference), need))
            .transpose()?;
        let volume = files
            .as_ref()
            .map_or_else(|| self.volume(name, need), |files| Ok(files.volume().clone()))?;
        let unseen = files.map(|files| ledger.unseen(&files)).transpose()?;
        let ids: Option<HashSet<u64>> =
            unseen.as_ref().map(|unseen| unseen.iter().map(|effect| effect.id).collect());
        let effects = match query.unseen {
            Some(true) => unseen.ok_or_else(|| Error::misuse("`unseen` needs a `ref`"))?,
            _ => ledger.list(&volume)?,
        };
        let view = |effect: Effect| EffectView {
            seen: ids.as_ref().map(|ids| !ids.contains(&effect.id)),
            effect,
        };
        let views = self.hide_causes(&volume, effects).into_iter().map(view);
        Ok(views.filter(|view| view.effect.branch != HIDDEN || view.seen == Some(false)).collect())
    }

    pub fn record_effect(&self, at: &RefPath, request: RecordRequest) -> Result<Effect> {
        let files = self.open(at, (Write, "ledger record"))?;
        let RecordRequest { method, host, path, body_hash, done } = request;
        let entered = self.daemon.egress.ledger.record(
            &files,
            Action { method, host, path, body_hash },
            done,
        );
        let effect = entered.map_err(|error| match Error::from(error) {
            // Its message names the branch that caused them.
            error if error.code == "conflict" && !self.covers(files.volume().id()) => {
                Error::new("conflict", format!("{} has unseen effects on that host", at.label()))
                    .hint(format!("`ramet ledger list {}` shows them", at.label()))
            }
            error => error,
        })?;
        self.record_on(&files, "ledger record", &effect.action.host);
        Ok(effect)
    }

    pub fn acknowledge(&self, at: &RefPath, request: &AckRequest) -> Result<Vec<Effect>> {
        let files = self.open(at, (Promote, "ledger ack"))?;
        let effects = self.daemon.egress.ledger.acknowledge(&files, request.host.as_ref())?;
        self.record_on(
            &files,
            "ledger ack",
            units::count(effects.len() as u64, "effect", "effects"),
        );
        Ok(self.hide_causes(files.volume(), effects))
    }
}
