//! The arguments of a provider's callbacks, and their invocation. The C header is generated from this file too.
#![allow(non_camel_case_types)]

use crate::host::{ExceptionHandler, Value};
use crate::registry::description::Code;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

type jl_value_t = c_void;
type jl_datatype_t = c_void;

/// Collects the bytes and words of one instance. It is valid during the save callback that gets it.
pub struct jlsd_writer_t {
    /// The segment's data so far, to which the instance's bytes are appended.
    pub(crate) bytes: Vec<u8>,
    pub(crate) words: Vec<usize>,
    pub(crate) size: usize,
    pub(crate) refuse_reason: Option<String>,
    /// Only during the search for an error's path: each label, with the index of the first word that it names.
    pub(crate) labels: Option<Vec<(usize, String)>>,
    pub(crate) id: u64,
    pub(crate) new_strings: Vec<Vec<u8>>,
    strings: FxHashMap<Vec<u8>, u32>,
    pub(crate) string_byte_count: usize,
}

impl Default for jlsd_writer_t {
    fn default() -> Self {
        static SAVE_COUNT: AtomicU64 = AtomicU64::new(1);
        let id = SAVE_COUNT.fetch_add(1, Ordering::Relaxed);
        let (bytes, words, size, refuse_reason, labels, new_strings, strings, string_byte_count) =
            Default::default();
        Self { bytes, words, size, refuse_reason, labels, id, new_strings, strings, string_byte_count }
    }
}

impl jlsd_writer_t {
    pub(crate) fn intern(&mut self, text: &[u8]) -> u32 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.strings.len() as u32;
            self.strings.insert(text.to_vec(), index);
            self.new_strings.push(text.to_vec());
            self.string_byte_count += text.len() + size_of::<(Vec<u8>, u32)>();
            index
        })
    }

    pub(crate) fn add_label(&mut self, label: impl FnOnce() -> String) {
        if let Some(labels) = &mut self.labels {
            labels.push((self.words.len(), label()));
        }
    }
}

/// A string that `jlsd_write_string` saved. The load owns it.
#[repr(C)]
pub struct jlsd_string_t {
    /// The bytes, followed by a NUL.
    pub text: *const c_char,
    /// The length of `text`, without the NUL.
    pub length: usize,
    /// 0 at the start of a load. Callbacks may cache a value derived from the string here.
    pub cache: usize,
}

/// One saved instance. It is valid during the load callback that gets it, which may change its flags.
#[repr(C)]
pub struct jlsd_reader_t {
    /// The instance's type.
    pub datatype: *mut jl_datatype_t,
    /// What `jlsd_write_bytes` wrote, or a layout's raw fields in order. Not aligned.
    pub bytes: *const u8,
    /// The length of `bytes`.
    pub byte_count: usize,
    /// What `jlsd_write_words` wrote, or a layout's other fields in order, with each reference resolved to
    /// the start of its object. `NULL` in `allocate`.
    pub words: *const *mut jl_value_t,
    /// The length of `words`, also in `allocate`.
    pub word_count: usize,
    /// The strings, by the index that `jlsd_write_string` gave.
    pub strings: *mut jlsd_string_t,
    /// The length of `strings`.
    pub string_count: usize,
    /// The version of the description that saved the instance. Never newer than yours.
    pub version: u32,
    /// True if `fill` has run for this instance before, and a fix-up has since replaced one of its words.
    pub is_refill: bool,
    /// Set it in `allocate` if you return an object that the process already has. It is then not modified.
    pub is_existing: bool,
    /// Clear it in `fill` to skip this instance's `fix_up`.
    pub needs_fix_up: bool,
    /// Change it in `fill` to say whether this instance's sweep is scheduled.
    pub needs_sweep: bool,
    /// Set it in `allocate` if the new instance is complete. Neither `fill` nor `fix_up` is then called for it, and
    /// `needs_sweep` is read when `allocate` returns. Since version 0.1.1.
    pub is_whole: bool,
}

/// A reader, and the `reason` passed to `jlsd_fail`.
#[repr(C)]
pub(crate) struct ReaderState {
    pub reader: jlsd_reader_t,
    pub failure: Option<String>,
}

/// Calls a provider's callback. The result is defined only for `allocate` and `fix_up`.
#[inline(always)]
pub(super) fn invoke<T>(
    handler: &mut ExceptionHandler,
    code: Code,
    context: &mut T,
    object: Option<Value>,
) -> Result<*mut c_void> {
    let (gc, context) = (handler.gc, &raw mut *context);
    match code {
        // SAFETY: each callback takes both arguments or only the first, and the closure has no destructor.
        Code::Native(address) => unsafe {
            handler.catch(|| {
                std::mem::transmute::<usize, unsafe extern "C" fn(*mut T, Option<Value>) -> *mut c_void>(
                    address,
                )(context, object)
            })
        },
        Code::Julia(function) => {
            Ok(gc.call(function, &[gc.box_address(context)?, object.unwrap_or(gc.nothing())])?.as_ptr())
        }
    }
}
