//! Saves and loads that a serializer of Julia objects drives. The Julia package is built on these.

use super::error::{catch_panic, jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::{check_value, jl_value_t};
use super::pointers::{borrow, borrow_output, borrow_slice, free};
use crate::graph::file;
use crate::graph::session::{LoadSession, Opened, SaveSession};
use crate::host::{Julia, Value, Vector};
use crate::registry;
use anyhow::{Context, Result};
use std::cell::{RefCell, RefMut};
use std::mem::take;

/// A graph that is saved in segments, as a serializer of Julia objects visits its foreign objects. Sharing is kept
/// across all segments. Programs that only save files do not need it.
pub struct jlsd_saver_t(());

/// Restores what a `jlsd_saver_t` saved.
pub struct jlsd_loader_t(());

/// The session that a handle points to, in a `RefCell`.
trait Handle {
    type Session;
    const PARAMETER_NAME: &str;
}

impl Handle for jlsd_saver_t {
    type Session = SaveSession<'static>;
    const PARAMETER_NAME: &str = "saver";
}

impl Handle for jlsd_loader_t {
    type Session = LoadSession<'static>;
    const PARAMETER_NAME: &str = "loader";
}

/// # Safety
/// `handle` is null, or came from `create_handle` or from [`file`].
unsafe fn borrow_session<'a, H: Handle>(handle: *mut H) -> Result<RefMut<'a, H::Session>> {
    // SAFETY: the caller's contract.
    let cell = unsafe { borrow(handle.cast::<RefCell<H::Session>>(), H::PARAMETER_NAME) }?;
    cell.try_borrow_mut().ok().context("a callback cannot use the save or load that called it")
}

fn create_handle<H: Handle>(session: H::Session) -> *mut H {
    Box::into_raw(Box::new(RefCell::new(session))).cast()
}

/// Registers the Julia package's functions. `observer(type)` is called once for each foreign type, and
/// `observer(nothing)` when a package that is being precompiled first describes one of its own. `write` and `read`
/// serialize the Julia objects of a file. Only the first call has an effect.
///
/// Ownership: the functions live for the rest of the process.
/// Threads: a Julia thread.
/// Errors: if an argument is `NULL`, or `observer` throws.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_attach_package(
    observer: *mut jl_value_t,
    write: *mut jl_value_t,
    read: *mut jl_value_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes live objects or nulls.
        unsafe {
            file::set_codec(julia, check_value(write, "write")?, check_value(read, "read")?);
            registry::set_observer(julia, check_value(observer, "observer")?)
        }
    })
}

/// Starts a graph.
///
/// Ownership: the caller frees `*saver` with `jlsd_saver_free`.
/// Threads: any.
/// Errors: if `saver` is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_saver_new(saver: *mut *mut jlsd_saver_t) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes null or an output pointer.
        unsafe { borrow_output(saver, "saver") }?.write(create_handle(SaveSession::new(None)));
        Ok(())
    })
}

/// A segment that `jlsd_saver_add` made.
#[repr(C)]
pub struct jlsd_segment_t {
    /// Its bytes, until the next call. Empty for the saver of a file, which collects them itself.
    pub bytes: *const u8,
    /// The length of `bytes`.
    pub length: usize,
    /// The number of segments that were open before this one. It identifies the segment in `jlsd_saver_next`.
    pub depth: usize,
}

/// Saves the objects, which may be `NULL`, and all that they reach through foreign objects and that is not saved.
/// The segment stays open until `jlsd_saver_next` has given all the Julia objects that it needs.
///
/// `has_own_method` is `NULL`, or a Julia function of a foreign type. If it returns `true`, instances that the objects
/// refer to are treated as Julia objects.
///
/// Ownership: the saver keeps all that it has saved alive.
/// Threads: a Julia thread, and one at a time.
/// Errors: if an instance cannot be saved. The saver can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_saver_add(
    saver: *mut jlsd_saver_t,
    objects: *const *mut jl_value_t,
    count: usize,
    has_own_method: *mut jl_value_t,
    segment: *mut jlsd_segment_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe {
            let (mut session, segment) = (borrow_session(saver)?, borrow_output(segment, "segment")?);
            let objects = borrow_slice(objects.cast(), count, "objects")?;
            let (depth, _) = session.add(gc, objects, Value::from_raw(has_own_method))?;
            segment.write(jlsd_segment_t {
                bytes: session.segment.as_ptr(),
                length: session.segment.len(),
                depth,
            });
        }
        Ok(())
    })
}

