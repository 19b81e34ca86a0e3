//! Finds the path to an instance that cannot be saved. A save records no paths, so this traverses the graph again.

use super::inspect::{Instance, InstanceReader};
use super::rules::{NotSerializableError, Scope};
use crate::error::Failure;
use crate::host::{GcDisableGuard, Value};
use anyhow::Result;
use rustc_hash::FxHashSet;

/// A long path keeps this many steps at each end.
const PATH_END_LENGTH: usize = 20;

enum Step<'a> {
    Root(&'a str),
    /// A reference in the Julia object before it.
    Slot(*mut Value),
    Label(String),
}

struct Search<'a> {
    gc: &'a GcDisableGuard,
    scope: &'a dyn Scope,
    /// Each object, with the index of its parent and the step from that parent.
    visits: Vec<(Value, usize, Step<'a>)>,
    visited: FxHashSet<Value>,
    reader: InstanceReader<'a>,
}

/// The label of each word: its own, or an index among the words that share one.
fn format_word_label(labels: &[(usize, String)], word: usize, word_count: usize) -> String {
    let next = labels.partition_point(|&(first, _)| first <= word);
    let end = labels.get(next).map_or(word_count, |&(first, _)| first);
    match next.checked_sub(1).map(|own| &labels[own]) {
        Some((first, label)) if end - first == 1 => label.clone(),
        Some((first, label)) => format!("{label}[{}]", word - first + 1),
        None => format!("[{}]", word + 1),
    }
}

impl<'a> Search<'a> {
    fn enqueue(&mut self, object: Value, from: usize, step: impl FnOnce() -> Step<'a>) {
        if !self.scope.is_external(object) && self.visited.insert(object) {
            self.visits.push((object, from, step()));
        }
    }

    fn expand(&mut self, index: usize) -> Result<()> {
        let (gc, object) = (self.gc, self.visits[index].0);
        let datatype = object.datatype();
        if !datatype.is_foreign() {
            if object.is_data(gc) {
                object.for_each_reference(gc, |slot, child| self.enqueue(child, index, || Step::Slot(slot)));
            }
            return Ok(());
        }
        let Some(Instance { words, labels, .. }) = self.reader.read(object)? else { return Ok(()) };
        for (position, child) in
            words.iter().enumerate().filter_map(|(position, word)| Some((position, (*word)?)))
        {
            self.enqueue(child, index, || Step::Label(format_word_label(&labels, position, words.len())));
        }
        Ok(())
    }

    /// The shortest path to an object that `is_target`, given the result of reading it, from the first group of named
    /// `roots` that leads to one.
    fn find(
        gc: &'a GcDisableGuard,
        scope: &'a dyn Scope,
        roots: &[&'a [(String, Value)]],
        is_target: impl Fn(Value, Result<()>) -> bool,
    ) -> Option<String> {
        let reader = InstanceReader::new(gc, scope);
        let (mut search, mut index) =
            (Self { gc, scope, visits: Vec::new(), visited: FxHashSet::default(), reader }, 0);
        for &group in roots {
            group.iter().for_each(|(name, object)| search.enqueue(*object, usize::MAX, || Step::Root(name)));
            while index < search.visits.len() {
                if is_target(search.visits[index].0, search.expand(index)) {
                    return search.format_path(index).ok();
                }
                index += 1;
            }
        }
        None
    }

    /// `[key]`, for the value that a `Dict` keeps at `slot` of its `vals`.
    fn format_key_step(&self, dictionary: Value, step: &str) -> Result<String> {
        let (gc, (index, rest)) = (self.gc, step[1..].split_once(']').unwrap_or_default());
        let keys = gc.call_base("getfield", &[dictionary, gc.symbol("keys")?])?;
        let key = gc.call_base("getindex", &[keys, gc.box_int64(index.parse()?)?])?;
        let text = gc.call_base("repr", &[key])?;
        let text = String::from_utf8_lossy(text.string_bytes().unwrap_or_default()).replace('\n', " ");
        Ok(format!("[{}]{rest}", text.chars().take(80).collect::<String>()))
    }

    fn format_path(&self, end: usize) -> Result<String> {
        let mut chain: Vec<_> =
            std::iter::successors(self.visits.get(end), |visit| self.visits.get(visit.1)).collect();
        chain.reverse();
        let mut steps: Vec<String> = Vec::new();
        for (position, (_, _, step)) in chain.iter().enumerate() {
            if position >= PATH_END_LENGTH && position + PATH_END_LENGTH < chain.len() {
                steps.extend(
                    (position == PATH_END_LENGTH)
                        .then(|| format!(" ... {} steps ... ", chain.len() - 2 * PATH_END_LENGTH)),
                );
                continue;
            }
            let step = match step {
                Step::Root(name) => name.to_string(),
                Step::Label(label) => label.clone(),
                Step::Slot(slot) => chain[position - 1].0.format_path_to(self.gc, *slot)?,
            };
            let grandparent = position.checked_sub(2).map(|position| chain[position].0);
            let is_value = steps.last().is_some_and(|last| last == ".vals");
            let dictionary = grandparent
                .filter(|grandparent| is_value && grandparent.datatype().is_in_base(self.gc, "Dict"));
            match dictionary.and_then(|dictionary| self.format_key_step(dictionary, &step).ok()) {
                Some(key) => *steps.last_mut().expect("it is .vals") = key,
                None => steps.push(step),
            }
        }
        Ok(steps.concat())
    }
}

/// The code and fields of `error`, which [`explain`] may not have seen.
pub fn convert_to_failure(error: &anyhow::Error) -> Failure {
    match error.downcast_ref::<NotSerializableError>() {
        Some(cause) => Failure { message: format!("{error:#}"), ..cause.to_failure(None) },
        None => Failure::from_chain(error),
    }
}

/// Adds the path to a [`NotSerializableError`], from the first group of named `roots` that leads to it.
pub fn explain(
    gc: &GcDisableGuard,
    scope: &dyn Scope,
    roots: &[&[(String, Value)]],
    error: anyhow::Error,
) -> anyhow::Error {
    let Some(cause) = error.downcast_ref::<NotSerializableError>() else { return error };
    let is_target = |_, result: Result<()>| result.is_err_and(|error| error.downcast_ref() == Some(cause));
    cause.to_failure(Search::find(gc, scope, roots, is_target)).into()
}

/// The path to `target`, from the first group of named `roots` that leads to it.
pub fn find_path(
    gc: &GcDisableGuard,
    scope: &dyn Scope,
    roots: &[&[(String, Value)]],
    target: Value,
) -> Option<String> {
    Search::find(gc, scope, roots, |object, _| object == target)
}
