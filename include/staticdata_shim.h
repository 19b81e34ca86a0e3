/*
 * staticdata-shim: foreign types and images for an unpatched Julia.
 * Generated from src/abi by cbindgen; scripts/header refreshes it.
 *
 * Include it alone, or after julia.h and julia_gcext.h.
 *
 * Errors. A call that can fail returns a jlsd_error_t*: NULL on success, and
 * otherwise an error that the caller frees with jlsd_error_free. Results go to
 * out-parameters, which an error leaves untouched. No jlsd_ call throws a Julia
 * exception.
 *
 * Threads. A "Julia thread" is the one that called jl_init, one that Julia
 * started, or one that called jl_adopt_thread. A call that needs one returns an
 * error on any other thread, in a GC-safe region, before jl_init, and on an
 * unsupported Julia.
 *
 * Ownership. The caller keeps Julia arguments rooted for the call. A Julia
 * result is not rooted: root it before the next allocation. Strings are UTF-8,
 * and are copied.
 */

#ifndef STATICDATA_SHIM_H
#define STATICDATA_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef JULIA_H
typedef struct _jl_value_t jl_value_t;
typedef struct _jl_datatype_t jl_datatype_t;
typedef struct _jl_module_t jl_module_t;
typedef struct _jl_sym_t jl_sym_t;
typedef struct _jl_array_t jl_array_t;
typedef struct _ios_t ios_t;
typedef struct _jl_tls_states_t *jl_ptls_t;
#endif

#ifndef JL_GCEXT_H
typedef uintptr_t (*jl_markfunc_t)(jl_ptls_t ptls, jl_value_t *obj);
typedef void (*jl_sweepfunc_t)(jl_value_t *obj);
#endif

#define JLSD_VERSION "0.1.3"

/**
 * A field of `size` raw bytes, which hold no address.
 */
#define JLSD_BYTES 0

/**
 * A word that is `NULL`, or the address of a Julia or foreign object plus `target_offset`.
 */
#define JLSD_REFERENCE 1

/**
 * A word that is an immediate if it has a bit of `immediate_mask` set, and otherwise a reference.
 */
#define JLSD_TAGGED 2

/**
 * Rejects an image that holds Julia objects, other than numbers, strings, symbols and `nothing`. Those are loaded by
 * `Serialization`, which can run code from the image.
 */
#define JLSD_NO_JULIA_OBJECTS 1

/**
 * The kind of dependency that a finding is about.
 */
typedef enum jlsd_reliance_t {
  /**
   * Its edges name another instance.
   */
  JLSD_RELIANCE_EDGE,
  /**
   * An `:invoke` statement calls another instance.
   */
  JLSD_RELIANCE_INVOKE,
  /**
   * It reads a global.
   */
  JLSD_RELIANCE_GLOBAL,
  /**
   * Its edges record a method lookup, or that no method may be added for a signature.
   */
  JLSD_RELIANCE_LOOKUP,
  /**
   * Its `inferred` field or its analysis results store a world range.
   */
  JLSD_RELIANCE_PAYLOAD,
} jlsd_reliance_t;

/**
 * The category of an error. The numbers are stable, unlike the messages. A later release can add codes.
 */
typedef enum jlsd_error_code_t {
  /**
   * None of the following.
   */
  JLSD_ERROR_OTHER = 0,
  /**
   * An argument is `NULL` or invalid.
   */
  JLSD_ERROR_INVALID_ARGUMENT = 1,
  /**
   * The library cannot be installed in this Julia.
   */
  JLSD_ERROR_UNSUPPORTED = 2,
  /**
   * The operating system reported a failure for a file.
   */
  JLSD_ERROR_IO = 3,
  /**
   * The input is corrupt, truncated, or another kind of file.
   */
  JLSD_ERROR_CORRUPT = 4,
  /**
   * A later release wrote the input.
   */
  JLSD_ERROR_NEWER_FORMAT = 5,
  /**
   * An instance cannot be saved.
   */
  JLSD_ERROR_NOT_SERIALIZABLE = 6,
  /**
   * A saved type is not declared or not described in this process.
   */
  JLSD_ERROR_UNKNOWN_TYPE = 7,
  /**
   * A saved name belongs to no object in this process.
   */
  JLSD_ERROR_UNKNOWN_NAME = 8,
  /**
   * The type's description cannot load the saved version or layout.
   */
  JLSD_ERROR_VERSION_MISMATCH = 9,
  /**
   * The graph holds Julia objects, which the call excludes or which need the Julia package.
   */
  JLSD_ERROR_JULIA_OBJECTS = 10,
  /**
   * An `allocate`, `fill` or `fix_up` callback failed.
   */
  JLSD_ERROR_CALLBACK_FAILED = 11,
  /**
   * Julia code threw an exception.
   */
  JLSD_ERROR_JULIA_EXCEPTION = 12,
  /**
   * A definition that a bitcode unit depends on has changed.
   */
  JLSD_ERROR_OUT_OF_DATE = 13,
  /**
   * A bug in the library.
   */
  JLSD_ERROR_INTERNAL = 14,
} jlsd_error_code_t;

/**
 * How an image holds some of its objects.
 */
typedef enum jlsd_storage_t {
  /**
   * Instances of a foreign type, saved whole.
   */
  JLSD_STORED_WHOLE,
  /**
   * Instances of a foreign type, saved by name.
   */
  JLSD_STORED_BY_NAME,
  /**
   * Julia's numbers, strings, symbols or `nothing`.
   */
  JLSD_STORED_PLAIN,
  /**
   * Other Julia objects, saved by `Serialization`. What they hold is in their bytes, but not in their count.
   */
  JLSD_STORED_SERIALIZED,
} jlsd_storage_t;

/**
 * What last set a foreign type's callbacks.
 */
typedef enum jlsd_origin_t {
  /**
   * `jl_new_foreign_type`, in this process.
   */
  JLSD_ORIGIN_DECLARATION,
  /**
   * The record in the image that defines the type.
   */
  JLSD_ORIGIN_IMAGE,
  /**
   * `jl_reinit_foreign_type`.
   */
  JLSD_ORIGIN_REINIT,
} jlsd_origin_t;

