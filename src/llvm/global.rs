//! The symbols of a module: what they are, and how they are linked.

use inkwell::module::Linkage;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMTypeKind, LLVMVisibility};
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

/// The metadata by which Julia's passes know a slot.
const SLOT_METADATA_KIND: &str = "julia.constgv";

/// A variable, function or alias of a borrowed module. Deleting one needs the module mutably, so it cannot dangle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Global<'m>(NonNull<llvm_sys::LLVMValue>, PhantomData<&'m ()>);

/// `None` for a kind that came after LLVM 15, such as a `target(...)` type, which the enum cannot hold.
///
/// # Safety
/// The type is alive.
pub(super) unsafe fn kind(of: LLVMTypeRef) -> Option<LLVMTypeKind> {
    unsafe extern "C" {
        #[link_name = "LLVMGetTypeKind"]
        fn kind_number(of: LLVMTypeRef) -> u32;
    }
    // SAFETY: the caller's contract.
    unsafe { (kind_number(of) <= LLVMTypeKind::LLVMX86_AMXTypeKind as u32).then(|| LLVMGetTypeKind(of)) }
}

unsafe extern "C" {
    #[link_name = "_ZNK4llvm8Constant23removeDeadConstantUsersEv"]
    fn remove_dead_constant_users(constant: LLVMValueRef);
}

/// Defines getters that each wrap one LLVM query.
macro_rules! define_getters {
    ($($(#[$doc:meta])* $name:ident($raw:ident) -> $result:ty = $body:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(self) -> $result {
            let $raw = self.raw();
            // SAFETY: the global is alive, and what only some kinds have is asked of those only.
            unsafe { $body }
        }
    )*};
}

