// Calling GAP code from a callback. A GAP error is a longjmp or a break loop, and neither may cross the library.
#pragma once

#include "gap_all.h"

// Calls a function with the arguments that are not null. Returns its result, or null after an error.
Obj call_catching(Obj function, Obj first, Obj second);

// The message of the last error. It is valid until the next `call_catching`.
const char *get_caught_error(void);

// Whether `call_catching` is on the stack.
BOOL is_in_catching_call(void);

static inline Obj get_global(const char *name) { return ValGVar(GVarName(name)); }

// A component of the record STATICDATA.
static inline Obj get_package_member(const char *name) { return ElmPRec(get_global("STATICDATA"), RNamName(name)); }
