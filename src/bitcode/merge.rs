//! Links the input modules of a unit into one LLVM module.

use super::input_module::{LinkMember, format_names};
use super::summary::{Role, slot_name};
use super::{Unit, target};
use crate::host::Julia;
use crate::llvm::{Context, Llvm, Module, OwnedModule, Target};
use anyhow::{Context as _, Result};

struct Merger<'s, 'a> {
    context: &'s Context,
    unit: &'s Unit,
    adjust: &'a dyn Fn(&LinkMember, &Module),
    /// The combined target so far, and the name of the last module that changed it.
    target: (Target, &'s str),
}

impl<'s> Merger<'s, '_> {
    fn merge_target(&mut self, target: Target, name: &'s str) -> Result<()> {
        let (merged, source) = &self.target;
        if target != *merged {
            let combined = target::combine(merged, &target).with_context(|| {
                let (merged, target) = (target::describe(merged), target::describe(&target));
                format!(
                    "the targets differ: the unit {source} is for {merged}, and the unit {name} for {target}"
                )
            })?;
            if combined != *merged {
                self.target = (combined, name);
            }
        }
        Ok(())
    }

    /// A member's module, with its slots named after their objects. Its functions are not parsed yet.
    fn open(&mut self, number: usize) -> Result<Module<'s>> {
        let member = &self.unit.members[number];
        let summary = &member.input.summary;
        let mut ir = self.context.open(&summary.bitcode)?;
        self.merge_target(ir.target(), member.input.name())?;
        for (index, &slot) in self.unit.slot_numbers[number].iter().enumerate() {
            slot.inspect(|&slot| ir.merge_variable(&slot_name(index), &self.unit.slots[slot].name));
        }
        for (index, symbol) in summary.symbols.iter().enumerate() {
            if !member.live[index] && (symbol.is_export() || symbol.role == Role::Import) {
                ir.global(&symbol.name)
                    .filter(|it| !it.is_declaration())
                    .inspect(|dead_definition| dead_definition.internalize());
            }
        }
        (self.adjust)(member, &ir);
        Ok(ir)
    }

    fn merge(&mut self) -> Result<Module<'s>> {
        let (members, mut destination) = (&self.unit.members, self.context.empty());
        self.context.link(&mut destination, |linker| {
            for (number, member) in members.iter().enumerate() {
                let name = member.input.name();
                linker.add(self.open(number)?).with_context(|| match &members[..number] {
                    [] => format!("the unit {name} does not link"),
                    earlier => format!("the unit {name} does not link with {}", format_names(earlier)),
                })?;
            }
            Ok(())
        })?;
        Ok(destination)
    }
}

impl Unit {
    /// The linked module, with its slots as declarations. `adjust` sees each member's module first.
    pub(super) fn merge<'s>(
        &'s self,
        context: &'s Context,
        adjust: &dyn Fn(&LinkMember, &Module),
    ) -> Result<Module<'s>> {
        let mut merger = Merger { context, unit: self, adjust, target: (Target::default(), "") };
        let ir = merger.merge()?;
        ir.set_target(&merger.target.0)?;
        Ok(ir)
    }

    /// The linked module, with its slots as external variables for a loader to fill.
    pub(super) fn merge_with_slots<'s>(&'s self, context: &'s Context) -> Result<Module<'s>> {
        let ir = self.merge(context, &|_, _| {})?;
        for slot in &self.slots {
            ir.global(&slot.name)
                .unwrap_or_else(|| ir.add_pointer(&slot.name))
                .define_as_externally_initialized();
        }
        Ok(ir)
    }

    fn merge_into_owned_module(&self, llvm: Llvm) -> Result<OwnedModule> {
        OwnedModule::new(llvm, self, |context, unit| unit.merge_with_slots(context))
    }

    /// Links eagerly, so that the caller gets any link error.
    pub(super) fn linked(mut self, julia: Julia) -> Result<Self> {
        let llvm = julia.llvm()?;
        *self.linked.get_mut() = Some(julia.run_gc_safe(|| self.merge_into_owned_module(llvm))?);
        Ok(self)
    }

    /// The bitcode of the linked module, which has passed LLVM's verifier.
    pub fn bitcode(&self, julia: Julia) -> Result<&[u8]> {
        let llvm = julia.llvm()?;
        let write = || {
            let linked = self.linked.lock().take().map_or_else(|| self.merge_into_owned_module(llvm), Ok)?;
            linked.inspect(|ir| ir.verify().map(|()| ir.bitcode()))
        };
        let bitcode = julia.run_gc_safe(|| self.bitcode.get_or_try_init(write));
        Ok(bitcode.with_context(|| format!("cannot link the unit {}", self.name()))?)
    }
}
