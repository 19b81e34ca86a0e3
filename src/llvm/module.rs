//! LLVM contexts and modules, with errors that are returned: by default LLVM prints them and exits.

use super::Llvm;
use super::global::Global;
use anyhow::{Result, anyhow, bail, ensure};
use inkwell::module::FlagBehavior;
use inkwell::passes::PassBuilderOptions;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMDiagnosticSeverity, bit_reader, bit_writer, debuginfo, error, ir_reader};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

/// Copies and frees a message of LLVM's.
///
/// # Safety
/// LLVM transferred ownership of `message`.
pub unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's contract.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().trim_end().to_owned();
        LLVMDisposeMessage(message);
        text
    }
}

/// Converts an `LLVMErrorRef`, which is null on success, and consumes it.
///
/// # Safety
/// LLVM transferred ownership of `outcome`.
pub unsafe fn take_error(outcome: error::LLVMErrorRef) -> Result<()> {
    if outcome.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's contract.
    unsafe {
        let message = error::LLVMGetErrorMessage(outcome);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        error::LLVMDisposeErrorMessage(message);
        Err(anyhow!(text))
    }
}

/// The contents of a buffer, which is freed.
///
/// # Safety
/// LLVM transferred ownership of `buffer`.
pub unsafe fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    // SAFETY: the caller's contract.
    unsafe {
        let bytes = std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer));
        let copy = bytes.to_vec();
        LLVMDisposeMemoryBuffer(buffer);
        copy
    }
}

pub fn copy_to_buffer(_: Llvm, bytes: &[u8]) -> LLVMMemoryBufferRef {
    // SAFETY: the bytes are valid for their length.
    unsafe { LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c"".as_ptr()) }
}

/// A target triple and data layout. An empty string is unspecified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub triple: String,
    pub layout: String,
}

/// An owned LLVM context that records error diagnostics.
pub struct Context {
    pub context: inkwell::context::Context,
    pub llvm: Llvm,
    /// Boxed, because the context points at it.
    errors: Box<RefCell<Vec<String>>>,
}

extern "C" fn record_diagnostic(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the context's list.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let text = take_message(LLVMGetDiagInfoDescription(diagnostic));
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(text);
        }
    }
}

impl Context {
    pub fn new(llvm: Llvm) -> Self {
        Self::with_diagnostic_handler(llvm, inkwell::context::Context::create())
    }

    /// Wraps a context that the caller owns, and installs the diagnostic handler.
    ///
    /// # Safety
    /// The context is alive for as long as the context is used, and only this thread uses it.
    pub unsafe fn adopt(llvm: Llvm, context: LLVMContextRef) -> ManuallyDrop<Self> {
        // SAFETY: the caller's contract.
        ManuallyDrop::new(Self::with_diagnostic_handler(llvm, unsafe {
            inkwell::context::Context::new(context)
        }))
    }

    fn with_diagnostic_handler(llvm: Llvm, context: inkwell::context::Context) -> Self {
        let context = Self { context, llvm, errors: Box::default() };
        let errors = (&raw const *context.errors).cast_mut().cast();
        // SAFETY: the list outlives the context.
        unsafe { LLVMContextSetDiagnosticHandler(context.context.raw(), Some(record_diagnostic), errors) };
        context
    }

    /// A context that discards the names of arguments, blocks and instructions.
    pub fn without_local_names(llvm: Llvm) -> Self {
        let context = Self::new(llvm);
        // SAFETY: the context is alive.
        unsafe { LLVMContextSetDiscardValueNames(context.context.raw(), 1) };
        context
    }

    /// Fails with the recorded error diagnostics if there are any, or if `failed` is true.
    pub fn check(&self, failed: bool) -> Result<()> {
        let errors = self.errors.take();
        ensure!(!failed && errors.is_empty(), "LLVM error: {}", errors.join("; "));
        Ok(())
    }

    pub fn empty(&self) -> Module<'_> {
        Module(self.context.create_module("linked"))
    }

    /// Parses bitcode or assembly text. Corrupt input can crash LLVM: see [`super::Worker`].
    pub fn parse(&self, bytes: &[u8]) -> Result<Module<'_>> {
        let (mut module, mut message) = (null_mut(), null_mut());
        let buffer = copy_to_buffer(self.llvm, bytes);
        // SAFETY: the parser takes the buffer, and gives a module or a message.
        unsafe {
            if ir_reader::LLVMParseIRInContext(self.context.raw(), buffer, &mut module, &mut message) != 0 {
                bail!("LLVM error: {}", take_message(message).trim_start_matches([':', ' ']));
            }
            Ok(Module(inkwell::module::Module::new(module)))
        }
    }

    /// Loads valid bitcode lazily. The result can only be linked, which materializes the function bodies.
    pub fn open<'s>(&'s self, bitcode: &'s [u8]) -> Result<Module<'s>> {
        let mut module = null_mut();
        // SAFETY: the bytes outlive the module, which takes the buffer if there is one.
        unsafe {
            let start = bitcode.as_ptr().cast();
            let buffer = LLVMCreateMemoryBufferWithMemoryRange(start, bitcode.len(), c"".as_ptr(), 0);
            if bit_reader::LLVMGetBitcodeModuleInContext2(self.context.raw(), buffer, &mut module) != 0 {
                LLVMDisposeMemoryBuffer(buffer);
                self.check(true)?;
            }
            Ok(Module(inkwell::module::Module::new(module)))
        }
    }
}

