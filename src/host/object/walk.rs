//! Enumerates the references of an ordinary Julia object, and formats their access paths.

use crate::host::field;
use crate::host::layout;
use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Value};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

/// The element storage of an array.
struct Elements {
    start: *mut u8,
    count: usize,
    /// `None` if the elements are references.
    inline: Option<Datatype>,
}

impl Datatype {
    fn get_parameter(self, _gc: &GcDisableGuard, index: usize) -> Option<Value> {
        // SAFETY: every type has its parameters.
        let parameters: Value = unsafe { self.value().read(layout::DATATYPE_PARAMETERS) };
        *parameters.svec_items()?.get(index)?
    }

    pub(in crate::host) fn get_field_count(self) -> usize {
        self.layout_field::<u32>(layout::LAYOUT_FIELD_COUNT) as usize
    }

    /// Whether structs and arrays store a value of this type inline.
    pub(in crate::host) fn is_inline(self) -> bool {
        // SAFETY: it is a type.
        unsafe { ijl_stored_inline(self.value()) != 0 }
    }

    /// The distance between array elements of this type.
    fn stride(self) -> usize {
        let alignment = self.layout_field::<u16>(layout::LAYOUT_ALIGNMENT).max(1);
        (self.layout_field::<u32>(layout::LAYOUT_SIZE) as usize).next_multiple_of(alignment.into())
    }

    /// The offsets of a struct's references, those in inline fields too.
    pub(in crate::host) fn reference_offsets(self) -> impl Iterator<Item = usize> {
        let fields = self.get_field_count();
        let count =
            if fields == 0 { 0 } else { self.layout_field::<u32>(layout::LAYOUT_POINTER_COUNT) as usize };
        // The layout is followed by two numbers for each field, then one for each reference.
        let flags = usize::from(self.layout_field::<u16>(layout::LAYOUT_FLAGS));
        let width = 1 << ((flags & layout::LAYOUT_FOREIGN_BITS) >> 1);
        (0..count).map(move |index| {
            let at = layout::LAYOUT_MARK + width * (2 * fields + index);
            8 * match width {
                1 => self.layout_field::<u8>(at).into(),
                2 => self.layout_field::<u16>(at).into(),
                _ => self.layout_field::<u32>(at) as usize,
            }
        })
    }

    /// Whether no instance refers to a mutable object: it is a concrete type without references, or a string or symbol.
    pub fn is_leaf(self, gc: &GcDisableGuard) -> bool {
        (self.is_inline() && self.reference_offsets().next().is_none())
            || [gc.string_type(), gc.symbol_type()].contains(&self)
    }

    /// The first parameter of the supertype that is an instantiation of one of the `wrappers`.
    pub fn find_parameter_of_supertype(self, gc: &GcDisableGuard, wrappers: &[Value]) -> Option<Value> {
        let get_supertype = |datatype: &Self| {
            Self::from_value(field!(*datatype, "super").get()?).filter(|&parent| parent != gc.any_type())
        };
        let has_wrapper =
            |datatype: &Self| wrappers.contains(&field!(datatype.typename(), "wrapper").value());
        std::iter::successors(Some(self), get_supertype).find(has_wrapper)?.get_parameter(gc, 0)
    }

    /// The offset and the type of each field that is a struct stored inline.
    fn list_inline_fields(self, gc: &GcDisableGuard) -> Result<Vec<(usize, Self)>> {
        let mut fields = Vec::new();
        for index in 0..self.get_field_count() {
            let field_type = gc.call_base("fieldtype", &[self.value(), gc.box_int64(index as i64 + 1)?])?;
            fields.extend(
                self.find_field_offset(index).zip(Self::from_value(field_type).filter(|it| it.is_inline())),
            );
        }
        Ok(fields)
    }

    /// Whether this is the type `name` of `Base`, with any parameters.
    pub fn is_in_base(self, gc: &GcDisableGuard, name: &str) -> bool {
        self.module() == gc.base_module() && self.name() == name
    }
}

