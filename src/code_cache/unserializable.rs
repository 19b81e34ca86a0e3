//! Finds the objects that would make Julia's writer fail, before it runs.

use super::graph::{self, ReverseGraph};
use crate::graph::{Saver, Scope};
use crate::host::compiler::{CodeInstance, ImageItem};
use crate::host::{GcDisableGuard, Value};
use rustc_hash::{FxHashMap, FxHashSet};

struct OutsideImages;

impl Scope for OutsideImages {
    fn is_external(&self, object: Value) -> bool {
        object.in_image()
    }
}

fn find_children(gc: &GcDisableGuard, item: ImageItem) -> Result<Vec<ImageItem>, String> {
    let ImageItem::Object(object) = item else { return item.find_children(gc) };
    if !object.datatype().is_foreign() {
        return item.find_children(gc);
    }
    // Only a trial save shows whether it is serializable, and which Julia objects it refers to.
    let trial = Saver::default().add(gc, &OutsideImages, &[Some(object)], None);
    let children = trial.map_err(|error| format!("a foreign object: {error:#}"))?.externals;
    Ok(children.into_iter().filter(|child| !child.in_image()).map(ImageItem::Object).collect())
}

/// Traverses the objects that the writer would save along with some roots.
#[derive(Default)]
pub struct ReachabilityScan {
    seen: FxHashSet<ImageItem>,
    parents: ReverseGraph<ImageItem>,
    root_causes: FxHashMap<ImageItem, String>,
}

impl ReachabilityScan {
    /// Traverses from `start`, and returns the code instances that no earlier call has reached.
    pub fn visit(&mut self, gc: &GcDisableGuard, start: Value) -> Vec<CodeInstance> {
        let is_new = !start.in_image() && self.seen.insert(ImageItem::Object(start));
        let (mut worklist, mut instances) =
            (Vec::from_iter(is_new.then_some(ImageItem::Object(start))), Vec::new());
        while let Some(parent) = worklist.pop() {
            if let ImageItem::Object(object) = parent {
                instances.extend(CodeInstance::of(object));
            }
            match find_children(gc, parent) {
                Ok(items) => {
                    items.iter().for_each(|&item| self.parents.add(parent, item));
                    worklist.extend(items.into_iter().filter(|&item| self.seen.insert(item)));
                }
                Err(description) => _ = self.root_causes.insert(parent, description),
            }
        }
        instances
    }

    pub fn finish(self) -> UnserializableSet {
        UnserializableSet {
            dependents: self.parents.find_dependents(self.root_causes.keys().copied()),
            root_causes: self.root_causes,
        }
    }
}

/// The objects that are not serializable, or that refer to one that is not.
#[derive(Default)]
pub struct UnserializableSet {
    dependents: FxHashMap<ImageItem, Option<ImageItem>>,
    root_causes: FxHashMap<ImageItem, String>,
}

impl UnserializableSet {
    pub fn contains(&self, object: impl Into<Value>) -> bool {
        self.dependents.contains_key(&ImageItem::Object(object.into()))
    }

    /// The root cause and the path to it, if the set contains `object`.
    pub fn explain(&self, object: impl Into<Value>) -> Option<String> {
        let steps = graph::find_path(&self.dependents, ImageItem::Object(object.into()));
        let description = self.root_causes.get(steps.last()?)?;
        let mut names: Vec<_> = steps.iter().map(|step| step.name()).collect();
        names.dedup();
        Some(format!("it refers to {description} ({})", names.join(" → ")))
    }
}
