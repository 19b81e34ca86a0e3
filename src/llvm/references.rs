//! The symbols and numbers that a definition refers to.

use super::Global;
use llvm_sys::LLVMOpcode;
use llvm_sys::core::*;
use llvm_sys::prelude::*;
use rustc_hash::FxHashSet;
use std::ptr::{NonNull, null_mut};

/// The globals and constants that a definition references.
#[derive(Default)]
pub struct References<'m> {
    /// In the order of first use.
    pub globals: Vec<Global<'m>>,
    /// Constant integers that are turned into pointers.
    pub pointers: Vec<u64>,
    /// The other constant 64-bit integers, outside tables.
    integers: Vec<u64>,
    /// Arrays and vectors of numbers, whose items are no operands.
    tables: Vec<LLVMValueRef>,
}

impl References<'_> {
    /// The constant 64-bit integers that are not turned into pointers.
    pub fn integers(&self) -> impl Iterator<Item = u64> {
        // SAFETY: the table lives as long as the module. Past its end there is null.
        let item = |table, at| unsafe {
            constant_integer(NonNull::new(LLVMGetAggregateElement(table, at))?.as_ptr())
        };
        let listed = self.tables.iter().flat_map(move |&table| (0..).map_while(move |at| item(table, at)));
        self.integers.iter().copied().chain(listed)
    }
}

impl<'m> Global<'m> {
    /// Collects the operands of the definition, which must be materialized.
    pub fn references(self) -> References<'m> {
        let (mut found, mut visited) = (References::default(), FxHashSet::default());
        // SAFETY: only operands, blocks and instructions that exist are asked for, and each of its kind.
        unsafe {
            let operands =
                |user| (0..LLVMGetNumOperands(user) as u32).map(move |at| LLVMGetOperand(user, at));
            let mut worklist: Vec<_> = operands(self.raw()).collect();
            let mut block = if self.is_function() { LLVMGetFirstBasicBlock(self.raw()) } else { null_mut() };
            while !block.is_null() {
                let mut instruction = LLVMGetFirstInstruction(block);
                while !instruction.is_null() {
                    worklist.extend(operands(instruction));
                    instruction = LLVMGetNextInstruction(instruction);
                }
                block = LLVMGetNextBasicBlock(block);
            }
            worklist.reverse();
            while let Some(value) = worklist.pop() {
                if value.is_null() || LLVMIsAConstant(value).is_null() || !visited.insert(value) {
                    continue;
                }
                if !LLVMIsAGlobalValue(value).is_null() {
                    found.globals.extend(Self::new(value));
                } else if let Some(pointer) = constant_pointer(value) {
                    found.pointers.push(pointer);
                } else if let Some(integer) = constant_integer(value) {
                    found.integers.push(integer);
                } else if !LLVMIsAConstantDataSequential(value).is_null() {
                    found.tables.push(value);
                } else {
                    worklist.extend(operands(value).rev());
                }
            }
        }
        found
    }

    /// The address that a variable starts out with, if that is a plain number.
    pub fn initial_address(self) -> Option<u64> {
        let has_initializer = self.is_variable() && !self.is_declaration();
        // SAFETY: there is an initialiser.
        has_initializer.then(|| unsafe { constant_pointer(LLVMGetInitializer(self.raw())) })?
    }
}

/// # Safety
/// The value is alive.
unsafe fn constant_integer(value: LLVMValueRef) -> Option<u64> {
    // SAFETY: the kind and the width are checked first.
    unsafe {
        let is_word = !LLVMIsAConstantInt(value).is_null() && LLVMGetIntTypeWidth(LLVMTypeOf(value)) == 64;
        is_word.then(|| LLVMConstIntGetZExtValue(value))
    }
}

/// # Safety
/// The value is alive.
unsafe fn constant_pointer(value: LLVMValueRef) -> Option<u64> {
    // SAFETY: the kind is checked first, and such a cast has one operand.
    unsafe {
        let is_cast =
            !LLVMIsAConstantExpr(value).is_null() && LLVMGetConstOpcode(value) == LLVMOpcode::LLVMIntToPtr;
        is_cast.then(|| constant_integer(LLVMGetOperand(value, 0)))?
    }
}
