//! The data that a compiler stores with a code instance, and the world ranges in that data.

use super::{CodeInstance, WorldRange};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Value, layout};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;

/// A `min_world` followed by a `max_world`, in a `CodeInfo` or a `Compiler.WorldRange`.
#[derive(Clone, Copy)]
pub struct StoredRange {
    pub object: Value,
    address: *mut [usize; 2],
}

impl StoredRange {
    pub fn get(self) -> WorldRange {
        // SAFETY: `address` points to two words of `object`.
        let [min_world, max_world] = unsafe { self.address.read() };
        WorldRange { min_world, max_world }
    }

    pub fn set(self, range: WorldRange) {
        // SAFETY: as in `get`. The words are not references, so there is no write barrier.
        unsafe { self.address.write([range.min_world, range.max_world]) }
    }

    /// Whether `object` is the `CodeInfo` of `instance` itself.
    pub fn is_code_of(self, gc: &GcDisableGuard, instance: CodeInstance) -> bool {
        is_core_type(gc, self.object.datatype(), &["CodeInfo"])
            && (instance.inferred() == Some(self.object)
                || field!(self.object, "parent").get() == Some(instance.method_instance().0))
    }
}

fn is_core_type(gc: &GcDisableGuard, datatype: Datatype, names: &[&str]) -> bool {
    datatype.module() == gc.core_module() && names.contains(&datatype.name().as_str())
}

/// The offsets of the `WorldRange`s that a value of `datatype` contains inline.
fn find_range_offsets(gc: &GcDisableGuard, datatype: Datatype) -> Result<Vec<usize>> {
    if datatype.name() == "WorldRange" && datatype.module().name() == "Compiler" {
        return Ok(vec![0]);
    }
    // SAFETY: `datatype` is live, and no frame has a destructor.
    let field_types = unsafe { gc.catch(|| jl_get_fieldtypes(datatype)) }?;
    let mut offsets = Vec::new();
    for (position, &field_type) in (0..).zip(field_types.svec_items().unwrap_or_default()) {
        let Some(field_type) = as_inline_type(field_type) else { continue };
        let Some(start) = datatype.find_field_offset(position) else { continue };
        offsets.extend(find_range_offsets(gc, field_type)?.into_iter().map(|offset| start + offset));
    }
    Ok(offsets)
}

fn as_inline_type(value: Option<Value>) -> Option<Datatype> {
    Datatype::from_value(value?).filter(|datatype| datatype.is_inline())
}

/// Where an object stores world ranges.
enum RangeLayout {
    Fields(Vec<usize>),
    /// A `Memory`, with the offsets in each element.
    Elements(Vec<usize>),
    Array,
}

/// Traverses data, and caches what it computes for each type.
#[derive(Default)]
pub struct DataScanner {
    is_traversed: FxHashMap<Datatype, bool>,
    layouts: FxHashMap<Datatype, RangeLayout>,
}

impl DataScanner {
    /// The objects reachable from `roots` through objects that satisfy `include`. Also on 1.10.
    ///
    /// Of `Core`'s types, only containers are traversed: not modules, types, methods, statements or constants.
    pub fn find_reachable(
        &mut self,
        gc: &GcDisableGuard,
        roots: impl Iterator<Item = Value>,
        include: impl Fn(Value) -> bool,
    ) -> Vec<Value> {
        const CONTAINERS: &[&str] =
            &["Array", "GenericMemory", "SimpleVector", "Tuple", "NamedTuple", "Pair", "Box"];
        let mut seen = FxHashSet::default();
        let mut is_new = |object: &Value| {
            object.datatype() != gc.string_type() && include(*object) && seen.insert(*object)
        };
        let (mut objects, mut index) = (roots.filter(&mut is_new).collect::<Vec<_>>(), 0);
        while let Some(&object) = objects.get(index) {
            let datatype = object.datatype();
            let is_traversed =
                || datatype.module() != gc.core_module() || is_core_type(gc, datatype, CONTAINERS);
            if *self.is_traversed.entry(datatype).or_insert_with(is_traversed) {
                object.for_each_reference(gc, |_, child| objects.extend(Some(child).filter(&mut is_new)));
            }
            index += 1;
        }
        objects
    }

    /// The ranges in `inferred` and `analysis_results`, through objects that satisfy `include`.
    ///
    /// It omits the default range, which has all worlds and so is the same in every process, except in
    /// `inferred` itself.
    pub fn find_ranges(
        &mut self,
        gc: &GcDisableGuard,
        instance: CodeInstance,
        include: impl Fn(Value) -> bool,
    ) -> Result<Vec<StoredRange>> {
        let roots = instance.inferred().into_iter().chain(field!(instance, "analysis_results").get());
        let mut ranges = Vec::new();
        for object in self.find_reachable(gc, roots, include) {
            ranges.extend(self.find_inline_ranges(gc, object)?);
        }
        let all_worlds = WorldRange { min_world: 1, max_world: WorldRange::OPEN };
        ranges.retain(|range| !range.get().covers(all_worlds) || instance.inferred() == Some(range.object));
        Ok(ranges)
    }

    fn find_inline_ranges(&mut self, gc: &GcDisableGuard, object: Value) -> Result<Vec<StoredRange>> {
        let datatype = object.datatype();
        let range_layout = match self.layouts.entry(datatype) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Self::compute_layout(gc, object)?),
        };
        let (start, count, offsets) = match &*range_layout {
            RangeLayout::Fields(offsets) => (object.as_ptr::<u8>(), 1, offsets),
            // SAFETY: a `Memory` has a length, then the address of its elements.
            RangeLayout::Elements(offsets) => unsafe {
                (object.read(layout::MEMORY_ITEMS), object.read(0), offsets)
            },
            RangeLayout::Array => {
                // SAFETY: an array refers to its `Memory`.
                return self.find_inline_ranges(gc, unsafe { object.read(layout::ARRAY_MEMORY) });
            }
        };
        // The layout of a `Memory` type has the size of one element.
        let stride = datatype.layout_field::<u32>(layout::LAYOUT_SIZE) as usize;
        let offsets =
            offsets.iter().flat_map(|offset| (0..count).map(move |index: usize| index * stride + offset));
        Ok(offsets.map(|offset| StoredRange { object, address: start.wrapping_add(offset).cast() }).collect())
    }

    fn compute_layout(gc: &GcDisableGuard, object: Value) -> Result<RangeLayout> {
        let datatype = object.datatype();
        let is_type = |names: &[&str]| is_core_type(gc, datatype, names);
        Ok(if is_type(&["CodeInfo"]) {
            RangeLayout::Fields(vec![field!(object, "min_world").address::<u8>() as usize - object.address()])
        } else if is_type(&["Array"]) {
            RangeLayout::Array
        } else if is_type(&["GenericMemory"]) {
            let parameters = field!(datatype.value(), "parameters").value();
            let element_type = match parameters.svec_items() {
                // An atomic element can start with a lock.
                Some(&[kind, element_type, _]) if kind == Some(gc.symbol("not_atomic")?) => element_type,
                _ => None,
            };
            let offsets = as_inline_type(element_type).map(|datatype| find_range_offsets(gc, datatype));
            RangeLayout::Elements(offsets.transpose()?.unwrap_or_default())
        } else if datatype.module() != gc.core_module() || is_type(&["Tuple", "NamedTuple", "Pair"]) {
            RangeLayout::Fields(find_range_offsets(gc, datatype)?)
        } else {
            RangeLayout::Fields(Vec::new())
        })
    }
}
