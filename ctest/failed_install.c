/* Makes `jlsd_install` fail, and checks that Julia is left unpatched.
 *
 * The second argument is "record", or the index of the page replacement that fails. Prints the outcome. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int remaining_replacements = -1;

/* The library replaces a page of code with `MREMAP_FIXED`. */
void *replace_pages(void *source, size_t size, size_t new_size, int flags, void *target) __asm__("mremap");
void *replace_pages(void *source, size_t size, size_t new_size, int flags, void *target)
{
    if (flags & MREMAP_FIXED && remaining_replacements-- == 0) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mremap, source, size, new_size, flags, target);
}

static const void *code;
static size_t code_size;

static int find_runtime_code(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int index = 0; strstr(library->dlpi_name, "libjulia-internal") && index < library->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[index];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            code = (const void *)(library->dlpi_addr + segment->p_vaddr);
            code_size = segment->p_filesz;
        }
    }
    return code != NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    jl_init();
    CHECK(dl_iterate_phdr(find_runtime_code, NULL));
    void *original_code = memcpy(malloc(code_size), code, code_size);
    open_shim(argv[1]);

    int has_bad_record = !strcmp(argv[2], "record");
    if (has_bad_record) {
        /* What a system image holds if a version of the library with record format 127 built it. */
        CHECK(jl_eval_string("const var\"#StaticDataShim.types\" = Any[\"\\x7f\"]"));
    } else {
        remaining_replacements = atoi(argv[2]);
    }
    const char *expected_message = has_bad_record ? "another version" : "Cannot allocate memory";
    jlsd_error_t *error = SHIM(jlsd_install)();
    int was_injected = remaining_replacements < 0;
    remaining_replacements = -1;
    puts(error ? "failed" : was_injected ? "degraded" : "installed");
    if (error) {
        FAILS(error, expected_message);
        CHECK(!memcmp(original_code, code, code_size));
        FAILS(SHIM(jlsd_install)(), expected_message);
    }

    jl_datatype_t *type = jl_new_foreign_type(jl_symbol("Plain"), jl_main_module, jl_any_type, NULL, NULL, 0, 0);
    CHECK(jl_is_foreign_type(type));
    jl_gc_collect(JL_GC_FULL);
    if (!error) {
        jlsd_type_list_t *list;
        OK(SHIM(jlsd_list_types)(&list));
        CHECK(SHIM(jlsd_type_list_get)(list, 0)->datatype == type);
        SHIM(jlsd_type_list_free)(list);
    }
    free(original_code);
    jl_atexit_hook(0);
    return 0;
}
