//! The reference model: what a volume must hold, with no log, no sharing and no failure.

pub(crate) mod merge;
mod tree;

use std::collections::BTreeMap;
use std::rc::Rc;

use ramet_store::MAIN;
use ramet_store::names::AUTOMATIC_PREFIX;

pub(crate) use self::tree::{FIRST_MODE, Node, Tree};
use crate::op::Op;

#[derive(Clone, Default)]
pub(crate) struct Ref {
    pub tree: Rc<Tree>,
    pub is_branch: bool,
    /// Where a rollback that names no checkpoint goes, if the model can tell.
    pub fallback: Option<Rc<Tree>>,
}

/// A volume at one moment. One that does not exist has no refs.
///
/// It holds every ref that a user named, and those automatic checkpoints that must still exist.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub refs: BTreeMap<String, Ref>,
    pub quota: Option<u64>,
}

pub(crate) fn is_automatic(name: &str) -> bool {
    name.starts_with(AUTOMATIC_PREFIX)
}

impl State {
    fn branch(&mut self, name: &str) -> Option<&mut Ref> {
        self.refs.get_mut(name).filter(|found| found.is_branch)
    }

    fn add(&mut self, name: &str, new: Ref) -> Option<()> {
        self.refs.insert(name.into(), new).is_none().then_some(())
    }

    /// The state after an operation, unless that must be refused.
    pub fn after(&self, op: &Op) -> Option<Self> {
        let mut next = self.clone();
        match op {
            Op::CreateVolume => next.add(MAIN, Ref { is_branch: true, ..Ref::default() })?,
            _ if self.refs.is_empty() => return None,
            Op::DeleteVolume => next = Self::default(),
            Op::Edit { branch, changes, commits, .. } => {
                let tree = Rc::make_mut(&mut next.branch(branch)?.tree);
                changes.iter().try_for_each(|change| tree.apply(change))?;
                commits.then_some(())?;
            }
            Op::Checkpoint { branch, name } => {
                let branch = next.branch(branch)?;
                let tree = branch.fallback.insert(branch.tree.clone()).clone();
                next.add(name, Ref { tree, ..Ref::default() })?;
            }
            Op::Fork { from, names } => {
                let tree = &self.refs.get(from)?.tree;
                let new = Ref { tree: tree.clone(), is_branch: true, fallback: Some(tree.clone()) };
                names.iter().try_for_each(|name| next.add(name, new.clone()))?;
            }
            Op::Rollback { branch, to } => {
                let branch = next.branch(branch)?;
                branch.tree = match to {
                    Some(to) => self.refs.get(to).filter(|to| !to.is_branch)?.tree.clone(),
                    None => branch.fallback.clone()?,
                };
                if !to.as_deref().is_some_and(is_automatic) {
                    branch.fallback = Some(branch.tree.clone());
                }
            }
            Op::Promote { source, target, expected, .. } => {
                next.branch(target).filter(|_| source != target)?.tree = expected.0.clone()?;
                // The base of either side, or of a checkpoint's branch, may have moved on.
                next.refs.values_mut().for_each(|other| other.fallback = None);
            }
            Op::DeleteRefs { names } => {
                for name in names {
                    let gone = next.refs.remove(name).filter(|_| name != MAIN)?;
                    for other in next.refs.values_mut().filter(|_| !gone.is_branch) {
                        other.fallback.take_if(|tree| Rc::ptr_eq(tree, &gone.tree));
                    }
                }
            }
            Op::Quota(quota) => next.quota = *quota,
            Op::Stage { branch, .. } => next.branch(branch).map(drop)?,
            Op::Pin { name } => self.refs.get(name).map(drop)?,
            Op::Chore(_) | Op::Gc { .. } => {}
        }
        Some(next)
    }

    /// How `found` differs, if it does.
    pub fn difference(&self, found: &Self) -> Option<String> {
        let extra =
            found.refs.keys().find(|name| !is_automatic(name) && !self.refs.contains_key(*name));
        let differs = |(name, expected): (&String, &Ref)| match found.refs.get(name) {
            None => Some(format!("{name} is missing")),
            Some(other) if other.is_branch != expected.is_branch => {
                Some(format!("{name} is of the wrong kind"))
            }
            Some(other) => {
                expected.tree.difference(&other.tree).map(|how| format!("in {name}, {how}"))
            }
        };
        extra
            .map(|name| format!("{name} is extra"))
            .or_else(|| {
                (self.quota != found.quota).then(|| format!("the quota is {:?}", found.quota))
            })
            .or_else(|| self.refs.iter().find_map(differs))
    }
}

/// The states that a crash may leave a volume in.
#[derive(Default)]
pub(crate) struct History {
    pub now: State,
    /// The others, from the last one that was synced.
    pub others: Vec<State>,
}

impl History {
    pub fn advance(&mut self, next: State) {
        self.others.push(std::mem::replace(&mut self.now, next));
    }

    /// Newest first.
    pub fn states(&self) -> impl Iterator<Item = &State> {
        std::iter::once(&self.now).chain(self.others.iter().rev())
    }

    fn each_state(&mut self, change: impl Fn(&mut State)) {
        self.others.iter_mut().chain([&mut self.now]).for_each(change);
    }

    /// Automatic checkpoints are about to expire.
    pub fn forget_automatic(&mut self) {
        self.each_state(|state| state.refs.retain(|name, _| !is_automatic(name)));
    }

    /// Adds the outcome of an operation that failed, but may be in the log all the same.
    pub fn admit_doubt(&mut self, maybe: State) {
        self.others.push(maybe);
        // The two can differ in nothing else, and then no look at the trees tells them apart.
        self.each_state(|state| state.refs.values_mut().for_each(|other| other.fallback = None));
    }

    /// The newest state that matches what was found.
    pub fn matching(&self, found: &State) -> Result<State, String> {
        let differences = || {
            let all: Vec<_> = self.states().filter_map(|state| state.difference(found)).collect();
            let (newest, oldest) = (&all[0], &all[all.len() - 1]);
            format!(
                "none of {} states matches; the newest: {newest}; the synced: {oldest}",
                all.len()
            )
        };
        self.states()
            .find(|state| state.difference(found).is_none())
            .cloned()
            .ok_or_else(differences)
    }
}
