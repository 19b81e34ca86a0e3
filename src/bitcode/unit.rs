//! A set of compatible input modules, with the definition of each name and the slot of each object.

use super::compare::{DuplicateDefinition, ObjectIndex, find_first_conflict};
use super::input_module::{InputModule, LinkMember, format_names};
use super::limits;
use super::summary::{RESERVED, Role, Symbol};
use crate::host::{Julia, Value};
use crate::llvm::{OwnedModule, Prototype, Scalar};
use anyhow::{Result, bail, ensure};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

/// The symbols of a unit that the JIT has loaded.
#[derive(Default)]
pub struct Compiled {
    /// The addresses of a function and of its boxing wrapper.
    pub functions: FxHashMap<String, [usize; 2]>,
    /// The JIT's name for each variable, which all of the unit's functions share.
    pub variables: FxHashMap<String, String>,
}

pub struct Slot {
    pub name: String,
    pub object: Value,
}

// SAFETY: the unit's input modules keep the object alive, and only a Julia thread reads it.
unsafe impl Sync for Slot {}

/// The index of a member, and the index of one of its symbols.
pub type SymbolIndex = (usize, usize);

pub struct Unit {
    /// In the order of their hashes.
    pub(super) members: Vec<LinkMember>,
    /// For each slot of each member, its index in `slots`, if it is live.
    pub(super) slot_numbers: Vec<Vec<Option<usize>>>,
    pub slots: Vec<Slot>,
    /// The linked module, from when it is linked until its bitcode is asked for.
    pub(super) linked: Mutex<Option<OwnedModule>>,
    pub(super) bitcode: OnceCell<Vec<u8>>,
    pub(super) compiled: Mutex<Compiled>,
    definitions: OnceCell<FxHashMap<String, SymbolIndex>>,
}

fn create_conflict_error(name: &str, a: &InputModule, b: &InputModule) -> anyhow::Error {
    anyhow::anyhow!("the units {} and {} have different definitions of {name}", a.name(), b.name())
}

/// Sorts `members` by hash, and merges those of the same input module.
fn deduplicate_members(julia: Julia, mut members: Vec<LinkMember>) -> Result<Vec<LinkMember>> {
    members
        .sort_by(|a, b| (a.input.summary.hash, a.input.name()).cmp(&(b.input.summary.hash, b.input.name())));
    let mut unique: Vec<LinkMember> = Vec::with_capacity(members.len());
    for member in members {
        match unique.last_mut().filter(|last| last.input.summary.hash == member.input.summary.hash) {
            Some(last) if last.input.is_same(julia, &member.input) => {
                last.live.iter_mut().zip(member.live).for_each(|(live, other_live)| *live |= other_live);
            }
            Some(last) => {
                let name = member.exports().next().map_or("their slots", |(_, symbol)| &symbol.name);
                return Err(create_conflict_error(name, &last.input, &member.input));
            }
            None => unique.push(member),
        }
    }
    Ok(unique)
}

fn sum_bitcode_sizes(members: &[LinkMember]) -> usize {
    members.iter().map(|member| member.input.summary.bitcode.len()).sum()
}

fn symbol(members: &[LinkMember], (member, index): SymbolIndex) -> &Symbol {
    &members[member].input.summary.symbols[index]
}

/// The definition of each name: the first with the highest precedence.
fn definitions(members: &[LinkMember]) -> FxHashMap<&str, SymbolIndex> {
    let mut found = FxHashMap::with_capacity_and_hasher(2 * members.len(), Default::default());
    for (number, member) in members.iter().enumerate() {
        for (index, export) in member.exports() {
            let current = found.entry(&*export.name).or_insert((number, index));
            if export.get_precedence() > symbol(members, *current).get_precedence() {
                *current = (number, index);
            }
        }
    }
    found
}

/// Whether a call through `declared` is ABI-compatible with `defined`.
fn can_call(declared: &Option<Prototype>, defined: &Option<Prototype>) -> bool {
    let (Some(declared), Some(defined)) = (declared, defined) else {
        return declared.is_some() == defined.is_some();
    };
    // Julia 1.10 passes a `Ptr` as an integer, and C sees neither address spaces nor Julia's 8-bit `Bool`.
    let class = |scalar: &Scalar| match scalar {
        Scalar::Pointer | Scalar::Object => Scalar::Integer(64),
        Scalar::Integer(1) => Scalar::Integer(8),
        other => other.clone(),
    };
    let is_unspecified = declared.variadic && declared.parameters.is_empty();
    class(&declared.result) == class(&defined.result)
        && (is_unspecified || declared.parameters.iter().map(class).eq(defined.parameters.iter().map(class)))
}

