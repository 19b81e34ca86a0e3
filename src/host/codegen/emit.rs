//! Emits the module of one function with Julia's code generator, and finds the object of each slot.

use super::CallGraph;
use crate::host::Reflect;
use crate::host::array_list::ArrayList;
use crate::host::sys::*;
use crate::host::{Datatype, Julia, Root, Value, Vector};
use crate::llvm::{Global, Llvm, Module, Target};
use anyhow::{Context, Result, bail, ensure};
use llvm_sys::core::{LLVMContextSetDiscardValueNames, LLVMModuleCreateWithNameInContext};
use llvm_sys::orc2::*;
use llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

type Descriptor = *mut c_void;

/// Owns a `jl_native_code_desc_t`, with its module and context.
pub(super) struct Native {
    descriptor: Descriptor,
    module: LLVMModuleRef,
}

// SAFETY: the methods that take `&self` run on one thread, or in its forked worker while that thread waits.
unsafe impl Sync for Native {}

impl Native {
    /// Compiles `work`: method instances in 1.10, and code instances with their source in 1.12.
    pub(super) fn new(julia: Julia, llvm: Llvm, work: Value, target: &Target) -> Result<Self> {
        let is_host = llvm.host().triple.split('-').next() == target.triple.split('-').next();
        let (options, world) = (options(julia, is_host)?.as_ptr(), julia.reflect().world());
        // SAFETY: the wrapper takes the module, and shares the context.
        let (module, wrapper) = unsafe {
            let context = LLVMOrcCreateNewThreadSafeContext();
            let inner = LLVMOrcThreadSafeContextGetContext(context);
            // The names of instructions slow every later link down. 1.10 gives none, and its `llvmcall`
            // cannot parse in a context that discards them.
            LLVMContextSetDiscardValueNames(inner, julia.capabilities.discards_value_names.into());
            let module = LLVMModuleCreateWithNameInContext(c"julia".as_ptr(), inner);
            let wrapper = LLVMOrcCreateNewThreadSafeModule(module, context);
            LLVMOrcDisposeThreadSafeContext(context);
            (module, wrapper)
        };
        let mut native = Self { descriptor: null_mut(), module };
        let descriptor = native.ir().set_target(target).and_then(|()| {
            native.ir().add_flag("Dwarf Version", 4);
            native.ir().add_flag("Debug Info Version", 3);
            // SAFETY: `work` is what this release expects, and no frame has a destructor.
            unsafe {
                julia.catch(|| match julia.capabilities.emits_from_code_instances {
                    false => jl_create_native(work, wrapper, options, 1, 1, 0, world),
                    true => jl_emit_native(work, wrapper, options, 0),
                })
            }
        })?;
        // After an exception the context may stay locked, so it is freed only on success.
        // SAFETY: Julia has moved the module out of the wrapper.
        unsafe { LLVMOrcDisposeThreadSafeModule(wrapper) };
        native.descriptor = descriptor;
        Ok(native)
    }

