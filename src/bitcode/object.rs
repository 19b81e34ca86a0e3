//! Writes a unit as an object file, and fills the slots of a library that was linked from one.

use super::summary::RESERVED;
use super::{Unit, run};
use crate::format::atomic;
use crate::host::Julia;
use crate::host::codegen::Purpose;
use crate::llvm::{Context, Module};
use anyhow::{Context as _, Result, ensure};
use rustc_hash::FxHashSet;
use std::ffi::{CString, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use xxhash_rust::xxh3::Xxh3;

/// The name of the symbol that identifies an object file's code. It is nonzero once the slots are bound.
fn marker(unit: &Unit) -> String {
    let mut hash = Xxh3::new();
    for member in &unit.members {
        hash.update(&member.input.summary.hash.to_le_bytes());
        hash.update(&member.live.iter().map(|&live| u8::from(live)).collect::<Vec<_>>());
    }
    format!("jlsd_unit_{:016x}", hash.digest())
}

/// Defines the marker, and makes each function that uses a slot throw while the marker is zero.
fn add_binding_checks(context: &Context, ir: &mut Module, unit: &Unit) -> Result<()> {
    const MESSAGE: &str =
        "the slots of this library are not bound: call bind_bitcode_slots or jlsd_bitcode_bind first";
    let (marker, message_type) = (marker(unit), format!("[{} x i8]", MESSAGE.len() + 1));
    let assembly = format!(
        r#"@{marker} = externally_initialized global i64 0
        @message = private constant {message_type} c"{MESSAGE}\00"
        declare void @ijl_error(i8*)
        define void @{RESERVED}check_bound() noinline {{
          %state = load i64, i64* @{marker}
          %is_bound = icmp ne i64 %state, 0
          br i1 %is_bound, label %bound, label %unbound
        unbound:
          call void @ijl_error(i8* bitcast ({message_type}* @message to i8*))
          unreachable
        bound:
          ret void
        }}"#
    );
    let source = context.parse(assembly.as_bytes())?;
    source.set_target(&ir.target())?;
    context.link(ir, |linker| linker.add(source))?;
    let check = ir.global(&format!("{RESERVED}check_bound")).context("the binding check was not linked")?;
    check.internalize();

    // A function can reach a slot through the initializers of variables.
    let mut users = rustc_hash::FxHashMap::<_, Vec<_>>::default();
    for user in ir.globals() {
        user.references().globals.into_iter().for_each(|used| users.entry(used).or_default().push(user));
    }
    let mut worklist: Vec<_> = unit.slots.iter().filter_map(|slot| ir.global(&slot.name)).collect();
    let mut visited = FxHashSet::default();
    while let Some(used) = worklist.pop() {
        for &user in users.get(&used).into_iter().flatten().filter(|&&user| visited.insert(user)) {
            if user.is_function() { user.insert_entry_call(check) } else { worklist.push(user) }
        }
    }
    Ok(())
}

/// Writes position-independent code for this machine, with the slots as exported variables.
pub fn write_object(julia: Julia, path: &Path, unit: &Unit) -> Result<()> {
    let compile = || {
        let llvm = julia.llvm()?;
        let bitcode = julia.run_gc_safe(|| {
            let context = Context::new(llvm);
            let mut ir = unit.merge_with_slots(&context)?;
            run::set_host_target(llvm, &ir)?;
            let wrappers =
                ir.globals().into_iter().filter(|it| !it.is_declaration() && it.name().starts_with(RESERVED));
            wrappers.for_each(|wrapper| wrapper.internalize());
            add_binding_checks(&context, &mut ir, unit)?;
            anyhow::Ok(ir.bitcode())
        })?;
        julia.compile_bitcode(&bitcode, Purpose::SystemLinker)
    };
    let object = compile().with_context(|| format!("cannot compile the unit {}", unit.name()))?;
    julia.run_gc_safe(|| atomic::write_chunks(path, &[&object]))
}

/// Fills the slots of a library with the unit's objects, which then live for the rest of the process.
///
/// # Safety
/// `library` is an open handle of `dlopen`.
pub unsafe fn bind(julia: Julia, library: *mut c_void, unit: &Unit) -> Result<()> {
    // SAFETY: the caller's contract, and the name is a C string.
    let find = |name: String| anyhow::Ok(unsafe { libc::dlsym(library, CString::new(name)?.as_ptr()) });
    let marker = marker(unit);
    let marker_address = find(marker.clone())?;
    ensure!(
        !marker_address.is_null(),
        "the library was not linked from the object file of the unit {}: it does not export {marker}",
        unit.name()
    );
    // The writer's slots may have been merged otherwise than ours, so every name that one could have is tried.
    for member in &unit.members {
        member.input.add_permanent_roots(julia);
        for (index, &object) in member.input.objects[..member.input.summary.slot_count].iter().enumerate() {
            let slot = find(member.input.summary.public_slot_name(index))?;
            if !slot.is_null() {
                // SAFETY: a symbol of that name is a writable slot.
                unsafe { slot.cast::<crate::host::Value>().write(object) };
            }
        }
    }
    // SAFETY: the marker is a writable word.
    unsafe { AtomicU64::from_ptr(marker_address.cast()) }.store(1, Ordering::Release);
    Ok(())
}
