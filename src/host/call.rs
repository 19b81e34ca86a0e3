//! Calls into Julia that may throw. An exception is a `longjmp`, so it is caught before it can cross a
//! Rust frame that has a destructor.

use crate::host::layout;
use crate::host::sys::*;
use crate::host::{Field, GcDisableGuard, Julia, Module, Root, Value};
use crate::os::cpu::run_with_jump_target;
use anyhow::Result;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};

/// A Julia exception, as a Rust error.
pub struct JuliaException {
    exception: Root,
    text: String,
}

impl JuliaException {
    pub fn exception(&self) -> Value {
        self.exception.get()
    }
}

impl std::fmt::Display for JuliaException {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::fmt::Debug for JuliaException {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for JuliaException {}

/// An exception handler that serves many calls with GC disabled, each for the cost of one `setjmp`.
pub struct ExceptionHandler<'g> {
    pub gc: &'g GcDisableGuard,
    handler: Handler,
}

impl ExceptionHandler<'_> {
    /// As [`Julia::catch`], in the world that was the latest when the handler was created.
    ///
    /// # Safety
    /// As for [`Julia::catch`]. The handler holds the task's state, so no Julia frame is between its creator and here.
    #[inline(always)]
    pub unsafe fn catch<T>(&mut self, body: impl FnOnce() -> T + Copy) -> Result<T> {
        // SAFETY: the caller's contract.
        unsafe { self.handler.catch(body) }.map_err(|exception| self.gc.convert_exception(exception))
    }
}

/// A `jl_handler_t`, with the state that `JL_TRY` keeps beside it.
struct Handler {
    julia: Julia,
    handler: MaybeUninit<[u128; layout::HANDLER_CAPACITY / 16]>,
    exception_depth: usize,
    latest_world: usize,
}

impl Handler {
    /// # Safety
    /// As for [`ExceptionHandler::catch`].
    #[inline(always)]
    unsafe fn catch<T, F: FnOnce() -> T + Copy>(&mut self, body: F) -> Result<T, Value> {
        struct Call<F, T>(F, Option<std::thread::Result<T>>);
        unsafe extern "C" fn run<T, F: FnOnce() -> T + Copy>(call: *mut c_void) {
            // SAFETY: the argument is the `Call` below.
            let call = unsafe { &mut *call.cast::<Call<F, T>>() };
            call.1 = Some(panic::catch_unwind(AssertUnwindSafe(call.0)));
        }

        let (mut call, handler) = (Call(body, None), self.handler.as_mut_ptr().cast::<c_void>());
        let innermost = self.julia.task_field::<*mut c_void>(layout::TASK_HANDLER);
        let world = self.julia.task_field::<usize>(layout::TASK_WORLD);
        // SAFETY: with `Julia::enter_handler`, these are the steps of `JL_TRY`, on the current task.
        unsafe {
            let outer = (*innermost, *world);
            (*innermost, *world) = (handler, self.latest_world);
            let buffer = handler.byte_add(layout::HANDLER_JUMP_BUFFER);
            run_with_jump_target(buffer, run::<T, F>, (&raw mut call).cast());
            let Some(result) = call.1 else { return Err(self.take_exception()) };
            // No safepoint here, as the result is not rooted.
            (*innermost, *world) = outer;
            Ok(result.unwrap_or_else(|panic| panic::resume_unwind(panic)))
        }
    }

    /// # Safety
    /// An exception has just jumped to the handler.
    #[cold]
    unsafe fn take_exception(&mut self) -> Value {
        let (task, handler) = (self.julia.task(), self.handler.as_mut_ptr());
        // SAFETY: these are the steps of `JL_CATCH`.
        unsafe {
            let (first, second) = self.julia.prepend_task(handler as usize);
            ijl_eh_restore_state(first, second);
            let (exception, (first, second)) =
                (ijl_current_exception(task), self.julia.prepend_task(self.exception_depth));
            ijl_restore_excstack(first, second);
            exception
        }
    }
}

impl Julia {
    /// The arguments for a function of exception handling, which takes `argument` after the task or on its own.
    fn prepend_task(self, argument: usize) -> (usize, usize) {
        if self.capabilities.passes_task_to_handlers {
            (self.task() as usize, argument)
        } else {
            (argument, 0)
        }
    }

    #[inline]
    fn enter_handler(self) -> Handler {
        let innermost = self.task_field::<*mut c_void>(layout::TASK_HANDLER);
        // SAFETY: Julia saves the current task's state in the handler, which can move as long as it is not in use.
        unsafe {
            let mut handler = Handler {
                julia: self,
                handler: MaybeUninit::uninit(),
                exception_depth: ijl_excstack_state(self.task()),
                latest_world: ijl_get_world_counter(),
            };
            let (outer, (first, second)) =
                (*innermost, self.prepend_task(handler.handler.as_mut_ptr() as usize));
            ijl_enter_handler(first, second);
            *innermost = outer;
            handler
        }
    }

