//! Defines the LLVM functions that inkwell and we call as hidden jumps through a table, and fills the
//! table on first use. So building needs no LLVM, and loading the library resolves nothing.

use anyhow::{Result, ensure};
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};

macro_rules! stubs {
    ($($name:ident)*) => {
        // One string, because an array of them would need relocating when the library loads.
        const NAMES: &str = concat!($(stringify!($name), " "),*);
        const COUNT: usize = [$(stringify!($name)),*].len();
        std::arch::global_asm!(
            ".pushsection .text.llvm_stubs,\"ax\"",
            ".hidden {table}",
            ".set .Lentry, 0",
            $(concat!(
                ".globl ", stringify!($name), "\n.hidden ", stringify!($name), "\n",
                ".type ", stringify!($name), ",@function\n",
                stringify!($name), ": jmp *{table}+.Lentry(%rip)\n.set .Lentry, .Lentry + 8"
            ),)*
            ".popsection",
            table = sym TABLE,
            options(att_syntax),
        );
    };
}

const MOVER_SYMBOL_COUNT: usize = 4;
static TABLE: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];

// A function that is missing here is an undefined symbol when the library is linked. Each must exist in
// the LLVM of every supported Julia, except the last `MOVER_SYMBOL_COUNT`.
stubs! {
    LLVMABISizeOfType LLVMAddFunction LLVMAddGlobal LLVMAddGlobalInAddressSpace LLVMAddModuleFlag
    LLVMBuildCall2 LLVMCreateBuilderInContext LLVMDisposeBuilder LLVMPositionBuilderBefore
    LLVMConstArray LLVMConstInt LLVMConstIntGetZExtValue LLVMConstIntToPtr LLVMConstNull LLVMConstPointerCast
    LLVMConstStructInContext LLVMContextCreate LLVMContextDispose LLVMContextSetDiagnosticHandler
    LLVMContextSetDiscardValueNames LLVMCountParamTypes LLVMCountStructElementTypes
    LLVMCreateMemoryBufferWithMemoryRange LLVMCreateMemoryBufferWithMemoryRangeCopy LLVMCreateMessage
    LLVMCreatePassBuilderOptions LLVMCreateTargetMachine LLVMDeleteGlobal LLVMDisposeErrorMessage
    LLVMDisposeExecutionEngine LLVMDisposeMemoryBuffer LLVMDisposeMessage LLVMDisposeModule
    LLVMDisposePassBuilderOptions LLVMDisposeTargetData LLVMDisposeTargetMachine
    LLVMDisposeValueMetadataEntries LLVMFunctionType LLVMGetAggregateElement LLVMGetAlignment
    LLVMGetArrayLength LLVMGetBitcodeModuleInContext2 LLVMGetBufferSize LLVMGetBufferStart LLVMGetComdat
    LLVMGetComdatSelectionKind LLVMGetConstOpcode LLVMGetDataLayoutStr LLVMGetDiagInfoDescription
    LLVMGetDiagInfoSeverity LLVMGetElementType LLVMGetEnumAttributeAtIndex LLVMGetEnumAttributeKindForName
    LLVMGetErrorMessage LLVMGetFirstBasicBlock LLVMGetFirstFunction LLVMGetFirstGlobal LLVMGetFirstGlobalAlias
    LLVMGetFirstGlobalIFunc LLVMGetFirstInstruction LLVMGetFirstUse LLVMGetFunctionCallConv
    LLVMGetGlobalParent LLVMGetHostCPUFeatures LLVMGetHostCPUName LLVMGetInitializer LLVMGetIntTypeWidth
    LLVMGetLinkage LLVMGetMDKindIDInContext LLVMGetModuleContext LLVMGetModuleDataLayout
    LLVMGetNamedMetadataNumOperands LLVMGetNamedMetadataOperands LLVMGetNextBasicBlock
    LLVMGetNextFunction LLVMGetNextGlobal LLVMGetNextGlobalAlias LLVMGetNextGlobalIFunc LLVMGetNextInstruction
    LLVMGetNumOperands LLVMGetOperand LLVMGetParamTypes LLVMGetPointerAddressSpace LLVMGetReturnType
    LLVMGetSection LLVMGetTarget LLVMGetTargetFromTriple LLVMGetTypeContext LLVMGetTypeKind
    LLVMGetUnnamedAddress LLVMGetValueName2 LLVMGetVisibility LLVMGlobalCopyAllMetadata LLVMGlobalGetValueType
    LLVMGlobalSetMetadata LLVMInstallFatalErrorHandler LLVMInt32TypeInContext LLVMInt64TypeInContext
    LLVMInt8TypeInContext LLVMIsAConstant LLVMIsAConstantDataSequential LLVMIsAConstantExpr
    LLVMIsAConstantInt LLVMIsAFunction LLVMIsAGlobalAlias LLVMIsAGlobalIFunc LLVMIsAGlobalValue
    LLVMIsAGlobalVariable LLVMIsDeclaration LLVMIsFunctionVarArg LLVMIsGlobalConstant LLVMLinkModules2
    LLVMMDNodeInContext2 LLVMMDStringInContext2 LLVMModuleCreateWithNameInContext
    LLVMOrcCreateNewThreadSafeContext
    LLVMOrcCreateNewThreadSafeModule LLVMOrcDisposeThreadSafeContext LLVMOrcDisposeThreadSafeModule
    LLVMOrcThreadSafeContextGetContext LLVMParseIRInContext LLVMPointerType LLVMPrintModuleToString
    LLVMPrintTypeToString LLVMReplaceAllUsesWith LLVMRunPasses LLVMSetAlignment LLVMSetComdat
    LLVMSetDataLayout LLVMSetExternallyInitialized LLVMSetGlobalConstant LLVMSetInitializer LLVMSetLinkage
    LLVMSetSection LLVMSetTarget LLVMSetUnnamedAddress LLVMSetValueName2 LLVMSetVisibility
    LLVMStripModuleDebugInfo LLVMStructGetTypeAtIndex LLVMTargetMachineEmitToMemoryBuffer LLVMTypeOf
    LLVMValueAsMetadata LLVMValueMetadataEntriesGetKind LLVMVerifyModule LLVMWriteBitcodeToMemoryBuffer
    _ZN4llvm6MDNode18replaceOperandWithEjPNS_8MetadataE _ZNK4llvm8Constant23removeDeadConstantUsersEv
    _ZNK4llvm6Module13getNamedValueENS_9StringRefE
    _ZN4llvm16MetadataTracking7untrackEPvRNS_8MetadataE _ZN4llvm17deallocate_bufferEPvmm
    _ZN4llvm7IRMover4moveESt10unique_ptrINS_6ModuleESt14default_deleteIS2_EENS_8ArrayRefIPNS_11GlobalValueEEENS_15unique_functionIFvRS7_St8functionIFvSB_EEEEEb
    _ZN4llvm7IRMoverC1ERNS_6ModuleE
}