/**
 * A unit: an LLVM module, and the object behind each of its slots, which it keeps rooted. It never
 * changes, so threads may share it. The caller owns it, and frees it with `jlsd_bitcode_free`.
 */
typedef struct jlsd_bitcode_t jlsd_bitcode_t;

/**
 * Why a call failed. The caller owns it, and frees it with `jlsd_error_free`.
 */
typedef struct jlsd_error_t jlsd_error_t;

/**
 * The result of an audit. The caller owns it, and frees it with `jlsd_finding_list_free`.
 */
typedef struct jlsd_finding_list_t jlsd_finding_list_t;

/**
 * Restores what a `jlsd_saver_t` saved.
 */
typedef struct jlsd_loader_t jlsd_loader_t;

/**
 * The roots of a loaded image, which it keeps alive. The caller frees it with `jlsd_roots_free`.
 */
typedef struct jlsd_roots_t jlsd_roots_t;

/**
 * A graph that is saved in segments, as a serializer of Julia objects visits its foreign objects. Sharing is kept
 * across all segments. Programs that only save files do not need it.
 */
typedef struct jlsd_saver_t jlsd_saver_t;

/**
 * A snapshot of the registry. The caller owns it, and frees it with `jlsd_type_list_free`.
 */
typedef struct jlsd_type_list_t jlsd_type_list_t;

/**
 * Collects the bytes and words of one instance. It is valid during the save callback that gets it.
 */
typedef struct jlsd_writer_t jlsd_writer_t;

/**
 * A variable of a module that holds a Julia object.
 */
typedef struct jlsd_slot_t {
  /**
   * The name of the variable.
   */
  const char *name;
  /**
   * The object.
   */
  jl_value_t *object;
} jlsd_slot_t;

/**
 * What to link besides whole units. All zeroes means nothing.
 */
typedef struct jlsd_link_options_t {
  /**
   * Files of `jlsd_bitcode_save`. What is used and not defined is taken from the first that defines it.
   */
  const char *const *libraries;
  /**
   * The length of `libraries`.
   */
  size_t library_count;
  /**
   * Unless `NULL`, the result has only these symbols and what they need.
   */
  const char *const *only;
  /**
   * The length of `only`.
   */
  size_t only_count;
} jlsd_link_options_t;

/**
 * The fields of a Julia object that owns a unit.
 */
typedef struct jlsd_bitcode_owner_t {
  /**
   * `NULL` if it has none.
   */
  struct jlsd_bitcode_t *unit;
  /**
   * `NULL`, or memory of `jl_gc_counted_malloc` that accounts for the unit's external memory in the GC's statistics.
   */
  void *ballast;
  /**
   * The size of `ballast` in bytes.
   */
  size_t weight;
} jlsd_bitcode_owner_t;

/**
 * The ways to call a function. At least one of `direct` and `boxed` is set.
 */
typedef struct jlsd_callable_t {
  /**
   * A C function, or `NULL`. It takes and returns a primitive type as such, `Nothing` as `void`, and any
   * other type as a `jl_value_t *`.
   */
  void *direct;
  /**
   * For a function that Julia emitted, else `NULL`:
   * `jl_value_t *boxed(jl_value_t *function, jl_value_t **arguments, uint32_t count)`. It checks no types:
   * if the result type that you gave is narrower than the inferred one, check the result.
   */
  void *boxed;
  /**
   * The first argument of `boxed`.
   */
  jl_value_t *function;
} jlsd_callable_t;

/**
 * An inclusive range of worlds.
 */
typedef struct jlsd_worlds_t {
  /**
   * The first world.
   */
  size_t first;
  /**
   * The last world, or `SIZE_MAX` if the range is unbounded.
   */
  size_t last;
} jlsd_worlds_t;

/**
 * A code instance whose world range contradicts one of its dependencies. Its list owns it.
 */
typedef struct jlsd_finding_t {
  /**
   * The `CodeInstance`.
   */
  jl_value_t *caller;
  /**
   * The dependency: a `CodeInstance`, a `GlobalRef`, a signature, or the object that stores a range.
   */
  jl_value_t *subject;
  /**
   * The caller's range.
   */
  struct jlsd_worlds_t caller_worlds;
  /**
   * The callee's range, the stored one, or the latest one over which the global or the lookup has one result.
   */
  struct jlsd_worlds_t subject_worlds;
  /**
   * A description of the finding.
   */
  const char *message;
  /**
   * How the caller depends on the subject.
   */
  enum jlsd_reliance_t reliance;
} jlsd_finding_t;

/**
 * A field of a declared layout. Bytes that no field covers are not saved, and load as zeroes.
 */
typedef struct jlsd_field_t {
  /**
   * The field's name, optionally followed by `::` and its type, as in `"price::double"`. Both are part of the
   * layout's identity, so that a file is never read with a different layout. It may be `NULL`.
   */
  const char *name;
  /**
   * `JLSD_BYTES`, `JLSD_REFERENCE` or `JLSD_TAGGED`.
   */
  uint32_t kind;
  /**
   * From the start of the instance, or of the tail's element.
   */
  size_t offset;
  /**
   * For `JLSD_BYTES`.
   */
  size_t size;
  /**
   * How far into its target a reference points.
   */
  ptrdiff_t target_offset;
} jlsd_field_t;

/**
 * A string that `jlsd_write_string` saved. The load owns it.
 */
typedef struct jlsd_string_t {
  /**
   * The bytes, followed by a NUL.
   */
  const char *text;
  /**
   * The length of `text`, without the NUL.
   */
  size_t length;
  /**
   * 0 at the start of a load. Callbacks may cache a value derived from the string here.
   */
  size_t cache;
} jlsd_string_t;

/**
 * One saved instance. It is valid during the load callback that gets it, which may change its flags.
 */
