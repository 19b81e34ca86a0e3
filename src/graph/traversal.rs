//! The order in which a graph is restored: depth first, as `Serialization` and `deepcopy` visit Julia's own objects.
//!
//! The traversal does not recurse. It is suspended at each external node, which Julia code then serializes,
//! deserializes or copies, and that code starts a nested *call* for each foreign object that it visits. A saver and a
//! loader run the same traversal, so a stream needs no record of the order.
//!
//! Strongly connected components are found on the way, by Gabow's path-based algorithm. A node is complete once its
//! component is, so only a node on a true cycle is ever returned incomplete.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

/// What the traversal does with a node that it has not entered before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    /// The node is complete.
    Skip,
    /// Visits the node's edges. An atomic node is filled in one step, by a callback.
    Descend { is_atomic: bool },
    /// Suspends until Julia code has handled the external node.
    Request,
    /// Suspends once, and then visits the node's edges.
    Suspend,
}

pub trait Graph {
    /// The index and the target of the first edge of `node` at or after `first_edge`.
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)>;

    fn enter(&mut self, node: usize) -> Result<Visit>;

    /// Called when the target of `edge` is complete, or is on a cycle with `node`.
    fn pass_edge(&mut self, _node: usize, _edge: usize) -> Result<()> {
        Ok(())
    }

    /// Called once, when every edge of `node` is passed.
    fn leave(&mut self, _node: usize) -> Result<()> {
        Ok(())
    }

    /// `component` is strongly connected and in postorder, and every other node that it reaches is complete.
    fn complete(&mut self, component: &[usize]) -> Result<()>;
}

struct Frame {
    node: usize,
    edge: usize,
    /// Whether the node has another frame further down the stack.
    is_repeated: bool,
}

/// A node whose component is not complete.
struct OpenNode {
    preorder_index: usize,
    is_requested: bool,
    is_left: bool,
}

/// One request of Julia code for a list of roots.
pub struct Call {
    pub roots: Vec<Option<usize>>,
    /// The number of roots that are passed.
    pub root_count: usize,
    /// The number of frames that belong to enclosing calls.
    base_frame_count: usize,
    /// Whether a root is on a cycle through an enclosing call.
    is_cyclic: bool,
}

#[derive(Default)]
pub struct Traversal {
    calls: Vec<Call>,
    frames: Vec<Frame>,
    open_nodes: FxHashMap<usize, OpenNode>,
    /// The open nodes that have no frame any more.
    postorder: Vec<usize>,
    /// The preorder index at which each open component starts.
    component_starts: Vec<usize>,
    /// The atomic nodes that have one frame.
    atomic_nodes: Vec<usize>,
}

impl Traversal {
    /// Starts a call, and returns its depth: the number of enclosing calls.
    pub fn begin_call(&mut self, roots: Vec<Option<usize>>) -> usize {
        self.calls.push(Call { roots, root_count: 0, base_frame_count: self.frames.len(), is_cyclic: false });
        self.calls.len() - 1
    }

    /// The call at `depth`. It is not the innermost one if Julia code has caught an exception that ended another.
    pub fn get_call(&self, depth: usize) -> Result<&Call> {
        let call_count = self.calls.len();
        ensure!(
            call_count.checked_sub(1) == Some(depth),
            "`depth` is {depth}, but {call_count} segments are open: a nested save or load has failed"
        );
        Ok(&self.calls[depth])
    }

    /// Ends the innermost call, for which [`Self::advance`] has returned `None`.
    pub fn end_call(&mut self) {
        self.calls.pop();
        if self.calls.is_empty() {
            *self = Self::default();
        }
    }

