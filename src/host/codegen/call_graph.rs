//! Collects the transitive inference edges of emitted code: the facts whose change makes Julia invalidate it.

use crate::host::Reflect;
use crate::host::compiler::{CodeInstance, Edge, Method, MethodInstance, MethodTable};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{Datatype, Module, Value, Vector};
use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

/// The edges of a method instance and of all its callees. Each list can have duplicates.
#[derive(Default)]
pub struct CallGraph {
    /// The method instances that were inferred, inlined or evaluated at compile time.
    pub method_instances: Vec<Value>,
    /// The signatures whose set of matching methods the code relies on.
    pub call_signatures: Vec<Value>,
    /// The signatures of `invoke` calls.
    pub invoke_signatures: Vec<Value>,
    /// The module and name of globals that no method's source names. Julia 1.10 records none.
    pub globals: Vec<(Module, Value)>,
}

impl CallGraph {
    /// `code_instance` is the inference result of the emitted method instance.
    pub(super) fn collect(reflect: &Reflect, code_instance: Value) -> Result<Self> {
        let (mut graph, root) = (Self::default(), reflect.field(code_instance, "def")?);
        graph.call_signatures.push(reflect.field(root, "specTypes")?);
        match reflect.gc.capabilities.has_code_owners {
            false => graph.add_inverted_backedges(reflect, root)?,
            true => graph.add_forward_edges(reflect, code_instance)?,
        }
        Ok(graph)
    }

    fn add_forward_edges(&mut self, reflect: &Reflect, root: Value) -> Result<()> {
        let (gc, root) = (&reflect.gc, CodeInstance::of(root).context("expected a CodeInstance")?);
        let (mut worklist, mut visited) = (vec![root], FxHashSet::from_iter([root]));
        while let Some(caller) = worklist.pop() {
            self.method_instances.push(caller.method_instance().into());
            for edge in caller.edges(gc).context("a callee's CodeInstance has malformed edges")? {
                match edge {
                    Edge::Direct(callee, _) => {
                        self.call_signatures.push(reflect.field(callee.into(), "specTypes")?);
                    }
                    Edge::Call { signature, .. } | Edge::Missing { signature, .. } => {
                        self.call_signatures.push(signature);
                    }
                    Edge::Invoke { signature, .. } => self.invoke_signatures.push(signature),
                    Edge::Global(binding) => {
                        self.globals.push((binding.module(gc), reflect.field(binding.name(), "name")?))
                    }
                }
                for target in edge.targets() {
                    self.method_instances.extend(target.method_instance.map(Value::from));
                    worklist.extend(target.instance.filter(|&callee| visited.insert(callee)));
                }
            }
        }
        Ok(())
    }

    /// Julia 1.10 stores backedges only, so this inverts all of them, as its package image writer does.
    fn add_inverted_backedges(&mut self, reflect: &Reflect, root: Value) -> Result<()> {
        let root_module = reflect.field(reflect.field(root, "def")?, "module")?;
        let tables = find_method_tables(reflect, Module::try_from_value(root_module)?)?;
        let backedges = collect_backedges(reflect, tables)?;
        let mut last_index = FxHashMap::default();
        let previous_index: Vec<_> =
            backedges.iter().enumerate().map(|(index, edge)| last_index.insert(edge.caller, index)).collect();
        let (mut worklist, mut visited) = (vec![root], FxHashSet::from_iter([root]));
        while let Some(caller) = worklist.pop() {
            self.method_instances.push(caller);
            for index in std::iter::successors(last_index.get(&caller).copied(), |&it| previous_index[it]) {
                let Backedge { callee, signature, .. } = backedges[index];
                match (callee, signature) {
                    (Some(callee), None) => self.call_signatures.push(reflect.field(callee, "specTypes")?),
                    (Some(_), Some(_)) => self.invoke_signatures.extend(signature),
                    (None, _) => self.call_signatures.extend(signature),
                }
                worklist.extend(callee.filter(|&callee| visited.insert(callee)));
            }
        }
        Ok(())
    }
}

struct Backedge {
    caller: Value,
    /// `None` for the backedge of a method table.
    callee: Option<Value>,
    /// The signature of an `invoke`, or of a call that the table's methods do not cover.
    signature: Option<Value>,
}

/// The method tables of the types in every module that constants lead to.
fn find_method_tables(reflect: &Reflect, root_module: Module) -> Result<FxHashSet<Value>> {
    let gc = &reflect.gc;
    let mut worklist = gc.loaded_modules()?;
    worklist.extend([reflect.gc.core_module(), gc.base_module(), gc.main_module()]);
    worklist.extend(root_module.get_module_path());
    let (mut visited, mut tables) = (FxHashSet::default(), FxHashSet::default());
    while let Some(module) = worklist.pop() {
        if visited.insert(module) {
            for name in reflect.names(module)? {
                let Some(value) = reflect.constant(module, name)? else { continue };
                worklist.extend(Module::from_value(value));
                let unwrap_unionall = std::iter::successors(Some(value), |&it| {
                    (it.datatype().value() == jl_unionall_type()).then(|| field!(it, "body").value())
                })
                .last();
                let types = unwrap_unionall.into_iter().chain([value.datatype().value()]);
                tables.extend(
                    types.filter_map(|datatype| {
                        field!(Datatype::from_value(datatype)?.typename(), "mt").get()
                    }),
                );
            }
        }
    }
    Ok(tables)
}

/// The backedges of `tables`, and of every method instance in them.
fn collect_backedges(reflect: &Reflect, tables: FxHashSet<Value>) -> Result<Vec<Backedge>> {
    let gc = &reflect.gc;
    let (mut worklist, mut backedges) = (Vec::from_iter(tables), Vec::new());
    while let Some(node) = worklist.pop() {
        let callee = MethodInstance::of(node).map(Value::from);
        if (callee.is_some() || MethodTable::of(node).is_some())
            && let Some(list) = field!(node, "backedges").get()
        {
            // A signature, if there is one, precedes its caller.
            let mut signature = None;
            for item in Vector::try_from_value(list)?.to_vec(gc) {
                if MethodInstance::of(item).is_some() {
                    backedges.push(Backedge { caller: item, callee, signature: signature.take() });
                } else {
                    signature = Some(item);
                }
            }
        }
        if node.datatype() == gc.svec_type() || node.datatype() == gc.any_vector_type() {
            worklist.extend(reflect.items(node)?);
        } else if MethodTable::of(node).is_some() {
            worklist.extend(field!(node, "defs").get());
        } else if Method::of(node).is_some() {
            worklist.extend(field!(node, "specializations").get());
        } else if node.datatype().value() == jl_typemap_entry_type() {
            worklist.extend([field!(node, "next").get(), field!(node, "func").get()].into_iter().flatten());
        } else if node.datatype().value() == jl_typemap_level_type() {
            node.for_each_reference(gc, |_, child| worklist.push(child));
        }
    }
    Ok(backedges)
}
