//! Each function, variable and hook of Julia's runtime that the library uses, declared once.
//!
//! The symbols are found in the process, so building needs no Julia. Installation resolves all of them. Only the
//! version check and the forwarding drop-ins run before that, and resolve theirs on first use.
#![allow(
    non_snake_case,
    clippy::too_many_arguments,
    clippy::missing_safety_doc,
    reason = "the names and signatures are Julia's"
)]

use super::array_list::ArrayList;
use super::compiler::{Binding, CodeInstance, Method, MethodInstance, MethodTable};
use super::version::Capabilities;
use super::{Datatype, Julia, Module, Value, Vector};
use crate::os::library::Symbol;
use crate::os::patch::Hook;
use anyhow::{Context, Result};
use llvm_sys::error::LLVMErrorRef;
use llvm_sys::orc2::LLVMOrcThreadSafeModuleRef;
use llvm_sys::prelude::{LLVMMemoryBufferRef, LLVMValueRef};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

/// Declares the [`Symbol`] `$name::SYMBOL`.
macro_rules! symbol {
    ($name:ident) => {
        pub mod $name {
            pub static SYMBOL: super::Symbol =
                super::Symbol::from_bytes(concat!(stringify!($name), "\0").as_bytes());
        }
    };
}

/// Each group has a condition for the releases that define it. An entry of `objects` is a variable that holds a
/// permanent object, which `as` also makes a method of [`Julia`]. An entry of `variables` gives its address.
macro_rules! symbols {
    ($(
        if $condition:expr;
        $(functions { $($function:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)* })?
        $(objects { $($object:ident: $object_type:ty $(as $method:ident)?;)* })?
        $(variables { $($variable:ident: $variable_type:ty;)* })?
    )*) => {
        $($($(
            symbol!($function);
            #[inline]
            pub unsafe fn $function($($argument: $type),*) $(-> $result)? {
                type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                // SAFETY: the declaration has Julia's signature, and the caller meets the function's preconditions.
                unsafe { std::mem::transmute::<*mut c_void, Function>($function::SYMBOL.address())($($argument),*) }
            }
        )*)? $($(
            symbol!($object);
            #[inline]
            pub fn $object() -> $object_type {
                // SAFETY: the variable is null before `jl_init`, and then holds a permanent object of that type.
                unsafe { $object::SYMBOL.address().cast::<Option<$object_type>>().read() }.expect("Julia is initialized")
            }
            $(impl Julia {
                #[inline]
                pub fn $method(self) -> $object_type {
                    $object()
                }
            })?
        )*)? $($(
            symbol!($variable);
            #[inline]
            pub fn $variable() -> *mut $variable_type {
                $variable::SYMBOL.address().cast()
            }
        )*)?)*

        /// Fails with the first symbol that a release with these `capabilities` should define, and this Julia does not.
        pub fn resolve_symbols(capabilities: &Capabilities) -> Result<()> {
            let groups: &[(fn(&Capabilities) -> bool, &[&Symbol])] = &[$(
                ($condition, &[$($(&$function::SYMBOL,)*)? $($(&$object::SYMBOL,)*)? $($(&$variable::SYMBOL,)*)?])
            ),*];
            let mut symbols = groups.iter().filter(|(is_defined, _)| is_defined(capabilities)).flat_map(|group| group.1);
            symbols.try_for_each(|symbol| {
                symbol.find().map(drop).with_context(|| format!("symbol {:?} is not defined", symbol.name))
            })
        }
    };
}

type GcCallback = extern "C" fn(c_int);

/// `jl_uuid_t`
#[repr(C)]
pub struct Uuid {
    pub high: u64,
    pub low: u64,
}

