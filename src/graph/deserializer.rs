//! The three steps that restore one instance: allocate, fill and fix up.

use super::callback::{self, ReaderState, jlsd_reader_t, jlsd_string_t};
use super::codec::{self, Filler};
use crate::error::{corrupt_graph, failure};
use crate::format::segment::{Record, Shape, TypeName, Word, WordEncoding};
use crate::host::{Datatype, ExceptionHandler, GcDisableGuard, StridedRange, Value};
use crate::registry::description::{Code, Description, SerializationPolicy};
use crate::registry::{self, layout::Layout};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::sync::Arc;

/// The state that the callbacks of one load share.
#[derive(Default)]
pub struct CallbackContext {
    strings: Vec<jlsd_string_t>,
    texts: Vec<Vec<u8>>,
    words: Vec<usize>,
    pub byte_count: usize,
}

impl CallbackContext {
    pub fn add_string(&mut self, mut text: Vec<u8>) {
        let length = text.len();
        self.byte_count += length + size_of::<(jlsd_string_t, Vec<u8>)>();
        text.push(0);
        self.strings.push(jlsd_string_t { text: text.as_ptr().cast(), length, cache: 0 });
        self.texts.push(text);
    }
}

/// The remaining steps for a filled instance.
#[derive(Clone, Copy)]
pub struct FillResult {
    pub needs_fix_up: bool,
    pub needs_sweep: bool,
}

/// What a provider's `allocate` has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllocationState {
    /// `needs_sweep` is set if the callback scheduled the sweep, as a provider's ordinary constructor does.
    Uninitialized {
        needs_sweep: bool,
    },
    Whole {
        needs_sweep: bool,
    },
    /// An object that the process had already.
    Existing,
}

/// Restores the instances that one version of one type saved.
pub struct InstanceDeserializer {
    pub datatype: Datatype,
    name: TypeName,
    description: Arc<Description>,
    version: u32,
    pub encoding: WordEncoding,
    /// Whether the layout matches the saved data. Otherwise the callbacks read it.
    by_layout: bool,
    pub was_saved_by_callbacks: bool,
    sweep: bool,
}

// SAFETY: the registry keeps the type and its callbacks alive.
unsafe impl Sync for InstanceDeserializer {}

impl InstanceDeserializer {
    pub fn new(
        datatype: Datatype,
        name: &TypeName,
        version: u32,
        mask: u64,
        layout: Option<u64>,
    ) -> Result<Self> {
        let Some(SerializationPolicy::Described(description)) = registry::get_policy(datatype) else {
            bail!(
                failure!(JLSD_ERROR_UNKNOWN_TYPE, "the type {name} has no description in this process")
                    .with_type(name)
            );
        };
        let own = description.version;
        ensure!(
            version <= own,
            failure!(
                JLSD_ERROR_VERSION_MISMATCH,
                "the instances of {name} have version {version}, but its provider knows only up to {own}"
            )
            .with_type(name)
        );
        let is_same = description.mask == mask
            && match (&description.layout, layout) {
                (Some(own_layout), Some(hash)) => own_layout.hashes.contains(&hash),
                (own_layout, hash) => own_layout.is_none() && hash.is_none(),
            };
        ensure!(
            is_same || version < own,
            failure!(
                JLSD_ERROR_VERSION_MISMATCH,
                "the description of {name} has changed, but its version, {own}, has not"
            )
            .with_type(name)
        );
        let by_layout = is_same && layout.is_some() && (version == own || description.fill.is_none());
        ensure!(
            by_layout || description.fill.is_some(),
            failure!(JLSD_ERROR_VERSION_MISMATCH, "the instances of {name} have version {version}, with another layout, and its provider has no callbacks to load them").with_type(name)
        );
        let sweep = description.sweep && registry::has_sweep(datatype);
        Ok(Self {
            datatype,
            name: name.clone(),
            description,
            version,
            encoding: WordEncoding { mask },
            by_layout,
            was_saved_by_callbacks: layout.is_none(),
            sweep,
        })
    }