/// Checks each use and duplicate of a name against its definition. Returns the strong duplicates.
fn check_symbols(julia: Julia, members: &[LinkMember]) -> Result<FxHashSet<SymbolIndex>> {
    let definitions = definitions(members);
    let mut duplicates = FxHashSet::default();
    let mut to_compare = Vec::new();
    for (number, member) in members.iter().enumerate() {
        for (index, used) in member.live_symbols().filter(|(_, it)| it.is_export() || it.role == Role::Import)
        {
            let Some(&definition) = definitions.get(&*used.name) else { continue };
            if definition == (number, index) {
                continue;
            }
            if used.role == Role::Strong {
                duplicates.insert((number, index));
                // A boxing wrapper is determined by its function.
                if !used.name.starts_with(RESERVED) {
                    to_compare
                        .push(DuplicateDefinition { name: &used.name, members: [definition.0, number] });
                }
            } else if !can_call(&used.prototype, &symbol(members, definition).prototype) {
                let format_kind =
                    |symbol: &Symbol| symbol.prototype.as_ref().map_or("data".into(), Prototype::to_string);
                bail!(
                    "the unit {} has the wrong signature for {}: {}, but the unit {} defines it as {}",
                    member.input.name(),
                    used.name,
                    format_kind(used),
                    members[definition.0].input.name(),
                    format_kind(symbol(members, definition))
                );
            }
        }
    }
    if let Some(DuplicateDefinition { name, members: [a, b] }) =
        find_first_conflict(julia, members, &to_compare)?
    {
        return Err(create_conflict_error(name, &members[a].input, &members[b].input));
    }
    Ok(duplicates)
}

impl Unit {
    /// Plans the link of the members. It parses only those that define the same name.
    pub(super) fn new(julia: Julia, members: Vec<LinkMember>) -> Result<Self> {
        ensure!(!members.is_empty(), "there is nothing to link");
        let mut members = deduplicate_members(julia, members)?;
        limits::UNIT_BYTES.check(sum_bitcode_sizes(&members))?;
        let duplicates = check_symbols(julia, &members)?;
        if !duplicates.is_empty() {
            // Drops each member whose exports are all duplicates.
            let is_needed = |(number, member): &(usize, LinkMember)| {
                let mut is_duplicate =
                    member.exports().map(|(index, _)| duplicates.contains(&(*number, index))).peekable();
                is_duplicate.peek().is_none() || is_duplicate.any(|is_duplicate| !is_duplicate)
            };
            members = members.into_iter().enumerate().filter(is_needed).map(|(_, member)| member).collect();
        }
        let (mut objects, mut slots) = (ObjectIndex::default(), Vec::new());
        let mut number_slots = |LinkMember { input, live }: &LinkMember| {
            let mut number = |index| {
                let (number, is_new) = objects.number(julia, input, index);
                if is_new {
                    let name = input.summary.public_slot_name(index);
                    slots.push(Slot { name, object: input.objects[index] });
                }
                number
            };
            (0..input.summary.slot_count).map(|index| live[index].then(|| number(index))).collect()
        };
        let slot_numbers = members.iter().map(&mut number_slots).collect();
        let (linked, bitcode, compiled, definitions) = Default::default();
        Ok(Self { members, slot_numbers, slots, linked, bitcode, compiled, definitions })
    }

    /// Where a name is defined.
    pub(super) fn definition(&self, name: &str) -> Option<SymbolIndex> {
        let list = || definitions(&self.members).into_iter().map(|(name, it)| (name.into(), it)).collect();
        self.definitions.get_or_init(list).get(name).copied()
    }

    /// The names that it defines for others, in order.
    pub fn exports(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            definitions(&self.members).into_keys().filter(|name| !name.starts_with(RESERVED)).collect();
        names.sort_unstable();
        names
    }

    /// The unit's name in error messages.
    pub fn name(&self) -> String {
        format_names(&self.members)
    }

    /// About how many bytes it keeps.
    pub fn memory(&self) -> usize {
        // A parsed module is several times the size of its bitcode.
        let is_parsed = self.linked.try_lock().is_none_or(|linked| linked.is_some());
        let factor = if is_parsed { 6 } else { 1 };
        factor * sum_bitcode_sizes(&self.members)
    }
}
