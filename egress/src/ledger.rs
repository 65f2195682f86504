//! The ledger: what a volume's branches have done to the world, which no rollback undoes.
//!
//! - An entry is a note in the volume's scratch tree, which never forks or rolls back. It is synced
//!   before its request leaves.
//! - A branch has *seen* an entry if its own tree has a note with the same key, `host NUL id`.
//! - An entry concerns every branch of its lineage: the whole volume, but for independent forks. A branch
//!   may act on a host only if it has seen each such entry of that host, or is itself still waiting for it.
//! - The check and the new entry are one edit of the scratch tree: of two racing forks, one wins.
//! - An entry whose sync fails is *withdrawn*, since its request never leaves: it counts for nothing.
//! - Each host has a scratch tree of its own. With a remote, an entry is committed to the bucket and then
//!   checked against the other hosts' trees. Commits are in one order, so of two entries the later sees the earlier.
//! - An entry holds no credential: see [`redact`], and the key of a body's hash, which no bucket gets.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use ramet_fs::{Files, Tree, Workspaces};
use ramet_store::Volume;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::policy::Pattern;
use crate::{Error, Result, access_log, redact};

const MAX_METHOD_CHARS: usize = 32;
const MAX_PATH_CHARS: usize = 1024;
const MAX_HASH_CHARS: usize = 160;
const MARKED_AT_ONCE: usize = 1024;
/// How often hosts that all give way to each other try again.
const MAX_RACES: usize = 16;

/// What is done to a host. It has no headers, query or body, which may hold credentials.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Action {
    /// An HTTP method, or a harness's own verb.
    pub method: String,
    /// Without its port.
    pub host: String,
    /// Without its query, and with its long parts cut.
    #[serde(default)]
    pub path: String,
    /// From the proxy, `keyed:HEX`, which is equal for equal bodies on one store. A large body's comes with its outcome.
    pub body_hash: Option<String>,
}

/// What came of an effect.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// No answer has come. It may have happened.
    Unknown,
    /// The server answered, with `status`.
    Answered,
    /// A harness reported it.
    Recorded,
}

/// An entry of the ledger.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Effect {
    /// Unique in its volume.
    pub id: u64,
    /// When it was let out, in RFC 3339.
    pub time: String,
    /// The `VOLUME/BRANCH` that caused it, which may be gone.
    pub branch: String,
    /// What was done.
    #[serde(flatten)]
    pub action: Action,
    /// What came of it.
    pub outcome: Outcome,
    /// The HTTP status of the answer.
    pub status: Option<u16>,
    /// The id of the independent fork that its branch is or descends from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<u64>,
    /// The server itself refuses to do it twice, as with a git push. So it stops nothing, and nothing stops it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub conditional: bool,
}

impl Effect {
    fn stops(&self, lineage: Option<u64>) -> bool {
        self.lineage == lineage && !self.conditional
    }

    fn key(&self) -> Vec<u8> {
        [prefix(&self.action.host), self.id.to_be_bytes().into()].concat()
    }

    /// Its outcome in a word or two.
    pub fn result(&self) -> String {
        match (self.status, self.outcome) {
            (Some(status), _) => format!("answered {status}"),
            (None, Outcome::Recorded) => "recorded".into(),
            (None, _) => "outcome unknown".into(),
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} by {} at {}, {}", self.action, self.branch, self.time, self.result())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gap = if self.path.is_empty() || self.path.starts_with('/') { "" } else { " " };
        write!(f, "{} {}{gap}{}", self.method, self.host, self.path)
    }
}

/// An entry as its note holds it.
#[derive(Deserialize, Serialize)]
struct Stored<E> {
    #[serde(flatten)]
    effect: E,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    withdrawn: bool,
}

/// The keys of the entries whose replies one guest is waiting for.
pub type Awaited = Mutex<HashSet<Vec<u8>>>;

/// An entry that its guest is waiting for. Dropped before it is seen, it stops that guest too.
pub struct Flight {
    key: Vec<u8>,
    awaited: Arc<Awaited>,
}

impl Flight {
    /// Notes in `branch` that its guest has the whole reply.
    pub fn land(self, branch: &Files) -> Result<()> {
        Ok(branch.edit(|edit| edit.put_note(&self.key, &[]))?)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.awaited.lock().remove(&self.key);
    }
}

/// The ledgers of a store's volumes.
pub struct Ledger {
    workspaces: Arc<Workspaces>,
}

impl Ledger {
    pub(crate) fn new(workspaces: Arc<Workspaces>) -> Self {
        Self { workspaces }
    }

    /// Every entry of a volume, oldest first.
    pub fn list(&self, volume: &Arc<Volume>) -> Result<Vec<Effect>> {
        let trees = self.trees(volume)?;
        in_order(trees.iter().flat_map(|tree| tree.notes(&[])).map(|note| decode(&note?.1)))
    }

