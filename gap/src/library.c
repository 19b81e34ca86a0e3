#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SONAME "libstaticdata_shim.so.0"

struct Shim shim;

static const char *get_library_path(const char *fallback_path)
{
    const char *configured_path = getenv("STATICDATA_SHIM_LIBRARY");
    if (configured_path && *configured_path)
        return configured_path;
    return fallback_path && access(fallback_path, F_OK) == 0 ? fallback_path : SONAME;
}

static const char *format_open_error(void)
{
    static char message[4096];
    snprintf(message, sizeof message,
             "cannot open the library staticdata-shim (%s): name it in STATICDATA_SHIM_LIBRARY", dlerror());
    return message;
}

const char *open_library(const char *fallback_path)
{
    if (shim.install)
        return NULL;
    // A second copy would find Julia patched by the first.
    void *handle = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
    if (!handle && !(handle = dlopen(get_library_path(fallback_path), RTLD_NOW)))
        return format_open_error();
    struct Shim found;
#define LOOK_UP(name) \
    if (!(found.name = dlsym(handle, "jlsd_" #name))) \
        return format_open_error();
    SHIM_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
    if (strverscmp(found.version(), JLSD_VERSION) < 0)
        return "the library staticdata-shim is older than this package, which needs version " JLSD_VERSION;
    shim = found;
    return NULL;
}

const char *take_error_message(jlsd_error_t *error)
{
    static char *message;
    if (!error)
        return NULL;
    free(message);
    message = strdup(shim.error_message(error));
    shim.error_free(error);
    return message ? message : "out of memory";
}