symbols! {
    if |_| true;
    functions {
        // These three take the arguments of `Julia::prepend_task`.
        ijl_enter_handler(first: usize, second: usize);
        ijl_eh_restore_state(first: usize, second: usize);
        ijl_restore_excstack(first: usize, second: usize);
        // 1.10 ignores the last argument of this function, and of `jl_dump_native`, `ijl_excstack_state` and
        // `ijl_current_exception`.
        ijl_module_names(module: Module, all: c_int, imported: c_int, usings: c_int) -> Value;
        ijl_active_task_stack(
            task: *mut c_void, used_start: *mut usize, used_end: *mut usize, start: *mut usize,
            end: *mut usize,
        );
        ijl_alloc_string(length: usize) -> Value;
        ijl_alloc_svec(length: usize) -> Value;
        ijl_alloc_vec_any(length: usize) -> Vector;
        ijl_apply_generic(function: Value, arguments: *const Value, count: u32) -> Value;
        ijl_array_del_end(vector: Vector, count: usize);
        ijl_array_grow_end(vector: Vector, count: usize);
        ijl_array_ptr_1d_push(vector: Vector, item: Value);
        ijl_box_float64(number: f64) -> Value;
        ijl_box_int64(number: i64) -> Value;
        ijl_box_uint64(number: u64) -> Value;
        ijl_box_voidpointer(pointer: *mut c_void) -> Value;
        jl_create_native(
            method_instances: Value, module: LLVMOrcThreadSafeModuleRef, options: *const u64,
            for_other_compiler: c_int, with_slots: c_int, external_linkage: c_int, world: usize,
        ) -> *mut c_void;
        ijl_current_exception(task: *mut c_void) -> Value;
        ijl_dlopen(path: *const c_char, flags: u32) -> *mut c_void;
        jl_dump_native(
            native: *mut c_void, bitcode: *const c_char, unoptimised: *const c_char, object: *const c_char,
            assembly: *const c_char, image: *mut c_void, targets: *mut c_void, options: *const c_int,
        );
        ijl_egal(a: Value, b: Value) -> c_int;
        ijl_excstack_state(task: *mut c_void) -> usize;
        ijl_field_index(datatype: Datatype, name: Value, throw: c_int) -> c_int;
        ijl_gc_add_ptr_finalizer(thread: *mut c_void, object: Value, function: *mut c_void);
        ijl_gc_alloc_typed(thread: *mut c_void, size: usize, datatype: Datatype) -> Value;
        ijl_gc_counted_free_with_size(memory: *mut c_void, size: usize);
        ijl_gc_counted_malloc(size: usize) -> *mut c_void;
        ijl_gc_enable(on: c_int) -> c_int;
        ijl_gc_is_enabled() -> c_int;
        ijl_gc_mark_queue_obj(thread: *mut c_void, object: Value) -> c_int;
        ijl_gc_max_internal_obj_size() -> usize;
        ijl_gc_new_weakref(object: Value) -> Value;
        ijl_gc_queue_root(object: Value);
        jl_gc_safe_enter() -> i8;
        jl_gc_safe_leave(state: i8);
        ijl_gc_safepoint();
        ijl_gc_schedule_foreign_sweepfunc(thread: *mut c_void, object: Value);
        ijl_gc_set_cb_post_gc(callback: GcCallback, enable: c_int);
        ijl_gc_set_cb_pre_gc(callback: GcCallback, enable: c_int);
        ijl_gc_set_cb_root_scanner(callback: GcCallback, enable: c_int);
        ijl_gc_total_hrtime() -> u64;
        ijl_generating_output() -> c_int;
        ijl_get_current_task() -> *mut c_void;
        jl_get_field_offset(datatype: Datatype, position: c_int) -> usize;
        jl_get_fieldtypes(datatype: Datatype) -> Value;
        jl_get_function_id(native: *mut c_void, code: Value, generic: *mut i32, specsig: *mut i32);
        ijl_get_global(module: Module, name: Value) -> Option<Value>;
        jl_get_libllvm() -> Value;
        jl_get_llvm_function(native: *mut c_void, index: u32) -> LLVMValueRef;
        jl_get_llvm_gvs(native: *mut c_void, list: *mut ArrayList<Value>);
        jl_get_LLVM_VERSION() -> u32;
        jl_get_module_binding(module: Module, name: Value, create: c_int) -> Option<Value>;
        ijl_get_nth_field(object: Value, index: usize) -> Option<Value>;
        ijl_get_pgcstack() -> Option<NonNull<u8>>;
        ijl_get_ptls_states() -> *mut c_void;
        ijl_get_tls_world_age() -> usize;
        ijl_get_world_counter() -> usize;
        ijl_gf_invoke_lookup(signature: Value, table: Value, world: usize) -> Value;
        ijl_gf_invoke_lookup_worlds(
            signature: Value, table: MethodTable, world: usize, min_world: *mut usize,
            max_world: *mut usize,
        ) -> Value;
        ijl_is_binding_deprecated(module: Module, name: Value) -> c_int;
        ijl_is_const(module: Module, name: Value) -> c_int;
        ijl_is_initialized() -> c_int;
        ijl_matching_methods(
            signature: Value, table: MethodTable, limit: c_int, with_ambiguous: c_int, world: usize,
            min_world: *mut usize, max_world: *mut usize, ambiguous: *mut c_int,
        ) -> Value;
        ijl_method_instance_add_backedge(callee: MethodInstance, invoked: Value, caller: CodeInstance);
        ijl_method_table_add_backedge(signature: Value, caller: CodeInstance);
        ijl_module_uuid(module: Module) -> Uuid;
        ijl_new_bits(datatype: Value, data: *const u8) -> Value;
        ijl_new_structv(datatype: Value, fields: *const Value, count: u32) -> Value;
        ijl_object_id(object: Value) -> u64;
        ijl_pchar_to_string(bytes: *const u8, length: usize) -> Value;
        jl_push_newly_inferred(instance: CodeInstance);
        ijl_set_const(module: Module, name: Value, value: Value);
        ijl_sigatomic_begin();
        ijl_sigatomic_end();
        ijl_specializations_get_linfo(method: Value, signature: Value, parameters: Value) -> Value;
        ijl_stored_inline(datatype: Value) -> c_int;
        ijl_symbol_n(text: *const u8, length: usize) -> Value;
        ijl_throw(exception: Value) -> !;
        ijl_toplevel_eval(module: Module, expression: Value) -> Value;
        ijl_type_intersection_with_env(a: Value, b: Value) -> Value;
        ijl_uncompress_ir(method: Method, instance: Option<CodeInstance>, code: Value) -> Value;
        ijl_ver_major() -> c_int;
        ijl_ver_minor() -> c_int;
        ijl_ver_string() -> *const c_char;
        JLJITAddObjectFile(
            jit: *mut c_void, library: *mut c_void, file: LLVMMemoryBufferRef,
        ) -> LLVMErrorRef;
        JLJITGetDataLayoutString(jit: *mut c_void) -> *const c_char;
        JLJITGetExternalJITDylib(jit: *mut c_void) -> *mut c_void;
        JLJITGetJuliaOJIT() -> *mut c_void;
        JLJITGetTripleString(jit: *mut c_void) -> *const c_char;
        JLJITLookup(
            jit: *mut c_void, address: *mut u64, name: *const c_char, external_only: c_int,
        ) -> LLVMErrorRef;
        ios_seek_end(stream: *mut c_void) -> c_int;
    }
    objects {
        jl_any_type: Datatype as any_type;
        jl_array_any_type: Datatype as any_vector_type;
        jl_array_typename: Value as array_typename;
        jl_base_module: Module as base_module;
        jl_binding_type: Value;
        jl_bottom_type: Value;
        jl_code_info_type: Value;
        jl_code_instance_type: Datatype;
        jl_core_module: Module as core_module;
        jl_datatype_type: Datatype as datatype_type;
        jl_emptytuple: Value as empty_tuple;
        jl_expr_type: Value;
        jl_false: Value as false_value;
        jl_float64_type: Datatype;
        jl_globalref_type: Value;
        jl_gotoifnot_type: Value;
        jl_int64_type: Datatype as int64_type;
        jl_interrupt_exception: Value as interrupt_exception;
        jl_main_module: Module as main_module;
        jl_method_instance_type: Value;
        jl_method_type: Datatype as method_type;
        jl_methtable_type: Value;
        jl_module_type: Datatype;
        jl_nothing: Value as nothing;
        jl_returnnode_type: Value;
        jl_simplevector_type: Datatype as svec_type;
        jl_string_type: Datatype as string_type;
        jl_symbol_type: Datatype as symbol_type;
        jl_task_type: Value;
        jl_true: Value as true_value;
        jl_tvar_type: Value;
        jl_typemap_entry_type: Value;
        jl_typemap_level_type: Value;
        jl_typename_type: Value;
        jl_unionall_type: Value;
        jl_uniontype_type: Value;
        jl_vararg_type: Value;
        jl_weakref_type: Datatype as weakref_type;
    }
    variables {
        ijl_init_restored_module: u8;
        jl_fptr_const_return_addr: usize;
        jl_linkage_blobs: ArrayList<usize>;
        jl_options: u8;
        jl_signal_pending: c_int;
        jl_small_typeof: Datatype;
        jl_tls_offset: i64;
        jl_typeinf_world: usize;
        jl_world_counter: usize;
    }

    if |capabilities| capabilities.has_code_owners;
    functions {
        jl_get_binding_partition(binding: Binding, world: usize) -> Value;
        jl_invalidate_code_instance(instance: CodeInstance, max_world: usize);
        jl_maybe_add_binding_backedge(binding: Binding, edge: Value, method: Method) -> c_int;
        jl_module_get_bindings(module: Module) -> Value;
        jl_module_scanned_methods_getindex(module: Module, position: usize) -> Method;
        jl_module_scanned_methods_length(module: Module) -> usize;
        jl_object_top_module(value: Value) -> Value;
        jl_promote_cis_to_current(instances: *const CodeInstance, count: usize, world: usize);
        jl_tag_newly_inferred_disable();
        jl_tag_newly_inferred_enable();
    }
    objects {
        jl_enternode_type: Value;
    }
    variables {
        jl_first_image_replacement_world: usize;
        jl_require_world: usize;
    }

    if |capabilities| capabilities.has_memory_type;
    objects {
        jl_genericmemory_typename: Value as memory_typename;
        jl_memory_any_type: Value;
    }

    if |capabilities| capabilities.has_gc_selection;
    functions {
        jl_gc_active_impl() -> *const c_char;
    }

    if |capabilities| capabilities.emits_from_code_instances;
    functions {
        jl_emit_native(
            code: Value, module: LLVMOrcThreadSafeModuleRef, options: *const u64, external_linkage: c_int,
        ) -> *mut c_void;
    }
}

