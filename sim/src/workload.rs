//! Draws operations. Most make sense in the present state; some must be refused.

use std::rc::Rc;

use fastrand::Rng;
use ramet_fs::{Kind, Rename};
use ramet_store::{BLOCK_BYTES, MAIN};

use crate::SimDisk;
use crate::model::merge::Rules;
use crate::model::{Ref, State, Tree, is_automatic};
use crate::op::{Bytes, Change, Chore, Expected, Op};
use crate::perform::Process;
use crate::promote::predict;

const MAX_PATHS: usize = 24;
const MAX_NAMED_REFS: usize = 6;
const MAX_OFFSET: usize = 48 << 10;

pub(crate) struct Workload<'a> {
    pub rng: &'a mut Rng,
    pub volume: &'static str,
    pub state: &'a State,
    pub process: &'a Process,
    pub disk: &'a SimDisk,
}

impl Workload<'_> {
    pub fn op(&mut self) -> Op {
        if self.state.refs.is_empty() {
            return Op::CreateVolume;
        }
        let branch = self.reference(|_, found| found.is_branch);
        let is_crowded =
            self.state.refs.keys().filter(|name| !is_automatic(name)).count() >= MAX_NAMED_REFS;
        match self.rng.u32(..200) {
            0..14 if !is_crowded => match self.rng.bool() {
                true => Op::Checkpoint { branch, name: self.new_ref() },
                false => {
                    let names = (0..self.rng.u8(1..3)).map(|_| self.new_ref()).collect();
                    Op::Fork { from: self.reference(|_, _| true), names }
                }
            },
            0..18 => {
                let doomed = |name: &str, _: &Ref| name != MAIN && !is_automatic(name);
                let mut names: Vec<_> =
                    (0..self.rng.u8(1..3)).map(|_| self.reference(doomed)).collect();
                names.retain(|name| !is_automatic(name));
                names.dedup();
                if names.is_empty() { Op::Chore(Chore::Sync) } else { Op::DeleteRefs { names } }
            }
            18..24 => {
                let names_one = self.state.refs[&branch].fallback.is_none() || self.rng.bool();
                Op::Rollback {
                    to: names_one.then(|| self.reference(|_, found| !found.is_branch)),
                    branch,
                }
            }
            24..46 => Op::Chore(self.chore()),
            46..50 => Op::Gc { drop_automatic: self.rng.bool() },
            50..58 => Op::Pin { name: self.reference(|_, _| true) },
            58..68 => {
                Op::Stage { branch: self.upload_branch().unwrap_or(branch), data: self.data() }
            }
            68 => Op::Quota((self.rng.u8(..3) == 0).then(|| self.rng.u64(64 << 10..1 << 20))),
            69 if self.volume != crate::run::VOLUMES[0] || self.rng.u8(..8) == 0 => {
                Op::DeleteVolume
            }
            70..80 if let Some(promote) = self.promote(&branch) => promote,
            _ => self.edit(branch),
        }
    }

    fn promote(&mut self, target: &str) -> Option<Op> {
        let source = self.reference(|name, _| name != target);
        let paths = &self.state.refs[&source].tree.0;
        let rules = Rules::draw(self.rng, |rng| {
            rng.choice(paths.keys()).map_or("/none".into(), String::clone)
        });
        let workspaces = &self.process.workspaces;
        let files = |name| workspaces.files(self.volume, name);
        let predicted =
            self.disk.calmly(|| predict(workspaces, &files(&source)?, &files(target)?, &rules));
        let expected = Expected(predicted.ok()??.ok().map(Rc::new));
        Some(Op::Promote { source, target: target.into(), rules, expected })
    }

    fn chore(&mut self) -> Chore {
        [Chore::Sync, Chore::Sync, Chore::Attest, Chore::Flush, Chore::Collect, Chore::Rest]
            [self.rng.usize(..6)]
    }

    fn upload_branch(&self) -> Option<String> {
        let upload = self.process.upload.as_ref().filter(|upload| upload.volume == self.volume);
        upload.map(|upload| upload.branch.clone())
    }

    /// A ref that suits, or now and then any.
    fn reference(&mut self, suits: impl Fn(&str, &Ref) -> bool) -> String {
        let any = self.rng.u8(..32) == 0;
        let refs = self.state.refs.iter().filter(|(name, found)| any || suits(name, found));
        self.rng.choice(refs.collect::<Vec<_>>()).map_or(MAIN.into(), |(name, _)| name.clone())
    }

    fn new_ref(&mut self) -> String {
        format!("ref-{}", self.rng.u8(..24))
    }

    fn edit(&mut self, branch: String) -> Op {
        let mut tree = Tree::clone(&self.state.refs[&branch].tree);
        let mut changes = Vec::new();
        if let Some(upload) = &self.process.upload
            && self.upload_branch().as_ref() == Some(&branch)
            && self.rng.u8(..4) == 0
        {
            let path = if self.rng.bool() { self.new_path(&tree) } else { self.path(&tree, None) };
            changes.push(Change::Publish { data: upload.data.clone().into(), path });
        } else {
            for _ in 0..[1, 1, 1, 2, 3, 12][self.rng.usize(..6)] {
                let (change, mut next) = (self.change(&tree), tree.clone());
                // Most refusals are left out, or few long edits would ever commit.
                if next.apply(&change).is_some() {
                    tree = next;
                } else if !changes.is_empty() && self.rng.u8(..8) > 0 {
                    continue;
                }
                changes.push(change);
            }
        }
        let midway = (self.rng.u8(..12) == 0).then(|| self.chore());
        Op::Edit { branch, changes, midway, commits: self.rng.u8(..32) > 0 }
    }

    fn change(&mut self, tree: &Tree) -> Change {
        let (any, path, new) =
            (self.path(tree, None), self.path(tree, Some(Kind::File)), self.new_path(tree));
        let size = tree.0.get(&path).map_or(0, |(_, node)| node.data.len());
        let offset = match self.rng.u8(..4) {
            0 if size < MAX_OFFSET => size,
            1 => self.rng.usize(..=size.min(MAX_OFFSET)) / BLOCK_BYTES * BLOCK_BYTES,
            _ => self.rng.usize(..size.min(MAX_OFFSET) + 3000),
        };
        match self.rng.u8(..if tree.0.len() < 3 { 24 } else { 100 }) {
            0..22 if tree.0.len() < MAX_PATHS => match self.rng.u8(..16) {
                0..3 => Change::Create { path: new, kind: Kind::Directory },
                3 => Change::Create { path: new, kind: Kind::Fifo },
                4 => Change::Symlink { path: new, target: any.into_bytes().into() },
                5..7 => Change::Link { from: any, to: new },
                _ => Change::Create { path: new, kind: Kind::File },
            },
            0..30 => {
                let is_directory =
                    tree.0.get(&any).is_some_and(|(_, node)| node.kind == Kind::Directory);
                Change::Remove { path: any, is_directory: is_directory != (self.rng.u8(..16) == 0) }
            }
            30..40 => {
                let to = if self.rng.bool() { new } else { self.path(tree, None) };
                let how =
                    [Rename::Replace, Rename::NoReplace, Rename::Exchange][self.rng.usize(..3)];
                Change::Rename { from: any, to, how }
            }
            40..46 => Change::Truncate { path, size: offset },
            46..51 => Change::Punch { path, offset, len: self.rng.usize(..3 * BLOCK_BYTES) },
            51..53 => Change::Chmod { path: any, mode: self.rng.u16(..0o1000) },
            53..58 => {
                let value = (self.rng.u8(..4) > 0).then(|| self.data());
                Change::Xattr { path: any, name: format!("user.{}", self.rng.u8(..2)), value }
            }
            58..68 if let Some(copy) = self.copy(&path, offset) => copy,
            _ => Change::Write { path, offset, data: self.data() },
        }
    }

    fn copy(&mut self, path: &str, offset: usize) -> Option<Change> {
        let (pin, pinned) = self.rng.choice(self.process.pins.iter().enumerate())?;
        let from = self.path(&pinned.expected, Some(Kind::File));
        let (_, node) = pinned.expected.0.get(&from).filter(|(_, node)| node.kind == Kind::File)?;
        let start = self.rng.choice(0..node.data.len())?;
        let data = node.data[start..self.rng.usize(start + 1..=node.data.len())].to_vec().into();
        Some(Change::Copy { pin, from, start, data, path: path.into(), offset })
    }

    /// A path of this kind, or now and then any.
    fn path(&mut self, tree: &Tree, kind: Option<Kind>) -> String {
        let kind = kind.filter(|_| self.rng.u8(..32) > 0);
        let paths =
            tree.0.iter().filter(|(_, (_, node))| kind.is_none_or(|kind| kind == node.kind));
        self.rng.choice(paths.collect::<Vec<_>>()).map_or("/none".into(), |(path, _)| path.clone())
    }

    fn new_path(&mut self, tree: &Tree) -> String {
        let parent =
            if self.rng.bool() { self.path(tree, Some(Kind::Directory)) } else { String::new() };
        // `-` and `0` sort on either side of the `/` that ends a directory's key.
        let ending = ["", "", "-", "0", &"n".repeat(200)][self.rng.usize(..5)].to_owned();
        format!("{parent}/{}{ending}", self.rng.char('a'..='f'))
    }

    fn data(&mut self) -> Bytes {
        let len = match self.rng.u8(..16) {
            0..8 => self.rng.usize(1..300),
            8..11 => self.rng.usize(1..2 * BLOCK_BYTES),
            11..15 => self.rng.usize(1..4) * BLOCK_BYTES,
            _ => self.rng.usize(1..32 << 10),
        };
        let mut data = vec![0; len];
        // Some begin with zeros, which may become a hole.
        let zeros = if self.rng.u8(..8) == 0 { self.rng.usize(..=len) } else { 0 };
        self.rng.fill(&mut data[zeros..]);
        data.into()
    }
}
