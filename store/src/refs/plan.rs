//! A change to the table of refs: planned under its lock, then logged and applied as one record.

use super::table::Table;
use super::{MAX_REFS, RefChange, RefId, RefInfo, RefKind};
use crate::names::{self, AUTOMATIC_PREFIX};
use crate::record::{MAX_RECORD_BYTES, Record};
use crate::{Error, Intent, Result, Timestamp, Volume};

/// With the longest ids and the longest message, a description then fits one value of the catalog.
const MAX_PARENTS: usize = 5000;

/// Collects changes. `table` does not show them.
pub(crate) struct Plan<'a> {
    pub table: &'a Table,
    pub volume: &'a str,
    pub now: Timestamp,
    next_ref: u64,
    changes: Vec<RefChange>,
}

impl Plan<'_> {
    pub fn info(&self, id: RefId) -> Result<RefInfo> {
        Ok(self.table.row(id)?.info.clone())
    }

    pub fn named(&self, name: &str) -> Result<RefInfo> {
        let missing = || Error::NoRef { volume: self.volume.into(), name: name.into() };
        Ok(self.table.named(name).ok_or_else(missing)?.info.clone())
    }

    /// `VOLUME/REF`, for messages.
    pub fn label(&self, name: &str) -> String {
        format!("{}/{name}", self.volume)
    }

    /// Whether two refs have the very same tree.
    pub fn same_tree(&self, a: RefId, b: RefId) -> Result<bool> {
        Ok(self.table.row(a)?.slot.tree()?.is(&*self.table.row(b)?.slot.tree()?))
    }

    /// The description of a new ref, with a name that the caller has checked.
    pub fn describe(&mut self, kind: RefKind, name: impl FnOnce(RefId) -> String) -> RefInfo {
        let id = RefId(self.next_ref);
        self.next_ref += 1;
        RefInfo { maker: super::maker::current(), ..RefInfo::new(id, name(id), kind, self.now) }
    }

    /// The description of a new ref that a user names.
    pub fn describe_named(&mut self, kind: RefKind, name: &str) -> Result<RefInfo> {
        names::check_ref(self.volume, name)?;
        if self.table.named(name).is_some() {
            return Err(Error::NameInUse(self.label(name)));
        }
        // Only refs made by request count against the limit, so it never blocks a way back.
        if self.table.rows().len() as u64 + (self.next_ref - self.table.next_ref) > MAX_REFS {
            return Err(Error::Limit { what: "the number of refs in a volume", limit: MAX_REFS });
        }
        Ok(self.describe(kind, |_| name.into()))
    }

    pub fn describe_automatic(&mut self, message: String) -> RefInfo {
        RefInfo {
            message,
            ..self.describe(RefKind::Checkpoint, |id| format!("{AUTOMATIC_PREFIX}{}", id.suffix()))
        }
    }

    /// Makes or updates a ref; see [`RefChange::Put`].
    pub fn put(&mut self, info: &RefInfo, tree_of: Option<RefId>) {
        self.push(RefChange::Put { info: info.clone(), tree_of });
    }

    /// Of too many parents, a ref keeps the first, which is its own line, and the latest.
    pub fn push(&mut self, mut change: RefChange) {
        if let RefChange::Put { info, .. } | RefChange::Adopt { info, .. } = &mut change
            && let excess @ 1.. = info.parents.len().saturating_sub(MAX_PARENTS)
        {
            info.parents.drain(1..=excess);
        }
        self.changes.push(change);
    }
}

impl Volume {
    /// Makes the planned changes, all or none, and syncs them.
    pub(crate) fn change_refs<T>(
        &self,
        intent: Intent,
        plan: impl FnOnce(&mut Plan) -> Result<T>,
    ) -> Result<T> {
        let result = self.change_refs_unsynced(intent, plan)?;
        self.sync()?;
        Ok(result)
    }

    pub(crate) fn change_refs_unsynced<T>(
        &self,
        intent: Intent,
        plan: impl FnOnce(&mut Plan) -> Result<T>,
    ) -> Result<T> {
        self.admit_ref_change(intent)?;
        let mut table = self.table.lock();
        let (now, next_ref) = (self.now(), table.next_ref);
        let mut planned =
            Plan { table: &table, volume: self.name(), now, next_ref, changes: Vec::new() };
        let result = plan(&mut planned)?;
        let changes = planned.changes;
        if changes.is_empty() {
            return Ok(result);
        }
        table.check_open()?;
        let record = Record::encode_ref_changes(&changes);
        if record.len() > MAX_RECORD_BYTES {
            return Err(Error::refused(
                "this changes too many refs at once",
                "do it in smaller batches",
            ));
        }
        self.nodes.log.append_record(&[&record], intent)?;
        self.backlog.add_record(record.len());
        for change in changes {
            if let RefChange::Delete(id) = change {
                self.backlog.add_dropped(
                    table
                        .row(id)
                        .and_then(|row| row.slot.tree())
                        .map_or(0, |tree| tree.data_bytes())
                        + 1,
                );
            }
            table.apply(change).map_err(|error| self.nodes.log.stop(&error))?;
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MAIN, Store};

    fn checkpoint(plan: &mut Plan, parents: Vec<RefId>) -> RefId {
        let described = plan.describe(RefKind::Checkpoint, |id| format!("cp-{id}"));
        let info = RefInfo { parents, ..described };
        plan.put(&info, None);
        info.id
    }

    #[test]
    fn a_volume_opens_after_its_history_has_closed_over_very_many_promotes() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_dir(directory.path()).unwrap();
        let volume = store.begin_volume("app").unwrap().finish().unwrap();
        let joins = volume.change_refs(Intent::Grow, |plan| {
            let mut main = plan.named(MAIN)?;
            for _ in 0..8 {
                let promoted = (0..4000).map(|_| checkpoint(plan, Vec::new())).collect();
                main.parents.push(checkpoint(plan, promoted));
            }
            plan.put(&main, None);
            Ok(main.parents)
        });
        let joins = joins.unwrap();
        let parents_of = |id| volume.get_by_id(id).unwrap().info().unwrap().parents;
        let (first, latest) = (parents_of(joins[0])[0], parents_of(joins[7]));
        volume.delete_refs(&joins).unwrap();
        volume.flush().unwrap();
        drop((volume, store));

        let store = Store::open_dir(directory.path()).unwrap();
        let parents = store.volume("app").unwrap().get(MAIN).unwrap().info().unwrap().parents;
        assert!(parents.len() == MAX_PARENTS && parents[0] == first && parents.ends_with(&latest));
    }
}
