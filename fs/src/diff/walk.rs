//! Lines up the paths of several trees, and leaves out the folders that two of them share whole.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ramet_store::Difference;

use crate::keys::{ORPHANAGE, Parsed, Part};
use crate::{Entry, Ino, Kind, Result, Tree, path};

/// What a path names in one tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its inode.
    pub ino: Ino,
    /// Its type.
    pub kind: Kind,
}

impl Node {
    pub(crate) fn directory(ino: Ino) -> Self {
        Self { ino, kind: Kind::Directory }
    }

    /// Whether it is a directory.
    pub fn is_directory(self) -> bool {
        self.kind == Kind::Directory
    }
}

impl From<&Entry> for Node {
    fn from(entry: &Entry) -> Self {
        Self { ino: entry.ino, kind: entry.kind }
    }
}

/// One path, and what each tree has there.
pub(crate) struct Place<const N: usize> {
    /// The index of the folder that it is in. The top, which comes first, has its own.
    pub parent: usize,
    pub path: Vec<u8>,
    pub nodes: [Option<Node>; N],
}

impl<const N: usize> Place<N> {
    pub fn name(&self) -> &[u8] {
        path::split(&self.path).1
    }

    /// The directory that one of the trees has here, if it has one.
    pub fn directory(&self, tree: usize) -> Option<Ino> {
        self.nodes[tree].filter(|node| node.is_directory()).map(|node| node.ino)
    }
}

/// For each directory that two trees both have, the names that lead to something that differs.
pub(crate) struct Trail(HashMap<Ino, BTreeSet<Vec<u8>>>);

impl Trail {
    pub fn new(old: &Tree, new: &Tree) -> Result<Self> {
        let mut names: HashMap<Ino, BTreeSet<Vec<u8>>> = HashMap::new();
        let mut climbed = HashSet::new();
        // An inode that only one tree has is found through the entry that names it.
        let mut one_sided = ORPHANAGE;
        for difference in old.0.diff(&new.0) {
            let difference = difference?;
            let key = Parsed::new(difference.key())?;
            if key.is(Part::Inode) && !matches!(difference, Difference::Changed(..)) {
                one_sided = key.ino;
            }
            if key.ino == one_sided {
                continue;
            }
            if key.is(Part::Entry) {
                names.entry(key.ino).or_default().insert(key.entry_name().into());
            }
            let mut pending = vec![key.ino];
            while let Some(ino) = pending.pop() {
                if climbed.insert(ino) {
                    for (directory, name) in new.names(ino)? {
                        names.entry(directory).or_default().insert(name);
                        pending.push(directory);
                    }
                }
            }
        }
        Ok(Self(names))
    }
}

/// The paths beneath `tops`, in order, each folder before what is in it.
///
/// With the trail of the first two trees, it holds only the paths at which they may differ. A third
/// tree adds paths of its own only where the second has no folder.
pub(crate) fn walk<const N: usize>(
    trees: [&Tree; N],
    tops: [Option<Node>; N],
    trail: Option<&Trail>,
) -> Result<Vec<Place<N>>> {
    let mut places = Vec::new();
    let mut pending = vec![Place { parent: 0, path: Vec::new(), nodes: tops }];
    while let Some(place) = pending.pop() {
        for (name, nodes) in children(trees, &place, trail)?.into_iter().rev() {
            let path = path::join(&place.path, &name);
            pending.push(Place { parent: places.len(), path, nodes });
        }
        places.push(place);
    }
    Ok(places)
}

fn children<const N: usize>(
    trees: [&Tree; N],
    place: &Place<N>,
    trail: Option<&Trail>,
) -> Result<BTreeMap<Vec<u8>, [Option<Node>; N]>> {
    let mut children = BTreeMap::new();
    let shared = place.directory(0).filter(|ino| place.directory(1) == Some(*ino));
    let listed = match trail.zip(shared) {
        Some((trail, ino)) => {
            let names = trail.0.get(&ino).into_iter().flatten();
            children.extend(names.map(|name| (name.clone(), [None; N])));
            0
        }
        None if place.directory(1).is_some() => 2,
        None => N,
    };
    for (index, tree) in trees.into_iter().enumerate() {
        let Some(directory) = place.directory(index) else { continue };
        if index < listed {
            for entry in tree.entries(directory, b"") {
                let entry = entry?;
                let node = Node::from(&entry);
                children.entry(entry.name).or_insert([None; N])[index] = Some(node);
            }
        } else {
            for (name, nodes) in &mut children {
                nodes[index] = tree.lookup(directory, name)?.as_ref().map(Node::from);
            }
        }
    }
    Ok(children)
}
