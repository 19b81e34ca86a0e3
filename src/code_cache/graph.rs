//! Reverse reachability in a directed graph, which may have cycles.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::hash::Hash;

/// Maps each node to its direct dependents.
pub struct ReverseGraph<T>(FxHashMap<T, Vec<T>>);

impl<T> Default for ReverseGraph<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy + Eq + Hash> ReverseGraph<T> {
    pub fn add(&mut self, dependent: T, dependency: T) {
        self.0.entry(dependency).or_default().push(dependent);
    }

    /// Maps each node that reaches one of `sources` to its successor on that path, and each source to `None`.
    pub fn find_dependents(&self, sources: impl IntoIterator<Item = T>) -> FxHashMap<T, Option<T>> {
        let mut worklist: VecDeque<_> = sources.into_iter().collect();
        let mut reached: FxHashMap<_, _> = worklist.iter().map(|&source| (source, None)).collect();
        while let Some(dependency) = worklist.pop_front() {
            for &dependent in self.0.get(&dependency).into_iter().flatten() {
                reached.entry(dependent).or_insert_with(|| {
                    worklist.push_back(dependent);
                    Some(dependency)
                });
            }
        }
        reached
    }
}

/// The path from `start` to a source. `reached` is the result of [`ReverseGraph::find_dependents`].
pub fn find_path<T: Copy + Eq + Hash>(reached: &FxHashMap<T, Option<T>>, start: T) -> Vec<T> {
    std::iter::successors(Some(start), |at| reached.get(at).copied().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_those_with_a_path_to_a_source_are_reached() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let edges: Vec<_> = (0..random.usize(..40)).map(|_| (random.u8(..20), random.u8(..20))).collect();
            let sources = [random.u8(..20), random.u8(..20)];
            let mut graph = ReverseGraph::default();
            edges.iter().for_each(|&(from, to)| graph.add(from, to));
            let reached = graph.find_dependents(sources);
            assert!(sources.iter().all(|source| reached.contains_key(source)));
            assert!(edges.iter().all(|(from, to)| !reached.contains_key(to) || reached.contains_key(from)));
            for &start in reached.keys() {
                let steps = find_path(&reached, start);
                assert!(steps.windows(2).all(|step| edges.contains(&(step[0], step[1]))));
                assert!(sources.contains(steps.last().unwrap()));
            }
        }
    }
}
