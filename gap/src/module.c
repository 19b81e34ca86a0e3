// The kernel functions that lib/images.gi calls. Those that can fail return [ true, result ] or [ false, message ].
#include "callbacks.h"
#include "compressed.h"
#include "catching.h"
#include "host.h"

#include <string.h>

// The name of the one root, as in Julia's `save_image`.
#define ROOT_NAME "value"

static Obj  fallback_library;
static BOOL is_described;

// Returns null if files can be saved and loaded, or an error message. Each call tries again to open the library.
static const char *ensure_ready(void)
{
    if (is_in_catching_call())
        return "it cannot be called from a recipe";
    const char *error_message = is_described ? NULL : describe_own_type(CONST_CSTR_STRING(fallback_library));
    is_described = !error_message;
    return error_message;
}

static Obj make_result(const char *error_message, Obj result)
{
    return error_message ? NewPlistFromArgs(False, MakeString(error_message)) : NewPlistFromArgs(True, result);
}

// As `make_result`, for an error of the library. The message speaks of GAP's objects, and not of Julia's type or of the
// callbacks. `path` is that of the file.
static Obj make_error_result(jlsd_error_t *error, const char *path)
{
    jlsd_error_info_t info = shim.error_get_info(error);
    const char       *parts[4] = { "", "", "", shim.error_message(error) };
    if (info.code == JLSD_ERROR_NOT_SERIALIZABLE && info.path && info.reason)
        memcpy(parts,
               (const char *[]){ "cannot save <obj>", info.path + strlen(ROOT_NAME), ": ", info.reason }, sizeof parts);
    else if (info.code == JLSD_ERROR_CALLBACK_FAILED && info.reason)
        memcpy(parts, (const char *[]){ "cannot load ", path, ": ", info.reason }, sizeof parts);
    Obj message = NEW_STRING(0);
    for (size_t index = 0; index < ARRAY_SIZE(parts); index++)
        AppendCStr(message, parts[index], strlen(parts[index]));
    shim.error_free(error);
    return NewPlistFromArgs(False, message);
}

static Obj FuncSTATICDATA_START(Obj self, Obj library)
{
    RequireStringRep(SELF_NAME, library);
    fallback_library = library;
    init_compressed();
    package_is_loaded = TRUE;
    ensure_ready();
    return 0;
}

static Obj save_root(const char *path, Obj obj)
{
    jlsd_root_t   root = { ROOT_NAME, to_julia(obj) };
    jlsd_error_t *error = shim.save_file(path, &root, 1);
    return error ? make_error_result(error, path) : make_result(NULL, True);
}

static Obj save_object(const char *path, Obj obj)
{
    if (IS_FFE(obj))
        return make_result("a field element needs a box", 0);
    if (!IS_INTOBJ(obj))
        return save_root(path, obj);
    // Nothing else keeps Julia's box of an integer alive. An interrupt must not be thrown with GC disabled.
    jl_sigatomic_begin();
    int was_enabled = jl_gc_enable(0);
    Obj result = save_root(path, obj);
    jl_gc_enable(was_enabled);
    jl_sigatomic_end();
    return result;
}

static Obj load_object(const char *path)
{
    jlsd_roots_t *roots;
    jlsd_error_t *error = shim.load_file(path, JLSD_NO_JULIA_OBJECTS, &roots);
    if (error)
        return make_error_result(error, path);
    jl_value_t *value = shim.roots_find(roots, ROOT_NAME);
    Obj         obj = value ? from_julia(value) : 0;
    shim.roots_free(roots);
    if (!value)
        return make_result("the file has no root named '" ROOT_NAME "'", 0);
    return make_result(obj ? NULL : "the file holds Julia objects", obj);
}

// Saves `obj`, or loads if `obj` is null.
static Obj save_or_load(Obj path, Obj obj)
{
    const char *error_message = ensure_ready();
    if (error_message)
        return make_result(error_message, 0);
    // The conservative stack scan finds a bag by its master pointer, and not by a pointer into its body.
    volatile Obj path_root = path;
    Obj          result = obj ? save_object(CONST_CSTR_STRING(path), obj) : load_object(CONST_CSTR_STRING(path));
    (void)path_root;
    return result;
}

static Obj FuncSTATICDATA_SAVE(Obj self, Obj path, Obj obj)
{
    RequireStringRep(SELF_NAME, path);
    return save_or_load(path, obj);
}

static Obj FuncSTATICDATA_LOAD(Obj self, Obj path)
{
    RequireStringRep(SELF_NAME, path);
    return save_or_load(path, 0);
}

static StructGVarFunc functions[] = {
    GVAR_FUNC_1ARGS(STATICDATA_START, library),
    GVAR_FUNC_2ARGS(STATICDATA_SAVE, path, obj),
    GVAR_FUNC_1ARGS(STATICDATA_LOAD, path),
    { 0 },
};

static Int init_kernel(StructInitInfo *module)
{
    (void)module;
    InitHdlrFuncsFromTable(functions);
    InitGlobalBag(&fallback_library, "staticdata:nearby_library");
    return 0;
}

static Int init_library(StructInitInfo *module)
{
    (void)module;
    InitGVarFuncsFromTable(functions);
    return 0;
}

__attribute__((visibility("default"))) StructInitInfo *Init__Dynamic(void)
{
    static StructInitInfo module = {
        .type = MODULE_DYNAMIC, .name = "staticdata", .initKernel = init_kernel, .initLibrary = init_library
    };
    return &module;
}
