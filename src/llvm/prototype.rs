//! The type of a function, reduced to what affects its calling convention.

use super::global::{Global, kind};
use super::module::take_message;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{LLVMAttributeReturnIndex, LLVMTypeKind};
use std::ptr::null_mut;

/// The address space of references that Julia's collector tracks.
const TRACKED: u32 = 10;

/// A parameter or result, as far as calling conventions tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Scalar {
    Void,
    Integer(u32),
    Float,
    Double,
    Pointer,
    /// A reference to a Julia object.
    Object,
    /// Anything else, described.
    Other(String),
}

/// The type of a function.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Prototype {
    pub result: Scalar,
    pub parameters: Vec<Scalar>,
    pub variadic: bool,
}

/// # Safety
/// The type is alive.
unsafe fn scalar(of: LLVMTypeRef) -> Scalar {
    use LLVMTypeKind::*;
    // SAFETY: each accessor matches the kind.
    unsafe {
        match kind(of) {
            Some(LLVMVoidTypeKind) => Scalar::Void,
            Some(LLVMIntegerTypeKind) => Scalar::Integer(LLVMGetIntTypeWidth(of)),
            Some(LLVMFloatTypeKind) => Scalar::Float,
            Some(LLVMDoubleTypeKind) => Scalar::Double,
            Some(LLVMPointerTypeKind) if LLVMGetPointerAddressSpace(of) == TRACKED => Scalar::Object,
            Some(LLVMPointerTypeKind) => Scalar::Pointer,
            // The names of structures, and what pointers point to, are no part of a calling convention.
            Some(LLVMStructTypeKind) => {
                let fields = (0..LLVMCountStructElementTypes(of)).map(|at| LLVMStructGetTypeAtIndex(of, at));
                let fields: Vec<_> = fields.map(|field| scalar(field).to_string()).collect();
                Scalar::Other(format!("{{{}}}", fields.join(", ")))
            }
            Some(LLVMArrayTypeKind) => {
                Scalar::Other(format!("[{} x {}]", LLVMGetArrayLength(of), scalar(LLVMGetElementType(of))))
            }
            _ => Scalar::Other(take_message(LLVMPrintTypeToString(of))),
        }
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Integer(bits) => write!(f, "i{bits}"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Pointer => f.write_str("ptr"),
            Self::Object => write!(f, "ptr addrspace({TRACKED})"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl std::fmt::Display for Prototype {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parameters = self.parameters.iter().map(Scalar::to_string);
        let parameters: Vec<_> = parameters.chain(self.variadic.then(|| "...".into())).collect();
        write!(f, "{} ({})", self.result, parameters.join(", "))
    }
}

impl Global<'_> {
    /// The prototype of a function, or of an alias or ifunc of one.
    pub fn prototype(self) -> Option<Prototype> {
        // SAFETY: the parameters are written to a vector of their number.
        self.is_callable().then(|| unsafe {
            let function = LLVMGlobalGetValueType(self.raw());
            let mut parameters = vec![null_mut(); LLVMCountParamTypes(function) as usize];
            LLVMGetParamTypes(function, parameters.as_mut_ptr());
            Prototype {
                result: scalar(LLVMGetReturnType(function)),
                parameters: parameters.into_iter().map(|parameter| scalar(parameter)).collect(),
                variadic: LLVMIsFunctionVarArg(function) != 0,
            }
        })
    }

    /// Whether it is a function that C can call by its prototype alone.
    pub fn is_plain_c_function(self) -> bool {
        if let Some(target) = self.aliased() {
            // SAFETY: the target is a constant of the module.
            let function = unsafe { Self::new(LLVMIsAGlobalValue(target)) };
            return function.is_some_and(|it| it.prototype() == self.prototype() && it.is_plain_c_function());
        }
        let Some(prototype) = self.prototype().filter(|_| self.is_function()) else { return false };
        // SAFETY: it is a function, with that many parameters.
        let has = |position, attribute: &str| unsafe {
            let kind = LLVMGetEnumAttributeKindForName(attribute.as_ptr().cast(), attribute.len());
            !LLVMGetEnumAttributeAtIndex(self.raw(), position, kind).is_null()
        };
        let abi_attributes = ["byval", "sret", "nest", "swiftself", "swifterror", "swiftasync", "inalloca"];
        // SAFETY: it is a function.
        let convention = unsafe { LLVMGetFunctionCallConv(self.raw()) };
        convention == llvm_sys::LLVMCallConv::LLVMCCallConv as u32
            && !prototype.variadic
            && (prototype.result != Scalar::Integer(1) || has(LLVMAttributeReturnIndex, "zeroext"))
            && !(1..=prototype.parameters.len() as u32)
                .any(|at| abi_attributes.iter().any(|name| has(at, name)))
    }
}