/// A module.
pub struct Module<'s>(pub inkwell::module::Module<'s>);

impl Module<'_> {
    pub fn raw(&self) -> LLVMModuleRef {
        self.0.as_mut_ptr()
    }

    pub fn context(&self) -> LLVMContextRef {
        self.0.get_context().raw()
    }

    pub fn into_raw(self) -> LLVMModuleRef {
        ManuallyDrop::new(self).raw()
    }

    pub fn target(&self) -> Target {
        // SAFETY: the module owns both C strings.
        let [triple, layout] = unsafe { [LLVMGetTarget(self.raw()), LLVMGetDataLayoutStr(self.raw())] }
            // SAFETY: as above.
            .map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
        Target { triple, layout }
    }

    /// The layout is a valid one: LLVM exits on any other.
    pub fn set_target(&self, target: &Target) -> Result<()> {
        let (triple, layout) = (CString::new(&*target.triple)?, CString::new(&*target.layout)?);
        // SAFETY: both are C strings, which are copied.
        unsafe {
            LLVMSetTarget(self.raw(), triple.as_ptr());
            LLVMSetDataLayout(self.raw(), layout.as_ptr());
        }
        Ok(())
    }

    pub fn add_flag(&self, name: &str, value: u64) {
        let value = self.0.get_context().i32_type().const_int(value, false);
        self.0.add_basic_value_flag(name, FlagBehavior::Warning, value);
    }

    /// Renames the module flag `name` so that LLVM ignores it. The C API cannot remove a flag.
    pub fn disable_flag(&self, name: &str) {
        const FLAGS: &CStr = c"llvm.module.flags";
        const KEY: u32 = 1;
        unsafe extern "C" {
            #[link_name = "_ZN4llvm6MDNode18replaceOperandWithEjPNS_8MetadataE"]
            fn replace_operand(node: LLVMMetadataRef, index: u32, new: LLVMMetadataRef);
        }
        // SAFETY: the vector has capacity for the flags, and each has a key. Equal strings are one object.
        unsafe {
            let key = |text: &str| LLVMMDStringInContext2(self.context(), text.as_ptr().cast(), text.len());
            let mut flags =
                vec![null_mut(); LLVMGetNamedMetadataNumOperands(self.raw(), FLAGS.as_ptr()) as usize];
            LLVMGetNamedMetadataOperands(self.raw(), FLAGS.as_ptr(), flags.as_mut_ptr());
            if let Some(flag) =
                flags.into_iter().find(|&it| LLVMValueAsMetadata(LLVMGetOperand(it, KEY)) == key(name))
            {
                replace_operand(LLVMValueAsMetadata(flag), KEY, key(&format!("void {name}")));
            }
        }
    }

    /// Every variable, function, alias and indirect function.
    pub fn globals(&self) -> Vec<Global<'_>> {
        type First = unsafe extern "C" fn(LLVMModuleRef) -> LLVMValueRef;
        type Next = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;
        let lists: [(First, Next); 4] = [
            (LLVMGetFirstGlobal, LLVMGetNextGlobal),
            (LLVMGetFirstFunction, LLVMGetNextFunction),
            (LLVMGetFirstGlobalAlias, LLVMGetNextGlobalAlias),
            (LLVMGetFirstGlobalIFunc, LLVMGetNextGlobalIFunc),
        ];
        // SAFETY: each list is walked with its own functions, and ends with null.
        let list = |(first, next): (First, Next)| unsafe {
            std::iter::successors(Global::new(first(self.raw())), move |last| Global::new(next(last.raw())))
        };
        lists.into_iter().flat_map(list).collect()
    }

    pub fn global(&self, name: &str) -> Option<Global<'_>> {
        self.find(name.as_bytes())
    }

    /// The global with the same name as `other`, which is in another module.
    pub fn find_same_name(&self, other: Global) -> Option<Global<'_>> {
        other.with_name(|name| self.find(name))
    }

    fn find(&self, name: &[u8]) -> Option<Global<'_>> {
        // C has one call for each kind of symbol.
        unsafe extern "C" {
            #[link_name = "_ZNK4llvm6Module13getNamedValueENS_9StringRefE"]
            fn named_value(module: LLVMModuleRef, name: *const u8, length: usize) -> LLVMValueRef;
        }
        // SAFETY: it gives null or a global of this module.
        unsafe { Global::new(named_value(self.raw(), name.as_ptr(), name.len())) }
    }

    /// Renames the variable `old_name`, if it exists. If `new_name` is taken, that global replaces it.
    pub fn merge_variable(&mut self, old_name: &str, new_name: &str) {
        match (self.global(old_name), self.global(new_name)) {
            // SAFETY: the mutable borrow excludes any other handle.
            (Some(old), Some(new)) => unsafe { replace_variable(old, new) },
            (Some(old), None) => old.set_name(new_name),
            (None, _) => {}
        }
    }

    /// Replaces the variable `old_name`, if it exists, with an external declaration of the same type.
    pub fn redeclare(&mut self, old_name: &str, new_name: &str) -> Option<Global<'_>> {
        let old = self.global(old_name).filter(|old| old.is_variable())?;
        // SAFETY: the type and the address space are the variable's. The mutable borrow excludes any other handle.
        unsafe {
            let (value_type, space) =
                (LLVMGlobalGetValueType(old.raw()), LLVMGetPointerAddressSpace(LLVMTypeOf(old.raw())));
            let new = Global::new(LLVMAddGlobalInAddressSpace(self.raw(), value_type, c"".as_ptr(), space))?;
            LLVMSetAlignment(new.raw(), LLVMGetAlignment(old.raw()));
            replace_variable(old, new);
            new.set_name(new_name);
            Some(new)
        }
    }

    /// Declares a variable that holds a pointer.
    pub fn add_pointer(&self, name: &str) -> Global<'_> {
        // SAFETY: the type belongs to the module's context.
        let added = unsafe { self.declare(LLVMPointerType(LLVMInt8TypeInContext(self.context()), 0)) };
        added.set_name(name);
        added
    }

    /// Declares a variable without a name.
    ///
    /// # Safety
    /// The type belongs to the module's context.
    unsafe fn declare(&self, value_type: LLVMTypeRef) -> Global<'_> {
        // SAFETY: the caller's contract.
        let added = unsafe { Global::new(LLVMAddGlobal(self.raw(), value_type, c"".as_ptr())) };
        added.expect("adding a variable cannot fail")
    }

    /// Defines a variable without a name.
    ///
    /// # Safety
    /// The constant belongs to the module's context.
    pub unsafe fn define(&self, constant: LLVMValueRef) -> Global<'_> {
        // SAFETY: the caller's contract.
        unsafe {
            let added = self.declare(LLVMTypeOf(constant));
            LLVMSetInitializer(added.raw(), constant);
            added
        }
    }

    pub fn verify(&self) -> Result<()> {
        self.0.verify().map_err(|text| anyhow!("LLVM verifier error: {}", text.to_string_lossy().trim_end()))
    }

    /// Runs passes that need no target. They may delete any [`Global`].
    pub fn run_passes(&mut self, passes: &CStr) -> Result<()> {
        use llvm_sys::transforms::pass_builder::LLVMRunPasses;
        let options = PassBuilderOptions::create();
        // SAFETY: the target machine is optional.
        unsafe { take_error(LLVMRunPasses(self.raw(), passes.as_ptr(), null_mut(), options.as_mut_ptr())) }
    }

    pub fn strip_debug_info(&mut self) {
        // SAFETY: the module is alive.
        unsafe { debuginfo::LLVMStripModuleDebugInfo(self.raw()) };
    }

    pub fn bitcode(&self) -> Vec<u8> {
        // SAFETY: the caller owns the buffer.
        unsafe { take_buffer(bit_writer::LLVMWriteBitcodeToMemoryBuffer(self.raw())) }
    }

    pub fn assembly(&self) -> String {
        // SAFETY: the caller owns the message.
        unsafe { take_message(LLVMPrintModuleToString(self.raw())) + "\n" }
    }
}