    pub fn get_call_count(&self) -> usize {
        self.calls.len()
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    /// The node at which the innermost call is suspended.
    pub fn get_suspended_node(&self) -> Option<usize> {
        Some(self.frames[self.calls.last()?.base_frame_count..].last()?.node)
    }

    /// Runs the innermost call until it is suspended at a node, which is returned, or has passed all of its roots.
    pub fn advance(&mut self, graph: &mut impl Graph) -> Result<Option<usize>> {
        loop {
            let call = self.calls.last_mut().expect("a call is open");
            let node = if let Some(frame) = self.frames[call.base_frame_count..].last_mut() {
                let Some((edge, target)) = graph.find_edge(frame.node, frame.edge) else {
                    self.leave(graph)?;
                    continue;
                };
                frame.edge = edge;
                target
            } else if let Some(&root) = call.roots.get(call.root_count) {
                let Some(root) = root else {
                    call.root_count += 1;
                    continue;
                };
                root
            } else if call.is_cyclic && self.repeat_atomic_node() {
                continue;
            } else {
                return Ok(None);
            };
            if self.visit(graph, node)? {
                return Ok(Some(node));
            }
        }
    }

    /// Follows an edge to `node`. Returns whether the traversal is suspended there.
    fn visit(&mut self, graph: &mut impl Graph, node: usize) -> Result<bool> {
        if let Some(&OpenNode { preorder_index, is_requested, .. }) = self.open_nodes.get(&node) {
            while self.component_starts.pop_if(|start| *start > preorder_index).is_some() {}
            // Julia code is still processing the requested object, and can already return a reference to it.
            if is_requested {
                self.frames.push(Frame { node, edge: 0, is_repeated: true });
                return Ok(true);
            }
            return self.pass_edge(graph).map(|()| false);
        }
        let visit = graph.enter(node)?;
        if visit == Visit::Skip {
            return self.pass_edge(graph).map(|()| false);
        }
        let preorder_index = self.open_nodes.len();
        self.open_nodes
            .insert(node, OpenNode { preorder_index, is_requested: visit == Visit::Request, is_left: false });
        self.component_starts.push(preorder_index);
        self.frames.push(Frame { node, edge: 0, is_repeated: false });
        self.atomic_nodes.extend((visit == Visit::Descend { is_atomic: true }).then_some(node));
        Ok(matches!(visit, Visit::Request | Visit::Suspend))
    }

    /// Moves past the current edge of the innermost frame, or the current root.
    fn pass_edge(&mut self, graph: &mut impl Graph) -> Result<()> {
        let call = self.calls.last_mut().expect("a call is open");
        if let Some(frame) = self.frames[call.base_frame_count..].last_mut() {
            frame.edge += 1;
            return graph.pass_edge(frame.node, frame.edge - 1);
        }
        if let Some(root) = call.roots.get(call.root_count) {
            call.is_cyclic |= root.is_some_and(|root| self.open_nodes.contains_key(&root));
            call.root_count += 1;
        }
        Ok(())
    }

    fn leave(&mut self, graph: &mut impl Graph) -> Result<()> {
        let Frame { node, is_repeated, .. } = self.frames.pop().expect("the node has a frame");
        let open_node = self.open_nodes.get_mut(&node).expect("a node with a frame is open");
        let preorder_index = open_node.preorder_index;
        open_node.is_requested = false;
        if !std::mem::replace(&mut open_node.is_left, true) {
            graph.leave(node)?;
        }
        if !is_repeated {
            self.atomic_nodes.pop_if(|atomic| *atomic == node);
            self.postorder.push(node);
            if self.component_starts.pop_if(|start| *start == preorder_index).is_some() {
                let start = self.postorder.len() - (self.open_nodes.len() - preorder_index);
                graph.complete(&self.postorder[start..])?;
                self.postorder.drain(start..).for_each(|node| _ = self.open_nodes.remove(&node));
            }
        }
        self.pass_edge(graph)
    }

    /// Gives the innermost unfilled atomic node of the current component a second frame, if there is one.
    ///
    /// On a cycle, Julia code sees the earlier fields of a struct that it is still restoring, and may hash them. An
    /// atomic node has no fields until it is left, so it is left early.
    fn repeat_atomic_node(&mut self) -> bool {
        let start = *self.component_starts.last().expect("a root is open");
        let node = self.atomic_nodes.pop_if(|node| self.open_nodes[node].preorder_index >= start);
        self.frames.extend(node.map(|node| Frame { node, edge: 0, is_repeated: true }));
        node.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every third node is external: the test follows its edges by nested calls, once.
    struct RandomGraph {
        edges: Vec<Vec<usize>>,
        is_complete: Vec<bool>,
        is_started: Vec<bool>,
        components: Vec<Vec<usize>>,
    }

    impl Graph for RandomGraph {
        fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
            Some((first_edge, *self.edges[node].get(first_edge).filter(|_| node % 3 != 2)?))
        }

        fn enter(&mut self, node: usize) -> Result<Visit> {
            Ok(match node % 3 {
                _ if self.is_complete[node] => Visit::Skip,
                2 => Visit::Request,
                kind => Visit::Descend { is_atomic: kind == 1 },
            })
        }

        fn complete(&mut self, component: &[usize]) -> Result<()> {
            component.iter().for_each(|&node| self.is_complete[node] = true);
            self.components.push(component.to_vec());
            Ok(())
        }
    }

    fn run_call(traversal: &mut Traversal, graph: &mut RandomGraph, root: usize) {
        traversal.begin_call(vec![Some(root)]);
        while let Some(external) = traversal.advance(graph).unwrap() {
            if !std::mem::replace(&mut graph.is_started[external], true) {
                graph.edges[external].clone().into_iter().for_each(|child| run_call(traversal, graph, child));
            }
        }
        traversal.end_call();
    }

    fn find_reachable(edges: &[Vec<usize>], root: usize) -> Vec<bool> {
        let (mut is_reached, mut worklist) = (vec![false; edges.len()], vec![root]);
        while let Some(node) = worklist.pop() {
            if !std::mem::replace(&mut is_reached[node], true) {
                worklist.extend(&edges[node]);
            }
        }
        is_reached
    }

    #[test]
    fn components_are_strongly_connected_and_complete_in_dependency_order() {
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..2000 {
            let node_count = random.usize(1..16);
            let mut create_edges = |_| (0..random.usize(..3)).map(|_| random.usize(..node_count)).collect();
            let edges: Vec<Vec<usize>> = (0..node_count).map(&mut create_edges).collect();
            let reaches: Vec<_> = (0..node_count).map(|node| find_reachable(&edges, node)).collect();
            let flags = vec![false; node_count];
            let mut graph =
                RandomGraph { edges, is_complete: flags.clone(), is_started: flags, components: Vec::new() };
            run_call(&mut Traversal::default(), &mut graph, 0);

            assert_eq!(graph.is_complete, reaches[0]);
            assert_eq!(graph.components.concat().len(), reaches[0].iter().filter(|&&flag| flag).count());
            for (index, component) in graph.components.iter().enumerate() {
                assert!(component.iter().all(|&a| component.iter().all(|&b| reaches[a][b])));
                assert!(
                    graph.components[index + 1..].concat().iter().all(|&later| !reaches[component[0]][later])
                );
            }
        }
    }
}
