//! Decodes the `edges` of a code instance, and registers the corresponding backedges.

use super::object::nothing;
use super::{Binding, CodeInstance, Method, MethodInstance, MethodTable};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Value, layout};
use anyhow::Result;

/// The callee of an edge: a method, and its method instance and code instance if inference recorded them.
#[derive(Clone, Copy)]
pub struct Target {
    pub method: Method,
    pub method_instance: Option<MethodInstance>,
    pub instance: Option<CodeInstance>,
}

impl Target {
    fn of(value: Value) -> Option<Self> {
        let instance = CodeInstance::of(value);
        let method_instance =
            instance.map(CodeInstance::method_instance).or_else(|| MethodInstance::of(value));
        let method = method_instance.map_or_else(|| Method::of(value), MethodInstance::method)?;
        Some(Self { method, method_instance, instance })
    }
}

pub enum Edge {
    /// A call whose signature is the `specTypes` of its single target.
    Direct(MethodInstance, Target),
    /// A call that matches exactly `targets`. `covered` is Julia's `fully_covers`.
    Call { signature: Value, targets: Vec<Target>, covered: bool },
    /// An `invoke`, or code that was inlined.
    Invoke { signature: Value, target: Target },
    /// No method may be added for this signature, in any table. Julia emits this before each call that is not
    /// `covered`, and a compiler or a generated function can emit it alone.
    Missing { signature: Value },
    /// A binding that inference read, and that need not be in the method's source.
    Global(Binding),
}

fn as_type(value: Value) -> Option<Value> {
    let kinds = [jl_datatype_type().value(), jl_unionall_type(), jl_uniontype_type()];
    (kinds.contains(&value.datatype().value()) || value == jl_bottom_type()).then_some(value)
}

impl Edge {
    /// Reads the edge that starts with `head`.
    fn parse(
        gc: &GcDisableGuard,
        head: Value,
        rest: &mut impl Iterator<Item = Option<Value>>,
    ) -> Option<Self> {
        if let Some(target) = Target::of(head) {
            return Some(Self::Direct(target.method_instance?, target));
        }
        if let Some(binding) = Binding::of(head) {
            return Some(Self::Global(binding));
        }
        let second = rest.next()??;
        if head.datatype() == gc.int64_type() {
            // SAFETY: it is a boxed `Int64`.
            let count: i64 = unsafe { head.read(0) };
            let targets =
                (0..count.unsigned_abs()).map(|_| Target::of(rest.next()??)).collect::<Option<_>>()?;
            return Some(Self::Call { signature: as_type(second)?, targets, covered: count > 0 });
        }
        let signature = as_type(head)?;
        Some(match MethodTable::of(second) {
            Some(_) => Self::Missing { signature },
            None => Self::Invoke { signature, target: Target::of(second)? },
        })
    }

    /// The signature that is looked up. `None` for a global.
    pub fn signature(&self) -> Option<Value> {
        match *self {
            Self::Direct(callee, _) => Some(callee.signature()),
            Self::Call { signature, .. } | Self::Invoke { signature, .. } | Self::Missing { signature } => {
                Some(signature)
            }
            Self::Global(_) => None,
        }
    }

    /// The signatures of the `Missing` edges for which no `Call` edge lists the expected matches.
    pub fn find_standalone_missing(edges: &[Self]) -> impl Iterator<Item = Value> {
        let missing = edges.iter().filter(|edge| matches!(edge, Self::Missing { .. }));
        missing.filter_map(Self::signature).filter(|&missing| {
            !edges.iter().any(
                |edge| matches!(*edge, Self::Call { signature, covered: false, .. } if signature == missing),
            )
        })
    }

    pub fn has_target(&self, method: Method) -> bool {
        self.targets().iter().any(|target| target.method == method)
    }

    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Direct(_, target) | Self::Invoke { target, .. } => std::slice::from_ref(target),
            Self::Call { targets, .. } => targets,
            Self::Missing { .. } | Self::Global(_) => &[],
        }
    }
}

impl CodeInstance {
    fn edge_items(self, _gc: &GcDisableGuard) -> impl Iterator<Item = Option<Value>> {
        let list = field!(self, "edges").get();
        (0..).map_while(move |index| list?.svec_items()?.get(index).copied())
    }

    /// `None` if `edges` is malformed, as it can be in a code instance that inference did not create.
    pub fn edges(self, gc: &GcDisableGuard) -> Option<Vec<Edge>> {
        let mut items = self.edge_items(gc);
        let mut edges = Vec::new();
        while let Some(head) = items.next() {
            edges.push(Edge::parse(gc, head?, &mut items)?);
        }
        Some(edges)
    }

    /// The code instances among the edges.
    pub fn callees(self, gc: &GcDisableGuard) -> impl Iterator<Item = Self> {
        self.edge_items(gc).flatten().filter_map(Self::of)
    }

    /// The bindings among the edges.
    pub fn edge_bindings(self, gc: &GcDisableGuard) -> impl Iterator<Item = Binding> {
        self.edge_items(gc).flatten().filter_map(Binding::of)
    }

    /// Appends an inlining edge for each of `callees`. Compressed code refers to the existing edges by index.
    pub fn add_callees(self, gc: &GcDisableGuard, callees: &[Self]) -> Result<()> {
        let mut items = Vec::from_iter(self.edge_items(gc));
        let edges = callees.iter().filter_map(|callee| Some([callee.method()?.signature(), callee.0]));
        items.extend(edges.flatten().map(Some));
        let length = items.len();
        // SAFETY: no frame has a destructor. The new vector has `length` elements, and needs no write barrier.
        let list = unsafe {
            let list = gc.catch(|| ijl_alloc_svec(length))?;
            list.as_ptr::<Option<Value>>().byte_add(layout::SVEC_ITEMS).copy_from(items.as_ptr(), length);
            list
        };
        field!(self, "edges").set(gc, Some(list));
        Ok(())
    }

    /// Registers a backedge for each of `edges`, as `Compiler.store_backedges` does.
    pub fn add_backedges(self, gc: &GcDisableGuard, method: Method, edges: &[Edge]) -> Result<()> {
        let add = |edge: &Edge| {
            let invoked = if let Edge::Invoke { signature, .. } = edge { *signature } else { nothing() };
            // SAFETY: the objects are live, and the caller below catches exceptions.
            unsafe {
                match *edge {
                    Edge::Missing { signature } => ijl_method_table_add_backedge(signature, self),
                    Edge::Global(binding) => _ = jl_maybe_add_binding_backedge(binding, self.0, method),
                    _ => {}
                }
                for callee in edge.targets().iter().filter_map(|target| target.method_instance) {
                    ijl_method_instance_add_backedge(callee, invoked, self);
                }
            }
        };
        // SAFETY: no frame owns anything.
        unsafe { gc.catch(|| edges.iter().for_each(add)) }
    }

    /// Adds a backedge from its own method instance, through which an uncached code instance can be found.
    pub fn add_self_backedge(self, gc: &GcDisableGuard) -> Result<()> {
        let method_instance = self.method_instance();
        // SAFETY: both are live, and no frame has a destructor.
        unsafe { gc.catch(|| ijl_method_instance_add_backedge(method_instance, nothing(), self)) }
    }
}
