//! Lines up the paths of several trees, and leaves out the folders that they share whole.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ramet_store::Difference;

use crate::keys::{ORPHANAGE, Parsed, Part};
use crate::{Entry, Ino, Kind, Result, Tree};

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

/// One path, and what each tree has there. It holds only its last name, so depth costs nothing.
pub(crate) struct Place<const N: usize> {
    /// The index of the folder that it is in. The top, which comes first, has its own.
    pub parent: usize,
    name: Vec<u8>,
    pub nodes: [Option<Node>; N],
}

impl<const N: usize> Place<N> {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// The directory that one of the trees has here, if it has one.
    pub fn directory(&self, tree: usize) -> Option<Ino> {
        self.nodes[tree].filter(|node| node.is_directory()).map(|node| node.ino)
    }

    /// Its path from the place `top`, which is above it.
    pub fn path_from(&self, places: &[Self], top: usize) -> Vec<u8> {
        let above = std::iter::successors(Some(self), |place| {
            (place.parent > top).then(|| &places[place.parent])
        });
        let mut names: Vec<&[u8]> = above.map(Self::name).collect();
        names.reverse();
        names.join(&b'/')
    }
}

/// Gives the path of each place of a walk in turn, in one buffer.
#[derive(Default)]
pub(crate) struct Paths {
    buffer: Vec<u8>,
    lengths: Vec<usize>,
}

impl Paths {
    pub fn next<const N: usize>(&mut self, place: &Place<N>) -> &[u8] {
        self.buffer.truncate(self.lengths.get(place.parent).copied().unwrap_or(0));
        self.buffer.extend((place.parent > 0).then_some(b'/'));
        self.buffer.extend(place.name());
        self.lengths.push(self.buffer.len());
        &self.buffer
    }

    /// The latest path, from a folder above it.
    pub fn from(&self, folder: usize) -> &[u8] {
        &self.buffer[self.lengths[folder] + usize::from(folder > 0)..]
    }
}

/// For each directory that some trees all have, the names that lead to something that differs.
pub(crate) struct Trail {
    names: HashMap<Ino, BTreeSet<Vec<u8>>>,
    /// For a name, another in its folder that must be lined up too, even if no tree has it.
    companion: fn(&[u8]) -> Option<&[u8]>,
}

impl Trail {
    pub fn new(old: &Tree, newer: &[&Tree], companion: fn(&[u8]) -> Option<&[u8]>) -> Result<Self> {
        let mut trail = Self { names: HashMap::new(), companion };
        newer.iter().try_for_each(|new| trail.add(old, new))?;
        Ok(trail)
    }

    fn add(&mut self, old: &Tree, new: &Tree) -> Result<()> {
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
                self.names.entry(key.ino).or_default().insert(key.entry_name().into());
            }
            let mut pending = vec![key.ino];
            while let Some(ino) = pending.pop() {
                if climbed.insert(ino) {
                    for (directory, name) in new.names(ino)? {
                        self.names.entry(directory).or_default().insert(name);
                        pending.push(directory);
                    }
                }
            }
        }
        Ok(())
    }
}

/// The paths beneath `tops`, in order, each folder before what is in it.
///
/// With the trail of the trees, it holds only the paths at which they may differ.
pub(crate) fn walk<const N: usize>(
    trees: [&Tree; N],
    tops: [Option<Node>; N],
    trail: Option<&Trail>,
) -> Result<Vec<Place<N>>> {
    let mut places = Vec::new();
    let mut pending = vec![Place { parent: 0, name: Vec::new(), nodes: tops }];
    while let Some(place) = pending.pop() {
        for (name, nodes) in children(trees, &place, trail)?.into_iter().rev() {
            pending.push(Place { parent: places.len(), name, nodes });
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
    let shared = place.directory(0).filter(|ino| (1..N).all(|i| place.directory(i) == Some(*ino)));
    let directories = (0..N).filter_map(|index| Some((index, place.directory(index)?)));
    let followed = trail.zip(shared);
    if let Some((trail, ino)) = followed {
        let names = trail.names.get(&ino).into_iter().flatten();
        children.extend(names.map(|name| (name.clone(), [None; N])));
    } else {
        for (index, directory) in directories.clone() {
            for entry in trees[index].entries(directory, b"") {
                let entry = entry?;
                let node = Node::from(&entry);
                children.entry(entry.name).or_insert([None; N])[index] = Some(node);
            }
        }
    }
    let companions = children.keys().filter_map(|name| (trail?.companion)(name).map(Vec::from));
    for name in companions.collect::<Vec<_>>() {
        children.entry(name).or_insert([None; N]);
    }
    for (index, directory) in directories.filter(|_| followed.is_some()) {
        for (name, nodes) in &mut children {
            nodes[index] = trees[index].lookup(directory, name)?.as_ref().map(Node::from);
        }
    }
    Ok(children)
}