    pub(super) fn ir(&self) -> ManuallyDrop<Module<'_>> {
        // SAFETY: the module lives as long as we do, and is not dropped through this.
        ManuallyDrop::new(Module(unsafe { inkwell::module::Module::new(self.module) }))
    }

    /// Frees the descriptor. With `archive`, first optimises and lowers the module into that bitcode archive.
    ///
    /// # Safety
    /// The compilation is neither used nor dropped afterwards.
    pub(super) unsafe fn finish(&self, archive: Option<&CStr>) {
        let (archive, none) = (archive.map_or(null(), CStr::as_ptr), null());
        // SAFETY: the caller's contract.
        unsafe { jl_dump_native(self.descriptor, archive, none, none, none, null_mut(), null_mut(), null()) }
    }

    /// The `jlcall` function of a code instance, and its specsig function if it has one.
    fn functions(&self, code: Value) -> Result<Option<(Global<'_>, Option<Global<'_>>)>> {
        const JL_FPTR_ARGS_ID: i32 = -1;
        let (mut generic, mut specsig) = (0, 0);
        // SAFETY: it looks the object up in a map.
        unsafe { jl_get_function_id(self.descriptor, code, &mut generic, &mut specsig) };
        // SAFETY: Julia gave the number, which counts from 1.
        let function =
            |number: i32| unsafe { Global::new(jl_get_llvm_function(self.descriptor, number as u32 - 1)) };
        Ok(match (generic, specsig) {
            (0, 0) => None,
            (1.., 1..) => function(generic).map(|generic| (generic, function(specsig))),
            (JL_FPTR_ARGS_ID, 1..) => function(specsig).map(|generic| (generic, None)),
            _ => bail!("the argument types leave a static parameter of the method open: make them concrete"),
        })
    }

    /// 1.10 lists the objects, but not their slots. Those are in a C++ vector of the descriptor, in the same
    /// order. So that another layout is refused and not misread, each word is checked before it is followed.
    fn read_slots_from_descriptor<'m>(&self, marked: &[Global<'m>]) -> Result<Vec<(Global<'m>, Value)>> {
        const FUNCTIONS: usize = 3;
        const SLOTS: usize = 6;
        const UNKNOWN: &str = "jl_native_code_desc_t has an unknown layout in this Julia";
        // SAFETY: Julia appends the objects behind the slots.
        let objects = unsafe { ArrayList::collect(|list| jl_get_llvm_gvs(self.descriptor, list)) };
        // SAFETY: the descriptor is larger than this in any layout: it has five containers.
        let words = unsafe { self.descriptor.cast::<[usize; SLOTS + 3]>().read() };
        let is_vector = |at: usize| words[at] <= words[at + 1] && words[at + 1] <= words[at + 2];
        let has_all = words[SLOTS + 1].wrapping_sub(words[SLOTS]) == 8 * objects.len();
        ensure!(
            is_vector(FUNCTIONS) && is_vector(SLOTS) && has_all && marked.len() == objects.len(),
            UNKNOWN
        );
        let marked: rustc_hash::FxHashMap<_, _> = marked.iter().map(|&slot| (slot.raw(), slot)).collect();
        let pair = |(index, object): (usize, Value)| {
            // SAFETY: the vector has as many items as there are objects.
            let slot = *marked.get(&unsafe { (words[SLOTS] as *const LLVMValueRef).add(index).read() })?;
            // A slot's name prefix encodes the kind of its object, which verifies that both lists have one order.
            let prefix = match &*object.datatype().name() {
                "Symbol" => "jl_sym#",
                "DataType" => "+",
                _ => "",
            };
            slot.name().starts_with(prefix).then_some((slot, object))
        };
        objects.into_iter().enumerate().map(pair).collect::<Option<_>>().context(UNKNOWN)
    }

    fn slots<'m>(&self, julia: Julia, ir: &'m Module) -> Result<Vec<(Global<'m>, Value)>> {
        let marked: Vec<_> = ir.globals().into_iter().filter(|global| global.is_marked_as_slot()).collect();
        // SAFETY: 1.12 starts each slot off with the address of its object.
        let object = |slot: Global| unsafe { Value::from_raw(slot.initial_address()? as *mut u8) };
        match julia.capabilities.initializes_slots {
            false => self.read_slots_from_descriptor(&marked),
            true => (marked.into_iter())
                .map(|slot| {
                    Ok((slot, object(slot).with_context(|| format!("{} has no object", slot.name()))?))
                })
                .collect(),
        }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        if !self.descriptor.is_null() {
            // SAFETY: this is its last use.
            unsafe { self.finish(None) }
        }
    }
}

/// Julia's `jl_cgparams_t`, for code that C can call and that has no address of this process in it.
fn options(julia: Julia, is_host: bool) -> Result<&'static [u64]> {
    static OPTIONS: [OnceCell<Vec<u64>>; 2] = [const { OnceCell::new() }; 2];
    let known = &OPTIONS[usize::from(is_host)];
    let changes: [(&str, c_int); 7] = [
        ("track_allocations", 0),
        ("code_coverage", 0),
        ("prefer_specsig", 1),
        // Without it, a function may never ask for its task, and Julia's passes then root nothing in it.
        ("safepoint_on_entry", is_host.into()),
        ("gcstack_arg", 0),
        // Only 1.12 has these. A device cannot look a `ccall` up as it runs.
        ("use_jlplt", is_host.into()),
        ("force_emit_all", 1),
    ];
    if let Some(options) = known.get() {
        return Ok(options);
    }
    let reflect = julia.reflect();
    let defaults = reflect.call("CodegenParams", &[])?;
    let mut bytes = reflect.bits(defaults)?;
    for (name, value) in changes {
        if let Some(offset) = defaults.datatype().find_offset_of(name) {
            bytes[offset..][..size_of::<c_int>()].copy_from_slice(&value.to_ne_bytes());
        }
    }
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    Ok(known.get_or_init(|| bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()))
}

