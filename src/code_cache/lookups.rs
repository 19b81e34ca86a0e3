//! Repeats the method lookups that an instance's edges record.

use super::baseline::PrecompileBaseline;
use super::tables::{self, TableView};
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, Edge, Matches, Method, MethodTable, Target};
use crate::host::{GcDisableGuard, Value};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Caches method lookups in `world`.
pub struct LookupCache<'a> {
    gc: &'a GcDisableGuard,
    pub world: usize,
    matches: FxHashMap<(MethodTable, Value, usize), Option<Rc<Matches>>>,
    /// The overlays that are newer than the code instances. An unknown view may include any of their tables.
    new_overlays: FxHashSet<Method>,
    new_overlay_tables: FxHashSet<MethodTable>,
    new_overlay_cache: FxHashMap<Value, bool>,
    matches_in_all_tables: FxHashMap<Value, Vec<Method>>,
}

impl<'a> LookupCache<'a> {
    pub fn new(gc: &'a GcDisableGuard, new_overlays: &[Method]) -> Self {
        Self {
            gc,
            world: compiler::get_world_counter(gc),
            matches: FxHashMap::default(),
            new_overlays: new_overlays.iter().copied().collect(),
            new_overlay_tables: new_overlays.iter().filter_map(|method| method.overlay_table()).collect(),
            new_overlay_cache: FxHashMap::default(),
            matches_in_all_tables: FxHashMap::default(),
        }
    }

    /// Returns the number of ambiguous calls, or `None` if a lookup has another result now. Edges do not
    /// record ambiguity, and a method that only adds an ambiguity is not among the matches.
    pub fn verify_edges(&mut self, instance: CodeInstance, edges: &[Edge]) -> Result<Option<u32>> {
        let view = tables::get_instance_view(instance);
        edges.iter().map(|edge| Ok(self.verify_edge(view, edge, None)?.map(u32::from))).sum()
    }

    /// `None` if the lookup has another result now, and otherwise whether it is ambiguous.
    ///
    /// `baseline` is for an instance that had no ambiguous call when it was saved.
    pub fn verify_edge(
        &mut self,
        view: TableView,
        edge: &Edge,
        baseline: Option<&mut PrecompileBaseline>,
    ) -> Result<Option<bool>> {
        let Some(signature) = edge.signature().filter(|_| !matches!(edge, Edge::Missing { .. })) else {
            return Ok(Some(false));
        };
        if view == TableView::Unknown && self.matches_new_overlay(signature)? {
            return Ok(None);
        }
        let overlay = view.get_overlay_table(edge);
        if let Some(baseline) = baseline
            && overlay.is_none_or(|table| baseline.is_unchanged(table))
            && baseline.can_skip_revalidation(edge)
        {
            return Ok(Some(false));
        }
        let Edge::Invoke { target: Target { method, .. }, .. } = *edge else {
            return self.verify_call(overlay, signature, edge);
        };
        let invoked = self.find_invoke_target(overlay, signature, Some(method))?;
        Ok((invoked == Some(method)).then_some(false))
    }

    /// The methods in `tables` that match `signature`, ambiguous ones too, and the first world with that result.
    pub fn find_matches(
        &self,
        tables: impl IntoIterator<Item = MethodTable>,
        signature: Value,
    ) -> Result<(Vec<Method>, usize)> {
        let (mut methods, mut min_world) = (Vec::new(), 0);
        for table in tables {
            let matches = table.find_all_matches(self.gc, signature, self.world)?;
            methods.extend(matches.methods);
            min_world = min_world.max(matches.min_world);
        }
        Ok((methods, min_world))
    }

    /// The matches for `signature` in every table, as Julia invalidates a `Missing` edge for a method of any.
    pub fn find_matches_in_all_tables(&mut self, signature: Value) -> Result<&[Method]> {
        if !self.matches_in_all_tables.contains_key(&signature) {
            let (methods, _) = self.find_matches(tables::get_all_tables(self.gc)?, signature)?;
            self.matches_in_all_tables.insert(signature, methods);
        }
        Ok(&self.matches_in_all_tables[&signature])
    }

    /// The method that `invoke` selects. `expected` can save the lookup in the global table.
    pub fn find_invoke_target(
        &self,
        overlay: Option<MethodTable>,
        signature: Value,
        expected: Option<Method>,
    ) -> Result<Option<Method>> {
        let find = |table: MethodTable| table.find_invoke_target(self.gc, signature, self.world);
        let expected = expected.filter(|method| method.signature() == signature && method.is_latest_which());
        match overlay.map_or(Ok(None), find)?.or(expected) {
            None => find(MethodTable::global(self.gc)),
            method => Ok(method),
        }
    }

    fn matches_new_overlay(&mut self, signature: Value) -> Result<bool> {
        if !self.new_overlays.is_empty() && !self.new_overlay_cache.contains_key(&signature) {
            let (methods, _) = self.find_matches(self.new_overlay_tables.iter().copied(), signature)?;
            let has_match = methods.iter().any(|method| self.new_overlays.contains(method));
            self.new_overlay_cache.insert(signature, has_match);
        }
        Ok(self.new_overlay_cache.get(&signature) == Some(&true))
    }

    fn matches(&mut self, table: MethodTable, signature: Value, limit: usize) -> Result<Option<Rc<Matches>>> {
        let key = (table, signature, limit);
        if let Some(cached) = self.matches.get(&key) {
            return Ok(cached.clone());
        }
        let matches = table.find_matches(self.gc, signature, Some(limit), self.world)?.map(Rc::new);
        Ok(self.matches.entry(key).or_insert(matches).clone())
    }

    /// `None` if the call reaches other methods now, and otherwise whether it is ambiguous.
    fn verify_call(
        &mut self,
        overlay: Option<MethodTable>,
        signature: Value,
        edge: &Edge,
    ) -> Result<Option<bool>> {
        let (targets, limit) = (edge.targets(), edge.targets().len().max(1));
        let mut overlaid = None;
        if let Some(table) = overlay {
            let Some(found) = self.matches(table, signature, limit)? else { return Ok(None) };
            if found.covered {
                return Ok(compare_matches(targets, [&found].into_iter()));
            }
            overlaid = Some(found).filter(|found| found.ambiguous || !found.methods.is_empty());
        }
        if overlaid.is_none() && is_latest_only(edge) {
            return Ok(Some(false));
        }
        let global = self.matches(MethodTable::global(self.gc), signature, limit)?;
        Ok(global.and_then(|global| compare_matches(targets, overlaid.iter().chain([&global]))))
    }
}

/// Whether `METHOD_SIG_LATEST_ONLY` shows that the single target of `edge` is its only global match.
fn is_latest_only(edge: &Edge) -> bool {
    match edge {
        Edge::Direct(callee, target) => target.method.is_latest_only() || callee.is_latest_only(),
        Edge::Call { targets, covered: true, .. } => {
            matches!(targets[..], [only] if only.method.is_latest_only())
        }
        _ => false,
    }
}

/// `None` unless `found` has exactly the methods of `expected`, and otherwise whether a lookup is ambiguous.
fn compare_matches<'a>(
    expected: &[Target],
    found: impl Iterator<Item = &'a Rc<Matches>> + Clone,
) -> Option<bool> {
    let methods = || found.clone().flat_map(|matches| &matches.methods);
    let is_expected = |method: &Method| expected.iter().any(|target| target.method == *method);
    (methods().count() == expected.len() && methods().all(is_expected))
        .then(|| found.clone().any(|matches| matches.ambiguous))
}