typedef struct jlsd_reader_t {
  /**
   * The instance's type.
   */
  jl_datatype_t *datatype;
  /**
   * What `jlsd_write_bytes` wrote, or a layout's raw fields in order. Not aligned.
   */
  const uint8_t *bytes;
  /**
   * The length of `bytes`.
   */
  size_t byte_count;
  /**
   * What `jlsd_write_words` wrote, or a layout's other fields in order, with each reference resolved to
   * the start of its object. `NULL` in `allocate`.
   */
  jl_value_t *const *words;
  /**
   * The length of `words`, also in `allocate`.
   */
  size_t word_count;
  /**
   * The strings, by the index that `jlsd_write_string` gave.
   */
  struct jlsd_string_t *strings;
  /**
   * The length of `strings`.
   */
  size_t string_count;
  /**
   * The version of the description that saved the instance. Never newer than yours.
   */
  uint32_t version;
  /**
   * True if `fill` has run for this instance before, and a fix-up has since replaced one of its words.
   */
  bool is_refill;
  /**
   * Set it in `allocate` if you return an object that the process already has. It is then not modified.
   */
  bool is_existing;
  /**
   * Clear it in `fill` to skip this instance's `fix_up`.
   */
  bool needs_fix_up;
  /**
   * Change it in `fill` to say whether this instance's sweep is scheduled.
   */
  bool needs_sweep;
  /**
   * Set it in `allocate` if the new instance is complete. Neither `fill` nor `fix_up` is then called for it, and
   * `needs_sweep` is read when `allocate` returns. Since version 0.1.1.
   */
  bool is_whole;
} jlsd_reader_t;

/**
 * How a type's instances are saved: by a declared layout, or by callbacks. Zero what you do not use.
 *
 * Callbacks run on the thread that saves or loads, with GC disabled, so they need not root anything. They may switch
 * tasks, or throw a Julia exception, which fails the save or load.
 */
typedef struct jlsd_description_t {
  /**
   * Saved with the data. Increment it when the data format changes. Data with a higher version is rejected.
   */
  uint32_t version;
  /**
   * The type's name in files, instead of its package, modules and name. It may be `NULL`.
   */
  const char *stable_name;
  /**
   * The bytes of an instance, or of its part before the tail. `jlsd_write_size` overrides it.
   */
  size_t size;
  /**
   * The bits that mark a word as an immediate, among the low 3 and the high 16.
   */
  uint64_t immediate_mask;
  /**
   * Restored instances have their sweep scheduled if the type has a sweep callback, unless this is set.
   */
  bool no_sweep;
  /**
   * The layout's fields, or `NULL` for a type that is saved by callbacks.
   */
  const struct jlsd_field_t *fields;
  /**
   * The length of `fields`.
   */
  size_t field_count;
  /**
   * The fields of each element of a tail that starts at `size`, or `NULL`.
   */
  const struct jlsd_field_t *tail_fields;
  /**
   * The length of `tail_fields`.
   */
  size_t tail_field_count;
  /**
   * The bytes of each element.
   */
  size_t tail_stride;
  /**
   * The name of the raw field that has the number of elements, as an unsigned integer.
   */
  const char *tail_length;
  /**
   * Writes an instance, or refuses it. With a layout it is optional, and may only refuse.
   */
  void (*save)(struct jlsd_writer_t *writer, jl_value_t *object);
  /**
   * Returns an uninitialized instance that is safe to mark, and may schedule its sweep. A package or system image
   * moves its first `size` bytes to an object that is never freed, so store the instance's address elsewhere only in
   * `fill`. With a layout it is optional, and loads the data of every older version.
   */
  jl_value_t *(*allocate)(struct jlsd_reader_t *reader);
  /**
   * Fills the instance. What its words refer to is allocated, but may not be filled. The library applies
   * the write barrier to the instance; apply it yourself to other objects that you write to.
   */
  void (*fill)(struct jlsd_reader_t *reader, jl_value_t *object);
  /**
   * Optional. Runs when all that the instance reaches is filled, and apart from cycles also fixed up. Returns the
   * instance, or another of its type that replaces it in all references.
   */
  jl_value_t *(*fix_up)(struct jlsd_reader_t *reader, jl_value_t *object);
  /**
   * For the Julia package: a `SimpleVector` of the four callbacks as Julia functions, or `nothing`s. Each
   * takes the writer or reader as a `Ptr{Cvoid}`, and the instance. Otherwise `NULL`.
   */
  jl_value_t *julia_callbacks;
} jlsd_description_t;

/**
 * The structured form of an error. A string that does not apply is `NULL`.
 */
typedef struct jlsd_error_info_t {
  /**
   * The category.
   */
  enum jlsd_error_code_t code;
  /**
   * The path to the object that cannot be saved, which starts with the name of its root.
   */
  const char *path;
  /**
   * The foreign type concerned.
   */
  const char *type_name;
  /**
   * Why an instance cannot be saved, or why a callback failed.
   */
  const char *reason;
} jlsd_error_info_t;

/**
 * A named object of an image.
 */
typedef struct jlsd_root_t {
  /**
   * Distinct among the image's roots. Julia's `save_image` uses `value`.
   */
  const char *name;
  /**
   * A foreign or Julia object.
   */
  jl_value_t *object;
} jlsd_root_t;

/**
 * The objects of one type in an image.
 */
typedef struct jlsd_tally_t {
  /**
   * The type's name. Serialized objects count as `Any`.
   */
  const char *name;
  /**
   * The number of objects.
   */
  size_t count;
  /**
   * Their bytes in the image.
   */
  size_t bytes;
  /**
   * The version of the description that saved them whole, and otherwise 0.
   */
  uint32_t version;
  /**
   * How they are stored.
   */
  enum jlsd_storage_t storage;
} jlsd_tally_t;

/**
 * What an image holds. The caller frees it with `jlsd_image_info_free`.
 */
typedef struct jlsd_image_info_t {
  /**
   * The version of the file format.
   */
  uint32_t format_version;
  /**
   * The size of the image.
   */
  size_t bytes;
  /**
   * The names of the roots.
   */
  const char *const *roots;
  /**
   * The length of `roots`.
   */
  size_t root_count;
  /**
   * The types, in order of first occurrence.
   */
  const struct jlsd_tally_t *types;
  /**
   * The length of `types`.
   */
  size_t type_count;
} jlsd_image_info_t;

/**
 * A registered foreign type. Its list owns it and its strings.
 */
