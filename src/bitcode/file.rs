//! Saves a unit with the symbolic reference of each slot, and loads it with this process's own objects.

use super::archive::{self, Archive};
use super::input_module::{InputModule, LinkMember, Origin};
use super::summary::ModuleSummary;
use super::symbolic::{self, Dependencies, Describer, Table};
use super::{Unit, limits};
use crate::error::failure;
use crate::format::atomic;
use crate::host;
use crate::host::Julia;
use crate::host::Reflect;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fmt::Display;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// The name in error messages of the input module's object at `index`.
fn format_object_name(summary: &ModuleSummary, index: usize) -> String {
    match index.checked_sub(summary.slot_count) {
        None => format!("the slot {} ({})", summary.public_slot_name(index), summary.symbols[index].name),
        Some(0) => "its function object".into(),
        Some(_) => "its signature".into(),
    }
}

fn encode_description(reflect: &Reflect, describer: &mut Describer, member: &LinkMember) -> Result<Vec<u8>> {
    let input = &*member.input;
    if let Some(address) = input.address {
        bail!("its code contains {address:#x}, an address in this process: keep the pointer in a Ref");
    }
    let table = describer.table(&input.objects);
    let table = table.map_err(|(index, error)| {
        error.context(format!("{} cannot be saved", format_object_name(&input.summary, index)))
    })?;
    let dependencies = match &input.dependencies {
        Some(dependencies) => dependencies,
        None => &Dependencies::record(reflect, &input.objects, None)?,
    };
    Ok(postcard::to_vec(&(&input.origin, &input.summary, &member.live, table, dependencies))?)
}

pub fn save(julia: Julia, path: &Path, unit: &Unit) -> Result<()> {
    let (reflect, mut members) = (julia.reflect(), Vec::new());
    let mut describer = Describer::new(&reflect);
    for (number, member) in unit.members.iter().enumerate() {
        let description = encode_description(&reflect, &mut describer, member)
            .with_context(|| format!("cannot save the unit {}", member.input.name()))?;
        let defines =
            member.exports().filter(|(index, it)| unit.definition(&it.name) == Some((number, *index)));
        let defines = defines.map(|(_, symbol)| &*symbol.name).collect();
        members.push(archive::ArchiveMember { description, bitcode: &member.input.summary.bitcode, defines });
    }
    drop(describer);
    drop(reflect);
    let write = |chunks: &[&[u8]]| {
        let size = chunks.iter().map(|chunk| chunk.len()).sum();
        limits::FILE_BYTES.check(size).with_context(|| format!("cannot save the unit {}", unit.name()))?;
        atomic::write_chunks(path, chunks)
    };
    julia.run_gc_safe(|| archive::encode(&members, write))
}

pub fn format_load_error(path: &Path) -> String {
    format!("cannot load {}", path.display())
}

/// Reads the header and the index of a unit's file.
pub fn open(path: &Path) -> Result<Archive<'static>> {
    let open = || {
        // Opening a pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        limits::FILE_BYTES.check(metadata.len() as usize)?;
        let read_at = move |buffer: &mut [u8], offset| file.read_exact_at(buffer, offset as u64);
        Archive::open(metadata.len() as usize, Box::new(read_at))
    };
    open().with_context(|| format_load_error(path))
}

/// Reads one member, and resolves its slots.
pub fn read_member(reflect: &Reflect, archive: &Archive, number: usize) -> Result<LinkMember> {
    let corrupt = |reason: &dyn Display| anyhow!("corrupt unit: description of member {number}: {reason}");
    let (description, bitcode) = archive.read_member(number)?;
    let ((origin, mut summary, live, table), rest): ((Origin, ModuleSummary, Vec<bool>, Table), _) =
        postcard::take_from_bytes(&description).map_err(|error| corrupt(&error))?;
    let dependencies = (archive.get_version() >= 3).then(|| postcard::from_bytes::<Dependencies>(rest));
    let dependencies = dependencies.transpose().map_err(|error| corrupt(&error))?;
    let object_count = summary.slot_count.saturating_add(if origin.entry.is_some() { 3 } else { 0 });
    ensure!(
        summary.is_consistent() && live.len() == summary.symbols.len() && table.len() == object_count,
        corrupt(&"a symbol index or count is out of range")
    );

    let resolve = || {
        super::import::check_llvm_version(reflect.gc.llvm()?, summary.llvm_version)?;
        if let Some(saved_version) = &origin.julia {
            let current_version = host::get_version()?;
            ensure!(
                *saved_version == current_version,
                "Julia {saved_version} emitted it, and this is Julia {current_version}: emit it again"
            );
        }
        let objects = symbolic::resolve(reflect, &table).map_err(|(index, error)| {
            error.context(format!("{} cannot be resolved", format_object_name(&summary, index)))
        });
        let validity = dependencies.as_ref().map_or(Ok(()), |dependencies| dependencies.validate(reflect));
        match (objects, validity.with_context(|| failure!(JLSD_ERROR_OUT_OF_DATE, "the unit is out of date")))
        {
            // A slot's error names its own type, where the cause can be the type of a field.
            (Err(slot_error), Err(cause)) => bail!("{slot_error:#}; {cause:#}"),
            (objects, validity) => validity.and(objects),
        }
    };
    let objects = resolve().with_context(|| format!("in the unit {}", origin.name))?;
    summary.bitcode = bitcode;
    let mut input = InputModule::new(&reflect.gc, origin, summary, objects)?;
    input.dependencies = dependencies;
    Ok(LinkMember { input: input.into(), live })
}

/// The whole of a saved unit. No bitcode is parsed until the linked module is needed.
pub fn load(julia: Julia, path: &Path) -> Result<Unit> {
    let archive = open(path)?;
    let read = || {
        let reflect = julia.reflect();
        let members = (0..archive.member_count()).map(|number| read_member(&reflect, &archive, number));
        Unit::new(julia, members.collect::<Result<_>>()?)
    };
    read().with_context(|| format_load_error(path))
}