/// An argument that is only forwarded.
pub type Word = usize;

/// Declares the functions that are patched. Julia calls its own functions directly, and `ccall` prefers their `ijl_`
/// names, so only a patch of a function's prologue intercepts every caller.
macro_rules! hooks {
    ($($hook:ident = $name:literal: ($($type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        $(pub static $hook: Hook<unsafe extern "C" fn($($type),*) $(-> $result)?> = Hook::new($name);)*
    };
}

/// `jl_markfunc_t`
pub type MarkFunction = Option<unsafe extern "C" fn(*mut c_void, *mut c_void) -> usize>;
/// `jl_sweepfunc_t`
pub type SweepFunction = Option<unsafe extern "C" fn(*mut c_void)>;

hooks! {
    NEW_FOREIGN_TYPE = c"ijl_new_foreign_type":
        (*mut c_void, *mut c_void, *mut c_void, MarkFunction, SweepFunction, c_int, c_int) -> *mut c_void;
    REINIT_FOREIGN_TYPE = c"ijl_reinit_foreign_type": (*mut c_void, MarkFunction, SweepFunction) -> c_int;
    IS_FOREIGN_TYPE = c"ijl_is_foreign_type": (*mut c_void) -> c_int;
    CREATE_IMAGE = c"ijl_create_system_image":
        (*mut *mut c_void, *mut c_void, i32, *mut *mut c_void, *mut *mut c_void, *mut *mut c_void, *mut i64);
    // Only the native loader of 1.12 has the last parameter, `ignore_native`.
    LOAD_NATIVE_IMAGE = c"ijl_restore_package_image_from_file": (*const c_char, Value, c_int, *const c_char, c_int) -> Value;
    LOAD_PLAIN_IMAGE = c"ijl_restore_incremental": (*const c_char, Value, c_int, *const c_char, c_int) -> Value;
    ENABLE_FINALIZERS = c"ijl_gc_enable_finalizers": (*mut c_void, c_int);
    STREAM_WRITE = c"ios_write": (*mut c_void, *mut u8, usize) -> usize;
    AT_EXIT = c"ijl_atexit_hook": (c_int);
    COLLECT = c"ijl_gc_collect": (c_int);
    SIZEOF = c"jl_f_sizeof": (Option<Value>, *const Value, u32) -> Value;
    NEW_INSTANCE = c"ijl_new_codeinst": (Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> CodeInstance;
    CACHE_INSERT = c"ijl_mi_cache_insert": (MethodInstance, CodeInstance);
    TABLE_INSERT = c"ijl_method_table_insert": (Value, Method, Word);
    REPLACE_BINDING = c"jl_replace_binding_locked2": (Binding, Word, Word, Word, Word) -> Word;
    // Only `Base.invalidate_code_for_globalref!` calls it, once for each binding whose value changes.
    BACKEDGES_LENGTH = c"jl_binding_backedges_length": (Binding) -> usize;
}
