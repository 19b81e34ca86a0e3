//! Saves and restores the record of non-native code in an image.

use super::{image::Image, record::Record};
use crate::code_cache::{self, CodeRecord, InstanceEntry};
use crate::host::compiler::RestoredImage;
use crate::host::{GcDisableGuard, Module, Value};
use anyhow::Result;

/// An entry for each retained code instance, and the lists of a [`CodeRecord`].
const CODE: Record = Record("code");

/// Runs on entry to the image writer.
pub fn before_writing(gc: &GcDisableGuard, image: &Image) -> Result<()> {
    match image {
        Image::Package(_) => code_cache::exclude_non_native(gc, &[]),
        Image::System => put_record(gc, image, &code_cache::save_system_image(gc)?),
    }
}

/// Runs after the writer's inference and code generation.
pub fn before_serializing(gc: &GcDisableGuard, image: &Image) -> Result<()> {
    match image {
        Image::Package(modules) => put_record(gc, image, &code_cache::save_package(gc, modules)?),
        Image::System => Ok(()),
    }
}

fn put_record(gc: &GcDisableGuard, image: &Image, record: &CodeRecord) -> Result<()> {
    if record.is_empty() {
        return Ok(());
    }
    let (entries, objects) = record.encode(gc)?;
    CODE.put(gc, image, &entries, &objects)
}

fn restore_record(gc: &GcDisableGuard, root_module: Module) -> Result<()> {
    let Some((entries, objects)) = CODE.take::<Vec<InstanceEntry>>(gc, root_module)? else {
        return Ok(());
    };
    code_cache::restore(gc, root_module, &CodeRecord::decode(gc, entries, &objects)?)
}

/// Runs when Julia's loader has restored any package, before `Base` sees the loader's `result`.
pub fn after_loading(gc: &GcDisableGuard, root_module: Module, result: Value) -> Result<()> {
    let Some(image) = RestoredImage::from_result(gc, result) else { return Ok(()) };
    code_cache::before_restoring(gc, image)?;
    restore_record(gc, root_module)?;
    code_cache::after_restoring(gc, image)
}

/// Runs when the library is installed, with the system image and earlier packages loaded.
pub fn after_installing(gc: &GcDisableGuard) -> Result<()> {
    gc.loaded_modules()?.into_iter().try_for_each(|root_module| restore_record(gc, root_module))?;
    code_cache::install(gc)
}