/// Proof that LLVM's functions are resolved. They can be called from any thread.
#[derive(Clone, Copy)]
pub struct Llvm {
    major_version: u32,
}

impl Llvm {
    /// Resolves the functions in `library`, the path of a libLLVM that is already loaded.
    pub fn load(library: &[u8], major_version: u32) -> Result<Self> {
        let path = CString::new(library)?;
        // SAFETY: the path is a C string, and `RTLD_NOLOAD` runs no constructor.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        ensure!(!handle.is_null(), "the LLVM library {path:?} is not loaded");
        for (index, name) in NAMES.split_terminator(' ').enumerate() {
            // SAFETY: the handle is open, and the name is a C string.
            let address = unsafe { libc::dlsym(handle, CString::new(name)?.as_ptr()) } as usize;
            ensure!(address != 0 || index >= COUNT - MOVER_SYMBOL_COUNT, "{path:?} has no function {name}");
            TABLE[index].store(address, Ordering::Relaxed);
        }
        Ok(Self { major_version })
    }

    pub fn version(self) -> u32 {
        self.major_version
    }

    pub(super) fn has_mover_symbols(self) -> bool {
        TABLE[COUNT - MOVER_SYMBOL_COUNT..].iter().all(|entry| entry.load(Ordering::Relaxed) != 0)
    }
}
