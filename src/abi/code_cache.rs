//! Keeping and auditing non-native compilers' code.

use super::error::{c_string, catch_panic, jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::{check_value, jl_array_t, jl_module_t, jl_value_t};
use super::pointers::{borrow_output, free};
use crate::code_cache::{self, Dependency, Finding};
use crate::host::compiler::{WorldRange, create_vector};
use crate::host::{Julia, Root, Value};
use anyhow::Result;
use std::ffi::{CString, c_char};
use std::io::Write;

/// Upstream's `jl_compute_new_ext_cis`: a new `Vector{Any}` of the code instances of other images' methods
/// that the package being precompiled would keep if it were written now. Native ones follow Julia's own rule,
/// and those of other owners need no link to the package. Outside precompilation it is empty.
///
/// Ownership: the result is not rooted.
/// Threads: a Julia thread. A process that precompiles a package has only one.
/// Errors: it prints the cause to standard error and returns `NULL`.
#[unsafe(no_mangle)]
pub extern "C" fn jl_compute_new_ext_cis() -> *mut jl_array_t {
    let compute = || {
        let gc = &install::enter_julia()?.disable_gc();
        Ok(create_vector(gc, code_cache::compute_new_external_instances(gc)?)?.as_ptr())
    };
    catch_panic(compute).unwrap_or_else(|error| {
        writeln!(std::io::stderr(), "staticdata-shim: jl_compute_new_ext_cis: {error:#}").ok();
        std::ptr::null_mut()
    })
}

/// Keeps a `CodeInstance` in the image that this process writes, and has it in its method's cache after
/// loading, unless it has been invalidated by then. In any other process, it only checks its argument.
///
/// Ownership: the library roots the instance.
/// Threads: a Julia thread.
/// Errors: on Julia 1.10, and for anything but a valid instance of a method. If the instance turns out not
/// to be saveable, writing the package fails with the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_retain(instance: *mut jl_value_t) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let gc = &install::enter_julia()?.disable_gc();
        // SAFETY: the caller passes a live object or null.
        code_cache::retain(gc, unsafe { check_value(instance, "instance") }?)
    })
}

/// Declares that the calls in `owner`'s code resolve in the `MethodTable` `table` before the global one, or with
/// `jl_nothing` in the global one alone. Owners compare as with `===`, and the last call takes precedence. An image
/// that this process writes repeats the call when it loads.
///
/// Ownership: the library roots both for the rest of the process.
/// Threads: a Julia thread.
/// Errors: on Julia 1.10, if `owner` is `jl_nothing`, and if `table` is something else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_set_overlay_table(
    owner: *mut jl_value_t,
    table: *mut jl_value_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes live objects or nulls.
        let (owner, table) = unsafe { (check_value(owner, "owner")?, check_value(table, "table")?) };
        code_cache::set_overlay_table(&julia.disable_gc(), owner, table)
    })
}

/// The kind of dependency that a finding is about.
#[repr(C)]
pub enum jlsd_reliance_t {
    /// Its edges name another instance.
    JLSD_RELIANCE_EDGE,
    /// An `:invoke` statement calls another instance.
    JLSD_RELIANCE_INVOKE,
    /// It reads a global.
    JLSD_RELIANCE_GLOBAL,
    /// Its edges record a method lookup, or that no method may be added for a signature.
    JLSD_RELIANCE_LOOKUP,
    /// Its `inferred` field or its analysis results store a world range.
    JLSD_RELIANCE_PAYLOAD,
}

/// An inclusive range of worlds.
#[repr(C)]
pub struct jlsd_worlds_t {
    /// The first world.
    pub first: usize,
    /// The last world, or `SIZE_MAX` if the range is unbounded.
    pub last: usize,
}

impl From<WorldRange> for jlsd_worlds_t {
    fn from(range: WorldRange) -> Self {
        Self { first: range.min_world, last: range.max_world }
    }
}

