//! Turns Julia's IR into an object file for this machine.
//!
//! Only `jl_dump_native` gives access to Julia's passes, which place the collector's roots. It writes code
//! for an image loader, so we take its optimised bitcode, and define what that loader would.

use super::emit::Native;
use crate::host::sys::*;
use crate::host::{Julia, Vector};
use crate::llvm::{Context, Llvm, Module, Worker, take_buffer};
use anyhow::{Context as _, Result, anyhow};
use inkwell::OptimizationLevel;
use inkwell::module::Linkage;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine};
use llvm_sys::core::*;
use object::read::archive::ArchiveFile;
use rustc_hash::FxHashSet;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The loader that an object file is generated for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Jit,
    SystemLinker,
}

/// The names of what other code may use.
fn exports(ir: &Module) -> FxHashSet<String> {
    let visible = ir.globals().into_iter().filter(|global| !global.is_declaration() && !global.is_local());
    visible.map(|global| global.name()).collect()
}

fn make_self_contained(ir: &mut Module, exports: &FxHashSet<String>, purpose: Purpose) -> Result<()> {
    // `jl_tls_offset` is the offset of `pgcstack` in thread-local storage. With 0, code calls `jl_pgcstack_func_slot`.
    let offset = match purpose {
        // SAFETY: the variable is a word, which is -1 if there is no fixed offset.
        Purpose::Jit => Some(unsafe { jl_tls_offset().read() }).filter(|&it| it != -1),
        Purpose::SystemLinker => None,
    };
    for (name, number) in [("jl_tls_offset", offset.unwrap_or(0)), ("jl_pgcstack_key_slot", 0)] {
        ir.global(name).inspect(|variable| variable.define_as_number(number as u64));
    }
    if let Some(slot) = ir.global("jl_pgcstack_func_slot") {
        // SAFETY: the types belong to the module's context, and the slot holds a pointer.
        slot.define_as(|value_type| unsafe {
            let getter = ir.global("ijl_get_pgcstack").map(|getter| getter.raw()).unwrap_or_else(|| {
                let prototype = LLVMFunctionType(value_type, std::ptr::null_mut(), 0, 0);
                LLVMAddFunction(ir.raw(), c"ijl_get_pgcstack".as_ptr(), prototype)
            });
            LLVMConstPointerCast(getter, value_type)
        });
    }
    // An image has its own copy of this table. We use the runtime's.
    ir.redeclare("jl_small_typeof", "jl_small_typeof");
    for global in ir.globals() {
        let is_exempt =
            global.is_declaration() || global.is_local() || global.linkage() == Linkage::Appending;
        if !is_exempt && !exports.contains(&global.name()) {
            global.internalize();
        }
    }
    ir.run_passes(c"globaldce")
}

fn generate_machine_code(context: &Context, ir: &Module, purpose: Purpose) -> Result<Vec<u8>> {
    let (relocation, model) = match purpose {
        // Julia's JIT may put code and data far apart.
        Purpose::Jit => (RelocMode::Static, CodeModel::Large),
        Purpose::SystemLinker => (RelocMode::PIC, CodeModel::Small),
    };
    let triple = ir.0.get_triple();
    let (processor, features) = (TargetMachine::get_host_cpu_name(), TargetMachine::get_host_cpu_features());
    let (processor, features) = (processor.to_string_lossy(), features.to_string_lossy());
    let machine = Target::from_triple(&triple)
        .map_err(|error| anyhow!("{error}"))?
        .create_target_machine(&triple, &processor, &features, OptimizationLevel::Default, relocation, model)
        .context("LLVM has no code generator for this machine")?;
    let buffer =
        machine.write_to_memory_buffer(&ir.0, FileType::Object).map_err(|error| anyhow!("{error}"))?;
    context.check(false)?;
    // SAFETY: inkwell does not free the buffer as well.
    Ok(unsafe { take_buffer(std::mem::ManuallyDrop::new(buffer).as_mut_ptr()) })
}

/// # Safety
/// This is a worker, which never uses or drops `native` again.
unsafe fn compile(
    llvm: Llvm,
    native: &Native,
    bitcode: &[u8],
    directory: &Path,
    purpose: Purpose,
) -> Result<Vec<u8>> {
    let exports = {
        let mut carrier = native.ir();
        // SAFETY: the context outlives this process's use of it.
        let context = unsafe { Context::adopt(llvm, carrier.context()) };
        let source = context.parse(bitcode)?;
        // The relocation model is chosen below. 1.12 would add a second "PIC Level" flag, which is invalid.
        ["PIC Level", "PIE Level"].into_iter().for_each(|flag| source.disable_flag(flag));
        context.link(&mut carrier, |linker| linker.add(source))?;
        // Clones for several processors would need an image loader to choose between them.
        carrier.add_flag("julia.mv.skipcloning", 1);
        exports(&carrier)
    };
    let path = directory.join("lowered.a");
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the caller's contract, and a worker has one thread. More would split the module.
    unsafe {
        libc::setenv(c"JULIA_IMAGE_THREADS".as_ptr(), c"1".as_ptr(), 1);
        native.finish(Some(&name));
    }
    let bytes = std::fs::read(&path).with_context(|| format!("Julia could not write {}", path.display()))?;
    let archive = ArchiveFile::parse(&*bytes)?;
    let text = archive.members().flatten().find(|member| member.name().starts_with(b"text"));
    let context = Context::new(llvm);
    let mut ir =
        context.parse(text.context("the archive of jl_dump_native has no text member")?.data(&*bytes)?)?;
    make_self_contained(&mut ir, &exports, purpose)?;
    generate_machine_code(&context, &ir, purpose)
}

impl Julia {
    /// The object file of a module for this machine. It needs only Julia's runtime, and what it declares.
    pub fn compile_bitcode(self, bitcode: &[u8], purpose: Purpose) -> Result<Vec<u8>> {
        let llvm = self.llvm()?;
        let native = {
            let gc = self.disable_gc();
            Native::new(self, llvm, Vector::of(&gc, &[])?.value(), &llvm.host())?
        };
        let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
        // SAFETY: the worker gets one request.
        let serve = |_: &[u8]| unsafe { compile(llvm, &native, bitcode, directory.path(), purpose) };
        self.run_gc_safe(|| Worker::request(&mut None, llvm, &serve, &[]))
    }
}