/// Infers a method instance and its callees. The code generator of 1.12 does not run inference itself.
fn infer_code_instances(reflect: Reflect, method_instances: Value) -> Result<Root> {
    let compiler = crate::host::Module::try_from_value(reflect.core("Compiler")?)?;
    let arguments = [
        // SAFETY: the variable is a world.
        reflect.unsigned(unsafe { jl_typeinf_world().read() })?,
        compiler.require(&reflect.gc, "typeinf_ext_toplevel")?,
        method_instances,
        reflect.call("vect", &[reflect.unsigned(reflect.world())?])?,
        reflect.new_primitive(reflect.core("UInt8")?, &[0])?,
    ];
    let invoke_in_world = reflect.core("invoke_in_world")?;
    reflect.gc.call_with_gc_enabled(invoke_in_world, &arguments)
}

/// The code instances that the entry may have been compiled from.
fn find_code_instances(reflect: &Reflect, method_instance: Value, work: Value) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    match reflect.gc.capabilities.emits_from_code_instances {
        false => {
            let mut next = reflect.optional_field(method_instance, "cache")?;
            while let Some(code) = next {
                found.push(code);
                next = reflect.optional_field(code, "next")?;
            }
        }
        true => {
            for code in reflect.items(work)? {
                if code.datatype().name() == "CodeInstance" && reflect.field(code, "def")? == method_instance
                {
                    found.push(code);
                }
            }
        }
    }
    Ok(found)
}

/// The unoptimised module of a function and of what it calls. Its globals are given by name.
pub struct Emitted<'a, 'm> {
    pub ir: &'a mut Module<'m>,
    pub slots: Vec<(String, Value)>,
    /// The function as `jl_value_t *(jl_value_t *function, jl_value_t **arguments, uint32_t count)`.
    pub boxed: String,
    /// The specsig function, with unboxed arguments and result, if Julia emitted one.
    pub specsig: Option<String>,
    pub result_type: Value,
    pub call_graph: CallGraph,
}

impl Julia {
    /// Emits the method for the rooted `signature`, and passes the result to `finish`. `target` has a valid layout.
    pub fn emit<T>(
        self,
        signature: Datatype,
        target: &Target,
        finish: impl FnOnce(&Reflect, Emitted) -> Result<T>,
    ) -> Result<T> {
        let llvm = self.llvm()?;
        let (method_instance, method_instances) = {
            let reflect = self.reflect();
            let method = reflect.method(signature.value())?;
            let method = method
                .with_context(|| format!("no single method matches {}", reflect.show(signature.value())))?;
            let function_type = reflect.parameters(signature.value())?[0];
            let is_builtin = reflect.test("<:", &[function_type, reflect.core("Builtin")?])?;
            ensure!(!is_builtin, "a builtin function has no code of its own: wrap it in a function");
            let method_instance = reflect.specialize(method, signature.value())?;
            (method_instance, Root::new(self, Vector::of(&reflect.gc, &[method_instance])?.value()))
        };
        let (work, reflect, native);
        match self.capabilities.emits_from_code_instances {
            // 1.10 infers as it goes, and roots each constant in a method.
            false => {
                work = method_instances.get();
                native = Native::new(self, llvm, work, target)?;
                reflect = self.reflect();
            }
            // 1.12 unroots the constants before it returns, so GC stays disabled from here.
            true => {
                let inferred = infer_code_instances(self.reflect(), method_instances.get())?;
                reflect = self.reflect();
                work = inferred.get();
                native = Native::new(self, llvm, work, target)?;
            }
        }
        let mut ir = native.ir();
        let slots =
            native.slots(self, &ir)?.into_iter().map(|(slot, object)| (slot.name(), object)).collect();
        for code in find_code_instances(&reflect, method_instance, work)? {
            if let Some((boxed, specsig)) = native.functions(code)? {
                let (boxed, specsig) = (boxed.name(), specsig.map(Global::name));
                let result_type = reflect.field(code, "rettype")?;
                let call_graph = CallGraph::collect(&reflect, code)?;
                return finish(
                    &reflect,
                    Emitted { ir: &mut ir, slots, boxed, specsig, result_type, call_graph },
                );
            }
        }
        bail!("Julia could not infer {}", reflect.show(signature.value()))
    }
}
