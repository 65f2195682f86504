//! Draws a history as lanes of lines, one node a row, children above their parents.

use std::collections::BTreeSet;

/// The lanes that run down from the rows drawn so far. Each waits for one node, and no two for the same,
/// so a thousand forks of one checkpoint take two lanes.
pub struct Graph<Id> {
    lanes: Vec<Option<Id>>,
}

/// The drawing of one node.
pub struct Rows {
    /// The row with the node's mark.
    pub node: String,
    /// The row under it, where lines join or part.
    pub links: Option<String>,
}

impl<Id: Copy + PartialEq> Graph<Id> {
    pub fn new() -> Self {
        Self { lanes: Vec::new() }
    }

    /// Draws the next node. All of its children must have been drawn.
    pub fn draw(&mut self, id: Id, parents: &[Id], mark: char) -> Rows {
        let column = self.lane_of(id).unwrap_or_else(|| self.free_lane());
        self.lanes[column] = Some(id);
        let above: Vec<bool> = self.lanes.iter().map(Option::is_some).collect();
        let cell = |(lane, &used)| {
            [if lane == column { mark } else { [' ', '│'][usize::from(used)] }, ' ']
        };
        let node = above.iter().enumerate().flat_map(cell).collect();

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
        let links = (joined.len() > 1).then(|| self.link_row(&above, &joined));
        while self.lanes.last().is_some_and(Option::is_none) {
            self.lanes.pop();
        }
        Rows { node, links }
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

    fn link_row(&self, above: &[bool], joined: &BTreeSet<usize>) -> String {
        let (first, last) =
            (joined.first().copied().unwrap_or(0), joined.last().copied().unwrap_or(0));
        let mut row = String::new();
        for (lane, below) in self.lanes.iter().enumerate() {
            let across = (first..last).contains(&lane);
            let [leftmost, between, rightmost] =
                match (above.get(lane) == Some(&true), below.is_some()) {
                    (true, true) => ['├', '┼', '┤'],
                    (true, false) => ['╰', '┴', '╯'],
                    _ => ['╭', '┬', '╮'],
                };
            row.push(match lane {
                _ if lane == first => leftmost,
                _ if lane == last => rightmost,
                _ if joined.contains(&lane) => between,
                _ if below.is_some() => '│',
                _ if across => '─',
                _ => ' ',
            });
            row.push(if across { '─' } else { ' ' });
        }
        row.trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(nodes: &[(char, &str)]) -> Vec<String> {
        let mut graph = Graph::new();
        let mut lines = Vec::new();
        for &(id, parents) in nodes {
            let rows = graph.draw(id, &parents.chars().collect::<Vec<_>>(), id);
            lines.push(rows.node.trim_end().to_owned());
            lines.extend(rows.links);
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