/// A code instance whose world range contradicts one of its dependencies. Its list owns it.
#[repr(C)]
pub struct jlsd_finding_t {
    /// The `CodeInstance`.
    pub caller: *mut jl_value_t,
    /// The dependency: a `CodeInstance`, a `GlobalRef`, a signature, or the object that stores a range.
    pub subject: *mut jl_value_t,
    /// The caller's range.
    pub caller_worlds: jlsd_worlds_t,
    /// The callee's range, the stored one, or the latest one over which the global or the lookup has one result.
    pub subject_worlds: jlsd_worlds_t,
    /// A description of the finding.
    pub message: *const c_char,
    /// How the caller depends on the subject.
    pub reliance: jlsd_reliance_t,
}

/// The result of an audit. The caller owns it, and frees it with `jlsd_finding_list_free`.
#[derive(Default)]
pub struct jlsd_finding_list_t {
    findings: Vec<jlsd_finding_t>,
    owned: Vec<(CString, Root, Root)>,
}

impl jlsd_finding_list_t {
    fn push(&mut self, julia: Julia, finding: &Finding) -> Result<()> {
        let (reliance, subject) = match finding.dependency {
            Dependency::Edge(callee) => (jlsd_reliance_t::JLSD_RELIANCE_EDGE, callee.into()),
            Dependency::Invoke(callee) => (jlsd_reliance_t::JLSD_RELIANCE_INVOKE, callee.into()),
            Dependency::Global(global) => (jlsd_reliance_t::JLSD_RELIANCE_GLOBAL, global.name()),
            Dependency::Lookup(signature) => (jlsd_reliance_t::JLSD_RELIANCE_LOOKUP, signature),
            Dependency::Payload(object) => (jlsd_reliance_t::JLSD_RELIANCE_PAYLOAD, object),
        };
        let (caller, message) =
            (Value::from(finding.caller), c_string(&finding.format_message(&julia.disable_gc())?));
        self.findings.push(jlsd_finding_t {
            caller: caller.as_ptr(),
            subject: subject.as_ptr(),
            caller_worlds: finding.caller_worlds.into(),
            subject_worlds: finding.range.into(),
            message: message.as_ptr(),
            reliance,
        });
        self.owned.push((message, Root::new(julia, caller), Root::new(julia, subject)));
        Ok(())
    }
}

/// Finds the code instances whose edges, `:invoke` targets, globals or stored world ranges contradict their
/// own range. It examines the methods of `module` and its submodules, and all code in its image if it is a package.
///
/// Ownership: the caller frees `*list` with `jlsd_finding_list_free`.
/// Threads: a Julia thread.
/// Errors: on Julia 1.10, if `module` is not a `Module`, if `list` is `NULL`, and if a concurrent definition of a
/// method or global may have caused a finding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_audit(
    module: *mut jl_module_t,
    list: *mut *mut jlsd_finding_list_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes a live object or null, and null or an output pointer.
        let (module, result) = unsafe { (check_value(module, "module")?, borrow_output(list, "list")?) };
        let mut list = jlsd_finding_list_t::default();
        let _root = Root::new(julia, module);
        code_cache::audit(julia, module, |finding| list.push(julia, finding))?;
        result.write(Box::into_raw(Box::new(list)));
        Ok(())
    })
}

/// The finding at `index`, counted from 0, or `NULL` past the end.
///
/// Ownership: it and its Julia objects live as long as the list.
/// Threads: any.
/// Errors: none. A `NULL` list is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_finding_list_get(
    list: *const jlsd_finding_list_t,
    index: usize,
) -> *const jlsd_finding_t {
    // SAFETY: the caller passes null or a list from `jlsd_audit`.
    unsafe { list.as_ref() }
        .and_then(|list| list.findings.get(index))
        .map_or(std::ptr::null(), |finding| finding)
}

/// Frees a list of findings.
///
/// Ownership: takes the list.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_finding_list_free(list: *mut jlsd_finding_list_t) {
    // SAFETY: `jlsd_audit` made it, and the caller transfers ownership.
    unsafe { free(list) }
}