impl<'m> Global<'m> {
    /// # Safety
    /// `raw` is null, or a global that lives for `'m`.
    pub unsafe fn new(raw: LLVMValueRef) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self(raw, PhantomData))
    }

    pub fn raw(self) -> LLVMValueRef {
        self.0.as_ptr()
    }

    define_getters! {
        is_function(raw) -> bool = !LLVMIsAFunction(raw).is_null();
        is_variable(raw) -> bool = !LLVMIsAGlobalVariable(raw).is_null();
        is_callable(raw) -> bool = kind(LLVMGlobalGetValueType(raw)) == Some(LLVMTypeKind::LLVMFunctionTypeKind);
        /// The aliasee, if this is an alias.
        aliased(raw) -> Option<LLVMValueRef> = (!LLVMIsAGlobalAlias(raw).is_null()).then(|| LLVMGetOperand(raw, 0));
        is_indirect_function(raw) -> bool = !LLVMIsAGlobalIFunc(raw).is_null();
        is_declaration(raw) -> bool = LLVMIsDeclaration(raw) != 0;
        /// A constant that nothing uses does not count. With typed pointers, the mover leaves such casts behind.
        is_used(raw) -> bool = { remove_dead_constant_users(raw); !LLVMGetFirstUse(raw).is_null() };
        /// Whether it is a variable that code may write to.
        is_mutable(raw) -> bool = !LLVMIsAGlobalVariable(raw).is_null() && LLVMIsGlobalConstant(raw) == 0;
        holds_pointer(raw) -> bool = !LLVMIsAGlobalVariable(raw).is_null()
            && kind(LLVMGlobalGetValueType(raw)) == Some(LLVMTypeKind::LLVMPointerTypeKind);
        linkage(raw) -> Linkage = LLVMGetLinkage(raw).into();
        context(raw) -> LLVMContextRef = LLVMGetTypeContext(LLVMTypeOf(raw));
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), Linkage::Internal | Linkage::Private)
    }

    /// `read` does not rename it.
    pub fn with_name<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut length = 0;
        // SAFETY: the global owns that many bytes.
        read(unsafe {
            let start = LLVMGetValueName2(self.raw(), &mut length);
            if length == 0 { &[] } else { std::slice::from_raw_parts(start.cast(), length) }
        })
    }

    pub fn name(self) -> String {
        self.with_name(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// LLVM appends a number if the name is taken.
    pub fn set_name(self, name: &str) {
        // SAFETY: the bytes are valid for the length, and are copied.
        unsafe { LLVMSetValueName2(self.raw(), name.as_ptr().cast(), name.len()) }
    }

    pub fn set_linkage(self, linkage: Linkage) {
        // SAFETY: the global is alive.
        unsafe { LLVMSetLinkage(self.raw(), linkage.into()) }
    }

    /// Raises a variable's alignment to that many bytes, unless it has more.
    pub fn align_to(self, bytes: u32) {
        assert!(self.is_variable());
        // SAFETY: it is a variable.
        unsafe { LLVMSetAlignment(self.raw(), bytes.max(LLVMGetAlignment(self.raw()))) }
    }

    /// Gives a definition external linkage and default visibility.
    pub fn export(self) {
        self.set_linkage(Linkage::External);
        // SAFETY: the global is alive.
        unsafe { LLVMSetVisibility(self.raw(), LLVMVisibility::LLVMDefaultVisibility) };
        self.remove_comdat();
    }

    /// Gives a definition internal linkage, so that it is linked only if it is used.
    pub fn internalize(self) {
        self.set_linkage(Linkage::Internal);
        self.remove_comdat();
    }

    fn remove_comdat(self) {
        if self.is_function() || self.is_variable() {
            // SAFETY: these kinds can have a comdat.
            unsafe { llvm_sys::comdat::LLVMSetComdat(self.raw(), null_mut()) }
        }
    }

    fn get_slot_metadata_kind(self) -> u32 {
        // SAFETY: the bytes are valid for the length.
        unsafe {
            LLVMGetMDKindIDInContext(
                self.context(),
                SLOT_METADATA_KIND.as_ptr().cast(),
                SLOT_METADATA_KIND.len() as u32,
            )
        }
    }

    /// Whether Julia's code generator made it as a slot.
    pub fn is_marked_as_slot(self) -> bool {
        let mut count = 0;
        // SAFETY: a variable has that many entries, which are ours to free.
        self.is_variable()
            && unsafe {
                let entries = LLVMGlobalCopyAllMetadata(self.raw(), &mut count);
                let mut kinds = (0..count as u32).map(|at| LLVMValueMetadataEntriesGetKind(entries, at));
                let marked = kinds.any(|kind| kind == self.get_slot_metadata_kind());
                LLVMDisposeValueMetadataEntries(entries);
                marked
            }
    }

    pub fn mark_as_slot(self) {
        assert!(self.is_variable());
        // SAFETY: it is a variable, and the node belongs to its context.
        unsafe {
            let nothing = LLVMMDNodeInContext2(self.context(), null_mut(), 0);
            LLVMGlobalSetMetadata(self.raw(), self.get_slot_metadata_kind(), nothing);
        }
    }

    /// If this is an alias, replaces all its uses with the aliasee.
    pub fn bypass_if_alias(self) {
        // SAFETY: an alias has the type of its target, which is not itself.
        self.aliased().inspect(|&target| unsafe { LLVMReplaceAllUsesWith(self.raw(), target) });
    }

    /// Inserts a call of `callee` at the entry of this function definition. `callee` takes no arguments.
    pub fn insert_entry_call(self, callee: Self) {
        assert!(
            self.is_function()
                && !self.is_declaration()
                && callee.prototype().is_some_and(|it| it.parameters.is_empty())
        );
        // SAFETY: a definition has a first instruction, and the call has the callee's own type.
        unsafe {
            let builder = LLVMCreateBuilderInContext(self.context());
            LLVMPositionBuilderBefore(builder, LLVMGetFirstInstruction(LLVMGetFirstBasicBlock(self.raw())));
            LLVMBuildCall2(
                builder,
                LLVMGlobalGetValueType(callee.raw()),
                callee.raw(),
                null_mut(),
                0,
                c"".as_ptr(),
            );
            LLVMDisposeBuilder(builder);
        }
    }

    /// Defines a variable as zero and `externally_initialized`, so that no pass folds its loads.
    pub fn define_as_externally_initialized(self) {
        assert!(self.is_variable());
        // SAFETY: it is a variable, and the initialiser has its type.
        unsafe {
            LLVMSetInitializer(self.raw(), LLVMConstNull(LLVMGlobalGetValueType(self.raw())));
            LLVMSetExternallyInitialized(self.raw(), 1);
        }
    }

    /// Defines a variable that holds a pointer or an integer as a private constant.
    pub fn define_as_number(self, number: u64) {
        // SAFETY: both types belong to the variable's context.
        self.define_as(|value_type| unsafe {
            match self.holds_pointer() {
                true => LLVMConstIntToPtr(
                    LLVMConstInt(LLVMInt64TypeInContext(self.context()), number, 0),
                    value_type,
                ),
                false => LLVMConstInt(value_type, number, 0),
            }
        });
    }

    pub fn define_as(self, constant_of_type: impl FnOnce(LLVMTypeRef) -> LLVMValueRef) {
        assert!(self.is_variable());
        // SAFETY: it is a variable, and the initialiser has its type.
        unsafe {
            LLVMSetInitializer(self.raw(), constant_of_type(LLVMGlobalGetValueType(self.raw())));
            LLVMSetExternallyInitialized(self.raw(), 0);
            LLVMSetGlobalConstant(self.raw(), 1);
        }
        self.set_linkage(Linkage::Private);
    }
}
