//! Links modules into one, in time that does not depend on how much is linked already.
//!
//! LLVM's own linker visits each symbol of the destination for each module, and copies lists such as
//! `llvm.used`. So we decide which definition prevails, by LLVM's rules, and have its mover do the rest.
//! With an unknown `IRMover` it falls back to `LLVMLinkModules2`, which takes quadratic time.

use super::mover::Mover;
use super::{Context, Global, Module};
use anyhow::{Context as _, Result, ensure};
use inkwell::module::Linkage;
use llvm_sys::comdat::{LLVMComdatSelectionKind, LLVMGetComdat, LLVMGetComdatSelectionKind};
use llvm_sys::core::*;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::*;
use llvm_sys::target::{LLVMABISizeOfType, LLVMGetModuleDataLayout};
use llvm_sys::{LLVMUnnamedAddr, LLVMVisibility};
use std::collections::BTreeMap;

/// Restricts the visibility, `unnamed_addr`, constness and alignment of both symbols to what holds for each.
fn reconcile(existing: Global, incoming: Global) {
    let both = [existing.raw(), incoming.raw()];
    // SAFETY: both are alive, and what only variables have is asked of those only.
    unsafe {
        let visibility = both.map(|it| LLVMGetVisibility(it));
        let narrower = [LLVMVisibility::LLVMHiddenVisibility, LLVMVisibility::LLVMProtectedVisibility];
        if let Some(narrowest) = narrower.into_iter().find(|it| visibility.contains(it)) {
            both.into_iter().for_each(|it| LLVMSetVisibility(it, narrowest));
        }
        let address = both.map(|it| LLVMGetUnnamedAddress(it));
        let stricter = [LLVMUnnamedAddr::LLVMNoUnnamedAddr, LLVMUnnamedAddr::LLVMLocalUnnamedAddr];
        if let Some(strictest) = stricter.into_iter().find(|it| address.contains(it)) {
            both.into_iter().for_each(|it| LLVMSetUnnamedAddress(it, strictest));
        }
        if !existing.is_variable() || !incoming.is_variable() {
            return;
        }
        if existing.is_declaration() && incoming.is_declaration() && incoming.is_mutable() {
            LLVMSetGlobalConstant(existing.raw(), 0);
        }
        if existing.linkage() == Linkage::Common && incoming.linkage() == Linkage::Common {
            existing.align_to(LLVMGetAlignment(incoming.raw()));
            incoming.align_to(LLVMGetAlignment(existing.raw()));
        }
    }
}

/// Of two symbols with one name, the higher precedence prevails, else the earlier. Files store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum LinkagePrecedence {
    Declaration,
    /// An `available_externally` definition.
    Copy,
    /// With its size for `comdat largest`, else 0.
    Weak(u64),
    Common(u64),
    Strong,
}

pub fn get_precedence(global: Global) -> LinkagePrecedence {
    // SAFETY: it is asked of defined variables only, whose types have a size.
    let size = || unsafe {
        let layout = LLVMGetModuleDataLayout(LLVMGetGlobalParent(global.raw()));
        LLVMABISizeOfType(layout, LLVMGlobalGetValueType(global.raw()))
    };
    // SAFETY: a variable has a group or null.
    let selects_largest = || unsafe {
        let group = LLVMGetComdat(global.raw());
        !group.is_null()
            && LLVMGetComdatSelectionKind(group) == LLVMComdatSelectionKind::LLVMLargestComdatSelectionKind
    };
    match global.linkage() {
        _ if global.is_declaration() => LinkagePrecedence::Declaration,
        Linkage::AvailableExternally => LinkagePrecedence::Copy,
        Linkage::Common => LinkagePrecedence::Common(size()),
        Linkage::External => LinkagePrecedence::Strong,
        _ => LinkagePrecedence::Weak(if global.is_variable() && selects_largest() { size() } else { 0 }),
    }
}

/// The items of a variable that is defined as an array or a structure of that many.
///
/// # Safety
/// The variable is alive, and is such.
unsafe fn items(variable: LLVMValueRef, count: u32) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: the caller's contract.
    (0..count).map(move |at| unsafe { LLVMGetAggregateElement(LLVMGetInitializer(variable), at) })
}

/// An appending global such as `llvm.used`, which no code references. Its chunks are unnamed until the link ends.
struct List<'d> {
    first: Global<'d>,
    /// Variables with the later items. As structures, because each move visits all arrays of the context.
    rest: Vec<(Global<'d>, u32)>,
}

impl<'d> List<'d> {
    /// The type and the number of the items in a chunk.
    fn shape(chunk: Global) -> (LLVMTypeRef, u32) {
        // SAFETY: a verified variable with appending linkage is an array.
        unsafe {
            let array = LLVMGlobalGetValueType(chunk.raw());
            (LLVMGetElementType(array), LLVMGetArrayLength(array))
        }
    }

