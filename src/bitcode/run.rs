//! Compiles a function of a unit, with what it calls, into this process.

use super::input_module::{Entry, LinkMember};
use super::summary::{RESERVED, Role, boxed_name};
use super::unit::Compiled;
use super::{Unit, link, signature, target};
use crate::host::codegen::Purpose;
use crate::host::{Julia, Value};
use crate::llvm::{Context, Llvm, Module};
use anyhow::{Context as _, Result, ensure};
use inkwell::module::Linkage;
use rustc_hash::FxHashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

/// In bytes. No instruction needs more alignment.
const MAX_VECTOR_ALIGNMENT: u32 = 64;

/// The ways to call a function. An address is 0 where there is no such way.
pub struct Callable {
    /// By C's convention.
    pub direct: usize,
    /// By Julia's generic convention, with `function` as the function.
    pub boxed: usize,
    pub function: Option<Value>,
}

fn make_unique_name(name: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("{RESERVED}{}.{name}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Checks that the module's target is compatible with the host, and sets it to the host's.
pub fn set_host_target(llvm: Llvm, ir: &Module) -> Result<()> {
    let (host, module_target) = (llvm.host(), ir.target());
    ensure!(
        target::combine(&host, &module_target).is_some(),
        "it is for {}, and this machine is {}",
        target::describe(&module_target),
        target::describe(&host)
    );
    ir.set_target(&host)
}

/// Exports a member's mutable local variables under stable names, so that the unit's functions share them.
fn expose_state(member: &LinkMember, ir: &Module) {
    for (index, symbol) in member.live_symbols().filter(|(_, symbol)| symbol.role == Role::State) {
        if let Some(variable) = ir.global(&symbol.name) {
            variable.set_name(&format!("{RESERVED}state.{:x}.{index}", member.input.summary.hash));
            variable.export();
        }
    }
}

/// A module for the JIT, whose symbol names are unique in the process.
struct Program {
    bitcode: Vec<u8>,
    entries: [Option<String>; 2],
    new_variables: Vec<(String, String)>,
}

fn build_program(llvm: Llvm, needed: &Unit, name: &str, compiled: &Compiled) -> Result<Program> {
    let context = Context::new(llvm);
    let mut ir = needed.merge(&context, &expose_state)?;
    set_host_target(llvm, &ir)?;
    ensure!(
        ir.global("llvm.global_ctors").is_none(),
        "it has static constructors, which only an object file runs"
    );
    for global in ir.globals() {
        // The JIT would call the resolver as if it were the function.
        ensure!(
            !global.is_indirect_function(),
            "it uses {}, an ifunc, which Julia's JIT cannot load",
            global.name()
        );
        // A shared variable may become a declaration, which can have no alias.
        global.bypass_if_alias();
    }
    for slot in &needed.slots {
        ir.global(&slot.name)
            .inspect(|variable| variable.define_as_number(slot.object.as_ptr::<u8>() as u64));
    }
    let (mut visible, mut new_variables, mut shared_variables) =
        (FxHashSet::default(), Vec::new(), Vec::new());
    let entries = [name, &boxed_name(name)].map(|name| {
        let (function, name) = (ir.global(name)?, make_unique_name(name));
        function.set_name(&name);
        function.export();
        visible.insert(function);
        Some(name)
    });
    for global in ir.globals() {
        let is_export = !global.is_declaration() && !global.is_local() && !visible.contains(&global);
        if !is_export || matches!(global.linkage(), Linkage::Appending | Linkage::AvailableExternally) {
            continue;
        }
        let name = global.name();
        if let Some(entry) = compiled.variables.get_key_value(&name) {
            shared_variables.push(entry);
            continue;
        }
        // Functions are renamed too, or LLVM would treat one named `sin` as the C library's.
        let unique = make_unique_name(&name);
        global.set_name(&unique);
        if global.linkage() == Linkage::Common {
            // A function that is compiled later may require a greater alignment.
            global.align_to(MAX_VECTOR_ALIGNMENT);
        }
        if global.is_mutable() {
            global.export();
            new_variables.push((name, unique));
        } else {
            global.internalize();
        }
    }
    shared_variables.into_iter().for_each(|(name, jit_name)| _ = ir.redeclare(name, jit_name));
    ir.run_passes(c"globaldce")?;
    Ok(Program { bitcode: ir.bitcode(), entries, new_variables })
}

fn addresses(julia: Julia, unit: &Unit, name: &str) -> Result<[usize; 2]> {
    // Threads wait for this lock in the GC-safe state, so Julia may be called under it.
    let mut compiled = julia.run_gc_safe(|| unit.compiled.lock());
    if let Some(&addresses) = compiled.functions.get(name) {
        return Ok(addresses);
    }
    let (llvm, known) = (julia.llvm()?, &*compiled);
    let needed = Unit::new(julia, link::select(julia, Some(unit), &[], Some(&[name]))?)?;
    let Program { bitcode, entries, new_variables } =
        julia.run_gc_safe(|| build_program(llvm, &needed, name, known))?;
    julia.jit_load(&julia.compile_bitcode(&bitcode, Purpose::Jit)?)?;
    needed.members.iter().for_each(|member| member.input.add_permanent_roots(julia));
    let [direct, wrapper] = entries.map(|name| name.map_or(Ok(0), |name| julia.jit_address(&name)));
    let addresses = [direct?, wrapper?];
    compiled.variables.extend(new_variables);
    compiled.functions.insert(name.into(), addresses);
    Ok(addresses)
}

/// A function of a unit, checked against a result type and a tuple type of arguments, which are rooted.
pub fn function(julia: Julia, unit: &Unit, name: &str, result: Value, arguments: Value) -> Result<Callable> {
    let compile = || {
        let (member, index) = unit.definition(name).context("the unit does not define it")?;
        let input = &unit.members[member].input;
        let is_direct =
            signature::check(&julia.reflect(), input, &input.summary.symbols[index], result, arguments);
        // For a GPU module, the target mismatch is a more useful error than the signature mismatch.
        let is_direct = is_direct.or_else(|error| {
            let llvm = julia.llvm()?;
            let context = Context::new(llvm);
            set_host_target(llvm, &context.open(&input.summary.bitcode)?).and(Err(error))
        })?;
        let [direct, wrapper] = addresses(julia, unit, name)?;
        let function = input.signature(name).map(|signature| signature.function);
        let boxed = match input.origin.entry.filter(|_| function.is_some()) {
            Some(Entry::Specsig) => wrapper,
            Some(Entry::Boxed) => direct,
            None => 0,
        };
        anyhow::Ok(Callable { direct: if is_direct { direct } else { 0 }, boxed, function })
    };
    compile().with_context(|| format!("cannot run {name} of the unit {}", unit.name()))
}