/// Returns the next Julia object to serialize for the innermost open segment, or `NULL`, which closes the segment. Add
/// the foreign objects that it contains as you visit them.
///
/// Ownership: the saver keeps the object alive.
/// Threads: a Julia thread, and one at a time.
/// Errors: if the segment at `depth` is not the innermost open one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_saver_next(
    saver: *mut jlsd_saver_t,
    depth: usize,
    external: *mut *mut jl_value_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (mut session, external) =
            unsafe { (borrow_session(saver)?, borrow_output(external.cast(), "external")?) };
        external.write(session.find_next_external(depth)?);
        Ok(())
    })
}

/// Frees a saver.
///
/// Ownership: takes the saver.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_saver_free(saver: *mut jlsd_saver_t) {
    // SAFETY: `jlsd_saver_new` allocated it, and the caller transfers ownership.
    unsafe { free(saver.cast::<RefCell<SaveSession>>()) }
}

/// Starts to restore a graph.
///
/// Ownership: the caller frees `*loader` with `jlsd_loader_free`.
/// Threads: a Julia thread.
/// Errors: if `loader` is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_new(loader: *mut *mut jlsd_loader_t) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes null or an output pointer.
        let loader = unsafe { borrow_output(loader, "loader") }?;
        loader.write(create_handle(LoadSession::new(&install::enter_julia()?.disable_gc(), <_>::default())?));
        Ok(())
    })
}

/// A segment that `jlsd_loader_open` has allocated.
#[repr(C)]
pub struct jlsd_ticket_t {
    /// Identifies the segment in `jlsd_loader_supply`.
    pub id: usize,
    /// The number of Julia objects that it refers to.
    pub externals: usize,
    /// The number of segments that were open before this one. It identifies the segment in `jlsd_loader_next`.
    pub depth: usize,
}

/// Allocates the objects of the next segment, which stays open until `jlsd_loader_next` closes it. For the loader of
/// a file, `length` is 0. `is_batched` is for a segment that a release up to 0.1.2 saved: see `jlsd_loader_supply`.
///
/// Ownership: the bytes are copied.
/// Threads: a Julia thread, and one at a time.
/// Errors: as for `jlsd_load_buffer`. The loader can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_open(
    loader: *mut jlsd_loader_t,
    bytes: *const u8,
    length: usize,
    is_batched: bool,
    ticket: *mut jlsd_ticket_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (mut session, bytes, ticket) = unsafe {
            (borrow_session(loader)?, borrow_slice(bytes, length, "bytes")?, borrow_output(ticket, "ticket")?)
        };
        let Opened { depth, batch_index, external_count } =
            session.record_failure(|session| session.open(gc, (length > 0).then_some(bytes), is_batched))?;
        ticket.write(jlsd_ticket_t { id: batch_index, externals: external_count, depth });
        Ok(())
    })
}

/// Opens a segment of copies of the objects, as `deepcopy` makes them. `copies` is its `IdDict`, whose entries are
/// used and added to. `has_own_method` is as for `jlsd_saver_add`, and `*depth` as in `jlsd_ticket_t`.
///
/// Ownership: the loader keeps the originals and the copies alive.
/// Threads: a Julia thread, and one at a time.
/// Errors: if an instance cannot be saved or restored. The loader can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_copy(
    loader: *mut jlsd_loader_t,
    objects: *const *mut jl_value_t,
    count: usize,
    has_own_method: *mut jl_value_t,
    copies: *mut jl_value_t,
    depth: *mut usize,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe {
            let objects = borrow_slice(objects.cast(), count, "objects")?;
            let has_own_method = check_value(has_own_method, "has_own_method")?;
            let (mut session, depth) = (borrow_session(loader)?, borrow_output(depth, "depth")?);
            depth.write(session.open_copy(gc, objects, has_own_method, check_value(copies, "copies")?)?);
        }
        Ok(())
    })
}