    fn append(&mut self, ir: &'d Module, chunk: Global<'d>) -> Result<()> {
        let (item, count) = Self::shape(chunk);
        ensure!(item == Self::shape(self.first).0, "their items have different types");
        // SAFETY: the chunk has that many items, and no use.
        unsafe {
            let mut items: Vec<_> = items(chunk.raw(), count).collect();
            self.rest.push((
                ir.define(LLVMConstStructInContext(ir.context(), items.as_mut_ptr(), count, 0)),
                count,
            ));
            LLVMDeleteGlobal(chunk.raw());
        }
        Ok(())
    }

    fn join(self, ir: &Module, name: &str) {
        let (item, count) = Self::shape(self.first);
        let chunks = [&[(self.first, count)], &self.rest[..]].concat();
        // SAFETY: each chunk has that many items, all of one type, and no use.
        unsafe {
            let mut all: Vec<_> =
                chunks.iter().flat_map(|&(chunk, count)| items(chunk.raw(), count)).collect();
            let joined = ir.define(LLVMConstArray(item, all.as_mut_ptr(), all.len() as u32));
            let section = LLVMGetSection(self.first.raw());
            if !section.is_null() {
                LLVMSetSection(joined.raw(), section);
            }
            joined.set_linkage(Linkage::Appending);
            joined.set_name(name);
            chunks.into_iter().for_each(|(chunk, _)| LLVMDeleteGlobal(chunk.raw()));
        }
    }
}

pub struct Linker<'d, 's> {
    context: &'d Context,
    destination: &'d Module<'s>,
    mover: Option<Mover<'d>>,
    lists: BTreeMap<String, List<'d>>,
}

impl Linker<'_, '_> {
    /// Moves each non-local definition of `source`, unless an earlier one prevails. The caller has checked that
    /// duplicate strong definitions are identical.
    pub fn add(&mut self, source: Module) -> Result<()> {
        let (destination, mut lists) = (self.destination, Vec::new());
        let mut prevails = |incoming: Global| {
            let existing = destination.find_same_name(incoming).filter(|existing| !existing.is_local());
            let is_list = |global: Global| global.linkage() == Linkage::Appending;
            // `IRMover` would cast a function to a variable.
            let fits = |existing: Global| {
                !(is_list(existing) || is_list(incoming)) || existing.is_variable() == incoming.is_variable()
            };
            ensure!(existing.is_none_or(fits), "{} is a list in only one of them", incoming.name());
            if is_list(incoming) {
                lists.extend(Some(incoming.name()).filter(|name| name.starts_with("llvm.")));
                return Ok(true);
            }
            existing.inspect(|&existing| reconcile(existing, incoming));
            Ok(!incoming.is_declaration()
                && existing.is_none_or(|existing| {
                    is_list(existing) || get_precedence(incoming) > get_precedence(existing)
                }))
        };
        let mut selected = Vec::new();
        for global in source.globals().into_iter().filter(|global| !global.is_local()) {
            if prevails(global)? {
                selected.push(global.raw());
            } else if self.mover.is_none() && get_precedence(global) == LinkagePrecedence::Strong {
                // `LLVMLinkModules2` rejects a second strong definition, even an identical one.
                global.set_linkage(Linkage::WeakODR);
            }
        }
        // SAFETY: the selected globals are the source's. Both modules are in one context, and the call takes the source.
        let has_failed = unsafe {
            assert!(source.context() == destination.context());
            match &mut self.mover {
                Some(mover) => mover.take(source, &selected).map(|()| false)?,
                None => LLVMLinkModules2(destination.raw(), source.into_raw()) != 0,
            }
        };
        self.context.check(has_failed)?;
        for name in lists {
            let Some(chunk) = destination.global(&name) else { continue };
            ensure!(!chunk.is_used(), "the module references the intrinsic global {name}");
            chunk.set_name("");
            match self.lists.get_mut(&name) {
                Some(list) => list.append(destination, chunk).with_context(|| format!("both have {name}"))?,
                None => _ = self.lists.insert(name, List { first: chunk, rest: Vec::new() }),
            }
        }
        Ok(())
    }
}

impl Context {
    /// Links what `fill` adds into `destination`, which did not come from [`Self::open`].
    pub fn link(&self, destination: &mut Module, fill: impl FnOnce(&mut Linker) -> Result<()>) -> Result<()> {
        // Linking deletes globals of the destination, hence the mutable borrow.
        let destination = &*destination;
        let mover = Mover::new(self.llvm, destination);
        let mut linker = Linker { context: self, destination, mover, lists: BTreeMap::new() };
        fill(&mut linker)?;
        linker.lists.into_iter().for_each(|(name, list)| list.join(destination, &name));
        Ok(())
    }
}
