//! Chooses what goes into a link: whole units, or only what some names need, out of units and libraries.

use super::Unit;
use super::archive::Archive;
use super::input_module::LinkMember;
use super::summary::Role;
use super::{file, limits};
use crate::host::Julia;
use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;
use std::path::Path;

pub struct Library<'a> {
    path: &'a Path,
    archive: Archive<'a>,
}

/// The index of a library, or `None` for the unit, and the index of a member in it.
type Source = (Option<usize>, usize);

/// The members that are needed so far, with only the needed symbols live.
struct Selection<'a> {
    julia: Julia,
    unit: Option<&'a Unit>,
    libraries: &'a [Library<'a>],
    /// Each member, with the index of each symbol that it exports.
    selected: FxHashMap<Source, (LinkMember, FxHashMap<String, usize>)>,
    worklist: Vec<String>,
    visited: FxHashSet<String>,
}

impl Selection<'_> {
    /// Marks the definition of `name` live in the member `source`. Returns whether it has one.
    fn select_definition(
        &mut self,
        source: Source,
        name: &str,
        fetch: impl FnOnce() -> Result<LinkMember>,
    ) -> Result<bool> {
        let mut require = |name: &str| self.worklist.push(name.into());
        let (member, exports) = match self.selected.entry(source) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut member = fetch()?;
                let exports = member.exports().map(|(index, symbol)| (symbol.name.clone(), index)).collect();
                let lists = member.live_symbols().filter(|(_, symbol)| symbol.role == Role::List);
                let lists: Vec<_> = lists.map(|(index, _)| index).collect();
                member.live.fill(false);
                lists.into_iter().for_each(|list| member.mark_live(list, &mut require));
                entry.insert((member, exports))
            }
        };
        Ok(exports.get(name).inspect(|&&index| member.mark_live(index, require)).is_some())
    }

    /// Selects the definition of `name` from the unit, or from the first library that has one.
    fn find(&mut self, name: &str) -> Result<bool> {
        if let Some((unit, (number, _))) = self.unit.and_then(|unit| Some((unit, unit.definition(name)?))) {
            return self.select_definition((None, number), name, || Ok(unit.members[number].clone()));
        }
        let julia = self.julia;
        for (at, Library { path, archive }) in self.libraries.iter().enumerate() {
            for number in archive.find_candidates(name) {
                let read = || {
                    file::read_member(&julia.reflect(), archive, number)
                        .with_context(|| file::format_load_error(path))
                };
                if self.select_definition((Some(at), number), name, read)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// The members that `only` needs. Without `only`, all of the unit, and what that needs.
pub fn select(
    julia: Julia,
    unit: Option<&Unit>,
    libraries: &[Library],
    only: Option<&[&str]>,
) -> Result<Vec<LinkMember>> {
    let (selected, worklist, visited) = Default::default();
    let mut selection = Selection { julia, unit, libraries, selected, worklist, visited };
    let whole_members = unit.filter(|_| only.is_none()).map_or(&[][..], |unit| &unit.members);
    for member in whole_members {
        let imports = member.live_symbols().filter(|(_, symbol)| symbol.role == Role::Import);
        selection.worklist.extend(imports.map(|(_, symbol)| symbol.name.clone()));
    }
    for name in only.unwrap_or_default() {
        if !selection.find(name)? {
            let paths = libraries.iter().map(|library| library.path.display().to_string());
            let sources = unit.map(|unit| format!("the unit {}", unit.name())).into_iter().chain(paths);
            anyhow::bail!("{name} is not defined in {}", Vec::from_iter(sources).join(" or "));
        }
    }
    // What nothing defines stays a declaration, for a later link or the runtime.
    while let Some(name) = selection.worklist.pop() {
        if !selection.visited.contains(&name) {
            selection.find(&name)?;
            selection.visited.insert(name);
        }
    }
    let selected = selection.selected.into_values().map(|(member, _)| member);
    Ok(selected.chain(whole_members.iter().cloned()).collect())
}

/// Links units, and what they need out of saved libraries. With `only`, just what those names need.
pub fn link(julia: Julia, units: &[&Unit], libraries: &[&Path], only: Option<&[&str]>) -> Result<Unit> {
    let link = || {
        limits::MODULES.check(units.iter().map(|unit| unit.members.len()).sum())?;
        let members = units.iter().flat_map(|unit| unit.members.iter().cloned()).collect();
        if libraries.is_empty() && only.is_none() {
            return Unit::new(julia, members)?.linked(julia);
        }
        ensure!(!units.is_empty() || !libraries.is_empty(), "there is nothing to link");
        let unit = (!units.is_empty()).then(|| Unit::new(julia, members)).transpose()?;
        let open = |&path| Ok(Library { path, archive: file::open(path)? });
        let libraries = libraries.iter().map(open).collect::<Result<Vec<_>>>()?;
        Unit::new(julia, select(julia, unit.as_ref(), &libraries, only)?)?.linked(julia)
    };
    link().context("cannot link")
}
