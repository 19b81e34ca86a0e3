//! What a provider's save and load callbacks can call.

use super::error::catch_panic;
use super::julia_types::jl_value_t;
use super::pointers::borrow_slice;
use crate::graph::callback::{ReaderState, jlsd_reader_t, jlsd_writer_t};
use crate::os::memory::append_short;
use anyhow::Result;
use std::ffi::{CStr, c_char, c_void};

/// Runs `body` on a writer. A failure refuses the instance.
///
/// # Safety
/// `writer` is null, or the one that the running callback got.
#[inline]
unsafe fn with_writer<T: Default>(
    writer: *mut jlsd_writer_t,
    body: impl FnOnce(&mut jlsd_writer_t) -> Result<T>,
) -> T {
    // SAFETY: the caller's contract.
    let Some(writer) = (unsafe { writer.as_mut() }) else { return T::default() };
    catch_panic(|| body(writer)).unwrap_or_else(|error| {
        writer.refuse_reason.get_or_insert(format!("its save callback failed: {error:#}"));
        T::default()
    })
}

/// # Safety
/// `text` is null or a C string.
unsafe fn read_lossy_text(text: *const c_char) -> String {
    if text.is_null() {
        return "no reason was given".into();
    }
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Appends to the instance's bytes.
///
/// Ownership: the bytes are copied.
/// Threads: only in the save callback that got the writer.
/// Errors: bad arguments refuse the instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_write_bytes(writer: *mut jlsd_writer_t, bytes: *const c_void, count: usize) {
    // SAFETY: the caller passes its writer, and that many bytes.
    unsafe {
        with_writer(writer, |writer| {
            append_short(&mut writer.bytes, borrow_slice(bytes.cast(), count, "bytes")?);
            Ok(())
        })
    }
}

/// Appends to the instance's words. Each is `NULL`, an immediate, or a Julia or foreign object, which is then
/// saved too. It may be an object that the callback has just made.
///
/// Ownership: the words are copied.
/// Threads: only in the save callback that got the writer.
/// Errors: bad arguments refuse the instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_write_words(
    writer: *mut jlsd_writer_t,
    words: *const *mut jl_value_t,
    count: usize,
) {
    // SAFETY: the caller passes its writer, and that many words.
    unsafe {
        with_writer(writer, |writer| {
            append_short(&mut writer.words, borrow_slice(words.cast(), count, "words")?);
            Ok(())
        })
    }
}

/// Saves a string once for the whole graph, and returns its index in the reader's `strings`. Write the index with the
/// instance's bytes. Use it for identifiers that differ between processes, such as interned names.
///
/// Ownership: the string is copied.
/// Threads: only in the save callback that got the writer.
/// Errors: bad arguments refuse the instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_write_string(
    writer: *mut jlsd_writer_t,
    text: *const c_char,
    length: usize,
) -> u32 {
    // SAFETY: the caller passes its writer, and that many bytes.
    unsafe { with_writer(writer, |writer| Ok(writer.intern(borrow_slice(text.cast(), length, "text")?))) }
}

/// Sets the size in bytes of this instance, which `allocate` must match, if it differs from the description's `size`.
///
/// Ownership: none is transferred.
/// Threads: only in the save callback that got the writer.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_write_size(writer: *mut jlsd_writer_t, size: usize) {
    // SAFETY: the caller passes its writer.
    if let Some(writer) = unsafe { writer.as_mut() } {
        writer.size = size;
    }
}

/// Whether the callback runs only to find the path for an error, which is when labels are used.
///
/// Ownership: none is transferred.
/// Threads: only in the save callback that got the writer.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_is_explaining(writer: *mut jlsd_writer_t) -> bool {
    // SAFETY: the caller passes its writer.
    unsafe { with_writer(writer, |writer| Ok(writer.labels.is_some())) }
}

/// Names the words from here to the next label in error paths, as in `.gens`. If there are several, an index follows
/// the label. Words without a label are named by their index.
///
/// Ownership: the label is copied.
/// Threads: only in the save callback that got the writer.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_write_label(writer: *mut jlsd_writer_t, label: *const c_char) {
    // SAFETY: the caller passes its writer and a C string.
    unsafe {
        with_writer(writer, |writer| {
            writer.add_label(|| read_lossy_text(label));
            Ok(())
        })
    }
}

/// A number that differs for each save, and is never 0. Use it to invalidate a cache of string indices.
///
/// Ownership: none is transferred.
/// Threads: only in the save callback that got the writer.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_save_id(writer: *mut jlsd_writer_t) -> u64 {
    // SAFETY: the caller passes its writer.
    unsafe { with_writer(writer, |writer| Ok(writer.id)) }
}

/// Refuses to save the instance, once the callback returns. The error has the instance's path and this reason.
///
/// Ownership: the reason is copied.
/// Threads: only in the save callback that got the writer.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_refuse(writer: *mut jlsd_writer_t, reason: *const c_char) {
    // SAFETY: the caller passes its writer and a C string.
    unsafe {
        with_writer(writer, |writer| {
            writer.refuse_reason.get_or_insert_with(|| read_lossy_text(reason));
            Ok(())
        })
    }
}

/// Fails the load, once the callback returns. The instance must still be safe to mark.
///
/// Ownership: the reason is copied.
/// Threads: only in the load callback that got the reader.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_fail(reader: *mut jlsd_reader_t, reason: *const c_char) {
    // SAFETY: the caller passes its reader, which starts a `ReaderState`, and a C string.
    if let Some(state) = unsafe { reader.cast::<ReaderState>().as_mut() } {
        // SAFETY: as above.
        state.failure.get_or_insert_with(|| unsafe { read_lossy_text(reason) });
    }
}