    #[inline(always)]
    pub fn get_layout(&self) -> Option<&Layout> {
        self.description.layout.as_ref().filter(|_| self.by_layout)
    }

    #[inline(always)]
    pub fn create_filler<'a>(&'a self, nodes: &'a [Option<Value>]) -> Option<Filler<'a>> {
        self.get_layout().map(|layout| Filler {
            layout,
            encoding: self.encoding,
            nodes,
            longest_range: StridedRange::default(),
            release: |_| (),
        })
    }

    /// The sweep is scheduled only after a fix-up, which may discard the instance.
    #[inline(always)]
    pub fn get_layout_fill_result(&self) -> FillResult {
        let needs_fix_up = self.description.fix_up.is_some();
        FillResult { needs_fix_up, needs_sweep: self.sweep && !needs_fix_up }
    }

    /// Returns the size of an instance with `shape`, and its allocation size.
    pub fn get_sizes(&self, gc: &GcDisableGuard, layout: &Layout, shape: Shape) -> Result<(usize, usize)> {
        let count = layout.elements(shape.byte_count, shape.word_count);
        let size = count.and_then(|count| layout.size(count)).with_context(|| {
            corrupt_graph!("the shape {shape:?} does not match the layout of {}", self.name)
        })?;
        // The GC uses the type's `large` flag to distinguish pool objects from big objects.
        let max_small_size = gc.get_max_small_object_size();
        if self.datatype.is_large() {
            return Ok((size, size.max(max_small_size + 1)));
        }
        ensure!(
            size <= max_small_size,
            "an instance of {} has {size} bytes, but the type is not declared large",
            self.name
        );
        Ok((size, size))
    }

    #[inline(always)]
    fn create_reader(&self, record: Record, context: &mut CallbackContext) -> ReaderState {
        let reader = jlsd_reader_t {
            datatype: self.datatype.value().as_ptr(),
            bytes: record.bytes.as_ptr(),
            byte_count: record.bytes.len(),
            words: std::ptr::null(),
            word_count: record.words.len() / self.encoding.width(),
            strings: context.strings.as_mut_ptr(),
            string_count: context.strings.len(),
            version: self.version,
            is_refill: false,
            is_existing: false,
            needs_fix_up: self.description.fix_up.is_some(),
            needs_sweep: self.sweep,
            is_whole: false,
        };
        ReaderState { reader, failure: None }
    }

    #[inline(always)]
    fn create_reader_with_words(
        &self,
        record: Record,
        nodes: &[Option<Value>],
        context: &mut CallbackContext,
    ) -> Result<ReaderState> {
        context.words.clear();
        for word in self.encoding.decode_all(record.words) {
            context.words.push(match word {
                Word::Null => 0,
                Word::Immediate(bits) => bits as usize,
                Word::Node(node) => codec::resolve_node(nodes, node)?.address(),
            });
        }
        let mut state = self.create_reader(record, context);
        state.reader.words = context.words.as_ptr().cast();
        Ok(state)
    }

    #[inline(always)]
    fn invoke(
        &self,
        handler: &mut ExceptionHandler,
        (step, code): (&str, Option<Code>),
        state: &mut ReaderState,
        object: Option<Value>,
    ) -> Result<*mut u8> {
        let result = callback::invoke(handler, code.expect("the description has this step"), state, object);
        let result = state.failure.take().map_or(result, |reason| Err(anyhow!(reason)));
        result.map(|result| result.cast()).map_err(|error| {
            let failure = failure!(JLSD_ERROR_CALLBACK_FAILED, "the {step} callback of {} failed", self.name);
            let reason = Some(format!("{error:#}"));
            error.context(crate::error::Failure { reason, ..failure.with_type(&self.name) })
        })
    }

