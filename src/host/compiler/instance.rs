//! Code instances and method instances.

use super::object::{get_base_global, nothing, objects};
use super::references::elements;
use super::{Identity, Method, flags, get_world_counter};
use crate::host::field;
use crate::host::object::field::get_symbol;
use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Julia, Value, Vector};
use anyhow::{Context, Result};

objects! {
    /// A `Core.CodeInstance`.
    pub struct CodeInstance = jl_code_instance_type;
    /// A `Core.MethodInstance`.
    pub struct MethodInstance = jl_method_instance_type;
}

/// An inclusive range of worlds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorldRange {
    pub min_world: usize,
    pub max_world: usize,
}

impl WorldRange {
    /// The `max_world` of code that has not been invalidated.
    pub const OPEN: usize = usize::MAX;
    pub const EMPTY: Self = Self { min_world: 1, max_world: 0 };

    pub fn new(min_world: usize, max_world: usize) -> Self {
        Self { min_world, max_world }
    }

    pub fn covers(self, other: Self) -> bool {
        self.min_world <= other.min_world && other.max_world <= self.max_world
    }
}

impl std::fmt::Display for WorldRange {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.max_world {
            Self::OPEN => write!(f, "{}:∞", self.min_world),
            max_world => write!(f, "{}:{max_world}", self.min_world),
        }
    }
}

/// Also on 1.10.
impl CodeInstance {
    pub fn method_instance(self) -> MethodInstance {
        let def = field!(self, "def").value();
        // Otherwise it is an `ABIOverride`.
        MethodInstance::of(def).unwrap_or_else(|| MethodInstance(field!(def, "def").value()))
    }

    /// `None` for top-level code.
    pub fn method(self) -> Option<Method> {
        self.method_instance().method()
    }

    pub fn world_range(self) -> WorldRange {
        WorldRange {
            min_world: field!(self, "min_world").word(),
            max_world: field!(self, "max_world").word(),
        }
    }

    /// Sets `min_world` and `max_world` to `range`. Does not invalidate backedges.
    pub fn set_world_range(self, range: WorldRange) {
        field!(self, "min_world").set_word(range.min_world);
        field!(self, "max_world").set_word(range.max_world);
    }

    /// Whether `max_world` is `typemax(UInt)`.
    pub fn is_valid(self) -> bool {
        self.world_range().max_world == WorldRange::OPEN
    }

    pub fn inferred(self) -> Option<Value> {
        field!(self, "inferred").get()
    }

    fn next(self) -> Option<Self> {
        field!(self, "next").get().map(Self)
    }

    /// Whether it is in its method instance's cache.
    pub fn is_cached(self) -> bool {
        self.method_instance().cache().any(|cached| cached == self)
    }

    /// Whether it belongs to a compiler other than Julia's own.
    pub fn is_non_native(self, julia: Julia) -> bool {
        if !julia.capabilities.has_code_owners {
            return !self.is_cached();
        }
        // Julia caches the result of a generator under the owner `:uninferred`.
        !self.is_native() && self.owner() != get_symbol("uninferred")
    }
}

impl CodeInstance {
    pub fn owner(self) -> Value {
        field!(self, "owner").value()
    }

    pub fn is_native(self) -> bool {
        self.owner() == nothing()
    }

    /// Whether it has been loaded from an image, and not verified yet.
    pub fn awaits_revalidation(self) -> bool {
        self.world_range().max_world == flags::WORLD_AGE_REVALIDATION_SENTINEL
    }

    pub fn set_inferred(self, gc: &GcDisableGuard, inferred: Value) {
        field!(self, "inferred").set(gc, Some(inferred))
    }

    pub(super) fn has_const_return(self) -> bool {
        // SAFETY: the variable holds a function's address.
        field!(self, "invoke").word() == unsafe { jl_fptr_const_return_addr().read() }
    }

    /// Adds it to its method instance's cache, which must not contain it.
    pub fn insert(self, gc: &GcDisableGuard) -> Result<()> {
        let method_instance = self.method_instance();
        // SAFETY: both are live, and no frame has a destructor.
        unsafe { gc.catch(|| CACHE_INSERT.entry()(method_instance, self)) }
    }

    /// Removes it from its method instance's cache. No other thread may be running Julia code.
    pub fn unlink(self, gc: &GcDisableGuard) {
        let (method_instance, next) = (self.method_instance(), self.next().map(Value::from));
        match method_instance.cache().find(|cached| cached.next() == Some(self)) {
            Some(previous) => field!(previous, "next").set(gc, next),
            None if self.is_cached() => field!(method_instance, "cache").set(gc, next),
            None => {}
        }
    }

    /// Sets `max_world`, and invalidates backedges transitively.
    pub fn invalidate(self, gc: &GcDisableGuard, max_world: usize) -> Result<()> {
        if !self.is_valid() {
            return Ok(());
        }
        // SAFETY: it is live, and no frame has a destructor.
        unsafe { gc.catch(|| jl_invalidate_code_instance(self, max_world)) }
    }

