//! Diff and merge against the reference, on histories in so few names that the sides often meet.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use ramet_fs::diff::Diff;
use ramet_fs::merge::{Promoted, Reason};
use ramet_fs::{Kind, NewBranches, NewInode, Rename};

use super::*;
use crate::Machine;
use crate::model::State;
use crate::op::{Change, Op};
use crate::perform::Process;

const FORKS: [&str; 2] = ["one", "two"];

struct Family {
    process: Process,
    /// For each fork, the tree at which it last met `main`.
    met: BTreeMap<&'static str, Tree>,
}

fn path(rng: &mut Rng) -> String {
    (0..[1, 1, 2, 2, 3][rng.usize(..5)]).map(|_| format!("/{}", rng.char('a'..='c'))).collect()
}

fn change(rng: &mut Rng) -> Change {
    let (path, to, byte) = (path(rng), path(rng), vec![rng.u8(1..4)].into());
    match rng.u8(..24) {
        0..4 => Change::Create { path, kind: Kind::Directory },
        4..7 => Change::Create { path, kind: Kind::File },
        7 => Change::Symlink { path, target: byte },
        8..10 => Change::Link { from: path, to },
        10..14 => Change::Remove { path, is_directory: rng.bool() },
        14..17 => Change::Rename { from: path, to, how: Rename::Replace },
        17 => Change::Rename { from: path, to, how: Rename::Exchange },
        18 => Change::Chmod { path, mode: 0o600 + rng.u16(..3) },
        19 => Change::Xattr { path, name: "user.a".into(), value: Some(byte) },
        _ => Change::Write { path, offset: [0, 0, 9000][rng.usize(..3)], data: byte },
    }
}

impl Family {
    fn new(seed: u64, first: Vec<Change>) -> Self {
        let workspaces = Machine::new(seed).start().unwrap();
        let main = workspaces.create_volume("app").unwrap();
        let mut family = Self { process: Process::new(workspaces.clone()), met: BTreeMap::new() };
        family.edit("main", first);
        let new = NewBranches { names: FORKS.map(String::from).into(), ..NewBranches::default() };
        workspaces.branch(&main, &new).unwrap();
        family.met = FORKS.map(|name| (name, family.tree("main"))).into();
        family
    }

    fn files(&self, name: &str) -> Files {
        self.process.workspaces.files("app", name).unwrap()
    }

    fn tree(&self, name: &str) -> Tree {
        observe::tree(&self.files(name).tree().unwrap()).unwrap()
    }

    /// Makes those changes that are possible.
    fn edit(&mut self, name: &str, changes: Vec<Change>) {
        for change in changes {
            let op = Op::Edit {
                branch: name.into(),
                changes: vec![change],
                midway: None,
                commits: true,
            };
            let _ = self.process.perform("app", &op, &State::default());
        }
    }

    /// Promotes between a fork and `main`, either way, and checks all that comes of it.
    fn promote(&mut self, from: &'static str, into: &'static str, rules: &Rules) -> Promoted {
        let (source, target, fork) =
            (self.files(from), self.files(into), if from == "main" { into } else { from });
        let workspaces = self.process.workspaces.clone();
        let [base, theirs, ours] = sides(&workspaces, &source, &target).unwrap().unwrap();
        assert_eq!(
            self.met[fork].difference(&base.tree),
            None,
            "the base is not where they last met"
        );

        let (how, before) = (rules.real().unwrap(), target.tree().unwrap());
        let dry = workspaces
            .promote(&source, &target, &Promote { dry_run: true, ..how.clone() })
            .unwrap();
        assert!(before.snapshot().is(target.tree().unwrap().snapshot()));
        let done = workspaces.promote(&source, &target, &how).unwrap();
        assert_eq!((dry.method, &dry.conflicts), (done.method, &done.conflicts));
        assert_eq!(theirs.tree.difference(&self.tree(from)), None);

        let after = target.tree().unwrap();
        let conflicts = done.conflicts.iter().map(|conflict| text(&conflict.path)).collect();
        match merge([&base, &theirs, &ours], rules) {
            Err(expected) => {
                assert_eq!(expected, conflicts);
                assert!(before.snapshot().is(after.snapshot()));
            }
            Ok(expected) => {
                assert_eq!(
                    (expected.difference(&self.tree(into)), conflicts),
                    (None, BTreeSet::new())
                );
                check_link_counts(&after, &self.tree(into));
                let changed = differing_paths(&ours.tree, &expected);
                assert_eq!(
                    paths_of(&Diff::new(&before, &after, &Selection::default(), true).unwrap()),
                    changed
                );
                assert_eq!(paths_of(&dry.preview.unwrap()), changed);
                let taken = Rules { prefer: Some(Side::Source), ..rules.clone() };
                self.met.insert(fork, merge([&base, &theirs, &base], &taken).unwrap());
            }
        }
        done
    }
}

