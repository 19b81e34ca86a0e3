//! Every size and offset of Julia's that the library relies on.
//!
//! Each has the C expression that defines it, which the tests compile against Julia's headers. Fields that Julia's
//! reflection describes are looked up by name instead.

/// Declares constants that are the same in every supported release.
macro_rules! common {
    ($($name:ident = $value:literal is $c:literal;)*) => {
        $(#[doc = $c] pub const $name: usize = $value;)*
        /// Each C expression with its value.
        #[cfg(test)]
        #[allow(dead_code, reason = "read by the layout test, which includes this file")]
        pub const COMMON: &[(&str, usize)] = &[$(($c, $name)),*];
    };
}

common! {
    HEADER_SIZE = 8 is "sizeof(jl_taggedvalue_t)";
    SMALL_TAG_LIMIT = 1024 is "jl_max_tags << 4";
    DATATYPE_TAG = 32 is "jl_datatype_tag << 4";
    DATATYPE_NAME = 0 is "offsetof(jl_datatype_t, name)";
    DATATYPE_LAYOUT = 40 is "offsetof(jl_datatype_t, layout)";
    DATATYPE_PARAMETERS = 16 is "offsetof(jl_datatype_t, parameters)";
    TYPENAME_NAME = 0 is "offsetof(jl_typename_t, name)";
    TYPENAME_MODULE = 8 is "offsetof(jl_typename_t, module)";
    LAYOUT_SIZE = 0 is "offsetof(jl_datatype_layout_t, size)";
    LAYOUT_FIELD_COUNT = 4 is "offsetof(jl_datatype_layout_t, nfields)";
    LAYOUT_POINTER_COUNT = 8 is "offsetof(jl_datatype_layout_t, npointers)";
    LAYOUT_FIRST_POINTER = 12 is "offsetof(jl_datatype_layout_t, first_ptr)";
    LAYOUT_ALIGNMENT = 16 is "offsetof(jl_datatype_layout_t, alignment)";
    LAYOUT_FLAGS = 18 is "offsetof(jl_datatype_layout_t, alignment) + sizeof(uint16_t)";
    LAYOUT_FOREIGN_BITS = 6 is "get_foreign_layout_flags()";
    LAYOUT_MARK = 20 is "sizeof(jl_datatype_layout_t) + offsetof(jl_fielddescdyn_t, markfunc)";
    LAYOUT_SWEEP = 28 is "sizeof(jl_datatype_layout_t) + offsetof(jl_fielddescdyn_t, sweepfunc)";
    IN_IMAGE_BIT = 4 is "get_in_image_header()";
    OLD_AND_MARKED = 3 is "find_barrier_bits()";
    OLD_BIT = 2 is "find_barrier_bits() & ~find_marked_bit()";
    ARRAY_MEMORY = 8 is "SINCE_1_12(offsetof(jl_array_t, ref.mem), 8)";
    MEMORY_ITEMS = 8 is "SINCE_1_12(offsetof(jl_genericmemory_t, ptr), 8)";
    MODULE_NAME = 0 is "offsetof(jl_module_t, name)";
    MODULE_PARENT = 8 is "offsetof(jl_module_t, parent)";
    SYMBOL_TEXT = 24 is "(size_t)jl_symbol_name_((jl_sym_t *)16) - 16";
    STRING_BYTES = 8 is "(size_t)jl_string_data(16) - 16";
    SVEC_ITEMS = 8 is "sizeof(jl_svec_t)";
    STREAM_BYTES = 0 is "offsetof(ios_t, buf)";
    STREAM_SIZE = 32 is "offsetof(ios_t, size)";
    LIST_LENGTH = 0 is "offsetof(arraylist_t, len)";
    LIST_ITEMS = 16 is "offsetof(arraylist_t, items)";
    LIST_SIZE = 256 is "sizeof(arraylist_t)";
    FRAME_ROOTS = 16 is "sizeof(jl_gcframe_t)";
    FRAME_OF_TWO_VARIABLES = 9 is "JL_GC_ENCODE_PUSH(2)";
    TASK_WORLD = 8 is "offsetof(jl_task_t, world_age) - offsetof(jl_task_t, gcstack)";
    TASK_THREAD = 16 is "offsetof(jl_task_t, ptls) - offsetof(jl_task_t, gcstack)";
    TASK_HANDLER = 32 is "offsetof(jl_task_t, eh) - offsetof(jl_task_t, gcstack)";
    THREAD_GC_STATE = 25 is "offsetof(jl_tls_states_t, gc_state)";
    HANDLER_JUMP_BUFFER = 0 is "offsetof(jl_handler_t, eh_ctx)";
    HANDLER_CAPACITY = 512 is "sizeof(jl_handler_t) <= 512 ? 512 : 0";
}

/// Declares [`Offsets`] from its values in each release, as `(1.10, 1.12)`.
macro_rules! differing {
    ($($name:ident = ($old:literal, $new:literal) is $c:literal;)*) => {
        /// The offsets that differ between releases.
        pub struct Offsets {
            $(#[doc = $c] pub $name: usize,)*
        }
        pub const JULIA_1_10: Offsets = Offsets { $($name: $old),* };
        pub const JULIA_1_12: Offsets = Offsets { $($name: $new),* };

        /// Each C expression with its value in `offsets`.
        #[cfg(test)]
        #[allow(dead_code, reason = "read by the layout test, which includes this file")]
        pub fn list_expressions(offsets: &Offsets) -> Vec<(&'static str, usize)> {
            vec![$(($c, offsets.$name)),*]
        }
    };
}

differing! {
    task_gcstack = (112, 152) is "offsetof(jl_task_t, gcstack)";
    task_sticky = (97, 57) is "offsetof(jl_task_t, sticky)";
    vector_length = (8, 16) is "offsetof(jl_array_t, VECTOR_LENGTH)";
    option_incremental = (200, 216) is "offsetof(jl_options_t, incremental)";
}