typedef struct jlsd_type_info_t {
  /**
   * The type, which lives for the rest of the process.
   */
  jl_datatype_t *datatype;
  /**
   * Its modules and name, such as `Shop.Stock.Item`.
   */
  const char *name;
  /**
   * The symbol or offset of the mark callback and its library, as text. `NULL` if there is none.
   */
  const char *mark;
  /**
   * The same for the sweep callback.
   */
  const char *sweep;
  /**
   * What last set the callbacks.
   */
  enum jlsd_origin_t origin;
  /**
   * As given to `jl_new_foreign_type`.
   */
  bool haspointers;
  /**
   * As given to `jl_new_foreign_type`.
   */
  bool large;
} jlsd_type_info_t;

/**
 * A segment that `jlsd_saver_add` made.
 */
typedef struct jlsd_segment_t {
  /**
   * Its bytes, until the next call. Empty for the saver of a file, which collects them itself.
   */
  const uint8_t *bytes;
  /**
   * The length of `bytes`.
   */
  size_t length;
  /**
   * The number of segments that were open before this one. It identifies the segment in `jlsd_saver_next`.
   */
  size_t depth;
} jlsd_segment_t;

/**
 * A segment that `jlsd_loader_open` has allocated.
 */
typedef struct jlsd_ticket_t {
  /**
   * Identifies the segment in `jlsd_loader_supply`.
   */
  size_t id;
  /**
   * The number of Julia objects that it refers to.
   */
  size_t externals;
  /**
   * The number of segments that were open before this one. It identifies the segment in `jlsd_loader_next`.
   */
  size_t depth;
} jlsd_ticket_t;

/**
 * The first fields of a Julia object that owns a saver and a loader.
 */
typedef struct jlsd_session_owner_t {
  /**
   * `NULL` if it has none.
   */
  struct jlsd_saver_t *saver;
  /**
   * `NULL` if it has none.
   */
  struct jlsd_loader_t *loader;
} jlsd_session_owner_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Compiles the method that `function` has for `arguments`, a tuple type, into a unit that defines `name`.
 * The module is not optimised, and has its own copy of what the method calls. `triple` and `layout` give
 * LLVM's target and data layout. Both are `NULL` for this machine.
 *
 * Ownership: the caller frees `*unit`.
 * Threads: a Julia thread.
 * Errors: if no single method matches, if the name is empty or starts with `jlsd_`, `jlsd.` or `llvm.`, or if
 * the layout is malformed.
 */
struct jlsd_error_t *jlsd_bitcode_emit(jl_value_t *function,
                                       jl_value_t *arguments,
                                       const char *name,
                                       const char *triple,
                                       const char *layout,
                                       struct jlsd_bitcode_t **unit);

/**
 * Makes a unit of another compiler's module, for any target, as bitcode or assembly text. `slots` gives the object
 * behind each variable that is a slot. `name` identifies the unit in error messages.
 *
 * Ownership: the bytes and the table are copied. The caller frees `*unit`.
 * Threads: a Julia thread. The module is first parsed in a forked process, which exits after two idle seconds.
 * Errors: if the module is corrupt, fails LLVM's verifier or is from a newer LLVM, or if the table names a variable
 * that is not a slot, or lacks one that Julia marked as a slot.
 */
struct jlsd_error_t *jlsd_bitcode_import(const char *name,
                                         const uint8_t *bytes,
                                         size_t length,
                                         const struct jlsd_slot_t *slots,
                                         size_t slot_count,
                                         struct jlsd_bitcode_t **unit);

/**
 * Links units into one, with one slot for each object by Julia's `===`. A unit or a definition that is given
 * twice counts once, and the order does not matter. `options` may be `NULL`.
 *
 * Ownership: the units stay the caller's, and may be freed at once. The caller frees `*result`.
 * Threads: a Julia thread.
 * Errors: if targets differ, if a symbol has two different definitions or is used with the wrong signature,
 * if a name in `only` is not defined, or as for `jlsd_bitcode_load`.
 */
struct jlsd_error_t *jlsd_bitcode_link(struct jlsd_bitcode_t *const *units,
                                       size_t count,
                                       const struct jlsd_link_options_t *options,
                                       struct jlsd_bitcode_t **unit);

/**
 * Saves a unit, with a symbolic reference for each slot. The file also serves as a library.
 *
 * Ownership: the unit stays the caller's.
 * Threads: a Julia thread.
 * Errors: if a slot holds a pointer, or a mutable object that has no name, or if the file cannot be written.
 * An older file is then left as it was.
 */
struct jlsd_error_t *jlsd_bitcode_save(const char *path,
                                       const struct jlsd_bitcode_t *unit);

/**
 * Loads a saved unit, with this process's own object behind each slot. The file is code: trust it as such.
 *
 * Ownership: the caller frees `*unit`.
 * Threads: a Julia thread.
 * Errors: if the file is corrupt, if it is from a newer LLVM, if another version of Julia emitted it, if a
 * slot cannot be resolved, or if a method, constant or type that it was compiled against differs in this process.
 */
struct jlsd_error_t *jlsd_bitcode_load(const char *path,
                                       struct jlsd_bitcode_t **unit);

/**
 * The bitcode of a unit's module, which has passed LLVM's verifier. Each slot is an external,
 * `externally_initialized` variable that starts out null.
 *
 * Ownership: the bytes live as long as the unit.
 * Threads: a Julia thread.
 * Errors: if an argument is `NULL`.
 */
struct jlsd_error_t *jlsd_bitcode_bytes(const struct jlsd_bitcode_t *unit,
                                        const uint8_t **bytes,
                                        size_t *length);

/**
 * The slot table of a unit's module. No object is in it twice.
 *
 * Ownership: the table and its objects live as long as the unit.
 * Threads: a Julia thread.
 * Errors: if an argument is `NULL`.
 */
struct jlsd_error_t *jlsd_bitcode_slots(const struct jlsd_bitcode_t *unit,
                                        const struct jlsd_slot_t **slots,
                                        size_t *count);

/**
 * The names of the functions and variables that a unit defines for others, sorted.
 *
 * Ownership: the names live as long as the unit.
 * Threads: a Julia thread.
 * Errors: if an argument is `NULL`.
 */
struct jlsd_error_t *jlsd_bitcode_exports(const struct jlsd_bitcode_t *unit,
                                          const char *const **names,
                                          size_t *count);

