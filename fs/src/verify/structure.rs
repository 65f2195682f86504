//! The rules that tie the keys of a file tree together.
//!
//! Each rule is about one inode and its neighbours. So a tree that differs from a sound one needs
//! only the inodes checked that the difference touches.

use std::collections::{BTreeMap, BTreeSet};

use crate::keys::{Key, ORPHANAGE, Parsed, Part};
use crate::tree::decode_entry;
use crate::{Error, Ino, Inode, Kind, Result, Tree};

/// What is wrong with each inode that breaks a rule.
pub(super) fn check(tree: &Tree, sound: Option<&Tree>) -> Result<BTreeMap<Ino, String>> {
    let mut faults = BTreeMap::new();
    let mut visit = |ino: Ino| match check_inode(tree, ino) {
        Ok(()) => {}
        Err(Error::Store(error)) => drop(faults.insert(ino, error.cause())),
        Err(error) => drop(faults.insert(ino, error.to_string())),
    };
    if let Some(sound) = sound {
        let mut touched = BTreeSet::new();
        for difference in sound.0.diff(&tree.0) {
            let difference = difference?;
            let (old, new) = difference.sides();
            for entry in old.into_iter().chain(new) {
                touched.extend([owner(entry)?].into_iter().chain(neighbour(entry)));
            }
        }
        touched.into_iter().for_each(visit);
    } else {
        let mut last = ORPHANAGE;
        for entry in tree.0.range(&[], &[u8::MAX; 9]) {
            let ino = owner(&entry?)?;
            if std::mem::replace(&mut last, ino) != ino {
                visit(ino);
            }
        }
    }
    Ok(faults)
}

/// The inode that a key is about.
fn owner(entry: &ramet_store::Entry) -> Result<Ino> {
    let key = Parsed::new(entry.key())?;
    Ok(if key.is(Part::Orphan) { Ino(key.number()?.0) } else { key.ino })
}

/// The inode at the other end of a name.
fn neighbour(entry: &ramet_store::Entry) -> Option<Ino> {
    let key = Parsed::new(entry.key()).ok()?;
    match () {
        () if key.is(Part::Entry) => Some(decode_entry(entry).ok()?.ino),
        () if key.is(Part::Name) => Some(Ino(key.number().ok()?.0)),
        () => None,
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise)) }
}

fn check_inode(tree: &Tree, ino: Ino) -> Result<()> {
    // The other low numbers have keys that are not files.
    if ino.is_root() && ![Ino::ROOT, Ino::MACHINE].contains(&ino) {
        return Ok(());
    }
    let Some(inode) = tree.find_inode(ino)? else {
        let (start, end) = (Key::new(ino, Part::Inode), Key::after_inode(ino));
        let is_gone = tree.0.range(&start, &end).next().is_none() && !tree.is_orphan(ino)?;
        return require(is_gone, "parts of it outlive its inode");
    };
    let names = tree.names(ino)?;
    for (directory, name) in &names {
        let entry = tree.lookup(*directory, name)?;
        let is_listed = entry.is_some_and(|entry| (entry.ino, entry.kind) == (ino, inode.kind));
        require(is_listed, "its directory does not list it")?;
    }
    let is_nameless = names.is_empty() && !ino.is_root();
    require(is_nameless == tree.is_orphan(ino)?, "it is lost, or an orphan that has a name")?;
    let directories = check_entries(tree, ino, &inode)?;
    let links = if inode.is_directory() && !is_nameless { 2 + directories } else { names.len() };
    require(inode.links as usize == links, "its count of links is wrong")?;
    if inode.is_directory() && !names.is_empty() {
        let is_rooted = tree.ancestors(ino)?.last().is_some_and(|(top, _)| top.is_root());
        require(is_rooted && names.len() == 1, "it does not have exactly one path from a root")?;
    }
    if inode.kind == Kind::Symlink {
        require(
            tree.read_link(ino)?.len() as u64 == inode.size,
            "its target has the wrong length",
        )?;
    }
    check_extents(tree, ino, &inode)
}