    /// # Safety
    /// `result` is what an `allocate` or `fix_up` callback returned.
    #[inline(always)]
    unsafe fn check_returned_object(&self, step: &str, result: *mut u8) -> Result<Value> {
        // SAFETY: those return null or an object.
        let object = unsafe { Value::from_raw(result) }.filter(|object| object.datatype() == self.datatype);
        object.with_context(|| {
            let name = &self.name;
            failure!(
                JLSD_ERROR_CALLBACK_FAILED,
                "the {step} callback of {name} returned no instance of that type"
            )
            .with_type(name)
        })
    }

    /// Calls the provider's `allocate`. With `will_move`, the contents are moved to an image object, so the finalizers
    /// of the new instance are cancelled.
    #[inline(always)]
    pub fn allocate(
        &self,
        handler: &mut ExceptionHandler,
        record: Record,
        context: &mut CallbackContext,
        will_move: bool,
    ) -> Result<(Value, AllocationState)> {
        let mut state = self.create_reader(record, context);
        let registrations = handler.gc.watch_registrations();
        let result = self.invoke(handler, ("allocate", self.description.allocate), &mut state, None)?;
        // SAFETY: the callback returned it.
        let object = unsafe { self.check_returned_object("allocate", result) }?;
        if state.reader.is_existing {
            return Ok((object, AllocationState::Existing));
        }
        let was_scheduled = registrations.cancel_sweep(object);
        if will_move {
            registrations.cancel_finalizers(object);
        }
        Ok(match state.reader {
            jlsd_reader_t { is_whole: true, needs_sweep, .. } => {
                (object, AllocationState::Whole { needs_sweep: needs_sweep || was_scheduled })
            }
            _ => (object, AllocationState::Uninitialized { needs_sweep: was_scheduled }),
        })
    }

    /// # Safety
    /// `object` was allocated for `record`.
    #[inline(always)]
    pub unsafe fn fill(
        &self,
        handler: &mut ExceptionHandler,
        (record, object): (Record, Value),
        nodes: &[Option<Value>],
        context: &mut CallbackContext,
        is_refill: bool,
    ) -> Result<FillResult> {
        let filled = if let Some(filler) = self.create_filler(nodes) {
            // SAFETY: the caller's contract.
            unsafe { filler.fill(&[Some(object)], |_| record) }.map(|()| self.get_layout_fill_result())
        } else {
            let mut state = self.create_reader_with_words(record, nodes, context)?;
            state.reader.is_refill = is_refill;
            let registrations = handler.gc.watch_registrations();
            let result = self.invoke(handler, ("fill", self.description.fill), &mut state, Some(object));
            let was_scheduled = registrations.cancel_sweep(object);
            result.map(|_| FillResult {
                needs_fix_up: state.reader.needs_fix_up && self.description.fix_up.is_some(),
                needs_sweep: state.reader.needs_sweep || was_scheduled,
            })
        };
        handler.gc.apply_write_barrier(object);
        filled
    }

    /// Returns `object` or its replacement, and whether `object` needs its sweep.
    pub fn fix_up(
        &self,
        handler: &mut ExceptionHandler,
        (record, object): (Record, Value),
        nodes: &[Option<Value>],
        context: &mut CallbackContext,
    ) -> (Result<Value>, bool) {
        let registrations = handler.gc.watch_registrations();
        let result = self.create_reader_with_words(record, nodes, context).and_then(|mut state| {
            let result =
                self.invoke(handler, ("fix_up", self.description.fix_up), &mut state, Some(object))?;
            // SAFETY: the callback returned it.
            unsafe { self.check_returned_object("fix_up", result) }
        });
        handler.gc.apply_write_barrier(object);
        // A placeholder that only its layout has filled owns no resource, so it needs no sweep if it is replaced.
        let is_kept = !result.as_ref().is_ok_and(|&result| result != object);
        (result, registrations.cancel_sweep(object) || (self.by_layout && self.sweep && is_kept))
    }
}
