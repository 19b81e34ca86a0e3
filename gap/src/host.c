#include "host.h"

extern jl_value_t *jl_base_module;
jl_value_t        *jl_symbol(const char *name);
jl_value_t        *jl_get_global(jl_value_t *module, jl_value_t *name);
jl_value_t        *jl_call0(jl_value_t *function);
jl_value_t        *jl_call1(jl_value_t *function, jl_value_t *argument);
jl_value_t        *jl_box_int64(int64_t value);
jl_value_t        *jl_box_bool(int8_t value);
int64_t            jl_unbox_int64(jl_value_t *value);
int8_t             jl_unbox_bool(jl_value_t *value);
int                jl_isa(jl_value_t *value, jl_value_t *type);

typedef void (*CallbackWrapper)(void (*callback)(void *), void *argument);

_Atomic BOOL                   package_is_loaded;
static _Atomic CallbackWrapper callback_wrapper;

// For a Julia package that calls GAP from several tasks, to call in each process before it starts GAP. `wrapper` calls
// `callback(argument)` under the package's reentrant lock. Both can throw a Julia exception.
__attribute__((visibility("default"))) void StaticData_SetCallbackWrapper(CallbackWrapper wrapper)
{
    callback_wrapper = wrapper;
}

void run_with_gap_lock(void (*callback)(void *), void *argument)
{
    CallbackWrapper wrapper = callback_wrapper;
    if (wrapper)
        wrapper(callback, argument);
    else
        callback(argument);
}

static jl_value_t *get_base_global(const char *name) { return jl_get_global(jl_base_module, jl_symbol(name)); }

jl_datatype_t *get_gap_object_type(void)
{
    return (jl_datatype_t *)jl_call1(get_base_global("typeof"), (jl_value_t *)True);
}

const char *prepare_gap(jl_datatype_t *type)
{
    jl_value_t *module = jl_call1(get_base_global("parentmodule"), (jl_value_t *)type);
    jl_value_t *start = jl_get_global(module, jl_symbol("start_gap"));
    if (start)
        jl_call0(start);
    return package_is_loaded ? NULL : "GAP has not been started with the package StaticData";
}

jl_value_t *to_julia(Obj obj)
{
    if (IS_INTOBJ(obj))
        return jl_box_int64(INT_INTOBJ(obj));
    return obj == True || obj == False ? jl_box_bool(obj == True) : (jl_value_t *)obj;
}

Obj from_julia(jl_value_t *value)
{
    if (IsGapObj(value))
        return (Obj)value;
    if (jl_isa(value, get_base_global("Int64")))
        return ObjInt_Int8(jl_unbox_int64(value));
    if (jl_isa(value, get_base_global("Bool")))
        return jl_unbox_bool(value) ? True : False;
    return 0;
}
