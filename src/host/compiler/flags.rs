//! The flags and kinds of Julia 1.12, under Julia's names where it has one.
//!
//! Each has a Julia expression that computes it, which a test evaluates.

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:literal is $gc:literal;)*) => {
        $($(#[$doc])* pub const $name: $type = $value;)*
        /// Each Julia expression with its value.
        #[cfg(test)]
        #[allow(dead_code, reason = "read by the test, which includes this file")]
        pub const ALL: &[(&str, u64)] = &[$(($gc, $name as u64)),*];
    };
}

numbers! {
    /// The bits of a partition's `kind` that hold one of the kinds below.
    PARTITION_MASK_KIND: u8 = 15 is "Base.PARTITION_MASK_KIND";
    PARTITION_KIND_CONST: u8 = 0 is "Base.PARTITION_KIND_CONST";
    PARTITION_KIND_CONST_IMPORT: u8 = 1 is "Base.PARTITION_KIND_CONST_IMPORT";
    PARTITION_KIND_GLOBAL: u8 = 2 is "Base.PARTITION_KIND_GLOBAL";
    PARTITION_KIND_IMPLICIT_GLOBAL: u8 = 3 is "Base.PARTITION_KIND_IMPLICIT_GLOBAL";
    PARTITION_KIND_IMPLICIT_CONST: u8 = 4 is "Base.PARTITION_KIND_IMPLICIT_CONST";
    PARTITION_KIND_EXPLICIT: u8 = 5 is "Base.PARTITION_KIND_EXPLICIT";
    PARTITION_KIND_IMPORTED: u8 = 6 is "Base.PARTITION_KIND_IMPORTED";

    /// In a binding's `flags`.
    BINDING_FLAG_ANY_IMPLICIT_EDGES: u8 = 8 is "Base.BINDING_FLAG_ANY_IMPLICIT_EDGES";
    /// In `dispatch_status`, which Julia keeps up to date for the global table.
    METHOD_SIG_LATEST_WHICH: u8 = 1 is "Base.StaticData.METHOD_SIG_LATEST_WHICH";
    METHOD_SIG_LATEST_ONLY: u8 = 2 is "Base.StaticData.METHOD_SIG_LATEST_ONLY";
    /// In a method's `did_scan_source`.
    DID_SCAN_SOURCE_INVALIDATED: u8 = 4 is "bits_set_by_a_redefinition()";
    /// In a method instance's `flags`.
    JL_MI_FLAGS_MASK_PRECOMPILED: u8 = 1 is "bits_set_by_precompile()";
    /// The `max_world` of a loaded code instance until it is verified.
    WORLD_AGE_REVALIDATION_SENTINEL: usize = 1 is "Base.StaticData.WORLD_AGE_REVALIDATION_SENTINEL";

    /// In the `jl_code_info_flags_t` at the start of compressed code.
    IR_FLAG_NARGSMATCHESMETHOD: u16 = 32 is "flags_of_code(code -> ()) & ~flags_of_code(code -> code.nargs -= 1)";
    IR_FLAGS_MASK: u16 = 2047 is "flags_of_code(set_all_flags!)";
}
