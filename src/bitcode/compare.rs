//! Compares duplicate definitions by structural hash, ignoring local names, numbering and debug information.

use super::input_module::{InputModule, LinkMember};
use super::structural_hash::{LOCAL, StructuralHasher};
use super::summary::{RESERVED, slot_name};
use crate::host::{Julia, Value};
use crate::llvm::{Context, Llvm};
use anyhow::{Context as _, Result};
use hashbrown::HashTable;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Assigns an index to each object, by Julia's `===`.
#[derive(Default)]
pub struct ObjectIndex(HashTable<(usize, Value, usize)>);

impl ObjectIndex {
    /// The index of the object in `slot`, and whether the index is new.
    pub fn number(&mut self, julia: Julia, input: &InputModule, slot: usize) -> (usize, bool) {
        let (hash, object, next) = (input.hashes[slot], input.objects[slot], self.0.len());
        let is_same = |&(other_hash, other, _): &_| other_hash == hash && julia.identical(object, other);
        let entry = self.0.entry(hash as u64, is_same, |&(hash, ..)| hash as u64);
        let number = entry.or_insert((hash, object, next)).get().2;
        (number, number == next)
    }
}

/// A name that the members at those indices both define.
#[derive(Clone, Copy)]
pub struct DuplicateDefinition<'a> {
    pub name: &'a str,
    pub members: [usize; 2],
}

/// `objects` has the index of each slot's object.
fn hash_definitions(llvm: Llvm, input: &InputModule, objects: &[usize], names: &[&str]) -> Result<Vec<u128>> {
    let context = Context::without_local_names(llvm);
    let mut ir = context.parse(&input.summary.bitcode)?;
    ir.strip_debug_info();
    for (index, object) in objects.iter().enumerate() {
        ir.merge_variable(&slot_name(index), &format!("{RESERVED}object.{object}"));
    }
    let locals: Vec<_> = ir.globals().into_iter().filter(|global| global.is_local()).collect();
    locals.iter().for_each(|local| local.set_name(""));
    locals.iter().enumerate().for_each(|(number, local)| local.set_name(&format!("{LOCAL}{number}")));
    // LLVM prints a single symbol in time linear in the module, so the module is printed once.
    let assembly = ir.assembly();
    let mut hasher = StructuralHasher::new(&assembly);
    let find = |name: &&str| {
        hasher.fingerprint(name).with_context(|| format!("the unit {} lacks {name}", input.name()))
    };
    names.iter().map(find).collect()
}

fn signatures_differ(julia: Julia, [a, b]: [&InputModule; 2], name: &str) -> bool {
    a.signature(name).zip(b.signature(name)).is_some_and(|(x, y)| {
        let pairs = [(x.function, y.function), (x.arguments, y.arguments), (x.result, y.result)];
        !pairs.into_iter().all(|(x, y)| julia.identical(x, y))
    })
}

/// The first duplicate whose definitions differ. Each member is parsed once.
pub fn find_first_conflict<'a>(
    julia: Julia,
    members: &[LinkMember],
    duplicates: &[DuplicateDefinition<'a>],
) -> Result<Option<DuplicateDefinition<'a>>> {
    let mut names_by_member = BTreeMap::<_, Vec<_>>::new();
    for &DuplicateDefinition { name, members } in duplicates {
        members.into_iter().for_each(|member| names_by_member.entry(member).or_default().push(name));
    }
    let (mut table, mut definition_hashes) = (ObjectIndex::default(), FxHashMap::default());
    for (member, mut names) in names_by_member {
        names.sort_unstable();
        names.dedup();
        let (llvm, input) = (julia.llvm()?, &*members[member].input);
        let objects: Vec<_> =
            (0..input.summary.slot_count).map(|slot| table.number(julia, input, slot).0).collect();
        let hashes = julia.run_gc_safe(|| hash_definitions(llvm, input, &objects, &names))?;
        definition_hashes.extend(names.into_iter().map(|name| (member, name)).zip(hashes));
    }
    Ok(duplicates.iter().copied().find(|&DuplicateDefinition { name, members: [a, b] }| {
        definition_hashes[&(a, name)] != definition_hashes[&(b, name)]
            || signatures_differ(julia, [&members[a].input, &members[b].input], name)
    }))
}