    /// The entries that concern a ref and that it has not seen, oldest first.
    pub fn unseen(&self, files: &Files) -> Result<Vec<Effect>> {
        let (trees, seen) = (self.trees(files.volume())?, files.tree()?);
        let notes = trees.iter().flat_map(|ledger| missing(ledger, &seen, &[]));
        let (mut effects, lineage) =
            (in_order(notes.map(|note| decode(&note?.1)))?, lineage(files)?);
        effects.retain(|effect| effect.stops(lineage));
        Ok(effects)
    }

    /// Counts a branch's unseen entries as seen, those of one host or all, and returns them.
    pub fn acknowledge(&self, branch: &Files, host: Option<&Pattern>) -> Result<Vec<Effect>> {
        let mut effects = self.unseen(branch)?;
        effects.retain(|effect| host.is_none_or(|host| host.covers_host(&effect.action.host)));
        for batch in effects.chunks(MARKED_AT_ONCE) {
            branch.edit(|edit| batch.iter().try_for_each(|e| edit.put_note(&e.key(), &[])))?;
        }
        branch.sync()?;
        Ok(effects)
    }

    /// Enters an action of a harness, which `branch` has then seen. Unless it is `done` already,
    /// it is refused as a guest's would be.
    pub fn record(&self, branch: &Files, mut action: Action, done: bool) -> Result<Effect> {
        let host: Pattern = action.host.parse()?;
        if host.is_wildcard() || action.method.trim().is_empty() {
            let hint = r#"such as {"method": "SEND", "host": "mail.example.com"}"#;
            return Err(Error::invalid("an action needs a method and one host", hint));
        }
        if !branch.is_writable() {
            return Err(ramet_store::Error::ReadOnly(branch.reference().label()).into());
        }
        action.host = host.host;
        let effect = Effect { outcome: Outcome::Recorded, ..describe(branch, action)? };
        if done {
            self.enter(branch, &effect, &Arc::default(), false)?.land(branch)?;
            branch.sync()?;
            if let Err(error) = self.commit(branch.volume()) {
                tracing::warn!(%error, "other hosts learn of an effect when the bucket is back");
            }
            return Ok(effect);
        }
        let entered = self.claim(branch, &effect, &Arc::default())?.land(branch);
        let entered = entered.and_then(|()| Ok(branch.sync()?));
        entered.inspect_err(|_| self.withdraw(branch.volume(), &effect)).map(|()| effect)
    }

    /// Durably enters an effect that a guest is about to cause, or refuses it.
    pub(crate) fn begin(
        &self,
        branch: &Files,
        action: Action,
        conditional: bool,
        awaited: &Arc<Awaited>,
    ) -> Result<(Effect, Flight)> {
        let effect = Effect { conditional, ..describe(branch, action)? };
        self.claim(branch, &effect, awaited).map(|flight| (effect, flight))
    }

    /// Stores an entry again, with its outcome.
    pub(crate) fn finish(&self, volume: &Arc<Volume>, effect: &Effect) -> Result<()> {
        let scratch = self.workspaces.scratch(volume)?;
        scratch.edit(|edit| edit.put_note(&effect.key(), &encode(effect, false)))?;
        Ok(scratch.sync()?)
    }

    /// Takes back an entry whose action will not be taken. The remote, which may be what failed,
    /// follows by itself.
    pub(crate) fn withdraw(&self, volume: &Arc<Volume>, effect: &Effect) {
        let withdrawn = self.workspaces.scratch(volume).and_then(|scratch| {
            scratch.edit_freeing(|edit| edit.put_note(&effect.key(), &encode(effect, true)))?;
            Ok(volume.sync()?)
        });
        if let Err(error) = withdrawn {
            tracing::warn!(%error, "the ledger may keep an effect that was never let out");
        }
    }

    /// Enters an effect so that it outlives this host, unless a branch on any host was first.
    fn claim(&self, branch: &Files, effect: &Effect, awaited: &Arc<Awaited>) -> Result<Flight> {
        let (volume, mut races) = (branch.volume(), 0);
        loop {
            self.check_other_hosts(branch, effect)?;
            let flight = self.enter(branch, effect, awaited, true)?;
            let outcome = (self.commit(volume))
                .and_then(|()| self.check_other_hosts(branch, effect))
                // A branch that was taken over has the new host's marks, of replies that this guest never got.
                .and_then(|()| Ok(branch.reference().check_writable()?));
            let Err(error) = outcome else { return Ok(flight) };
            self.withdraw(volume, effect);
            races += 1;
            if !matches!(error, Error::Unseen { .. }) || races == MAX_RACES {
                return Err(error);
            }
            // The other host may have seen this entry too. The last to commit its withdrawal finds the way free.
            self.commit(volume).map_err(|_| error)?;
        }
    }

