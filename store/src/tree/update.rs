//! Changes to a tree. One that fails leaves the tree unfit for use, so callers change a clone.

use super::link::Child;
use super::node::{Node, data_size};
use super::{Nodes, Tree};
use crate::Result;

/// The upper part of a node that has split, and the lowest key that belongs in it.
type Split = Option<(Vec<u8>, Child)>;

impl Tree {
    /// `value` begins with its tag.
    pub fn put(&mut self, nodes: &Nodes, key: &[u8], value: &[u8]) -> Result<()> {
        let root = self.root.get_or_insert_with(|| nodes.adopt(Node::default()));
        if let Some((bound, upper)) = put(nodes, root, key, value)? {
            let level = nodes.load(&upper)?.level + 1;
            let mut parent = Node { level, children: vec![root.clone(), upper], ..Node::default() };
            parent.entries.push(&[], &[]);
            parent.entries.push(&bound, &[]);
            *root = nodes.adopt(parent);
        }
        Ok(())
    }

    pub fn remove(&mut self, nodes: &Nodes, key: &[u8]) -> Result<()> {
        self.remove_range(nodes, key, &[key, &[0]].concat())
    }

    /// Subtrees that lie wholly inside the range are dropped without being read.
    pub fn remove_range(&mut self, nodes: &Nodes, start: &[u8], end: &[u8]) -> Result<()> {
        let Some(root) = self.root.as_mut().filter(|_| start < end) else { return Ok(()) };
        remove_range(nodes, root, start, end)?;
        while let Some(root) = &self.root {
            let node = nodes.load(root)?;
            match node.entries.len() {
                0 => self.root = None,
                1 if !node.is_leaf() => self.root = Some(node.children[0].clone()),
                _ => break,
            }
        }
        Ok(())
    }
}

fn put(nodes: &Nodes, child: &mut Child, key: &[u8], value: &[u8]) -> Result<Split> {
    nodes.modify(child, |node, data_bytes| {
        let index = if node.is_leaf() {
            let index = node.entries.lower_bound(key);
            let exists = index < node.entries.len() && node.entries.key(index) == key;
            let replaced = index..index + usize::from(exists);
            *data_bytes = data_bytes
                .saturating_sub(node.data_bytes_in(replaced.clone()))
                .saturating_add(data_size(value));
            node.entries.splice(replaced, key, value);
            index
        } else {
            let index = node.child_index(key) + 1;
            let Some((bound, upper)) = put(nodes, &mut node.children[index - 1], key, value)?
            else {
                return Ok(None);
            };
            node.entries.splice(index..index, &bound, &[]);
            node.children.insert(index, upper);
            index
        };
        let upper = split(nodes, node, index);
        *data_bytes =
            data_bytes.saturating_sub(upper.as_ref().map_or(0, |(_, upper)| upper.data_bytes));
        Ok(upper)
    })
}

/// How full a node is, as a count and the count at which it splits.
fn fill(nodes: &Nodes, node: &Node) -> (usize, usize) {
    match node.is_leaf() {
        true => (node.entries.content_bytes(), nodes.leaf_bytes),
        false => (node.children.len(), nodes.fanout),
    }
}

fn split(nodes: &Nodes, node: &mut Node, changed: usize) -> Split {
    let (count, (used, limit)) = (node.entries.len(), fill(nodes, node));
    if used <= limit || count < 2 {
        return None;
    }
    // Keys that arrive in rising order would leave every node half empty if it split in the middle.
    let at = if changed >= count - count.div_ceil(8) { changed } else { node.entries.middle() };
    let mut upper =
        Node { level: node.level, entries: node.entries.split_off(at), children: Vec::new() };
    let bound = upper.entries.key(0).to_vec();
    if !node.is_leaf() {
        upper.children = node.children.split_off(at);
        upper.entries.splice(0..1, &[], &[]);
    }
    Some((bound, nodes.adopt(upper)))
}

fn remove_range(nodes: &Nodes, child: &mut Child, start: &[u8], end: &[u8]) -> Result<()> {
    nodes.modify(child, |node, data_bytes| {
        if node.is_leaf() {
            let removed = node.entries.lower_bound(start)..node.entries.lower_bound(end);
            *data_bytes = data_bytes.saturating_sub(node.data_bytes_in(removed.clone()));
            node.entries.remove(removed);
            return Ok(());
        }
        let first = node.child_index(start);
        let last = node.entries.partition_point(1, |bound| bound < end) - 1;
        remove_range(nodes, &mut node.children[first], start, end)?;
        if last > first {
            remove_range(nodes, &mut node.children[last], start, end)?;
            node.entries.remove(first + 1..last);
            node.children.drain(first + 1..last);
            mend(nodes, node, first + 1)?;
        }
        mend(nodes, node, first)
    })
}

/// Drops a child that has become empty, or joins one that has become small with a neighbour.
fn mend(nodes: &Nodes, parent: &mut Node, index: usize) -> Result<()> {
    let child = nodes.load(&parent.children[index])?;
    let (used, limit) = fill(nodes, &child);
    if used == 0 {
        remove_child(parent, index);
    } else if used < limit.div_ceil(3) && parent.children.len() > 1 {
        let upper_index = index.max(1);
        let upper = nodes.load(&parent.children[upper_index])?;
        let lower_used = fill(nodes, &*nodes.load(&parent.children[upper_index - 1])?).0;
        if lower_used > 0 && lower_used + fill(nodes, &upper).0 <= limit {
            let bound = parent.entries.key(upper_index);
            nodes.modify(&mut parent.children[upper_index - 1], |lower, data_bytes| {
                *data_bytes = data_bytes.saturating_add(upper.data_bytes());
                for (position, (key, value)) in upper.entries.iter().enumerate() {
                    lower
                        .entries
                        .push(if position == 0 && !upper.is_leaf() { bound } else { key }, value);
                }
                lower.children.extend_from_slice(&upper.children);
                Ok(())
            })?;
            remove_child(parent, upper_index);
        }
    }
    Ok(())
}

fn remove_child(parent: &mut Node, index: usize) {
    parent.children.remove(index);
    // The first key stays empty: when the first child goes, the second one's bound goes with it.
    let key = index.max(1).min(parent.entries.len() - 1);
    parent.entries.remove(key..key + 1);
}
