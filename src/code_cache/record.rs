//! The record of code instances and method tables in an image, and its encoding.

use crate::host::compiler::{CodeInstance, MethodTable, create_vector};
use crate::host::{GcDisableGuard, Module, Value, Vector};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// Why a code instance is in the record. The order of the variants is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It is in its method instance's cache.
    Cached,
    /// It was passed to `retain`.
    Retained,
    /// It is an uncached dependency of another code instance.
    Callee,
    /// It is a callee in an image that has no record, which Julia has verified against the global table only.
    External,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct InstanceEntry {
    pub role: Role,
    pub ambiguous_count: u32,
}

#[derive(Default)]
pub struct CodeRecord {
    pub instances: Vec<(CodeInstance, InstanceEntry)>,
    /// The values to restore to `inferred`.
    pub payloads: Vec<(CodeInstance, Value)>,
    /// Each owner with its [`TableView`](super::tables::TableView), encoded as a table.
    pub views: Vec<(Value, MethodTable)>,
    /// If an owner's view is unknown, all overlay tables at the time of saving.
    pub tables: Vec<MethodTable>,
    /// The packages that were loaded at the time of saving.
    pub dependencies: Vec<Module>,
}

impl CodeRecord {
    pub fn is_empty(&self) -> bool {
        self.instances.is_empty() && self.views.is_empty() && self.tables.is_empty()
    }

    /// Splits the record into plain data and Julia objects.
    pub fn encode(&self, gc: &GcDisableGuard) -> Result<(Vec<InstanceEntry>, Vec<Value>)> {
        let lists: [Vec<Value>; 5] = [
            self.instances.iter().map(|&(instance, _)| instance.into()).collect(),
            self.payloads.iter().flat_map(|&(instance, payload)| [instance.into(), payload]).collect(),
            self.views.iter().flat_map(|&(owner, table)| [owner, table.into()]).collect(),
            self.tables.iter().map(|&table| table.into()).collect(),
            self.dependencies.iter().map(|package| package.value()).collect(),
        ];
        let objects = lists.into_iter().map(|list| create_vector(gc, list)).collect::<Result<_>>()?;
        Ok((self.instances.iter().map(|&(_, entry)| entry).collect(), objects))
    }

    pub fn decode(gc: &GcDisableGuard, entries: Vec<InstanceEntry>, objects: &[Value]) -> Result<Self> {
        let &[instances, payloads, views, tables, dependencies] = objects else {
            bail!("corrupt code record: expected 5 lists, found {}", objects.len())
        };
        let instances = decode_list(gc, instances, |[instance]| CodeInstance::of(instance))?;
        Ok(Self {
            instances: instances.into_iter().zip(entries).collect(),
            payloads: decode_list(gc, payloads, |[instance, data]| {
                Some((CodeInstance::of(instance)?, data))
            })?,
            views: decode_list(gc, views, |[owner, table]| Some((owner, MethodTable::of(table)?)))?,
            tables: decode_list(gc, tables, |[table]| MethodTable::of(table))?,
            dependencies: decode_list(gc, dependencies, |[package]| Module::from_value(package))?,
        })
    }
}

/// Applies `f` to each chunk of `N` elements of the `Vector{Any}` `list`.
fn decode_list<T, const N: usize>(
    gc: &GcDisableGuard,
    list: Value,
    f: impl Fn([Value; N]) -> Option<T>,
) -> Result<Vec<T>> {
    let elements = Vector::try_from_value(list)?.to_vec(gc);
    let format_error = |index| format!("corrupt code record: list entry {index} has the wrong type");
    let chunks = elements.as_chunks().0.iter().enumerate();
    chunks.map(|(index, &chunk)| f(chunk).with_context(|| format_error(index))).collect()
}