/// Returns how many of the entries are directories.
fn check_entries(tree: &Tree, ino: Ino, inode: &Inode) -> Result<usize> {
    let (mut count, mut directories) = (0, 0);
    for entry in tree.entries_after(ino, 0) {
        let entry = entry?;
        let is_twinned = tree.lookup(ino, &entry.name)?.as_ref() == Some(&entry);
        require(is_twinned && entry.cookie < inode.next_cookie, "its two listings differ")?;
        let is_known = tree.0.get(&Key::name(entry.ino, ino, &entry.name))?.is_some();
        require(is_known, "it lists a file that does not have that name")?;
        (count, directories) =
            (count + 1, directories + usize::from(entry.kind == Kind::Directory));
    }
    require(tree.entries(ino, b"").count() == count, "its two listings differ")?;
    require(count == 0 || inode.is_directory(), "it has entries, and is no directory")?;
    Ok(directories)
}

fn check_extents(tree: &Tree, ino: Ino, inode: &Inode) -> Result<()> {
    let (mut reached, mut allocated) = (0, 0);
    for range in tree.data_ranges(ino, 0) {
        let range = range?;
        require(reached <= range.start, "its extents overlap")?;
        (reached, allocated) = (range.end, allocated + (range.end - range.start));
    }
    require(reached <= inode.size, "it has data past its end")?;
    require(allocated == inode.allocated, "its count of stored bytes is wrong")
}

#[cfg(test)]
mod tests {
    use ramet_store::{Intent, Store, Transaction};

    use crate::keys::{Key, Part};
    use crate::{Ino, Kind, NewBranches, NewInode, Workspaces};

    /// Each is found in a fork of a sound tree, and in a tree that has no such peer.
    #[test]
    fn a_tree_with_right_checksums_and_a_wrong_structure_is_found_out() {
        type Harm = fn(&mut Transaction, Ino, Ino) -> ramet_store::Result<()>;
        let harms: [(&str, Harm); 7] = [
            ("does not list it", |change, dir, _| {
                change.delete(&Key::entry(dir, b"f", Kind::File))
            }),
            ("two listings", |change, dir, _| {
                change.delete(&Key::new(dir, Part::Cookie).number(3))
            }),
            ("that name", |change, dir, file| change.delete(&Key::name(file, dir, b"f"))),
            ("outlive", |change, _, file| change.delete(&Key::new(file, Part::Inode))),
            ("orphan", |change, _, file| change.put(&Key::orphan(file), b"")),
            ("stored bytes", |change, _, file| change.delete(&Key::extent(file, 4))),
            ("past its end", |change, _, file| {
                let extent = change.write(b"more")?;
                change.put_extent(&Key::extent(file, 8), &extent)
            }),
        ];
        let directory = tempfile::tempdir().unwrap();
        let workspaces = Workspaces::new(Store::open_dir(directory.path()).unwrap());
        for (number, (expected, harm)) in harms.into_iter().enumerate() {
            let volume = format!("volume-{number}");
            let main = workspaces.create_volume(&volume).unwrap();
            let made = main.edit(|edit| {
                let (dir, _) = edit.create(Ino::ROOT, b"d", NewInode::directory(0o755))?;
                let (file, _) = edit.create(dir, b"f", NewInode::file(0o644))?;
                edit.write(file, 0, b"data").map(|()| (dir, file))
            });
            let (dir, file) = made.unwrap();
            let new = NewBranches { names: vec!["fork".into()], ..NewBranches::default() };
            workspaces.branch(&main, &new).unwrap();
            assert_eq!(workspaces.verify(&volume).unwrap().damage, []);
            for name in ["fork", "main"] {
                let reference = main.volume().get(name).unwrap();
                let mut change = reference.begin(Intent::Grow).unwrap();
                harm(&mut change, dir, file).unwrap();
                change.commit().unwrap();
                let damage = workspaces.verify(&volume).unwrap().damage;
                let is_found =
                    damage.iter().any(|one| one.reference == name && one.what.contains(expected));
                assert!(is_found, "{expected} in {name}: {damage:?}");
            }
        }
    }
}