impl Value {
    /// `None` for a non-array, and for an array of an isbits union.
    fn get_elements(self, gc: &GcDisableGuard) -> Option<Elements> {
        let datatype = self.datatype();
        // SAFETY: these are the layouts of the two releases' arrays, and of 1.12's `Memory`.
        let (start, count, element) = unsafe {
            if datatype.typename() == gc.array_typename() {
                let dimensions =
                    if gc.capabilities.has_memory_type { datatype.get_parameter(gc, 1)?.read(0) } else { 1 };
                let size = |n: usize| self.read::<usize>(gc.capabilities.offsets.vector_length + 8 * n);
                (self.read(0), (0..dimensions).map(size).product(), datatype.get_parameter(gc, 0)?)
            } else if gc.capabilities.has_memory_type && datatype.typename() == gc.memory_typename() {
                // Atomic elements are laid out around locks.
                (datatype.get_parameter(gc, 0)?.symbol_bytes() == b"not_atomic").then_some(())?;
                (self.read(layout::MEMORY_ITEMS), self.read(0), datatype.get_parameter(gc, 1)?)
            } else {
                return None;
            }
        };
        // SAFETY: the parameter is a type.
        let is_inline = unsafe { ijl_stored_inline(element) } != 0;
        Some(Elements {
            start,
            count,
            inline: if is_inline { Some(Datatype::from_value(element)?) } else { None },
        })
    }

    /// Whether the object is data, as opposed to a module, type, task or piece of code, whose references
    /// reach most of the heap and which Julia's writer prunes.
    pub fn is_data(self, gc: &GcDisableGuard) -> bool {
        const RUNTIME_TYPES: [&str; 13] = [
            "Module",
            "DataType",
            "Union",
            "UnionAll",
            "TypeName",
            "Task",
            "Method",
            "MethodInstance",
            "CodeInstance",
            "MethodTable",
            "Binding",
            "GlobalRef",
            "WeakRef",
        ];
        let datatype = self.datatype();
        // SAFETY: a type name starts with its symbol, which is permanent.
        let name: Value = unsafe { datatype.typename().read(layout::TYPENAME_NAME) };
        // SAFETY: as above.
        let is_named = |runtime: &&str| runtime.as_bytes() == unsafe { name.symbol_bytes() };
        datatype.module() != gc.any_type().module() || !RUNTIME_TYPES.iter().any(is_named)
    }

    /// Calls `visit` with the address and the content of each assigned reference in a data object.
    pub fn for_each_reference(self, gc: &GcDisableGuard, mut visit: impl FnMut(*mut Value, Value)) {
        let mut slot = |slot: *const Option<Value>| {
            // SAFETY: the layout says that a reference is there.
            if let Some(child) = unsafe { slot.read() } {
                visit(slot.cast_mut().cast(), child);
            }
        };
        let at = |start: *mut u8, offset: usize| start.wrapping_add(offset).cast_const().cast();
        if let Some(items) = self.svec_items() {
            return items.iter().for_each(|item| slot(item));
        }
        match self.get_elements(gc) {
            Some(Elements { start, count, inline: None }) => (0..count).for_each(|n| slot(at(start, 8 * n))),
            Some(Elements { start, count, inline: Some(element) }) => {
                let (stride, offsets) = (element.stride(), element.reference_offsets().collect::<Vec<_>>());
                for n in (0..count).take_while(|_| !offsets.is_empty()) {
                    offsets.iter().for_each(|offset| slot(at(start, n * stride + offset)));
                }
            }
            None => self.datatype().reference_offsets().for_each(|offset| slot(at(self.as_ptr(), offset))),
        }
    }

    /// The objects that this object's hash can depend on: the references of data, and the target of a `WeakRef`.
    pub fn list_children(self, gc: &GcDisableGuard) -> Vec<Value> {
        let mut children = Vec::new();
        if self.datatype() == gc.weakref_type() {
            // SAFETY: it is a `WeakRef`.
            children.push(unsafe { self.weak_target() });
        } else if self.is_data(gc) {
            self.for_each_reference(gc, |_, child| children.push(child));
        }
        children
    }

