//! The symbol table of a module whose slots are numbered declarations, so that planning a link parses nothing.

use crate::llvm::{Global, LinkagePrecedence, Llvm, Module, Prototype, get_precedence};
use anyhow::{Context, Result, bail, ensure};
use inkwell::module::Linkage;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

/// The prefix of generated symbol names.
pub const RESERVED: &str = "jlsd.";

pub fn slot_name(index: usize) -> String {
    format!("{RESERVED}slot.{index}")
}

/// The name of the function that calls an emitted one with boxed arguments.
pub fn boxed_name(function: &str) -> String {
    format!("{RESERVED}boxed.{function}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Slot,
    Local,
    /// A local variable that code may write to.
    State,
    Strong,
    /// A definition that a strong one overrides.
    Weak,
    Import,
    /// A list such as `llvm.used`, which is always linked.
    List,
    /// As `Weak`, where sizes decide which definition prevails. Files of version 1 have `Weak` for it.
    Sized(LinkagePrecedence),
}

#[derive(Serialize, Deserialize)]
pub struct Symbol {
    /// For a slot, its original name, for messages. Empty for a `Local`.
    pub name: String,
    pub role: Role,
    /// For a function that is not local.
    pub prototype: Option<Prototype>,
    pub is_plain_c_function: bool,
    /// The symbols that its definition refers to.
    pub references: Vec<u32>,
}

impl Symbol {
    pub fn is_export(&self) -> bool {
        self.get_precedence() != LinkagePrecedence::Declaration
    }

    /// Its precedence among the symbols of its name.
    pub fn get_precedence(&self) -> LinkagePrecedence {
        match self.role {
            Role::Strong => LinkagePrecedence::Strong,
            Role::Weak => LinkagePrecedence::Weak(0),
            Role::Sized(get_precedence) => get_precedence,
            Role::Slot | Role::Local | Role::State | Role::Import | Role::List => {
                LinkagePrecedence::Declaration
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ModuleSummary {
    /// The hash of `bitcode`.
    pub hash: u128,
    pub llvm_version: u32,
    pub slot_count: usize,
    /// The slots come first.
    pub symbols: Vec<Symbol>,
    /// Files store it after the rest, as it is.
    #[serde(skip)]
    pub bitcode: Vec<u8>,
}

fn declare_slots(ir: &mut Module, names: &[&str]) -> Result<()> {
    let mut pending = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let slot = ir.global(name).with_context(|| format!("the module has no slot {name}"))?;
        ensure!(slot.holds_pointer(), "the slot {name} is not a variable that holds a pointer");
        // One slot may have the final name of another, so each gets a temporary name first.
        slot.set_name(&format!("{RESERVED}pending.{index}"));
        pending.push((slot.name(), slot_name(index), slot.is_marked_as_slot()));
    }
    for (temporary_name, name, is_marked) in pending {
        ensure!(ir.global(&name).is_none(), "the name {name} is reserved");
        ir.redeclare(&temporary_name, &name).filter(|_| is_marked).inspect(|slot| slot.mark_as_slot());
    }
    Ok(())
}

fn classify_symbol(global: Global) -> Result<Role> {
    use Linkage::*;
    if global.is_marked_as_slot() && global.is_used() {
        bail!("the slot {} cannot be resolved: the slot table gives no object for it", global.name());
    }
    match global.linkage() {
        // Julia's slots were once hidden definitions, which would collide even where nothing uses them.
        External if global.is_marked_as_slot() && !global.is_declaration() => {
            global.internalize();
            return Ok(Role::Local);
        }
        // The linker drops an unused `linkonce` definition, which would make the link order matter.
        LinkOnceAny => global.set_linkage(WeakAny),
        LinkOnceODR => global.set_linkage(WeakODR),
        _ => {}
    }
    Ok(match global.linkage() {
        _ if global.is_declaration() => Role::Import,
        AvailableExternally => Role::Import,
        Internal | Private if global.is_mutable() => Role::State,
        Internal | Private => Role::Local,
        Appending => Role::List,
        External => Role::Strong,
        _ if get_precedence(global) == LinkagePrecedence::Weak(0) => Role::Weak,
        _ => Role::Sized(get_precedence(global)),
    })
}

impl ModuleSummary {
    /// Redeclares the variables named in `slots`, then summarizes, verifies and serializes `ir`.
    pub fn new(llvm: Llvm, ir: &mut Module, slots: &[&str]) -> Result<Self> {
        declare_slots(ir, slots)?;
        let mut globals: Vec<_> = (0..slots.len()).filter_map(|index| ir.global(&slot_name(index))).collect();
        let mut numbers: FxHashMap<_, _> = globals.iter().copied().zip(0u32..).collect();
        for global in ir.globals() {
            let is_intrinsic = global.is_declaration() && global.name().starts_with("llvm.");
            if !is_intrinsic && !numbers.contains_key(&global) {
                numbers.insert(global, globals.len() as u32);
                globals.push(global);
            }
        }
        let symbol = |(index, global): (usize, &Global)| {
            let role = if index < slots.len() { Role::Slot } else { classify_symbol(*global)? };
            if global.name().is_empty() && role != Role::Local {
                global.set_name("unnamed");
            }
            let name = match role {
                Role::Slot => slots[index].into(),
                Role::Local => String::new(),
                _ => global.name(),
            };
            let is_found = matches!(role, Role::Slot | Role::Local)
                || (!name.contains('\0') && ir.global(&name) == Some(*global));
            ensure!(is_found, "the name {name:?} is not UTF-8, or has a NUL");
            let references = global.references().globals;
            Ok(Symbol {
                name,
                role,
                prototype: global.prototype().filter(|_| role != Role::Local),
                is_plain_c_function: global.is_plain_c_function(),
                references: references
                    .iter()
                    .filter_map(|referenced| numbers.get(referenced).copied())
                    .collect(),
            })
        };
        let symbols = globals.iter().enumerate().map(symbol).collect::<Result<_>>()?;
        ir.verify()?;
        let bitcode = ir.bitcode();
        Ok(Self {
            hash: xxh3_128(&bitcode),
            llvm_version: llvm.version(),
            slot_count: slots.len(),
            symbols,
            bitcode,
        })
    }

    /// Whether the indices in a deserialized summary are in range.
    pub fn is_consistent(&self) -> bool {
        let is_valid = |(index, symbol): (usize, &Symbol)| {
            (symbol.role == Role::Slot) == (index < self.slot_count)
                && symbol.references.iter().all(|&referenced| (referenced as usize) < self.symbols.len())
        };
        self.slot_count <= self.symbols.len() && self.symbols.iter().enumerate().all(is_valid)
    }

    /// The name of a slot in linked code, if this is the first input module that has its object.
    pub fn public_slot_name(&self, index: usize) -> String {
        format!("jlsd_slot_{:016x}_{index}", self.hash as u64)
    }
}
