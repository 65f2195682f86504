//! Draws a history as lanes of lines, one node a row, children above their parents.

use std::collections::BTreeSet;

/// The lanes that run down from the rows drawn so far. Each waits for one node, and no two for the same,
/// so a thousand forks of one checkpoint take two lanes.
pub struct Graph<Id> {
    lanes: Vec<Option<Id>>,
}

/// The lanes at one node.
pub struct Step {
    /// The node's.
    pub column: usize,
    /// Whether each comes down to its row.
    pub above: Vec<bool>,
    /// Whether each goes on below it.
    pub below: Vec<bool>,
    /// Its own, and those that join or part there.
    pub joined: BTreeSet<usize>,
}

impl<Id> Default for Graph<Id> {
    fn default() -> Self {
        Self { lanes: Vec::new() }
    }
}

impl<Id: Copy + PartialEq> Graph<Id> {
    /// Goes on to the next node. All of its children must have come before it.
    pub fn step(&mut self, id: Id, parents: &[Id]) -> Step {
        let column = self.lane_of(id).unwrap_or_else(|| self.free_lane());
        let above = self.lanes.iter().map(Option::is_some).collect();
        self.lanes[column] = None;
        let mut joined = BTreeSet::from([column]);
        for &parent in parents {
            let lane = match self.lane_of(parent) {
                Some(lane) if lane < column || self.lanes[column].is_some() => lane,
                Some(lane) => {
                    // Pull the parent's lane to the left, so that the graph narrows again.
                    self.lanes[lane] = None;
                    joined.insert(lane);
                    column
                }
                None if self.lanes[column].is_none() && joined.len() == 1 => column,
                None => self.free_lane(),
            };
            self.lanes[lane] = Some(parent);
            joined.insert(lane);
        }
        let below = self.lanes.iter().map(Option::is_some).collect();
        while self.lanes.last().is_some_and(Option::is_none) {
            self.lanes.pop();
        }
        Step { column, above, below, joined }
    }

    fn lane_of(&self, id: Id) -> Option<usize> {
        self.lanes.iter().position(|&lane| lane == Some(id))
    }

    fn free_lane(&mut self) -> usize {
        self.lanes.iter().position(Option::is_none).unwrap_or_else(|| {
            self.lanes.push(None);
            self.lanes.len() - 1
        })
    }
}

impl Step {
    /// The row of text with the node's mark.
    pub fn node_row(&self, mark: char) -> String {
        let cell = |(lane, &used)| {
            [if lane == self.column { mark } else { [' ', '│'][usize::from(used)] }, ' ']
        };
        self.above.iter().enumerate().flat_map(cell).collect()
    }

    /// The row under it, if lines join or part.
    pub fn link_row(&self) -> Option<String> {
        let Self { above, joined, .. } = self;
        let (first, last) =
            (joined.first().copied().unwrap_or(0), joined.last().copied().unwrap_or(0));
        let mut row = String::new();
        for (lane, &below) in self.below.iter().enumerate() {
            let across = (first..last).contains(&lane);
            let [leftmost, between, rightmost] =
                match (lane == self.column || above.get(lane) == Some(&true), below) {
                    (true, true) => ['├', '┼', '┤'],
                    (true, false) => ['╰', '┴', '╯'],
                    _ => ['╭', '┬', '╮'],
                };
            row.push(match lane {
                _ if lane == first => leftmost,
                _ if lane == last => rightmost,
                _ if joined.contains(&lane) => between,
                _ if below => '│',
                _ if across => '─',
                _ => ' ',
            });
            row.push(if across { '─' } else { ' ' });
        }
        (joined.len() > 1).then(|| row.trim_end().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(nodes: &[(char, &str)]) -> Vec<String> {
        let mut graph = Graph::default();
        let mut lines = Vec::new();
        for &(id, parents) in nodes {
            let step = graph.step(id, &parents.chars().collect::<Vec<_>>());
            lines.push(step.node_row(id).trim_end().to_owned());
            lines.extend(step.link_row());
        }
        lines
    }

    #[test]
    fn forks_of_one_checkpoint_share_a_lane() {
        let lines = drawn(&[('a', "z"), ('b', "z"), ('c', "z"), ('z', "")]);
        assert_eq!(lines, ["a", "│ b", "├─╯", "│ c", "├─╯", "z"]);
    }

    #[test]
    fn a_merge_parts_into_two_lanes_that_meet_again() {
        let lines = drawn(&[('m', "ab"), ('b', "z"), ('a', "z"), ('z', "")]);
        assert_eq!(lines, ["m", "├─╮", "│ b", "a │", "├─╯", "z"]);
    }
}