/// # Safety
/// Both are in one module, and `old` is not used again.
unsafe fn replace_variable(old: Global, new: Global) {
    assert!(old.is_variable() && old != new);
    // SAFETY: the cast gives the type that the users expect, and no use is left.
    unsafe {
        LLVMReplaceAllUsesWith(old.raw(), LLVMConstPointerCast(new.raw(), LLVMTypeOf(old.raw())));
        LLVMDeleteGlobal(old.raw());
    }
}

/// A module together with its context, which owns it.
pub struct OwnedModule {
    module: LLVMModuleRef,
    _session: Context,
}

// SAFETY: nothing else refers to the context, and LLVM ties none to a thread.
unsafe impl Send for OwnedModule {}

impl OwnedModule {
    /// `build` borrows `input` for as long as the context, and returns a module that is fully parsed.
    pub fn new<T: ?Sized>(
        llvm: Llvm,
        input: &T,
        build: impl for<'s> FnOnce(&'s Context, &'s T) -> Result<Module<'s>>,
    ) -> Result<Self> {
        let context = Context::new(llvm);
        let module = build(&context, input)?.into_raw();
        Ok(Self { module, _session: context })
    }

    pub fn inspect<T>(&self, callback: impl FnOnce(&Module) -> T) -> T {
        // SAFETY: the module is alive, and only its context frees it.
        callback(&ManuallyDrop::new(Module(unsafe { inkwell::module::Module::new(self.module) })))
    }
}