    /// The fields and indices that lead to one of the object's references, such as `[2].label`.
    pub fn format_path_to(self, gc: &GcDisableGuard, slot: *mut Value) -> Result<String> {
        if let Some(items) = self.svec_items() {
            return Ok(format!("[{}]", (slot as usize - items.as_ptr() as usize) / 8 + 1));
        }
        let Some(Elements { start, inline, .. }) = self.get_elements(gc) else {
            return format_fields_to(gc, self.datatype(), slot as usize - self.address());
        };
        let (offset, stride) = (slot as usize - start as usize, inline.map_or(8, Datatype::stride));
        let inner =
            inline.map_or(Ok(String::new()), |element| format_fields_to(gc, element, offset % stride))?;
        Ok(format!("[{}]{inner}", offset / stride + 1))
    }
}

/// Finds structs of selected types that other objects store inline. It caches their offsets per type.
#[derive(Default)]
pub struct InlineFields(FxHashMap<Datatype, Vec<(usize, Datatype)>>);

impl InlineFields {
    fn find_selected(
        &mut self,
        gc: &GcDisableGuard,
        datatype: Datatype,
        is_selected: &mut dyn FnMut(Datatype) -> bool,
    ) -> Result<Vec<(usize, Datatype)>> {
        if let Some(selected) = self.0.get(&datatype) {
            return Ok(selected.clone());
        }
        let mut selected = Vec::new();
        if datatype.reference_offsets().next().is_some() {
            for (offset, field_type) in datatype.list_inline_fields(gc)? {
                selected.extend(is_selected(field_type).then_some((offset, field_type)));
                let nested = self.find_selected(gc, field_type, is_selected)?;
                selected
                    .extend(nested.into_iter().map(|(inner_offset, inner)| (offset + inner_offset, inner)));
            }
        }
        self.0.insert(datatype, selected.clone());
        Ok(selected)
    }

    /// A boxed copy of each selected struct in the data `object` that has references and is assigned.
    pub fn box_selected(
        &mut self,
        gc: &GcDisableGuard,
        object: Value,
        is_selected: &mut dyn FnMut(Datatype) -> bool,
    ) -> Result<Vec<Value>> {
        let (start, count, stride, selected) = match object.get_elements(gc) {
            Some(Elements { inline: None, .. }) => return Ok(Vec::new()),
            Some(Elements { start, count, inline: Some(element) }) => {
                let mut selected = self.find_selected(gc, element, is_selected)?;
                selected.extend(is_selected(element).then_some((0, element)));
                (start, count, element.stride(), selected)
            }
            None => (object.as_ptr(), 1, 0, self.find_selected(gc, object.datatype(), is_selected)?),
        };
        let mut boxes = Vec::new();
        for (offset, datatype) in selected {
            let Some(first_reference) = datatype.reference_offsets().next() else { continue };
            for data in (0..count).map(|index| start.wrapping_add(index * stride + offset)) {
                // SAFETY: a struct of that type is there, whose first reference is null unless it is assigned.
                unsafe {
                    if data.add(first_reference).cast::<usize>().read() != 0 {
                        boxes.push(gc.catch(|| ijl_new_bits(datatype.value(), data))?);
                    }
                }
            }
        }
        Ok(boxes)
    }
}

/// The names of the nested fields that lead to the reference at `offset`.
fn format_fields_to(gc: &GcDisableGuard, datatype: Datatype, offset: usize) -> Result<String> {
    let mut starts =
        (0..datatype.get_field_count()).filter_map(|index| Some((index, datatype.find_field_offset(index)?)));
    let (index, start) = starts.rfind(|&(_, start)| start <= offset).context("a reference is in no field")?;
    let call = |function| gc.call_base(function, &[datatype.value(), gc.box_int64(index as i64 + 1)?]);
    // A tuple's field names are integers.
    let step = gc.reflect().symbol_bytes(call("fieldname")?).map(String::from_utf8_lossy);
    let step = step.map_or_else(|_| format!("[{}]", index + 1), |name| format!(".{name}"));
    let inline = Datatype::from_value(call("fieldtype")?).filter(|inner| inner.is_inline());
    Ok(step + &inline.map_or(Ok(String::new()), |inner| format_fields_to(gc, inner, offset - start))?)
}
