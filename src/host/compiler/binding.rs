//! Bindings and their partitions.

use super::object::objects;
use super::references::elements;
use super::{Identity, Method, WorldRange, flags};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value};
use anyhow::{Context, Result};

objects! {
    /// A `Core.Binding`.
    pub struct Binding = jl_binding_type;
    pub(super) struct GlobalRef = jl_globalref_type;
}

impl GlobalRef {
    pub fn binding(self, gc: &GcDisableGuard) -> Result<Binding> {
        if let Some(known) = field!(self, "binding").get() {
            return Ok(Binding(known));
        }
        let (module, name) = (field!(self, "mod").module(), field!(self, "name").value());
        // SAFETY: both are live, and no frame has a destructor.
        unsafe { gc.catch(|| jl_get_module_binding(module, name, 1)) }?
            .map(Binding)
            .context("Julia created no binding")
    }
}

/// What inference reads from a partition, as in `abstract_eval_partition_load`.
#[derive(Clone, Copy, PartialEq)]
enum PartitionValue {
    Constant(Identity),
    Variable { of_type: Identity },
}

/// A `Core.BindingPartition`.
#[derive(Clone, Copy)]
struct BindingPartition(Value);

impl BindingPartition {
    fn kind(self) -> u8 {
        field!(self.0, "kind").byte() & flags::PARTITION_MASK_KIND
    }

    fn restriction(self) -> Value {
        field!(self.0, "restriction").value()
    }

    fn min_world(self) -> usize {
        field!(self.0, "min_world").word()
    }

    fn value(self) -> PartitionValue {
        match self.kind() {
            flags::PARTITION_KIND_GLOBAL => {
                PartitionValue::Variable { of_type: Identity(self.restriction()) }
            }
            flags::PARTITION_KIND_CONST
            | flags::PARTITION_KIND_CONST_IMPORT
            | flags::PARTITION_KIND_IMPLICIT_CONST => PartitionValue::Constant(Identity(self.restriction())),
            _ => PartitionValue::Variable { of_type: Identity(jl_any_type().value()) },
        }
    }
}

impl Binding {
    pub(super) fn all_of(_gc: &GcDisableGuard, module: Module) -> Vec<Self> {
        // SAFETY: it reads a field.
        let table = unsafe { jl_module_get_bindings(module) };
        table.svec_items().unwrap_or_default().iter().flatten().copied().filter_map(Self::of).collect()
    }

    /// The latest value, if the binding is a constant that is not imported.
    pub(super) fn get_own_constant(self) -> Option<Value> {
        let latest = field!(self, "partitions").get().map(BindingPartition)?;
        (latest.kind() == flags::PARTITION_KIND_CONST).then(|| latest.restriction())
    }

    /// The `GlobalRef` of the binding.
    pub fn name(self) -> Value {
        field!(self, "globalref").value()
    }

    pub fn module(self, _gc: &GcDisableGuard) -> Module {
        field!(self.name(), "mod").module()
    }

    /// Follows imports in `world`. Returns the leaf partition's value, and the greatest `min_world` on the way.
    ///
    /// This creates missing partitions. Julia propagates a redefinition only to bindings that have one.
    fn resolve(self, gc: &GcDisableGuard, world: usize) -> Result<(PartitionValue, usize)> {
        let (mut binding, mut since) = (self, 0);
        loop {
            // SAFETY: the binding is live, and no frame has a destructor.
            let partition =
                BindingPartition(unsafe { gc.catch(|| jl_get_binding_partition(binding, world)) }?);
            since = since.max(partition.min_world());
            if !matches!(
                partition.kind(),
                flags::PARTITION_KIND_IMPLICIT_GLOBAL
                    | flags::PARTITION_KIND_EXPLICIT
                    | flags::PARTITION_KIND_IMPORTED
            ) {
                return Ok((partition.value(), since));
            }
            binding = Self(partition.restriction());
        }
    }

    /// The latest world up to `world` in which a partition of the binding or of its import chain starts.
    pub fn find_last_change(self, gc: &GcDisableGuard, world: usize) -> Result<usize> {
        Ok(self.resolve(gc, world)?.1)
    }

    /// `Base.binding_was_invalidated`, which does not follow imports.
    pub fn was_invalidated(self, gc: &GcDisableGuard) -> bool {
        let latest = field!(self, "partitions").get().map(BindingPartition);
        latest.is_some_and(|partition| partition.min_world() > super::get_require_world(gc))
    }

    /// The longest range that ends with `range` and has one value, extended no further once it covers `range`.
    pub fn find_stable_range(self, gc: &GcDisableGuard, range: WorldRange) -> Result<WorldRange> {
        let (value, mut min_world) = self.resolve(gc, range.max_world)?;
        while min_world > range.min_world {
            match self.resolve(gc, min_world - 1)? {
                (earlier, since) if earlier == value => min_world = since.min(min_world - 1),
                _ => break,
            }
        }
        Ok(WorldRange { min_world, max_world: range.max_world })
    }

    /// Registers a binding backedge to `method`, so that a redefinition invalidates its cached code instances.
    pub fn add_backedge(self, gc: &GcDisableGuard, method: Method) -> Result<()> {
        // SAFETY: both are live, and no frame has a destructor.
        unsafe { gc.catch(|| jl_maybe_add_binding_backedge(self, method.0, method)) }.map(drop)
    }

    /// The methods that Julia scans when the binding is redefined. Not all of them refer to it.
    pub fn find_backedge_methods(self, gc: &GcDisableGuard) -> Result<Vec<Method>> {
        let backedges = field!(self, "backedges").get().into_iter().flat_map(elements);
        let mut methods: Vec<_> = backedges.filter_map(Method::of).collect();
        if field!(self, "flags").byte() & flags::BINDING_FLAG_ANY_IMPLICIT_EDGES != 0 {
            let module = self.module(gc);
            // SAFETY: the module is live, and no frame has a destructor.
            for position in 1..=unsafe { gc.catch(|| jl_module_scanned_methods_length(module)) }? {
                // SAFETY: as above, and the list only grows.
                methods.push(unsafe { gc.catch(|| jl_module_scanned_methods_getindex(module, position)) }?);
            }
        }
        Ok(methods)
    }
}
