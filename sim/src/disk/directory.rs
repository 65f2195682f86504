//! One directory: the names that it shows, those on the disk, and the changes between the two.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::faults::Loss;

/// What a name leads to, as an index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Node {
    File(usize),
    Directory(usize),
}

/// Names that are set or removed in one atomic step.
type Step = Vec<(String, Option<Node>)>;

#[derive(Default)]
pub(super) struct Directory {
    pub names: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<Step>,
}

fn apply(names: &mut BTreeMap<String, Node>, step: Step) {
    for (name, node) in step {
        match node {
            Some(node) => names.insert(name, node),
            None => names.remove(&name),
        };
    }
}

impl Directory {
    pub fn change(&mut self, step: Step) {
        apply(&mut self.names, step.clone());
        self.unsynced.push(step);
    }

    pub fn sync(&mut self) {
        self.durable = self.names.clone();
        self.unsynced.clear();
    }

    pub fn lose_power(&mut self, loss: Loss, rng: &mut Rng) {
        for step in self.unsynced.drain(..).filter(|_| loss.spares(rng)) {
            apply(&mut self.durable, step);
        }
        self.names = self.durable.clone();
    }
}
