// The interface to Julia, whether GAP embeds Julia or Julia embeds GAP.
#pragma once

#include "gap_all.h"
#include "library.h"

// Whether GAP is running and has loaded the package. Julia can call into this extension before then.
extern _Atomic BOOL package_is_loaded;

// Calls `callback(argument)` while no other task is in GAP, if the host has a lock for that.
void run_with_gap_lock(void (*callback)(void *), void *argument);

// The Julia type of GAP's objects. GAP must be running.
jl_datatype_t *get_gap_object_type(void);

// Starts GAP by calling `start_gap` in the type's module. Returns null, or an error message.
const char *prepare_gap(jl_datatype_t *type);

// Small integers, `true` and `false` convert to and from Julia's `Int64` and `Bool`. `from_julia` returns null for a
// value that is neither one of those nor a GAP object.
jl_value_t *to_julia(Obj obj);
Obj         from_julia(jl_value_t *value);

// These functions of libjulia have the same signature in every supported version, so Julia's headers are not needed.
int  jl_gc_enable(int on);
void jl_sigatomic_begin(void);
void jl_sigatomic_end(void);
