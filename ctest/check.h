/* Shared by the C tests: assertions, and calling the library through dlopen. */
#include <julia.h>
#include <julia_gcext.h>
#include <staticdata_shim.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);    \
            exit(1);                                                           \
        }                                                                      \
    } while (0)

static void *shim;

/* A function of the opened library, with the type that the header gives it. */
#define SHIM(name) ((__typeof__(name) *)dlsym(shim, #name))

static inline void open_shim(const char *path)
{
    shim = dlopen(path, RTLD_NOW);
    CHECK(shim);
}

/* Whether the error contains `text`, or is absent if that is NULL. Frees it. */
static inline int matches_error(jlsd_error_t *error, const char *text)
{
    const char *message = SHIM(jlsd_error_message)(error);
    int matches = text ? error && strstr(message, text) : !error;
    if (!matches)
        fprintf(stderr, "unexpected outcome: \"%s\"\n", message);
    SHIM(jlsd_error_free)(error);
    return matches;
}

#define OK(call) CHECK(matches_error(call, NULL))
#define FAILS(call, text) CHECK(matches_error(call, text))