    /// Runs `body` in the latest world, and turns a Julia exception into a [`JuliaException`] error.
    ///
    /// # Safety
    /// An exception skips the frames of `body`, so none of them may have a destructor to run while it calls Julia.
    /// `Copy` enforces that only for what `body` captures.
    pub unsafe fn catch<T>(self, body: impl FnOnce() -> T + Copy) -> Result<T> {
        // SAFETY: the caller's contract.
        unsafe { self.catch_exception(body) }.map_err(|exception| self.convert_exception(exception))
    }

    /// As [`Self::catch`], with the exception as an unrooted value.
    ///
    /// # Safety
    /// As for [`Self::catch`].
    pub(super) unsafe fn catch_exception<T>(self, body: impl FnOnce() -> T + Copy) -> Result<T, Value> {
        // SAFETY: the caller's contract.
        unsafe { self.enter_handler().catch(body) }
    }

    #[cold]
    fn convert_exception(self, exception: Value) -> anyhow::Error {
        let exception = Root::new(self, exception);
        JuliaException { text: self.disable_gc().format_exception(exception.get()), exception }.into()
    }

    /// Whether the task has an exception handler.
    pub fn has_handler(self) -> bool {
        // SAFETY: the task is running, so it is alive.
        !unsafe { self.task_field::<*mut c_void>(layout::TASK_HANDLER).read() }.is_null()
    }
}

impl GcDisableGuard {
    #[inline]
    pub fn create_handler(&self) -> ExceptionHandler<'_> {
        ExceptionHandler { gc: self, handler: self.enter_handler() }
    }

    fn format_exception(&self, exception: Value) -> String {
        let show = || {
            let (sprint, showerror) = (self.base("sprint").ok()?, self.base("showerror").ok()?);
            // SAFETY: the arguments are alive, and no frame has a destructor.
            unsafe { self.catch_exception(|| ijl_apply_generic(sprint, [showerror, exception].as_ptr(), 2)) }
                .ok()
        };
        // The Julia package's `ShimError` only wraps an error message of the library.
        let name = exception.datatype().name();
        let text =
            if name == "ShimError" { Field::find(exception, "message").and_then(Field::get) } else { show() };
        match text.as_ref().and_then(Value::string_bytes) {
            Some(bytes) => String::from_utf8_lossy(bytes).into(),
            None => format!("a Julia {name} was thrown"),
        }
    }

    pub fn call(&self, function: Value, arguments: &[Value]) -> Result<Value> {
        // SAFETY: the values are alive, and no frame has a destructor.
        unsafe { self.catch(|| ijl_apply_generic(function, arguments.as_ptr(), arguments.len() as u32)) }
    }

    /// Calls the `Base` function named `function`.
    pub fn call_base(&self, function: &str, arguments: &[Value]) -> Result<Value> {
        self.call(self.base(function)?, arguments)
    }

    /// Calls the `Base` function named `predicate`.
    pub fn test(&self, predicate: &str, arguments: &[Value]) -> Result<bool> {
        Ok(self.call_base(predicate, arguments)? == self.true_value())
    }

    /// Drops the guard for a call that may run long or allocate much. `function` and `arguments` are rooted meanwhile.
    pub fn call_with_gc_enabled(self, function: Value, arguments: &[Value]) -> Result<Root> {
        let julia = self.julia;
        let _roots: Vec<_> =
            arguments.iter().chain([&function]).map(|&value| Root::new(julia, value)).collect();
        drop(self);
        // SAFETY: the values are rooted, and no frame has a destructor.
        let result = unsafe {
            julia.catch(|| ijl_apply_generic(function, arguments.as_ptr(), arguments.len() as u32))
        };
        Ok(Root::new(julia, result?))
    }

    /// Evaluates `source`, a literal of the library, in `module`.
    pub fn eval(&self, module: Module, source: &str) -> Result<Value> {
        let meta = Module::try_from_value(self.base("Meta")?)?;
        let expression = self.call(meta.require(self, "parseall")?, &[self.string(source.as_bytes())?])?;
        // SAFETY: the values are alive, and no frame has a destructor.
        unsafe { self.catch(|| ijl_toplevel_eval(module, expression)) }
    }

    /// An exception of the `Core` type `type_name`, which takes a message.
    pub fn create_exception(&self, type_name: &str, message: &str) -> Result<Value> {
        self.call_base(type_name, &[self.string(message.as_bytes())?])
    }
}

/// Throws a Julia exception.
///
/// # Safety
/// This is a Julia thread, and no Rust frame between here and the handler has a destructor to run.
pub unsafe fn throw(exception: Value) -> ! {
    // SAFETY: the caller's contract.
    unsafe { ijl_throw(exception) }
}
