//! History under the main loop: fork, write, promote, delete.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};

use ramet_fs::merge::Promote;
use ramet_fs::{Ino, NewBranches, NewInode};
use ramet_sim::Machine;

#[test]
fn links_grow_no_faster_than_promotes_and_history_stays_whole() {
    for width in [1, 2, 7] {
        let workspaces = Machine::new(width).start().unwrap();
        let main = workspaces.create_volume("app").unwrap();
        for round in 0..140 / width {
            let names: Vec<_> = (0..width).map(|n| format!("try-{round}-{n}")).collect();
            let new = NewBranches { names: names.clone(), ..NewBranches::default() };
            workspaces.branch(&main, &new).unwrap();
            for name in &names {
                let fork = workspaces.files("app", name).unwrap();
                fork.edit(|edit| edit.create(Ino::ROOT, name.as_bytes(), NewInode::file(0o644)))
                    .unwrap();
                assert_eq!(
                    workspaces.promote(&fork, &main, &Promote::default()).unwrap().conflicts,
                    []
                );
            }
            for name in names {
                workspaces.delete_refs(main.volume(), &[name]).unwrap();
            }
        }
        let refs =
            BTreeMap::from_iter(main.volume().refs().into_iter().map(|info| (info.id, info)));
        assert_eq!(refs.len(), 1 + 140, "main, and what each promote replaced");
        let links: usize = refs.values().map(|info| info.parents.len()).sum();
        assert_eq!(links, 140, "{width} at a time");
        let (mut reached, mut pending) = (BTreeSet::new(), vec![main.reference().id()]);
        while let Some(id) = pending.pop() {
            pending.extend(refs[&id].parents.iter().filter(|parent| reached.insert(**parent)));
        }
        assert_eq!(reached.len(), 140);
    }
}