/**
 * The approximate memory size of a unit in bytes, to report to the GC.
 *
 * Ownership: the unit stays the caller's.
 * Threads: any.
 * Errors: none. For `NULL` it is 0.
 */
size_t jlsd_bitcode_memory(const struct jlsd_bitcode_t *unit);

/**
 * The finalizer of a `jlsd_bitcode_owner_t`. A Julia finalizer would discard an `InterruptException`.
 *
 * Ownership: frees `unit` and `ballast`, and zeroes the fields.
 * Threads: a Julia thread.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_bitcode_finalize(struct jlsd_bitcode_owner_t *owner);

/**
 * Compiles a function of a unit into this process, after checking it against a result type and a tuple type
 * of arguments. Call it on a Julia thread, inside `JL_TRY` if it may throw. The functions of one unit share
 * its variables.
 *
 * Ownership: as with Julia's own code, the function and its constants live for the rest of the process.
 * Threads: a Julia thread. LLVM runs in a forked process.
 * Errors: if the unit is for another target, if the signature is wrong, or if a symbol is undefined.
 */
struct jlsd_error_t *jlsd_bitcode_function(const struct jlsd_bitcode_t *unit,
                                           const char *name,
                                           jl_value_t *result,
                                           jl_value_t *arguments,
                                           struct jlsd_callable_t *callable);

/**
 * Writes a unit as a position-independent object file for this machine's processor. Its slots are exported
 * variables, which `jlsd_bitcode_bind` fills. It needs Julia's runtime, and what the unit leaves undefined.
 *
 * Ownership: the unit stays the caller's.
 * Threads: a Julia thread. LLVM runs in a forked process.
 * Errors: if the unit is for another target, if LLVM cannot compile it, or if the file cannot be written.
 */
struct jlsd_error_t *jlsd_bitcode_write_object(const char *path,
                                               const struct jlsd_bitcode_t *unit);

/**
 * Fills the slots of `library`, a handle of `dlopen`, which was linked from the unit's object file. Until then,
 * a function that uses a slot throws a Julia error. The unit may have been saved and loaded since.
 *
 * Ownership: the objects live for the rest of the process.
 * Threads: a Julia thread.
 * Errors: if the library was linked from another unit.
 */
struct jlsd_error_t *jlsd_bitcode_bind(void *library,
                                       const struct jlsd_bitcode_t *unit);

/**
 * Frees a unit. Units that were linked from it, and functions that were compiled, stay usable.
 *
 * Ownership: takes the unit.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_bitcode_free(struct jlsd_bitcode_t *unit);

/**
 * Upstream's `jl_compute_new_ext_cis`: a new `Vector{Any}` of the code instances of other images' methods
 * that the package being precompiled would keep if it were written now. Native ones follow Julia's own rule,
 * and those of other owners need no link to the package. Outside precompilation it is empty.
 *
 * Ownership: the result is not rooted.
 * Threads: a Julia thread. A process that precompiles a package has only one.
 * Errors: it prints the cause to standard error and returns `NULL`.
 */
jl_array_t *jl_compute_new_ext_cis(void);

/**
 * Keeps a `CodeInstance` in the image that this process writes, and has it in its method's cache after
 * loading, unless it has been invalidated by then. In any other process, it only checks its argument.
 *
 * Ownership: the library roots the instance.
 * Threads: a Julia thread.
 * Errors: on Julia 1.10, and for anything but a valid instance of a method. If the instance turns out not
 * to be saveable, writing the package fails with the reason.
 */
struct jlsd_error_t *jlsd_retain(jl_value_t *instance);

/**
 * Declares that the calls in `owner`'s code resolve in the `MethodTable` `table` before the global one, or with
 * `jl_nothing` in the global one alone. Owners compare as with `===`, and the last call takes precedence. An image
 * that this process writes repeats the call when it loads.
 *
 * Ownership: the library roots both for the rest of the process.
 * Threads: a Julia thread.
 * Errors: on Julia 1.10, if `owner` is `jl_nothing`, and if `table` is something else.
 */
struct jlsd_error_t *jlsd_set_overlay_table(jl_value_t *owner,
                                            jl_value_t *table);

/**
 * Finds the code instances whose edges, `:invoke` targets, globals or stored world ranges contradict their
 * own range. It examines the methods of `module` and its submodules, and all code in its image if it is a package.
 *
 * Ownership: the caller frees `*list` with `jlsd_finding_list_free`.
 * Threads: a Julia thread.
 * Errors: on Julia 1.10, if `module` is not a `Module`, if `list` is `NULL`, and if a concurrent definition of a
 * method or global may have caused a finding.
 */
struct jlsd_error_t *jlsd_audit(jl_module_t *module,
                                struct jlsd_finding_list_t **list);

/**
 * The finding at `index`, counted from 0, or `NULL` past the end.
 *
 * Ownership: it and its Julia objects live as long as the list.
 * Threads: any.
 * Errors: none. A `NULL` list is empty.
 */
const struct jlsd_finding_t *jlsd_finding_list_get(const struct jlsd_finding_list_t *list,
                                                   size_t index);

/**
 * Frees a list of findings.
 *
 * Ownership: takes the list.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_finding_list_free(struct jlsd_finding_list_t *list);

/**
 * Sets how a foreign type's instances are saved, replacing any earlier description. The image that defines the type
 * records the description, so call this where the type is declared.
 *
 * Ownership: the description is copied. The callbacks' library must stay loaded.
 * Threads: a Julia thread.
 * Errors: for a type that is not foreign, and for a description that contradicts itself or the type.
 */
struct jlsd_error_t *jlsd_describe(jl_datatype_t *datatype,
                                   const struct jlsd_description_t *description);

/**
 * Names an instance among those of its type, such as a native singleton. It is saved as that name, and loads
 * as the object that has the name in the loading process. The type needs no description.
 *
 * Ownership: the instance lives for the rest of the process.
 * Threads: a Julia thread.
 * Errors: if the object is not foreign, or another has the name.
 */
struct jlsd_error_t *jlsd_name_object(jl_value_t *object,
                                      const char *name);

