//! Reads what one instance refers to, as a save would, without saving it.

use super::callback::jlsd_writer_t as Writer;
use super::rules::{Representation, Scope, TypeRules};
use crate::host::{Datatype, GcDisableGuard, Value};
use anyhow::Result;
use rustc_hash::FxHashMap;

/// An instance that is saved whole.
pub struct Instance {
    pub has_layout: bool,
    pub has_fix_up: bool,
    /// The object of each word that is a reference.
    pub words: Vec<Option<Value>>,
    /// Each label, with the index of the first word that it names.
    pub labels: Vec<(usize, String)>,
}

impl Instance {
    pub fn list_children(&self) -> Vec<Value> {
        self.words.iter().flatten().copied().collect()
    }
}

pub struct InstanceReader<'a> {
    gc: &'a GcDisableGuard,
    scope: &'a dyn Scope,
    rules: FxHashMap<Datatype, TypeRules>,
    writer: Writer,
}

impl<'a> InstanceReader<'a> {
    pub fn new(gc: &'a GcDisableGuard, scope: &'a dyn Scope) -> Self {
        Self { gc, scope, rules: FxHashMap::default(), writer: Writer::default() }
    }

    /// `None` for an instance that is saved by name. Fails as a save does.
    pub fn read(&mut self, object: Value) -> Result<Option<Instance>> {
        let Self { gc, scope, rules, writer } = self;
        writer.bytes.clear();
        writer.words.clear();
        writer.labels = Some(Vec::new());
        let rules =
            rules.entry(object.datatype()).or_insert_with(|| TypeRules::of(gc, object.datatype(), *scope));
        let Representation::Whole(description) = rules.write(&mut gc.create_handler(), object, writer)?
        else {
            return Ok(None);
        };
        let resolve = |&word: &usize| {
            // SAFETY: the provider guarantees that a word is an immediate, null or an object.
            (word as u64 & description.mask == 0).then(|| unsafe { Value::from_raw(word as *mut u8) })?
        };
        Ok(Some(Instance {
            has_layout: description.layout.is_some(),
            has_fix_up: description.fix_up.is_some(),
            words: writer.words.iter().map(resolve).collect(),
            labels: writer.labels.take().unwrap_or_default(),
        }))
    }
}
