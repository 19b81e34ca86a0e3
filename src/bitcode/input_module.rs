//! One emitted or imported module, with the objects behind its slots.

use super::summary::{ModuleSummary, Role, Symbol};
use super::symbolic::Dependencies;
use crate::host::{GcDisableGuard, Julia, Root, Value, Vector};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// How an input module was produced.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    /// The version of the Julia that emitted it, whose layouts and inlined methods it contains.
    pub julia: Option<String>,
    /// How Julia can call the function of that name, if it was emitted for this machine.
    pub entry: Option<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// The function takes boxed arguments.
    Boxed,
    /// The function has a specsig (unboxed) signature, and a wrapper takes boxed arguments.
    Specsig,
}

/// What an emitted function was compiled for.
pub struct Signature {
    /// A closure or other object with fields, or else `nothing`.
    pub function: Value,
    pub arguments: Value,
    pub result: Value,
}

pub struct InputModule {
    pub origin: Origin,
    pub summary: ModuleSummary,
    /// One for each slot, then those of the signature if there is an entry.
    pub objects: Vec<Value>,
    /// The `objectid` of each slot's object.
    pub hashes: Vec<usize>,
    /// A process address embedded in the code, which prevents saving.
    pub address: Option<u64>,
    /// `None` for an imported module that was not saved yet, and for a file before version 3.
    pub dependencies: Option<Dependencies>,
    root: Root,
}

// SAFETY: `root` keeps every object alive, and only a Julia thread, which has a token, reads one.
unsafe impl Send for InputModule {}
// SAFETY: as for `Send`.
unsafe impl Sync for InputModule {}

impl InputModule {
    pub fn new(
        gc: &GcDisableGuard,
        origin: Origin,
        summary: ModuleSummary,
        objects: Vec<Value>,
    ) -> Result<Self> {
        let root = Root::new(gc.julia, Vector::of(gc, &objects)?.value());
        let hashes = objects[..summary.slot_count]
            .iter()
            .map(|&object| gc.identity_hash(object))
            .collect::<Result<_>>()?;
        Ok(Self { origin, summary, objects, hashes, address: None, dependencies: None, root })
    }

    pub fn name(&self) -> &str {
        &self.origin.name
    }

    /// The signature of the function of that name, if it is the one that Julia emitted.
    pub fn signature(&self, name: &str) -> Option<Signature> {
        match self.objects[self.summary.slot_count..] {
            [function, arguments, result] if name == self.name() => {
                Some(Signature { function, arguments, result })
            }
            _ => None,
        }
    }

    /// Whether both are the same code with the same objects.
    pub fn is_same(&self, julia: Julia, other: &Self) -> bool {
        self.summary.hash == other.summary.hash
            && self.objects.len() == other.objects.len()
            && self.objects.iter().zip(&other.objects).all(|(&a, &b)| julia.identical(a, b))
    }

    /// Machine code takes its constants to be immortal: it stores them without a write barrier.
    pub fn add_permanent_roots(&self, julia: Julia) {
        Root::add_permanent_root(julia, self.root.get());
    }
}

/// An input module in a unit.
#[derive(Clone)]
pub struct LinkMember {
    pub input: Arc<InputModule>,
    /// For each symbol, whether the unit includes it. Everything that a live symbol references is live.
    pub live: Vec<bool>,
}

impl LinkMember {
    pub fn with_all_live(input: InputModule) -> Self {
        Self { live: vec![true; input.summary.symbols.len()], input: Arc::new(input) }
    }

    pub fn live_symbols(&self) -> impl Iterator<Item = (usize, &Symbol)> {
        self.input.summary.symbols.iter().enumerate().filter(|&(index, _)| self.live[index])
    }

    pub fn exports(&self) -> impl Iterator<Item = (usize, &Symbol)> {
        self.live_symbols().filter(|(_, symbol)| symbol.is_export())
    }

    /// Marks `symbol` and its transitive references live, and reports each name that another module may define.
    pub fn mark_live(&mut self, symbol: usize, mut on_required_name: impl FnMut(&str)) {
        let symbols = &self.input.summary.symbols;
        let mut pending = vec![symbol];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut self.live[index], true) {
                pending.extend(symbols[index].references.iter().map(|&referenced| referenced as usize));
                if symbols[index].role == Role::Import || symbols[index].is_export() {
                    on_required_name(&symbols[index].name);
                }
            }
        }
    }
}

/// The name of `members` in error messages.
pub fn format_names(members: &[LinkMember]) -> String {
    let mut names: Vec<_> = members.iter().map(|member| member.input.name()).collect();
    names.sort_unstable();
    match names.split_at_checked(4) {
        Some((first, rest @ [_, _, ..])) => format!("{} + {} more", first.join(" + "), rest.len()),
        _ => names.join(" + "),
    }
}
