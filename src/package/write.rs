//! The sequence of steps that writes a package or system image.

use super::{cache_metadata::CacheMetadata, code, image::Image, instances, startup::Startup, types};
use crate::host;
use crate::host::image::cache_file::Stream;
use crate::host::image::trailer;
use crate::host::{GcDisableGuard, image::dry_run};
use crate::host::{Julia, Value};
use anyhow::{Result, anyhow};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Writes an image. `julia_writer` calls Julia's `jl_create_system_image`, whose `worklist` argument is `modules`.
pub fn write_image(julia: Julia, modules: Option<Value>, julia_writer: impl FnOnce() -> Stream + Copy) {
    // Julia's writer may throw, so this frame must have no destructor to run.
    let mut state = ManuallyDrop::new(run_or_exit(|| WriteState::before_writing(julia, modules)));
    host::raise_deferred_interrupt();
    // 3. Julia's writer runs inference and code generation, calls back for steps 4 and 5, and serializes.
    let stream = host::run_writer(julia_writer, &mut || run_or_exit(|| state.before_serializing(julia)));
    run_or_exit(|| ManuallyDrop::into_inner(state).after_writing(julia, stream?));
    host::raise_deferred_interrupt();
}

struct WriteState {
    image: Image,
    metadata: CacheMetadata,
    has_types: bool,
    startup: Option<Startup>,
    retagged: Option<instances::RetaggedObjects>,
    /// Held while objects are retagged, and in a dry run's child, which lacks the collector's threads.
    gc: Option<GcDisableGuard>,
}

impl WriteState {
    fn before_writing(julia: Julia, modules: Option<Value>) -> Result<Self> {
        let gc = &julia.disable_gc();
        let (image, mut metadata) = (Image::of(gc, modules)?, CacheMetadata::default());
        // 1. Prepare the code cache for code generation.
        code::before_writing(gc, &image)?;
        // 2. Record the foreign types. A system image also gets the module that installs the library at startup.
        let has_types = types::record(gc, &image, &mut metadata)?;
        let startup = (has_types && matches!(image, Image::System)).then(|| Startup::add(gc)).transpose()?;
        Ok(Self { image, metadata, has_types, startup, retagged: None, gc: None })
    }

    fn before_serializing(&mut self, julia: Julia) -> Result<()> {
        // 4. Record the non-native code instances.
        let gc = julia.disable_gc();
        code::before_serializing(&gc, &self.image)?;
        // 5. Record the foreign objects, and retag them as placeholders. A dry run's child also returns from here.
        self.retagged = instances::record(&gc, &self.image, self.startup.as_ref())?;
        self.gc = (self.retagged.is_some() || dry_run::is_child()).then_some(gc);
        Ok(())
    }

    fn after_writing(self, julia: Julia, mut stream: Stream) -> Result<()> {
        let Self { image, mut metadata, has_types, retagged, gc, .. } = self;
        let gc = &gc.unwrap_or_else(|| julia.disable_gc());
        // 6. Restore the objects' types, since finalizers, and on 1.10 `atexit` hooks, still run in this process.
        let graph = retagged.and_then(|retagged| retagged.undo(gc));
        // 7. Add a package's trailer and cache metadata, and poison its checksum if it needs the library.
        metadata.graph = graph.map(|graph| trailer::append_at_exit(gc, graph)).transpose()?;
        if matches!(image, Image::Package(_)) && (has_types || metadata.graph.is_some()) {
            stream.append_metadata(&metadata.encode()?, metadata.is_poisoned || metadata.graph.is_some())?;
        }
        Ok(())
    }
}

fn run_or_exit<T>(step: impl FnOnce() -> Result<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(step));
    result
        .unwrap_or_else(|_| Err(anyhow!("internal error in staticdata-shim")))
        .unwrap_or_else(|error| exit_with_error(&error))
}

/// Prints `error` and exits with status 1. A Julia exception would be fatal here, and would hide the message.
pub fn exit_with_error(error: &anyhow::Error) -> ! {
    // Julia 1.12 drops the last character when it quotes the message, so the message ends with a period.
    let message = format!("ERROR: {}.\n", format!("{error:#}").trim_end_matches('.'));
    std::io::stderr().write_all(message.as_bytes()).ok();
    std::process::exit(1)
}
