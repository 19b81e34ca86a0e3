//! Distinguishes the methods that existed when an image was written from those defined since.
//!
//! Saving verifies every lookup, so loading skips those that no newer method can affect.

use crate::host::compiler;
use crate::host::compiler::{CodeInstance, Edge, Method, MethodTable};
use crate::host::{GcDisableGuard, Module};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

/// The addresses of the packages whose record the library has verified.
static VERIFIED_PACKAGES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

pub fn mark_verified(package: Module) {
    VERIFIED_PACKAGES.lock().push(package.value().address());
}

/// Whether `instance` is non-native and from a package image that only Julia's loader has verified.
pub fn is_unverified(gc: &GcDisableGuard, instance: CodeInstance) -> bool {
    let is_verified = |package: Module| VERIFIED_PACKAGES.lock().contains(&package.value().address());
    instance.is_non_native(gc.julia) && !compiler::find_package_image(gc, instance).is_none_or(is_verified)
}

pub struct PrecompileBaseline<'a> {
    gc: &'a GcDisableGuard,
    /// The image's package and those loaded when it was written. `None` if it is now part of a system image.
    packages: Option<FxHashSet<Module>>,
    interference_cache: FxHashMap<Method, bool>,
    unchanged: FxHashMap<MethodTable, bool>,
}

impl<'a> PrecompileBaseline<'a> {
    pub fn of(gc: &'a GcDisableGuard, top: Module, dependencies: &[Module]) -> Self {
        let packages = compiler::find_package_image(gc, top.value())
            .map(|_| dependencies.iter().copied().chain([top]).collect());
        Self { gc, packages, interference_cache: FxHashMap::default(), unchanged: FxHashMap::default() }
    }

    pub fn contains(&self, method: Method) -> bool {
        self.packages.as_ref().is_some_and(|packages| {
            method.primary_world() <= compiler::get_require_world(self.gc)
                || compiler::find_package_image(self.gc, method)
                    .is_some_and(|package| packages.contains(&package))
        })
    }

    /// Whether an overlay table has gained no method.
    pub fn is_unchanged(&mut self, table: MethodTable) -> bool {
        if let Some(&known) = self.unchanged.get(&table) {
            return known;
        }
        let answer = table.methods(self.gc).into_iter().all(|method| self.contains(method));
        *self.unchanged.entry(table).or_insert(answer)
    }

    /// Whether `method` and all of its interferences are in the baseline, and neither replaced nor deleted.
    fn has_no_new_interferences(&mut self, method: Method) -> bool {
        if let Some(&known) = self.interference_cache.get(&method) {
            return known;
        }
        let is_as_before = |each: Method| each.is_latest_which() && self.contains(each);
        let answer = is_as_before(method) && method.interferences(self.gc).into_iter().all(is_as_before);
        *self.interference_cache.entry(method).or_insert(answer)
    }

    /// Whether the lookup of `edge` in the global table has its saved result, provided that was not ambiguous.
    pub fn can_skip_revalidation(&mut self, edge: &Edge) -> bool {
        !matches!(edge, Edge::Call { covered: false, .. })
            && edge.targets().iter().all(|target| self.has_no_new_interferences(target.method))
    }
}