/**
 * Refuses to save one instance, or any instance of a type that is not named, with `reason` in the error.
 *
 * Ownership: an instance is not kept alive.
 * Threads: a Julia thread.
 * Errors: if `target` is neither a foreign type nor an instance of one.
 */
struct jlsd_error_t *jlsd_opt_out(jl_value_t *target,
                                  const char *reason);

/**
 * Julia's `jl_new_foreign_type`. It also registers the type, so that an image that defines the type
 * binds the callbacks again when it loads. That holds for functions of a shared library or of the main
 * program, `static` ones too. `NULL` and `@cfunction` callbacks still need `jl_reinit_foreign_type`.
 *
 * Ownership: the type lives, and the callbacks' library stays loaded, for the rest of the process.
 * Threads: a Julia thread.
 * Errors: throws an `ArgumentError` for a bad argument. Where nothing could catch one, it prints the
 * cause to standard error and returns `NULL`.
 */
jl_datatype_t *jl_new_foreign_type(jl_sym_t *name,
                                   jl_module_t *module,
                                   jl_datatype_t *supertype,
                                   jl_markfunc_t markfunc,
                                   jl_sweepfunc_t sweepfunc,
                                   int haspointers,
                                   int large);

/**
 * Julia's `jl_reinit_foreign_type`. It can be repeated, and overrides what an image has recorded.
 * Returns 1.
 *
 * Ownership: the callbacks' library stays loaded, also after a `dlclose`.
 * Threads: any, while no collection runs.
 * Errors: for a null or non-foreign type, and before `jl_init`, it prints the cause to standard error
 * and returns 0.
 */
int jl_reinit_foreign_type(jl_datatype_t *dt,
                           jl_markfunc_t markfunc,
                           jl_sweepfunc_t sweepfunc);

/**
 * Julia's `jl_is_foreign_type`: 1 for a foreign type, and 0 for any other Julia object.
 *
 * Ownership: none is transferred.
 * Threads: any, also in a mark or sweep callback. It takes no lock.
 * Errors: for `NULL`, and before `jl_init`, it prints the cause to standard error and returns 0.
 */
int jl_is_foreign_type(jl_datatype_t *dt);

/**
 * Julia's `jl_create_system_image`, which Julia calls at the end of a process that writes a package or
 * system image. It records the registry in the image, and lets Julia's writer do the rest.
 *
 * Ownership: as for Julia's own, the caller gets the streams.
 * Threads: a Julia thread, while no other runs Julia code.
 * Errors: it prints the cause to standard error and exits with status 1, so that no image is left.
 */
void jl_create_system_image(void **native_data,
                            jl_array_t *worklist,
                            int32_t emit_split,
                            ios_t **s,
                            ios_t **z,
                            jl_array_t **udeps,
                            int64_t *srctextpos);

/**
 * The text of an error, which names the cause. It can change between releases: branch on `jlsd_error_get_info`.
 *
 * Ownership: the text lives as long as the error.
 * Threads: any.
 * Errors: none. For `NULL`, the text is empty.
 */
const char *jlsd_error_message(const struct jlsd_error_t *error);

/**
 * The code and the fields of an error.
 *
 * Ownership: the strings live as long as the error.
 * Threads: any.
 * Errors: none. For `NULL`, the code is `JLSD_ERROR_OTHER` and the strings are `NULL`.
 */
struct jlsd_error_info_t jlsd_error_get_info(const struct jlsd_error_t *error);

/**
 * The Julia exception that the error wraps, or `NULL` if the error originates in the library.
 *
 * Ownership: the exception lives at least as long as the error.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
jl_value_t *jlsd_error_exception(const struct jlsd_error_t *error);

/**
 * Frees an error.
 *
 * Ownership: takes the error.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_error_free(struct jlsd_error_t *error);

/**
 * Saves the roots, and all that they reach, to a file. The file is replaced atomically, and is synced to disk when the
 * call returns. It keeps its owner, mode and extended attributes. A symbolic link is followed, and other hard links
 * keep the old content.
 *
 * Ownership: none is transferred.
 * Threads: a Julia thread. No other thread may modify the objects during the call.
 * Errors: if the file or its directory cannot be written, if its metadata cannot be kept, or if an instance cannot be
 * saved. The error then has the path to the instance.
 */
struct jlsd_error_t *jlsd_save_file(const char *path,
                                    const struct jlsd_root_t *roots,
                                    size_t count);

/**
 * As `jlsd_save_file`, into a new buffer.
 *
 * Ownership: the caller frees `*bytes` with `free`.
 * Threads: a Julia thread. No other thread may modify the objects during the call.
 * Errors: if an instance cannot be saved.
 */
struct jlsd_error_t *jlsd_save_buffer(const struct jlsd_root_t *roots,
                                      size_t count,
                                      uint8_t **bytes,
                                      size_t *length);

/**
 * Restores the objects of an image file. `flags` is 0 or `JLSD_NO_JULIA_OBJECTS`. The file is read into memory and
 * verified first, so another process can overwrite it during the call.
 *
 * Ownership: the caller frees `*roots` with `jlsd_roots_free`.
 * Threads: a Julia thread.
 * Errors: for a file that is missing, corrupt, newer or not an image, an unknown type or name, and a failed callback.
 */
struct jlsd_error_t *jlsd_load_file(const char *path,
                                    uint32_t flags,
                                    struct jlsd_roots_t **roots);

/**
 * As `jlsd_load_file`, from a buffer.
 *
 * Ownership: the buffer is not needed afterwards. The caller frees `*roots` with `jlsd_roots_free`.
 * Threads: a Julia thread.
 * Errors: as for `jlsd_load_file`.
 */
struct jlsd_error_t *jlsd_load_buffer(const uint8_t *bytes,
                                      size_t length,
                                      uint32_t flags,
                                      struct jlsd_roots_t **roots);

/**
 * The root at `index`, counted from 0, or `NULL` past the end.
 *
 * Ownership: it lives as long as `roots`.
 * Threads: any.
 * Errors: none. `NULL` has no roots.
 */
const struct jlsd_root_t *jlsd_roots_get(const struct jlsd_roots_t *roots, size_t index);

/**
 * The object with that name, or `NULL`.
 *
 * Ownership: it lives at least as long as `roots`.
 * Threads: any.
 * Errors: none.
 */
