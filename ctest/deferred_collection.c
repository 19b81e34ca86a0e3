/* A thread that waits to run a deferred collection must not block a collection that has already started.
 *
 * The main thread starts a collection. The second thread then disables GC inside the library, which blocks until that
 * collection ends. The third thread then enters the library, and waits for the second. */
#include "check.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static _Atomic int adopted_count, collection_count;
static _Atomic(jl_ptls_t) disabling_thread;

static void count_collection(int is_full)
{
    (void)is_full;
    collection_count++;
}

static void request_collection(jlsd_writer_t *writer, jl_value_t *object)
{
    (void)writer, (void)object;
    jl_gc_collect(JL_GC_FULL);
}

/* Save callbacks run with GC disabled, so the collection that this one requests is deferred. */
static void defer_collection(void)
{
    jl_datatype_t *type = jl_new_foreign_type(jl_symbol("Number"), jl_main_module, jl_any_type, NULL, NULL, 0, 0);
    jlsd_field_t field = {.name = "value", .kind = JLSD_BYTES, .size = 8};
    jlsd_description_t description = {.size = 8, .fields = &field, .field_count = 1, .save = request_collection};
    OK(SHIM(jlsd_describe)(type, &description));
    jlsd_root_t root = {"number", jl_gc_alloc_typed(jl_current_task->ptls, 8, type)};
    memset(root.object, 0, 8);
    JL_GC_PUSH1(&root.object);
    OK(SHIM(jlsd_save_file)("number.image", &root, 1));
    JL_GC_POP();
}

/* Returns once a collection waits for this thread. Julia then protects the safepoint page. */
static jl_ptls_t adopt_and_wait_for_collection(void)
{
    jl_adopt_thread();
    jl_ptls_t ptls = jl_current_task->ptls;
    adopted_count++;
    while (access((const char *)ptls->safepoint, F_OK) == 0 || errno != EFAULT)
        sched_yield();
    return ptls;
}

static void *disable_gc(void *unused)
{
    disabling_thread = adopt_and_wait_for_collection();
    /* The library creates the exception for a bad argument with GC disabled. */
    JL_TRY {
        SHIM(jl_new_foreign_type)(NULL, jl_main_module, jl_any_type, NULL, NULL, 0, 0);
    }
    JL_CATCH {
    }
    jl_gc_safe_enter(disabling_thread);
    return unused;
}

static void *enter_library(void *unused)
{
    jl_ptls_t ptls = adopt_and_wait_for_collection();
    while (!disabling_thread || jl_atomic_load(&disabling_thread->gc_state) != JL_GC_STATE_WAITING)
        sched_yield();
    /* This export has no safepoint of its own. */
    jlsd_type_list_t *list;
    OK(SHIM(jlsd_list_types)(&list));
    CHECK(collection_count > 0);
    SHIM(jlsd_type_list_free)(list);
    jl_gc_safe_enter(ptls);
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    jl_init();
    open_shim(argv[1]);
    OK(SHIM(jlsd_install)());
    jl_gc_collect(JL_GC_FULL);
    jl_gc_set_cb_pre_gc(count_collection, 1);
    defer_collection();
    CHECK(collection_count == 0);

    pthread_t threads[2];
    CHECK(!pthread_create(&threads[0], NULL, disable_gc, NULL) && !pthread_create(&threads[1], NULL, enter_library, NULL));
    while (adopted_count < 2)
        sched_yield();
    jl_gc_collect(JL_GC_FULL);
    int8_t state = jl_gc_safe_enter(jl_current_task->ptls);
    CHECK(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
    jl_gc_safe_leave(jl_current_task->ptls, state);
    jl_atexit_hook(0);
    return 0;
}