    /// Makes it valid in no world, if it is valid or awaits revalidation.
    pub fn discard(self, gc: &GcDisableGuard) -> Result<()> {
        if self.awaits_revalidation() {
            self.set_world_range(WorldRange::EMPTY);
        }
        self.invalidate(gc, WorldRange::EMPTY.max_world)
    }

    /// Changes `max_world` from `world` to `typemax(UInt)`, unless the world counter has advanced.
    pub fn promote_to_current(gc: &GcDisableGuard, instances: &[Self], world: usize) -> Result<()> {
        // SAFETY: the instances are live, and no frame has a destructor.
        unsafe { gc.catch(|| jl_promote_cis_to_current(instances.as_ptr(), instances.len(), world)) }
    }

    /// Whether coverage or allocation tracking is enabled. Saved code has no instrumentation.
    pub fn is_instrumentation_enabled(gc: &GcDisableGuard) -> Result<bool> {
        let mirror = Datatype::from_value(gc.base("JLOptions")?).context("Base.JLOptions is no type")?;
        let is_set = |name| {
            // SAFETY: `JLOptions` has the layout of the options, and both of these are bytes.
            unsafe { mirror.find_offset_of(name).is_some_and(|offset| jl_options().add(offset).read() != 0) }
        };
        Ok(is_set("code_coverage") || is_set("malloc_log"))
    }

    /// Whether coverage or allocation tracking applies to this code instance.
    pub fn needs_instrumentation(self, gc: &GcDisableGuard, method: Method) -> Result<bool> {
        let function = get_base_global(gc, "StaticData", "needs_instrumentation")?;
        let arguments = [self.0, self.method_instance().0, method.0, box_world_counter(gc)?];
        Ok(gc.call(function, &arguments)? == gc.true_value())
    }
}

fn box_world_counter(gc: &GcDisableGuard) -> Result<Value> {
    // SAFETY: no frame has a destructor.
    unsafe { gc.catch(|| ijl_box_uint64(get_world_counter(gc) as u64)) }
}

/// Also on 1.10.
impl MethodInstance {
    pub fn method(self) -> Option<Method> {
        Method::of(field!(self, "def").value())
    }

    pub fn signature(self) -> Value {
        field!(self, "specTypes").value()
    }

    /// The cached code instances of all owners and all worlds.
    pub fn cache(self) -> impl Iterator<Item = CodeInstance> {
        std::iter::successors(field!(self, "cache").get().map(CodeInstance), |instance| instance.next())
    }

    /// The method instances among the backedges.
    pub fn find_calling_method_instances(self, gc: &GcDisableGuard) -> Vec<Self> {
        if gc.capabilities.has_code_owners {
            return self.callers().map(CodeInstance::method_instance).collect();
        }
        // SAFETY: backedges are a `Vector{Any}`.
        let list = field!(self, "backedges").get().map(|list| unsafe { Vector::assume(list) });
        list.into_iter().flat_map(|list| list.to_vec(gc)).filter_map(Self::of).collect()
    }

    /// Whether `precompile` has requested it.
    pub fn is_precompiled(self, gc: &GcDisableGuard) -> bool {
        if gc.capabilities.has_code_owners {
            field!(self, "flags").byte() & flags::JL_MI_FLAGS_MASK_PRECOMPILED != 0
        } else {
            field!(self, "precompiled").byte() != 0
        }
    }
}

impl MethodInstance {
    /// The code instances among the backedges.
    pub fn callers(self) -> impl Iterator<Item = CodeInstance> {
        field!(self, "backedges").get().into_iter().flat_map(elements).filter_map(CodeInstance::of)
    }

    /// The valid, inferred code instance that is cached for `owner`.
    pub fn find_valid_instance(self, owner: Value) -> Option<CodeInstance> {
        self.cache().find(|instance| {
            instance.is_valid()
                && instance.inferred().is_some()
                && Identity(instance.owner()) == Identity(owner)
        })
    }

    /// Infers it again with `NativeInterpreter`, and returns the `min_world` of the result.
    pub fn infer_min_world(self, gc: &GcDisableGuard) -> Result<Option<usize>> {
        let call = |name, arguments: &[Value]| gc.call(get_base_global(gc, "Compiler", name)?, arguments);
        let interpreter = call("NativeInterpreter", &[box_world_counter(gc)?])?;
        let frame = call("typeinf_frame", &[interpreter, self.0, gc.false_value()])?;
        if frame == nothing() {
            return Ok(None);
        }
        let reflect = gc.reflect();
        Ok(Some(field!(reflect.field(reflect.field(frame, "world")?, "valid_worlds")?, "min_world").word()))
    }
}