jl_value_t *jlsd_roots_find(const struct jlsd_roots_t *roots, const char *name);

/**
 * Frees the roots of an image. Root the objects that you still need first.
 *
 * Ownership: takes the roots.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_roots_free(struct jlsd_roots_t *roots);

/**
 * Verifies an image file's checksums, and reports its contents. It allocates no object and runs no callback.
 *
 * Ownership: the caller frees `*info` with `jlsd_image_info_free`.
 * Threads: any, with or without Julia.
 * Errors: for a file that is missing, corrupt, newer or not an image.
 */
struct jlsd_error_t *jlsd_inspect_file(const char *path,
                                       struct jlsd_image_info_t **info);

/**
 * As `jlsd_inspect_file`, for a buffer.
 *
 * Ownership: the caller frees `*info` with `jlsd_image_info_free`.
 * Threads: any, with or without Julia.
 * Errors: for a buffer that is corrupt, newer or not an image.
 */
struct jlsd_error_t *jlsd_inspect_buffer(const uint8_t *bytes,
                                         size_t length,
                                         struct jlsd_image_info_t **info);

/**
 * Frees the information about an image.
 *
 * Ownership: takes the information, with its arrays and strings.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_image_info_free(struct jlsd_image_info_t *info);

/**
 * Takes over Julia's foreign-type and image entry points for the rest of the process, also for clients
 * that are loaded already or use `RTLD_DEEPBIND`. Call it once after `jl_init`; more calls do nothing.
 *
 * Ownership: the library stays loaded.
 * Threads: a Julia thread. Others may be running.
 * Errors: on an unsupported Julia, whose version the error names, and for a loaded image of another version of
 * the library. No function of Julia's is then left patched, and later calls give the same error. If only a
 * function of the compiler cannot be patched, the call succeeds and prints a warning to standard error.
 */
struct jlsd_error_t *jlsd_install(void);

/**
 * Internal: called by the hidden module of a system image, whose `__init__` runs once in each init phase. It installs
 * the library, and restores the instances whose providers are initialized by the phase `phase`.
 *
 * Ownership: none is transferred.
 * Threads: the Julia thread that runs the `__init__` functions.
 * Errors: as for `jlsd_install` and `jlsd_load_buffer`.
 */
struct jlsd_error_t *jlsd_resume_system_image(size_t phase);

/**
 * The version of the library, to compare with `JLSD_VERSION`.
 *
 * Ownership: the text is constant.
 * Threads: any, with or without Julia.
 * Errors: none.
 */
const char *jlsd_version(void);

/**
 * Lists the registered foreign types, oldest first.
 *
 * Ownership: the caller frees `*list` with `jlsd_type_list_free`.
 * Threads: a Julia thread.
 * Errors: if `list` is `NULL`.
 */
struct jlsd_error_t *jlsd_list_types(struct jlsd_type_list_t **list);

/**
 * The type at `index`, counted from 0, or `NULL` past the end.
 *
 * Ownership: it lives as long as the list.
 * Threads: any.
 * Errors: none. A `NULL` list is empty.
 */
const struct jlsd_type_info_t *jlsd_type_list_get(const struct jlsd_type_list_t *list,
                                                  size_t index);

/**
 * Frees a list of types.
 *
 * Ownership: takes the list.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_type_list_free(struct jlsd_type_list_t *list);

/**
 * Registers the Julia package's functions. `observer(type)` is called once for each foreign type, and
 * `observer(nothing)` when a package that is being precompiled first describes one of its own. `write` and `read`
 * serialize the Julia objects of a file. Only the first call has an effect.
 *
 * Ownership: the functions live for the rest of the process.
 * Threads: a Julia thread.
 * Errors: if an argument is `NULL`, or `observer` throws.
 */
struct jlsd_error_t *jlsd_attach_package(jl_value_t *observer,
                                         jl_value_t *write,
                                         jl_value_t *read);

/**
 * Starts a graph.
 *
 * Ownership: the caller frees `*saver` with `jlsd_saver_free`.
 * Threads: any.
 * Errors: if `saver` is `NULL`.
 */
struct jlsd_error_t *jlsd_saver_new(struct jlsd_saver_t **saver);

/**
 * Saves the objects, which may be `NULL`, and all that they reach through foreign objects and that is not saved.
 * The segment stays open until `jlsd_saver_next` has given all the Julia objects that it needs.
 *
 * `has_own_method` is `NULL`, or a Julia function of a foreign type. If it returns `true`, instances that the objects
 * refer to are treated as Julia objects.
 *
 * Ownership: the saver keeps all that it has saved alive.
 * Threads: a Julia thread, and one at a time.
 * Errors: if an instance cannot be saved. The saver can then only be freed.
 */
struct jlsd_error_t *jlsd_saver_add(struct jlsd_saver_t *saver,
                                    jl_value_t *const *objects,
                                    size_t count,
                                    jl_value_t *has_own_method,
                                    struct jlsd_segment_t *segment);

/**
 * Returns the next Julia object to serialize for the innermost open segment, or `NULL`, which closes the segment. Add
 * the foreign objects that it contains as you visit them.
 *
 * Ownership: the saver keeps the object alive.
 * Threads: a Julia thread, and one at a time.
 * Errors: if the segment at `depth` is not the innermost open one.
 */
struct jlsd_error_t *jlsd_saver_next(struct jlsd_saver_t *saver,
                                     size_t depth,
                                     jl_value_t **external);

/**
 * Frees a saver.
 *
 * Ownership: takes the saver.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_saver_free(struct jlsd_saver_t *saver);

/**
 * Starts to restore a graph.
 *
 * Ownership: the caller frees `*loader` with `jlsd_loader_free`.
 * Threads: a Julia thread.
 * Errors: if `loader` is `NULL`.
 */
struct jlsd_error_t *jlsd_loader_new(struct jlsd_loader_t **loader);

/**
 * Allocates the objects of the next segment, which stays open until `jlsd_loader_next` closes it. For the loader of
 * a file, `length` is 0. `is_batched` is for a segment that a release up to 0.1.2 saved: see `jlsd_loader_supply`.
 *
 * Ownership: the bytes are copied.
 * Threads: a Julia thread, and one at a time.
 * Errors: as for `jlsd_load_buffer`. The loader can then only be freed.
 */
