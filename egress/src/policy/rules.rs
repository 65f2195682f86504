//! The rules of volumes and branches.
//!
//! - A branch's own rules decide before its volume's. Among each, the narrowest pattern decides.
//! - Rules are kept by id and outside the trees: a rollback revives none, nor does a reused name.
//! - A fork copies the rules that its branch has then, even when it starts from an old checkpoint.
//!   The copy may be made late, since every change makes the outstanding ones first.
//! - Fences are copied likewise. A branch can replace only its own, so no fork gets out of its source's.
//! - A branch that is kept aside, when another host takes it or its name, keeps its rules.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ramet_store::saved::Saved;
use ramet_store::{Ref, RefId, RefInfo, RefKind, Store, Volume};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Fence, Pattern, Target, addresses};
use crate::{Result, forget_deleted};

/// What a rule says of its hosts.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Requests go out, and effects go through the ledger.
    Allow,
    /// Requests go out, and none is an effect.
    Safe,
    /// Nothing goes out.
    Deny,
}

/// Whom a rule is for.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Every branch of a volume, now and later.
    Volume(&'a Arc<Volume>),
    /// One branch, and those that are forked from it later.
    Branch(&'a Ref),
}

impl<'a> Scope<'a> {
    pub(crate) fn parts(self) -> (&'a Arc<Volume>, Option<RefId>) {
        match self {
            Self::Volume(volume) => (volume, None),
            Self::Branch(branch) => (branch.volume(), Some(branch.id())),
        }
    }
}

/// One rule.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, ToSchema)]
pub struct Rule {
    /// `VOLUME` or `VOLUME/BRANCH`.
    pub scope: String,
    /// With no port it allows ports 80 and 443, and denies every port.
    #[schema(value_type = String)]
    pub host: Pattern,
    /// What it says of them.
    pub verdict: Verdict,
}

/// The rules of one scope.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct RuleSet(BTreeMap<Pattern, Verdict>);

impl RuleSet {
    /// With `by_port`, only a rule that names the port allows.
    fn decide(&self, target: &Target, by_port: bool) -> Option<Verdict> {
        let matching = self.0.iter().filter(|(pattern, verdict)| match verdict {
            Verdict::Deny if pattern.port.is_none() => pattern.covers_host(&target.host),
            _ => pattern.admits(target) && (pattern.port.is_some() || !by_port),
        });
        matching.max_by_key(|(pattern, _)| pattern.precision()).map(|(_, verdict)| *verdict)
    }

    fn allow(&mut self, pattern: &Pattern, verdict: Verdict) {
        self.0.retain(|old, verdict| {
            let is_lifted = old.port.is_some_and(|port| pattern.admits_port(port));
            !(*verdict == Verdict::Deny && old.host == pattern.host && is_lifted)
        });
        self.0.insert(pattern.clone(), verdict);
    }

    /// Drops the rules within `pattern`, and makes an exception to any wider one.
    fn deny(&mut self, pattern: &Pattern) {
        self.0.retain(|old, _| {
            !(pattern.covers_host(&old.host)
                && (pattern.port.is_none() || pattern.port == old.port))
        });
        let mut allowed = self.0.iter().filter(|(_, verdict)| **verdict != Verdict::Deny);
        let narrower = allowed.clone().map(|(old, _)| old).filter(|old| {
            pattern.covers_host(&old.host) && pattern.port.is_some_and(|port| old.admits_port(port))
        });
        // A narrower host would outrank the exception, so it gets one of its own.
        let mut exceptions: Vec<Pattern> =
            narrower.map(|old| Pattern { host: old.host.clone(), port: pattern.port }).collect();
        if allowed.any(|(old, _)| old.covers_host(&pattern.host)) {
            exceptions.push(pattern.clone());
        }
        self.0.extend(exceptions.into_iter().map(|exception| (exception, Verdict::Deny)));
    }
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct VolumeRules {
    all: RuleSet,
    branches: BTreeMap<u64, RuleSet>,
    /// The ids of the branches that had rules at the last change. One that loses its name is gone from the refs.
    #[serde(default)]
    named: BTreeMap<String, u64>,
    /// For each branch that has any, by the branch that they were put on.
    #[serde(default)]
    fences: BTreeMap<u64, BTreeMap<u64, Fence>>,
}

impl VolumeRules {
    /// Gives each new branch its set, and drops those that nothing needs. `refs` are by id.
    fn follow(&mut self, refs: &[RefInfo]) {
        let taken_of = |id: Option<RefId>| {
            let info = &refs[refs.binary_search_by_key(&id?, |info| info.id).ok()?];
            info.origin.filter(|_| info.kind == RefKind::Checkpoint)
        };
        for fork in refs.iter().filter(|info| info.kind == RefKind::Branch) {
            // It came from a branch, from a checkpoint of one, or from one that its base stands in for.
            let sources = [
                self.kept_from(fork, refs),
                fork.origin,
                taken_of(fork.origin),
                taken_of(fork.base),
            ];
            if self.branches.contains_key(&fork.id.0) {
                continue;
            }
            let source = sources.into_iter().flatten().find(|id| self.branches.contains_key(&id.0));
            let fences = source.and_then(|id| self.fences.get(&id.0)).cloned();
            self.fences.extend(fences.map(|fences| (fork.id.0, fences)));
            let inherited = source.and_then(|id| self.branches.get(&id.0)).cloned();
            self.branches.insert(fork.id.0, inherited.unwrap_or_default());
        }
        // A deleted branch's rules stay for the forks of its checkpoints.
        let needed: HashSet<_> =
            refs.iter().flat_map(|info| [Some(info.id), info.origin]).collect();
        self.branches.retain(|id, _| needed.contains(&Some(RefId(*id))));
        self.fences.retain(|id, _| self.branches.contains_key(id));
    }

    /// The branch that `branch` was, if it is new and was kept aside. Only then has a branch a message, which starts
    /// with its old name.
    fn kept_from(&self, branch: &RefInfo, refs: &[RefInfo]) -> Option<RefId> {
        let is_new = !self.branches.contains_key(&branch.id.0);
        let (name, _) = branch.message.split_once(" when host ").filter(|_| is_new)?;
        let taken_over =
            refs.iter().find(|info| info.name == name && info.created == branch.created);
        taken_over.map(|info| info.id).or_else(|| self.named.get(name).copied().map(RefId))
    }

    fn note_names(&mut self, refs: Vec<RefInfo>) {
        let has_rules = |info: &RefInfo| {
            self.branches.get(&info.id.0).is_some_and(|set| !set.0.is_empty())
                || self.fences.contains_key(&info.id.0)
        };
        self.named =
            refs.into_iter().filter(has_rules).map(|info| (info.name, info.id.0)).collect();
    }
}

type Table = BTreeMap<u64, VolumeRules>;

/// The rules of a store.
pub struct Rules {
    table: Saved<Table>,
    store: Arc<Store>,
}

impl Rules {
    pub(crate) fn load(path: PathBuf, store: Arc<Store>) -> Result<Self> {
        Ok(Self { table: Saved::load(path)?, store })
    }

    /// Drops the rules of deleted volumes, as every change does.
    pub(crate) fn tidy(&self) -> Result<()> {
        if self.table.get().is_empty() {
            return Ok(());
        }
        self.table.update(|table| {
            forget_deleted(&self.store, table);
            Ok(())
        })
    }

    /// Gives each pattern a verdict, all or none. A volume's denial reaches its branches' own rules too.
    pub fn set(&self, scope: Scope, patterns: &[Pattern], verdict: Verdict) -> Result<()> {
        let (volume, branch) = scope.parts();
        self.update(volume, |rules| {
            for pattern in patterns {
                match (branch, verdict) {
                    (None, Verdict::Deny) => {
                        rules.all.deny(pattern);
                        rules.branches.values_mut().for_each(|set| set.deny(pattern));
                    }
                    (None, _) => rules.all.allow(pattern, verdict),
                    (Some(id), Verdict::Deny) => {
                        let set = rules.branches.entry(id.0).or_default();
                        set.deny(pattern);
                        set.0.insert(pattern.clone(), verdict);
                    }
                    (Some(id), _) => {
                        let fences =
                            rules.fences.get_mut(&id.0).into_iter().flat_map(BTreeMap::values_mut);
                        fences.for_each(|fence| fence.open.push(pattern.clone()));
                        rules.branches.entry(id.0).or_default().allow(pattern, verdict)
                    }
                }
            }
        })
    }

    /// Gives the branches that were forked since the last change the rules of their sources.
    pub fn inherit(&self, volume: &Arc<Volume>) -> Result<()> {
        let table = self.table.get();
        let has_own = |rules: &VolumeRules| {
            !rules.fences.is_empty() || rules.branches.values().any(|set| !set.0.is_empty())
        };
        if table.get(&volume.id().0).is_some_and(has_own) {
            self.update(volume, |_| {})
        } else {
            Ok(())
        }
    }

    /// Replaces the fence that was put on this very branch, and drops its own rules that allow `dropped`. A rule that allows
    /// the branch a host later opens the fence for that.
    pub fn fence(&self, branch: &Ref, fence: Fence, dropped: &[Pattern]) -> Result<()> {
        let id = branch.id().0;
        self.update(branch.volume(), |rules| {
            rules.fences.entry(id).or_default().insert(id, fence);
            rules
                .branches
                .entry(id)
                .or_default()
                .0
                .retain(|host, verdict| *verdict == Verdict::Deny || !dropped.contains(host));
        })
    }

    /// Whether some rule allows a branch every host of `pattern`, but for exceptions, once its own for `dropped` are gone.
    pub fn cover(&self, branch: &Ref, pattern: &Pattern, dropped: &[Pattern]) -> bool {
        let stays =
            |rule: &Rule| rule.scope == branch.volume().name() || !dropped.contains(&rule.host);
        let covers = |rule: &Rule| {
            rule.host.covers_host(&pattern.host)
                && pattern.port.is_none_or(|port| rule.host.admits_port(port))
        };
        let rules = self.list(Scope::Branch(branch)).into_iter().filter(covers).filter(stays);
        // As in `Policy`: a branch's own come first, and then the narrowest.
        let deciding = rules.max_by_key(|rule| (rule.scope.len(), rule.host.precision()));
        deciding.is_some_and(|rule| rule.verdict != Verdict::Deny)
    }

    /// The volume's rules, and then those of one branch or of all.
    pub fn list(&self, scope: Scope) -> Vec<Rule> {
        let ((volume, branch), table) = (scope.parts(), self.table.get());
        let Some(rules) = table.get(&volume.id().0) else { return Vec::new() };
        let branches = rules.branches.iter().filter(|(id, _)| branch.is_none_or(|b| b.0 == **id));
        let branches = branches
            .filter_map(|(id, set)| Some((volume.get_by_id(RefId(*id)).ok()?.label(), set)));
        let mut listed = Vec::new();
        for (scope, set) in [(volume.name().to_owned(), &rules.all)].into_iter().chain(branches) {
            for (host, verdict) in &set.0 {
                listed.push(Rule { scope: scope.clone(), host: host.clone(), verdict: *verdict });
            }
        }
        listed
    }

    /// What holds for a branch at this instant.
    pub(crate) fn policy(&self, branch: &Ref) -> Policy {
        Policy { table: self.table.get(), volume: branch.volume().id().0, branch: branch.id().0 }
    }

    fn update(&self, volume: &Arc<Volume>, change: impl FnOnce(&mut VolumeRules)) -> Result<()> {
        self.table.update(|table| {
            let rules = table.entry(volume.id().0).or_default();
            let refs = volume.refs();
            rules.follow(&refs);
            change(rules);
            rules.note_names(refs);
            forget_deleted(&self.store, table);
            Ok(())
        })
    }
}

/// The rules of one branch.
pub struct Policy {
    table: Arc<Table>,
    volume: u64,
    branch: u64,
}

impl Policy {
    /// What no rule allows is denied.
    pub fn verdict(&self, target: &Target) -> Verdict {
        if self.fences().any(|fence| fence.stops(target)) {
            Verdict::Deny
        } else {
            self.decide(target, false)
        }
    }

    fn fences(&self) -> impl Iterator<Item = &Fence> {
        let fences = self.table.get(&self.volume).and_then(|rules| rules.fences.get(&self.branch));
        fences.into_iter().flat_map(BTreeMap::values)
    }

    /// For a connection that is not HTTP.
    pub fn opaque_verdict(&self, target: &Target) -> Verdict {
        match (self.verdict(target), self.decide(target, true)) {
            (_, Verdict::Deny) | (Verdict::Deny, _) => Verdict::Deny,
            (Verdict::Safe, Verdict::Safe) => Verdict::Safe,
            _ => Verdict::Allow,
        }
    }

    fn decide(&self, target: &Target, by_port: bool) -> Verdict {
        let rules = self.table.get(&self.volume);
        let own = rules.and_then(|rules| rules.branches.get(&self.branch)?.decide(target, by_port));
        own.or_else(|| rules?.all.decide(target, by_port)).unwrap_or(Verdict::Deny)
    }

    /// Whether an allowed name may lead to this address.
    pub fn admits(&self, address: SocketAddr) -> bool {
        let target = address.into();
        (addresses::is_public(address.ip()) || self.decide(&target, false) != Verdict::Deny)
            && !self.fences().any(|fence| fence.shuts(&target))
    }
}