/// Gives a segment that `is_batched` all of its Julia objects, as a `Vector{Any}`. `jlsd_loader_next` asks for none.
///
/// Ownership: the loader keeps them alive.
/// Threads: a Julia thread, and one at a time.
/// Errors: if the length of `externals` differs from the segment's count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_supply(
    loader: *mut jlsd_loader_t,
    id: usize,
    externals: *mut jl_value_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (mut session, externals) =
            unsafe { (borrow_session(loader)?, check_value(externals, "externals")?) };
        session.supply_batch(gc, id, Vector::try_from_value(externals)?)
    })
}

/// Restores the innermost open segment until it needs a Julia object. `*request` is then the original to copy, or
/// `nothing` for the next object to deserialize: pass the result as `supplied`, which is `NULL` at first. A `*request`
/// of `NULL` closes the segment. `copies` is `NULL`, or what `jlsd_loader_copy` was given.
///
/// `objects` is a `Vector{Any}`, empty at first, that gets the segment's roots as they are restored. Each is
/// complete, or is on a cycle through an enclosing segment and is complete when that is closed.
///
/// Ownership: the loader keeps the objects alive, but not the vector.
/// Threads: a Julia thread, and one at a time.
/// Errors: as for `jlsd_load_buffer`, and if the segment at `depth` is not the innermost open one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_next(
    loader: *mut jlsd_loader_t,
    depth: usize,
    supplied: *mut jl_value_t,
    objects: *mut jl_value_t,
    copies: *mut jl_value_t,
    request: *mut *mut jl_value_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe {
            let (mut session, request) = (borrow_session(loader)?, borrow_output(request.cast(), "request")?);
            let objects = Vector::try_from_value(check_value(objects, "objects")?)?;
            let (supplied, copies) = (Value::from_raw(supplied), Value::from_raw(copies));
            request.write(
                session.record_failure(|session| session.advance(gc, depth, supplied, objects, copies))?,
            );
        }
        Ok(())
    })
}

/// The bytes of stack that the current task has left, or `SIZE_MAX` if that is unknown.
///
/// Ownership: none is transferred.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn jlsd_get_free_stack_size() -> usize {
    catch_panic(|| Ok(Julia::current()?.get_free_stack_size())).ok().flatten().unwrap_or(usize::MAX)
}

/// Frees a loader.
///
/// Ownership: takes the loader.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_loader_free(loader: *mut jlsd_loader_t) {
    // SAFETY: `jlsd_loader_new` allocated it, and the caller transfers ownership.
    unsafe { free(loader.cast::<RefCell<LoadSession>>()) }
}

/// The first fields of a Julia object that owns a saver and a loader.
#[repr(C)]
pub struct jlsd_session_owner_t {
    /// `NULL` if it has none.
    pub saver: *mut jlsd_saver_t,
    /// `NULL` if it has none.
    pub loader: *mut jlsd_loader_t,
}

/// The finalizer of a `jlsd_session_owner_t`. A Julia finalizer would discard an `InterruptException`.
///
/// Ownership: takes both, and leaves `NULL`s.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_session_finalize(owner: *mut jlsd_session_owner_t) {
    // SAFETY: the caller passes null or an owner, and transfers ownership of its fields.
    unsafe {
        if let Some(owner) = owner.as_mut() {
            jlsd_saver_free(take(&mut owner.saver));
            jlsd_loader_free(take(&mut owner.loader));
        }
    }
}
