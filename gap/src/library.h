// The library staticdata-shim, which is opened at run time.
#pragma once

#include <staticdata_shim.h>

// clang-format off
#define SHIM_FUNCTIONS(X) \
    X(version) X(install) X(describe) X(error_message) X(error_get_info) X(error_free) \
    X(save_file) X(load_file) X(roots_find) X(roots_free) \
    X(write_bytes) X(write_words) X(write_string) X(write_label) X(is_explaining) X(save_id) X(refuse) X(fail)
// clang-format on

// `shim.name` is `jlsd_name`.
extern struct Shim {
#define DECLARE(name) __typeof__(jlsd_##name) *name;
    SHIM_FUNCTIONS(DECLARE)
#undef DECLARE
} shim;

// Resolves the functions of `shim` once. It tries an already loaded library, $STATICDATA_SHIM_LIBRARY, `fallback_path`
// and the dynamic linker's search path, in that order. Returns null, or an error message.
const char *open_library(const char *fallback_path);

// Frees `error` and returns its message, which is valid until the next call. Returns null if `error` is null.
const char *take_error_message(jlsd_error_t *error);
