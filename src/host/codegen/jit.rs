//! Finds Julia's LLVM, and loads object files into Julia's own JIT, so that backtraces and profiles know their code.

use crate::host::Julia;
use crate::host::sys::*;
use crate::llvm::{Llvm, Target, copy_to_buffer, take_error};
use anyhow::{Result, bail, ensure};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString};

impl Llvm {
    /// The target that Julia compiles for.
    pub fn host(self) -> Target {
        // SAFETY: the JIT lives for the rest of the process, and owns both C strings.
        let [triple, layout] = unsafe {
            let jit = JLJITGetJuliaOJIT();
            [JLJITGetTripleString(jit), JLJITGetDataLayoutString(jit)]
                .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        Target { triple, layout }
    }
}

impl Julia {
    pub fn llvm(self) -> Result<Llvm> {
        static LOADED: OnceCell<Llvm> = OnceCell::new();
        if let Some(&llvm) = LOADED.get() {
            return Ok(llvm);
        }
        // SAFETY: no frame has a destructor. It gives a symbol or `nothing`, which are never freed.
        let path = self.reflect().symbol_bytes(unsafe { self.catch(|| jl_get_libllvm()) }?);
        let Ok(path) = path else { bail!("this Julia has no code generator, and so no LLVM") };
        // SAFETY: it returns a constant, such as 180107.
        LOADED.get_or_try_init(|| Llvm::load(path, unsafe { jl_get_LLVM_VERSION() } / 10_000)).copied()
    }

    /// The address of a symbol of the process, or of an object file that was loaded.
    pub fn jit_address(self, name: &str) -> Result<usize> {
        let (_llvm, name, mut address) = (self.llvm()?, CString::new(name)?, 0);
        // SAFETY: the name is a C string, and this function owns the error.
        unsafe { take_error(JLJITLookup(JLJITGetJuliaOJIT(), &mut address, name.as_ptr(), 0)) }?;
        Ok(address as usize)
    }

    /// Loads an object file for the rest of the process. Its symbols have names that nothing else has.
    pub fn jit_load(self, file: &[u8]) -> Result<()> {
        // The JIT would exit on a thread-local variable, and print to stderr about an undefined symbol.
        let parsed = object::read::elf::ElfFile64::<object::LittleEndian>::parse(file)?;
        let is_thread_local = |kind| matches!(kind, SectionKind::Tls | SectionKind::UninitializedTls);
        let has_thread_locals = parsed.sections().any(|section| is_thread_local(section.kind()))
            || parsed.symbols().any(|symbol| symbol.kind() == object::SymbolKind::Tls);
        ensure!(!has_thread_locals, "it uses a thread-local variable, which Julia's JIT cannot load");
        for symbol in parsed.symbols().filter(|symbol| symbol.is_undefined()) {
            let name = symbol.name()?;
            let is_found = matches!(name, "" | "_GLOBAL_OFFSET_TABLE_") || self.jit_address(name).is_ok();
            ensure!(is_found, "it needs {name}, which neither the unit nor this process defines");
        }
        let buffer = copy_to_buffer(self.llvm()?, file);
        // SAFETY: the JIT takes the buffer, and this function owns the error.
        unsafe {
            let jit = JLJITGetJuliaOJIT();
            take_error(JLJITAddObjectFile(jit, JLJITGetExternalJITDylib(jit), buffer))
        }
    }
}