fn text(path: &[u8]) -> String {
    format!("/{}", String::from_utf8_lossy(path))
}

fn paths_of(diff: &Diff) -> BTreeSet<String> {
    let sides = diff.changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
    sides.map(|side| text(&diff.path(*side))).collect()
}

fn differing_paths(old: &Tree, new: &Tree) -> BTreeSet<String> {
    let differs =
        |path: &&String| old.0.get(*path).map(|old| &old.1) != new.0.get(*path).map(|new| &new.1);
    old.0.keys().chain(new.0.keys()).filter(differs).cloned().collect()
}

fn check_link_counts(real: &ramet_fs::Tree, tree: &Tree) {
    for (path, (number, node)) in &tree.0 {
        let names = tree.0.values().filter(|(other, _)| other == number).count();
        let entries = real.entries_after(Ino(*number), 0).map(Result::unwrap);
        let folders = entries.filter(|entry| entry.kind == Kind::Directory).count();
        let links = if node.kind == Kind::Directory { 2 + folders } else { names };
        assert_eq!(real.inode(Ino(*number)).unwrap().links as usize, links, "{path}");
        assert_eq!(real.names(Ino(*number)).unwrap().len(), names, "{path}");
    }
}

#[test]
fn promotes_agree_with_the_reference_on_random_histories() {
    let seeds = std::env::var("RAMET_MERGE_SEEDS").map_or(200, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let changes = |rng: &mut Rng, most| (0..rng.u8(..most)).map(|_| change(rng)).collect();
        let mut family = Family::new(seed, changes(&mut rng, 120));
        for _ in 0..12 {
            let fork = FORKS[rng.usize(..2)];
            let shared = rng.fork();
            for name in [fork, "main"] {
                family.edit(name, changes(&mut shared.clone(), 4));
                family.edit(name, changes(&mut rng, 20));
            }
            let (from, into) = if rng.u8(..5) == 0 { ("main", fork) } else { (fork, "main") };
            let done = family.promote(from, into, &Rules::draw(&mut rng, path));
            seen.insert(format!("{:?}", done.method));
            seen.extend(done.conflicts.iter().map(|conflict| format!("{:?}", conflict.reason)));
            if rng.bool() {
                family.process.workspaces.expire(family.files("main").volume(), true).unwrap();
            }
        }
    }
    assert_eq!(seen.len(), 4 + 6, "every method, and every conflict over a path: {seen:?}");
}

fn folder(path: &str) -> Change {
    Change::Create { path: path.into(), kind: Kind::Directory }
}

fn file(path: &str) -> Change {
    Change::Create { path: path.into(), kind: Kind::File }
}

fn rename(from: &str, to: &str) -> Change {
    Change::Rename { from: from.into(), to: to.into(), how: Rename::Replace }
}

#[test]
fn folders_moved_into_each_other_make_no_cycle_and_lose_nothing() {
    let mut family = Family::new(0, vec![folder("/a"), folder("/b"), file("/a/x"), file("/b/y")]);
    family.edit("one", vec![rename("/a", "/b/a")]);
    family.edit("main", vec![rename("/b", "/a/b")]);
    let refused = family.promote("one", "main", &Rules::default());
    assert_eq!(
        Vec::from_iter(refused.conflicts.iter().map(|found| found.reason)),
        [Reason::FolderMoved; 2]
    );
    family.promote("one", "main", &Rules { prefer: Some(Side::Source), ..Rules::default() });
    let paths = Vec::from_iter(family.tree("main").0.into_keys());
    assert_eq!(paths, ["/a", "/a/b", "/a/b/y", "/b", "/b/a", "/b/a/x"]);
}

