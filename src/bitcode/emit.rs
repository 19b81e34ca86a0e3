//! Makes a unit out of a Julia function.

use super::input_module::{Entry, InputModule, LinkMember, Origin};
use super::summary::{ModuleSummary, RESERVED, boxed_name};
use super::symbolic::Dependencies;
use super::{Unit, import, target};
use crate::host;
use crate::host::Reflect;
use crate::host::codegen::Emitted;
use crate::host::{Datatype, Julia, Root, Value};
use crate::llvm::{Module, Target};
use anyhow::{Context, Result, ensure};
use inkwell::module::Linkage;

/// The types in a tuple type of a fixed length.
pub fn argument_types(reflect: &Reflect, tuple: Value) -> Result<Vec<Value>> {
    let format_error =
        || format!("the argument types must be a Tuple type of a fixed length, not {}", reflect.show(tuple));
    let is_tuple =
        Datatype::from_value(tuple).is_some() && reflect.test("<:", &[tuple, reflect.core("Tuple")?])?;
    ensure!(is_tuple, format_error());
    let types = reflect.parameters(tuple)?;
    for &argument in &types {
        ensure!(reflect.test("isa", &[argument, reflect.core("Type")?])?, format_error());
    }
    Ok(types)
}

fn is_mapped(address: u64) -> bool {
    // SAFETY: it writes one byte, for one page.
    unsafe { libc::mincore((address & !4095) as *mut _, 1, &mut 0) == 0 }
}

/// An address of this process that Julia has put in the code, because a constant holds a pointer.
fn find_embedded_address(ir: &Module) -> Option<u64> {
    // A smaller integer is far more likely to be a number.
    const MIN_INTEGER_ADDRESS: u64 = 1 << 40;
    ir.globals().into_iter().find_map(|global| {
        let references = global.references();
        let integers = references.integers().filter(|&number| number >= MIN_INTEGER_ADDRESS);
        references.pointers.iter().copied().chain(integers).find(|&address| is_mapped(address))
    })
}

/// Exports the entry as `name`, and with `for_host` its boxing wrapper. Internalizes every other definition.
fn export_entry(emitted: &mut Emitted, name: &str, for_host: bool) -> Result<Entry> {
    let ir = &mut *emitted.ir;
    let (entry, exports) = match &emitted.specsig {
        Some(specsig) if for_host => {
            (Entry::Specsig, vec![(specsig, name.into()), (&emitted.boxed, boxed_name(name))])
        }
        Some(specsig) => (Entry::Specsig, vec![(specsig, name.into())]),
        None => (Entry::Boxed, vec![(&emitted.boxed, name.into())]),
    };
    for global in ir.globals() {
        if !global.is_declaration() && global.linkage() != Linkage::Appending && !global.is_local() {
            global.internalize();
        }
    }
    for (old, new) in exports {
        let function = ir.global(old).context("the emitted module lacks its entry function")?;
        if let Some(taken) = ir.global(&new).filter(|&taken| taken != function) {
            ensure!(taken.is_local(), "its code calls another function that is named {new}");
            taken.set_name("");
        }
        function.set_name(&new);
        function.export();
    }
    // Unoptimised code loads many slots that it makes no use of, and which need not be resolved.
    ir.run_passes(c"function(dce),globaldce")?;
    Ok(entry)
}

fn build_input_module(
    reflect: &Reflect,
    mut emitted: Emitted,
    function: Value,
    name: &str,
    call: Option<[Value; 2]>,
) -> Result<InputModule> {
    let entry = export_entry(&mut emitted, name, call.is_some())?;
    let ir = &mut *emitted.ir;
    // Julia lists slots by address. The module's order is the same in every process.
    let objects: rustc_hash::FxHashMap<_, _> =
        emitted.slots.iter().map(|(name, object)| (&**name, *object)).collect();
    let slots = ir.globals().into_iter().filter_map(|global| objects.get_key_value(&*global.name()));
    let (slots, mut objects): (Vec<&str>, Vec<Value>) = slots.unzip();

    let mut summary = ModuleSummary::new(reflect.gc.llvm()?, ir, &slots)?;
    for slot in &mut summary.symbols[..slots.len()] {
        let prefix = slot.name.trim_end_matches(|character: char| character.is_ascii_digit());
        slot.name = prefix.trim_end_matches('#').into();
    }
    let position =
        |name: &str| summary.symbols.iter().position(|symbol| symbol.is_export() && symbol.name == name);
    if let Some((function, boxed)) = position(name).zip(position(&boxed_name(name))) {
        // Selecting the function from a library then also selects its wrapper.
        summary.symbols[function].references.push(boxed as u32);
    }
    objects.extend(
        call.into_iter().flat_map(|[function, arguments]| [function, arguments, emitted.result_type]),
    );
    let origin = Origin { name: name.into(), julia: Some(host::get_version()?), entry: call.map(|_| entry) };
    let mut input = InputModule::new(&reflect.gc, origin, summary, objects)?;
    input.address = find_embedded_address(ir);
    input.dependencies =
        Some(Dependencies::record(reflect, &input.objects, Some((function, &emitted.call_graph)))?);
    Ok(input)
}

/// The unit of the method that `function` has for the tuple type `arguments`. Both are rooted.
pub fn emit(
    julia: Julia,
    function: Value,
    arguments: Value,
    name: &str,
    target: Option<Target>,
) -> Result<Unit> {
    let compile = || {
        let is_reserved = [RESERVED, "jlsd_", "llvm."].iter().any(|prefix| name.starts_with(prefix));
        ensure!(!name.is_empty() && !is_reserved, "parameter `name` is empty or reserved: {name:?}");
        let host = julia.llvm()?.host();
        let target = match target {
            Some(target) => import::check_target(julia, &target).map(|()| target)?,
            None => host.clone(),
        };
        let (signature, closure) = {
            let reflect = julia.reflect();
            let types = [reflect.core("Tuple")?, reflect.call_core("Typeof", &[function])?];
            let types = [&types[..], &argument_types(&reflect, arguments)?].concat();
            // The code does not need a function without fields, so a process that loads it need not have one.
            let is_singleton = reflect.optional_field(function.datatype().value(), "instance")?.is_some();
            let closure = if is_singleton { reflect.gc.nothing() } else { function };
            (Root::new(julia, reflect.call_core("apply_type", &types)?), closure)
        };
        let call = target::combine(&host, &target).map(|_| [closure, arguments]);
        let datatype = Datatype::from_value(signature.get()).context("no value has those argument types")?;
        let input = julia.emit(datatype, &target, |reflect, emitted| {
            build_input_module(reflect, emitted, function, name, call)
        })?;
        Unit::new(julia, vec![LinkMember::with_all_live(input)])
    };
    compile().with_context(|| format!("cannot emit {name}"))
}
