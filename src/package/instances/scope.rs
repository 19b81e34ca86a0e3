//! Which objects belong to the image that is being written, and which to the images that it depends on.

use super::plan::RESTORED;
use crate::graph::{AddressIndexMap, Scope};
use crate::host::{Datatype, GcDisableGuard, Module, Value, Vector};
use crate::package::image::Image;
use once_cell::unsync::OnceCell;
use rustc_hash::FxHashSet;

pub struct ImageScope<'a> {
    pub gc: &'a GcDisableGuard,
    pub image: &'a Image,
    restored: OnceCell<Restored>,
}

/// The foreign objects that other images have restored, with one index space for all images.
#[derive(Default)]
struct Restored {
    indices: AddressIndexMap,
    /// Each image, with the index of its first node.
    images: Vec<(Module, usize)>,
}

impl<'a> ImageScope<'a> {
    pub fn new(gc: &'a GcDisableGuard, image: &'a Image) -> Self {
        Self { gc, image, restored: OnceCell::new() }
    }

    pub fn is_package(&self) -> bool {
        matches!(self.image, Image::Package(_))
    }

    /// The foreign objects that `worklist` contains or reaches through Julia data objects. Skips and extends `seen`.
    pub fn find_instances(&self, mut worklist: Vec<Value>, seen: &mut FxHashSet<Value>) -> Vec<Value> {
        let mut instances = Vec::new();
        while let Some(object) = worklist.pop() {
            if (self.is_package() && object.in_image()) || !seen.insert(object) {
                continue;
            }
            if object.datatype().is_foreign() {
                instances.push(object);
            } else if object.is_data(self.gc) {
                object.for_each_reference(self.gc, |_, child| worklist.push(child));
            }
        }
        instances
    }

    /// The root module and the node index of `object`, if a dependency has restored it.
    pub fn find_in_dependency(&self, object: Value) -> Option<(Module, usize)> {
        let Restored { indices, images } = self.restored.get_or_init(|| self.index_restored());
        let index = indices.find(object.address())?;
        let (module, first) = images[images.partition_point(|&(_, first)| first <= index) - 1];
        Some((module, index - first))
    }

    fn index_restored(&self) -> Restored {
        let (mut restored, mut first) = (Restored::default(), 0);
        for (module, nodes) in RESTORED.lock().iter().filter(|_| self.is_package()) {
            let nodes = Vector::try_from_value(nodes.get()).expect("the node table is a vector");
            for node in 0..nodes.get_length(self.gc) {
                if let Some(object) = nodes.get(self.gc, node).filter(|object| object.datatype().is_foreign())
                {
                    let slot = restored.indices.reserve_slot(object.address());
                    restored.indices.set(slot, first + node);
                }
            }
            restored.images.push((Module::from_value(module.get()).expect("it is a module"), first));
            first += nodes.get_length(self.gc);
        }
        restored
    }
}

impl Scope for ImageScope<'_> {
    fn is_external(&self, object: Value) -> bool {
        self.is_package() && (object.in_image() || self.find_in_dependency(object).is_some())
    }

    fn saves_named_objects(&self, datatype: Datatype) -> bool {
        self.image.defines(datatype)
    }
}