#[test]
fn a_file_renamed_on_both_sides_does_not_become_a_hard_link() {
    let link = Change::Link { from: "/kept".into(), to: "/linked".into() };
    let mut family = Family::new(0, vec![file("/a"), file("/kept")]);
    family.edit("one", vec![rename("/a", "/b"), link]);
    family.edit("main", vec![rename("/a", "/c")]);
    family.promote("one", "main", &Rules::default());
    let tree = family.tree("main").0;
    assert_ne!(tree["/b"].0, tree["/c"].0);
    assert_eq!(tree["/kept"].0, tree["/linked"].0);
}

#[test]
fn an_upload_that_began_before_the_fork_survives_the_promote() {
    let mut family = Family::new(0, Vec::new());
    let (main, workspaces) = (family.files("main"), family.process.workspaces.clone());
    let mut upload = main.stage(NewInode::file(0o644)).unwrap();
    upload.append(b"early").unwrap();
    workspaces
        .branch(&main, &NewBranches { names: vec!["late".into()], ..NewBranches::default() })
        .unwrap();
    family.edit("late", vec![file("/a")]);
    workspaces.promote(&family.files("late"), &main, &Promote::default()).unwrap();
    main.edit(|edit| edit.link(upload.ino(), Ino::ROOT, b"upload")).unwrap();
    assert_eq!(*family.tree("main").0["/upload"].1.data, *b"early");
}

#[test]
fn a_machine_merges_as_one_unit() {
    let mut family = Family::new(0, Vec::new());
    let [main, one, two] = ["main", "one", "two"].map(|name| family.files(name));
    let parts = || {
        Vec::from_iter(
            main.tree().unwrap().entries(Ino::MACHINE, b"").map(|entry| entry.unwrap().name),
        )
    };
    for (files, name) in [(&one, b"one"), (&two, b"two")] {
        files.edit(|edit| edit.create(Ino::MACHINE, name, NewInode::file(0o600))).unwrap();
    }
    family.edit("main", vec![file("/a")]);
    let promote = |source, machine| {
        let how = Promote { machine, prefer: Some(Side::Source), ..Promote::default() };
        family.process.workspaces.promote(source, &main, &how).unwrap().conflicts
    };
    assert_eq!((promote(&one, None), parts()), (Vec::new(), vec![b"one".to_vec()]));
    assert_eq!((promote(&two, None)[0].reason, parts()), (Reason::Machine, vec![b"one".to_vec()]));
    assert_eq!((promote(&two, Some(Side::Source)), parts()), (Vec::new(), vec![b"two".to_vec()]));
}

#[test]
fn the_targets_memory_stays_with_its_machine_and_the_sources_only_with_its_tree() {
    for (has_main_changed, winner, is_kept) in
        [(false, Side::Source, true), (true, Side::Source, false), (true, Side::Target, true)]
    {
        let mut family = Family::new(0, Vec::new());
        let [main, one] = ["main", "one"].map(|name| family.files(name));
        for (files, name) in [(&main, "disk"), (&main, "state"), (&one, "disk"), (&one, "state")] {
            files
                .edit(|edit| edit.create(Ino::MACHINE, name.as_bytes(), NewInode::file(0o600)))
                .unwrap();
        }
        family.edit("one", vec![file("/a")]);
        family.edit("main", Vec::from_iter(has_main_changed.then(|| file("/b"))));
        let how = Promote { machine: Some(winner), ..Promote::default() };
        let done = family.process.workspaces.promote(&one, &main, &how).unwrap();
        assert_eq!(done.drops_memory, !is_kept);
        let result = main.tree().unwrap();
        assert_eq!(result.lookup(Ino::MACHINE, b"state").unwrap().is_some(), is_kept);
        assert_eq!(result.snapshot().is(one.tree().unwrap().snapshot()), !has_main_changed);
    }
}
