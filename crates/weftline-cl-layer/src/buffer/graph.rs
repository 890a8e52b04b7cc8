//! The order of a buffer's commands. Every edge points to an earlier command, so recording order is a valid schedule.

use std::collections::BTreeSet;

use super::Operation;

#[derive(Clone)]
pub struct Node {
    pub operation: Operation,
    /// The commands that this one waits for.
    pub after: Box<[usize]>,
    /// The last command that waits for this one, after which its event is no longer needed.
    pub last_waiter: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// The commands that nothing waits for. When they are done, all are.
    ends: BTreeSet<usize>,
    last_barrier: Option<usize>,
}

impl Graph {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn ends(&self) -> &BTreeSet<usize> {
        &self.ends
    }

    pub fn replace(&mut self, index: usize, operation: Operation) -> Operation {
        std::mem::replace(&mut self.nodes[index].operation, operation)
    }

    pub fn push(&mut self, operation: Operation, mut after: Vec<usize>, in_order: bool) {
        let index = self.nodes.len();
        let is_barrier = matches!(operation, Operation::Barrier);
        if in_order || is_barrier && after.is_empty() {
            after = self.ends.iter().copied().collect();
        } else {
            // A command recorded since the barrier already waits for it.
            let barrier = self.last_barrier.filter(|&barrier| after.iter().all(|&earlier| earlier < barrier));
            after.extend(barrier);
            after.sort_unstable();
            after.dedup();
        }
        for earlier in &after {
            self.nodes[*earlier].last_waiter = Some(index);
            self.ends.remove(earlier);
        }
        if is_barrier {
            self.last_barrier = Some(index);
        }
        self.ends.insert(index);
        self.nodes.push(Node { operation, after: after.into(), last_waiter: None });
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::{Barrier, Nothing};
    use super::*;

    fn edges(in_order: bool) -> (Vec<Vec<usize>>, Vec<usize>) {
        let mut graph = Graph::default();
        let commands: [(_, &[usize]); 9] = [
            (Nothing, &[]),
            (Nothing, &[]),
            (Nothing, &[0, 0]),
            (Barrier, &[1]),
            (Nothing, &[]),
            (Nothing, &[4]),
            (Nothing, &[0]),
            (Barrier, &[]),
            (Nothing, &[]),
        ];
        for (operation, after) in commands {
            graph.push(operation, after.to_vec(), in_order);
        }
        (graph.nodes.iter().map(|node| node.after.to_vec()).collect(), graph.ends.into_iter().collect())
    }

    #[test]
    fn only_sync_points_and_barriers_order_an_out_of_order_recording() {
        let expected: [&[usize]; 9] = [&[], &[], &[0], &[1], &[3], &[4], &[0, 3], &[2, 5, 6], &[7]];
        assert_eq!(edges(false), (expected.map(<[_]>::to_vec).to_vec(), vec![8]));
    }

    #[test]
    fn an_in_order_recording_is_a_chain() {
        let chain = (0..9usize).map(|index| index.checked_sub(1).into_iter().collect()).collect();
        assert_eq!(edges(true), (chain, vec![8]));
    }
}