struct jlsd_error_t *jlsd_loader_open(struct jlsd_loader_t *loader,
                                      const uint8_t *bytes,
                                      size_t length,
                                      bool is_batched,
                                      struct jlsd_ticket_t *ticket);

/**
 * Opens a segment of copies of the objects, as `deepcopy` makes them. `copies` is its `IdDict`, whose entries are
 * used and added to. `has_own_method` is as for `jlsd_saver_add`, and `*depth` as in `jlsd_ticket_t`.
 *
 * Ownership: the loader keeps the originals and the copies alive.
 * Threads: a Julia thread, and one at a time.
 * Errors: if an instance cannot be saved or restored. The loader can then only be freed.
 */
struct jlsd_error_t *jlsd_loader_copy(struct jlsd_loader_t *loader,
                                      jl_value_t *const *objects,
                                      size_t count,
                                      jl_value_t *has_own_method,
                                      jl_value_t *copies,
                                      size_t *depth);

/**
 * Gives a segment that `is_batched` all of its Julia objects, as a `Vector{Any}`. `jlsd_loader_next` asks for none.
 *
 * Ownership: the loader keeps them alive.
 * Threads: a Julia thread, and one at a time.
 * Errors: if the length of `externals` differs from the segment's count.
 */
struct jlsd_error_t *jlsd_loader_supply(struct jlsd_loader_t *loader,
                                        size_t id,
                                        jl_value_t *externals);

/**
 * Restores the innermost open segment until it needs a Julia object. `*request` is then the original to copy, or
 * `nothing` for the next object to deserialize: pass the result as `supplied`, which is `NULL` at first. A `*request`
 * of `NULL` closes the segment. `copies` is `NULL`, or what `jlsd_loader_copy` was given.
 *
 * `objects` is a `Vector{Any}`, empty at first, that gets the segment's roots as they are restored. Each is
 * complete, or is on a cycle through an enclosing segment and is complete when that is closed.
 *
 * Ownership: the loader keeps the objects alive, but not the vector.
 * Threads: a Julia thread, and one at a time.
 * Errors: as for `jlsd_load_buffer`, and if the segment at `depth` is not the innermost open one.
 */
struct jlsd_error_t *jlsd_loader_next(struct jlsd_loader_t *loader,
                                      size_t depth,
                                      jl_value_t *supplied,
                                      jl_value_t *objects,
                                      jl_value_t *copies,
                                      jl_value_t **request);

/**
 * The bytes of stack that the current task has left, or `SIZE_MAX` if that is unknown.
 *
 * Ownership: none is transferred.
 * Threads: any.
 * Errors: none.
 */
size_t jlsd_get_free_stack_size(void);

/**
 * Frees a loader.
 *
 * Ownership: takes the loader.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_loader_free(struct jlsd_loader_t *loader);

/**
 * The finalizer of a `jlsd_session_owner_t`. A Julia finalizer would discard an `InterruptException`.
 *
 * Ownership: takes both, and leaves `NULL`s.
 * Threads: any.
 * Errors: none. `NULL` is allowed.
 */
void jlsd_session_finalize(struct jlsd_session_owner_t *owner);

/**
 * Appends to the instance's bytes.
 *
 * Ownership: the bytes are copied.
 * Threads: only in the save callback that got the writer.
 * Errors: bad arguments refuse the instance.
 */
void jlsd_write_bytes(struct jlsd_writer_t *writer, const void *bytes, size_t count);

/**
 * Appends to the instance's words. Each is `NULL`, an immediate, or a Julia or foreign object, which is then
 * saved too. It may be an object that the callback has just made.
 *
 * Ownership: the words are copied.
 * Threads: only in the save callback that got the writer.
 * Errors: bad arguments refuse the instance.
 */
void jlsd_write_words(struct jlsd_writer_t *writer,
                      jl_value_t *const *words,
                      size_t count);

/**
 * Saves a string once for the whole graph, and returns its index in the reader's `strings`. Write the index with the
 * instance's bytes. Use it for identifiers that differ between processes, such as interned names.
 *
 * Ownership: the string is copied.
 * Threads: only in the save callback that got the writer.
 * Errors: bad arguments refuse the instance.
 */
uint32_t jlsd_write_string(struct jlsd_writer_t *writer,
                           const char *text,
                           size_t length);

/**
 * Sets the size in bytes of this instance, which `allocate` must match, if it differs from the description's `size`.
 *
 * Ownership: none is transferred.
 * Threads: only in the save callback that got the writer.
 * Errors: none.
 */
void jlsd_write_size(struct jlsd_writer_t *writer,
                     size_t size);

/**
 * Whether the callback runs only to find the path for an error, which is when labels are used.
 *
 * Ownership: none is transferred.
 * Threads: only in the save callback that got the writer.
 * Errors: none.
 */
bool jlsd_is_explaining(struct jlsd_writer_t *writer);

/**
 * Names the words from here to the next label in error paths, as in `.gens`. If there are several, an index follows
 * the label. Words without a label are named by their index.
 *
 * Ownership: the label is copied.
 * Threads: only in the save callback that got the writer.
 * Errors: none.
 */
void jlsd_write_label(struct jlsd_writer_t *writer,
                      const char *label);

/**
 * A number that differs for each save, and is never 0. Use it to invalidate a cache of string indices.
 *
 * Ownership: none is transferred.
 * Threads: only in the save callback that got the writer.
 * Errors: none.
 */
uint64_t jlsd_save_id(struct jlsd_writer_t *writer);

/**
 * Refuses to save the instance, once the callback returns. The error has the instance's path and this reason.
 *
 * Ownership: the reason is copied.
 * Threads: only in the save callback that got the writer.
 * Errors: none.
 */
void jlsd_refuse(struct jlsd_writer_t *writer,
                 const char *reason);

/**
 * Fails the load, once the callback returns. The instance must still be safe to mark.
 *
 * Ownership: the reason is copied.
 * Threads: only in the load callback that got the reader.
 * Errors: none.
 */
void jlsd_fail(struct jlsd_reader_t *reader, const char *reason);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STATICDATA_SHIM_H */