    /// Makes the entries durable, in the bucket if there is one, and learns of all that were there before.
    fn commit(&self, volume: &Arc<Volume>) -> Result<()> {
        volume.sync()?;
        Ok(self.workspaces.store().remote().map_or(Ok(()), |_| volume.publish_scratch())?)
    }

    /// Their trees may be read from the bucket, so this is never done under the scratch tree's lock.
    fn check_other_hosts(&self, branch: &Files, effect: &Effect) -> Result<()> {
        let ledgers = self.workspaces.foreign_scratches(branch.volume());
        ledgers.iter().try_for_each(|ledger| check(ledger, branch, effect, &HashSet::new()))
    }

    fn enter(
        &self,
        branch: &Files,
        effect: &Effect,
        awaited: &Arc<Awaited>,
        checked: bool,
    ) -> Result<Flight> {
        let key = effect.key();
        self.workspaces.scratch(branch.volume())?.edit(|edit| {
            if checked {
                // An entry is noted as seen before it leaves `awaited`, so that is read first.
                let own = awaited.lock().clone();
                check(&edit.tree(), branch, effect, &own)?;
            }
            edit.put_note(&key, &encode(effect, false))?;
            awaited.lock().insert(key.clone());
            Ok(Flight { key, awaited: awaited.clone() })
        })
    }

    fn trees(&self, volume: &Arc<Volume>) -> Result<Vec<Tree>> {
        let mut trees = self.workspaces.foreign_scratches(volume);
        trees.push(self.workspaces.files_of(volume.scratch()?).tree()?);
        Ok(trees)
    }
}

/// Refuses `effect` if `ledger` has an entry for its host that `branch` has not seen, other than its `own`.
fn check(ledger: &Tree, branch: &Files, effect: &Effect, own: &HashSet<Vec<u8>>) -> Result<()> {
    let (seen, host) = (branch.tree()?, prefix(&effect.action.host));
    for note in missing(ledger, &seen, &host).take_while(|_| !effect.conditional) {
        let (key, value) = note?;
        if !own.contains(&key)
            && let Some(mut first) = decode(&value)?
            && first.stops(effect.lineage)
        {
            // A guest reads this, and the first release stored paths whole.
            first.action.path = redact::path(&first.action.path);
            return Err(Error::Unseen { branch: effect.branch.clone(), first: first.into() });
        }
    }
    Ok(())
}

fn lineage(files: &Files) -> Result<Option<u64>> {
    Ok(files.reference().info()?.lineage.map(|id| id.0))
}

fn describe(branch: &Files, mut action: Action) -> Result<Effect> {
    let cut = |text: &mut String, chars| *text = text.chars().take(chars).collect();
    action.path = redact::path(&action.path);
    cut(&mut action.method, MAX_METHOD_CHARS);
    cut(&mut action.path, MAX_PATH_CHARS);
    action.body_hash.iter_mut().for_each(|hash| cut(hash, MAX_HASH_CHARS));
    Ok(Effect {
        id: branch.volume().next_number(),
        time: access_log::now(branch.volume()),
        branch: branch.reference().label(),
        action,
        outcome: Outcome::Unknown,
        status: None,
        lineage: lineage(branch)?,
        conditional: false,
    })
}

fn prefix(host: &str) -> Vec<u8> {
    [host.as_bytes(), &[0]].concat()
}

/// The notes of `ledger` under `prefix` that `seen` lacks.
fn missing<'a>(
    ledger: &'a Tree,
    seen: &'a Tree,
    prefix: &'a [u8],
) -> impl Iterator<Item = ramet_fs::Result<(Vec<u8>, Vec<u8>)>> {
    let mut marks = seen.notes(prefix).peekable();
    ledger.notes(prefix).filter_map(move |note| {
        let Ok((key, _)) = &note else { return Some(note) };
        while let Some(mark) = marks.next_if(|mark| !matches!(mark, Ok((mark, _)) if mark > key)) {
            match mark {
                Ok((mark, _)) if mark == *key => return None,
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
        Some(note)
    })
}

fn in_order(effects: impl Iterator<Item = Result<Option<Effect>>>) -> Result<Vec<Effect>> {
    let mut effects = effects.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    effects.sort_by(|a, b| (&a.time, a.id).cmp(&(&b.time, b.id)));
    Ok(effects)
}

fn encode(effect: &Effect, withdrawn: bool) -> Vec<u8> {
    // Strings and numbers always have a JSON form.
    serde_json::to_vec(&Stored { effect, withdrawn }).unwrap_or_default()
}

/// `None` if it was withdrawn.
fn decode(value: &[u8]) -> Result<Option<Effect>> {
    let damaged = |_| ramet_store::Error::damaged("an entry of the ledger is malformed").into();
    let stored = serde_json::from_slice::<Stored<Effect>>(value).map_err(damaged);
    stored.map(|stored| (!stored.withdrawn).then_some(stored.effect))
}
