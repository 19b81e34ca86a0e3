//! Makes a unit out of another compiler's module.
//!
//! LLVM's parser can crash on corrupt input, so it runs in a worker. We only ever parse what that wrote.

use super::input_module::{InputModule, LinkMember, Origin};
use super::summary::{ModuleSummary, RESERVED, Role};
use super::{Unit, limits, producer};
use crate::host::{Julia, Value};
use crate::llvm::{Context, Llvm, Target, Worker, WorkerCache};
use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use std::sync::LazyLock;

const MEGABYTE: u64 = 1 << 20;

/// Runs in the worker. A request is the slot names and a module. The response is its summary and bitcode.
fn handle_request(llvm: Llvm, request: &[u8]) -> Result<Vec<u8>> {
    let size = request.len() as u64;
    Worker::limit(1024 * MEGABYTE + 200 * size, 5 + 5 * size / MEGABYTE)?;
    let (slots, bytes): (Vec<&str>, _) = postcard::take_from_bytes(request)?;
    let context = Context::new(llvm);
    let mut ir = context.parse(bytes)?;
    ir.verify()?;
    let summary = ModuleSummary::new(llvm, &mut ir, &slots)?;
    // Links it once, so that corruption that the verifier misses crashes the worker and not the parent.
    let second = Context::new(llvm);
    let mut copy = second.empty();
    second.link(&mut copy, |linker| linker.add(second.open(&summary.bitcode)?))?;
    copy.verify()?;
    copy.bitcode();
    Ok([postcard::to_vec(&summary)?, summary.bitcode].concat())
}

fn parse_in_worker(julia: Julia, bytes: &[u8], slots: &[&str]) -> Result<ModuleSummary> {
    static WORKER: LazyLock<WorkerCache> = LazyLock::new(WorkerCache::default);
    let llvm = julia.llvm()?;
    ensure!(!bytes.is_empty(), "the module is empty");
    limits::MODULE_BYTES.check(bytes.len())?;
    if let Some(version) = producer::llvm_version(bytes) {
        check_llvm_version(llvm, version)?;
    }
    let request = [&postcard::to_vec(slots)?, bytes];
    let send_request = || WORKER.request(llvm, &|request| handle_request(llvm, request), &request);
    let response = julia.run_gc_safe(send_request)?;
    let (summary, bitcode): (ModuleSummary, _) = postcard::take_from_bytes(&response)?;
    Ok(ModuleSummary { bitcode: bitcode.into(), ..summary })
}

pub fn check_llvm_version(llvm: Llvm, version: u32) -> Result<()> {
    let host_version = llvm.version();
    ensure!(
        version <= host_version,
        "its bitcode is from LLVM {version}, which is newer than this Julia's LLVM {host_version}"
    );
    Ok(())
}

/// LLVM exits when it is given a malformed layout, so a worker tries it first.
pub fn check_target(julia: Julia, target: &Target) -> Result<()> {
    static VALID_TARGETS: Mutex<Vec<Target>> = Mutex::new(Vec::new());
    if !VALID_TARGETS.lock().contains(target) {
        let Target { triple, layout } = target;
        let is_plain = |text: &str| !text.is_empty() && !text.contains(['"', '\\']);
        ensure!(is_plain(triple) && is_plain(layout), "a target needs both a triple and a data layout");
        let module = format!("target triple = \"{triple}\"\ntarget datalayout = \"{layout}\"\n");
        parse_in_worker(julia, module.as_bytes(), &[])
            .with_context(|| format!("the data layout \"{layout}\" is malformed"))?;
        VALID_TARGETS.lock().push(target.clone());
    }
    Ok(())
}

/// The unit of bitcode or assembly text, in which each named variable is the slot of a rooted object.
pub fn import(julia: Julia, name: &str, bytes: &[u8], slots: &[(&str, Value)]) -> Result<Unit> {
    let accept = || {
        limits::SLOTS.check(slots.len())?;
        let (names, objects): (Vec<_>, Vec<_>) = slots.iter().copied().unzip();
        let mut seen = rustc_hash::FxHashSet::default();
        for name in &names {
            ensure!(seen.insert(name), "the slot {name} is listed twice");
        }
        let summary = parse_in_worker(julia, bytes, &names)?;
        // Linked code has such names, but only as slots, which would be left without an object.
        let is_slot_name =
            |name: &str| name.starts_with("jlsd_slot_") || name.starts_with(&format!("{RESERVED}slot."));
        if let Some(unresolved) =
            summary.symbols.iter().find(|symbol| symbol.role != Role::Slot && is_slot_name(&symbol.name))
        {
            anyhow::bail!(
                "the slot {} cannot be resolved: the slot table gives no object for it",
                unresolved.name
            );
        }
        let origin = Origin { name: name.into(), julia: None, entry: None };
        Unit::new(
            julia,
            vec![LinkMember::with_all_live(InputModule::new(&julia.disable_gc(), origin, summary, objects)?)],
        )
    };
    accept().with_context(|| format!("cannot import the unit {name}"))
}
