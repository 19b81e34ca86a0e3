//! Compares the layouts that the library relies on with the running Julia, before anything is patched.
//!
//! The tests compare `layout.rs` with the headers of the tested releases. This covers the other patch releases.

use crate::host::sys::*;
use crate::host::{Callbacks, Datatype, GcDisableGuard, Julia, Value, Vector, layout};
use anyhow::{Context, Result, ensure};
use std::ffi::c_void;

impl Julia {
    /// Fails for the first layout that differs in this Julia.
    pub fn check_layouts(self) -> Result<()> {
        // The task comes first: catching exceptions, which the other checks do, relies on it.
        // SAFETY: they read the current task, whose fields reach past these offsets in any release.
        let task_matches = unsafe {
            ijl_get_current_task() == self.task()
                && ijl_get_ptls_states() == self.thread_state()
                && ijl_get_tls_world_age() == self.task_field::<usize>(layout::TASK_WORLD).read()
        };
        ensure!(task_matches, "unexpected layout of jl_task_t");
        // The GC guard writes to `sticky`, so this precedes it. The task and the symbol need no roots.
        // SAFETY: the running task is an object.
        let task = unsafe { Value::from_raw(self.task()) }.context("the current task is null")?;
        self.check_field(task.datatype(), "sticky", self.capabilities.offsets.task_sticky)?;
        let gc = self.disable_gc();
        self.check_type_fields()?;
        gc.check_containers()?;
        gc.check_foreign_layout()
    }

    fn check_type_fields(self) -> Result<()> {
        let any = self.any_type();
        let datatype = self.datatype_type();
        ensure!(Datatype::from_value(any.value()).is_some(), "unexpected type tag of DataType");
        ensure!(
            any.value().datatype() == datatype && any.value().in_image(),
            "unexpected object header bits"
        );
        self.check_field(datatype, "name", layout::DATATYPE_NAME)?;
        self.check_field(datatype, "layout", layout::DATATYPE_LAYOUT)?;
        let typename = any.typename().datatype();
        self.check_field(typename, "name", layout::TYPENAME_NAME)?;
        self.check_field(typename, "module", layout::TYPENAME_MODULE)?;
        ensure!(any.name() == "Any" && any.module().name() == "Core", "unexpected layout of jl_sym_t");
        Ok(())
    }

    fn check_field(self, datatype: Datatype, name: &'static str, expected: usize) -> Result<()> {
        let offset = datatype.find_offset_of(name).with_context(|| format!("there is no field `{name}`"))?;
        ensure!(offset == expected, "field {}.{name} is at offset {offset}, not {expected}", datatype.name());
        Ok(())
    }
}

impl GcDisableGuard {
    fn check_containers(&self) -> Result<()> {
        let text = self.string(b"text")?;
        ensure!(text.string_bytes() == Some(b"text") && !text.in_image(), "unexpected layout of String");
        ensure!(Vector::of(self, &[text; 3])?.to_vec(self) == [text; 3], "unexpected layout of jl_array_t");
        Ok(())
    }

    fn check_foreign_layout(&self) -> Result<()> {
        // A function that can be inlined may have one copy, and so one address, per codegen unit.
        #[inline(never)]
        extern "C" fn mark(_: *mut c_void, _: *mut c_void) -> usize {
            0
        }
        #[inline(never)]
        extern "C" fn sweep(_: *mut c_void) {}
        let [name, main, any] =
            [self.symbol("Probe")?, self.main_module().value(), self.any_type().value()].map(Value::as_ptr);
        let new = NEW_FOREIGN_TYPE.original();
        // SAFETY: the arguments have the right types, the result is an object, and no frame has a destructor.
        let probe =
            unsafe { self.catch(|| Value::from_raw(new(name, main, any, Some(mark), Some(sweep), 1, 1))) }?;
        let callbacks = Callbacks { mark: mark as *const () as usize, sweep: sweep as *const () as usize };
        let matches = probe
            .and_then(Value::as_foreign_type)
            .is_some_and(|probe| probe.has_pointers() && probe.is_large() && probe.callbacks() == callbacks);
        ensure!(matches, "unexpected layout of a foreign jl_datatype_layout_t");
        Ok(())
    }
}
