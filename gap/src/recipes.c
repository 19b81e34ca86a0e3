// Objects that are saved by name, or by a recipe. The GAP code in lib/ resolves names and runs recipes.
#include "recipes.h"

#include "catching.h"
#include "plans.h"

#include <stdio.h>

enum { MAX_GLOBAL_NAME_LENGTH = 1023 };

void save_by_plan(jlsd_writer_t *writer, Obj obj)
{
    Obj plan = get_plan(obj, shim.save_id(writer));
    if (IS_STRING_REP(plan))
        return shim.refuse(writer, CONST_CSTR_STRING(plan));
    Obj name = ELM_PLIST(plan, 1);
    if (LEN_PLIST(plan) == 1)
        return write_node(writer, KIND_GLOBAL, CONST_CHARS_STRING(name), GET_LEN_STRING(name));
    write_node(writer, KIND_RECIPE, CONST_CHARS_STRING(name), GET_LEN_STRING(name));
    if (shim.is_explaining(writer)) {
        char label[256];
        snprintf(label, sizeof label, "<%s>", CONST_CSTR_STRING(name));
        shim.write_label(writer, label);
    }
    shim.write_words(writer, (jl_value_t *const *)CONST_ADDR_OBJ(plan) + 2, 1);
}

static Obj get_name(const Node *node) { return MakeImmStringWithLen((const char *)node->data, node->size); }

Obj allocate_global(const Node *node)
{
    if (node->size > MAX_GLOBAL_NAME_LENGTH)
        return fail_malformed(node);
    Obj global = call_catching(get_package_member("ResolveGlobal"), get_name(node), 0);
    if (!global)
        return fail_load(node, "%s", get_caught_error());
    if (!IS_BAG_REF(global))
        return fail_malformed(node);
    node->reader->is_existing = true;
    return global;
}

Obj allocate_placeholder(const Node *node)
{
    return node->count == 1 ? NewKernelBuffer(sizeof(Obj)) : fail_malformed(node);
}

Obj fix_up_placeholder(const Node *node, Obj placeholder)
{
    (void)placeholder;
    if (!node->words[0])
        return fail_malformed(node);
    Obj name = get_name(node);
    Obj rebuilt = call_catching(get_package_member("Rebuild"), name, node->words[0]);
    if (!IS_BAG_REF(rebuilt))
        return fail_load(node, "the recipe '%s' failed: %s", CONST_CSTR_STRING(name),
                         rebuilt ? "it returned a small integer or field element" : get_caught_error());
    return rebuilt;
}
