// Makes plans, and refuses an object that its own recipe's data leads back to: it could not be rebuilt, because
// the recipe would need its own result.
#include "plans.h"

#include "compressed.h"
#include "catching.h"

#include "objset.h"

// The tables of the current save. Only a weak pointer refers to them, so they are valid until it is cleared.
static UInt8 current_save_id;
static Obj   plans;     // by object
static Obj   indices;    // by visited object: its index in `stack`, or FINISHED

enum { FINISHED = 0 };

static BOOL needs_plan(Obj obj)
{
    UInt tnum = TNUM_OBJ(obj);
    return tnum > T_CHAR && (tnum < FIRST_RECORD_TNUM || tnum > LAST_LIST_TNUM) && !is_compressed(obj);
}

static Obj make_plan(Obj obj)
{
    Obj plan = call_catching(get_package_member("MakePlan"), obj, 0);
    if (!plan) {
        plan = MakeString("its recipe failed: ");
        AppendCStr(plan, get_caught_error(), strlen(get_caught_error()));
    }
    AddObjMap(plans, obj, plan);
    return plan;
}

static BOOL is_recipe(Obj plan) { return IS_PLIST(plan) && LEN_PLIST(plan) == 2; }

// The search finds strongly connected components by Gabow's method, with plain lists as its stacks.
typedef struct {
    Obj stack;     // the objects whose component is not complete
    Obj boundaries;    // the indices in `stack` at which components begin
    Obj path;     // FRAME_SIZE entries for each object from the start to the current one
} Search;

// A frame holds the object, the list or record of its children, and the number of visited children.
enum { FRAME_OBJECT, FRAME_CHILDREN, FRAME_VISITED_COUNT, FRAME_SIZE };

static Obj *get_last_frame(const Search *search)
{
    return ADDR_OBJ(search->path) + 1 + LEN_PLIST(search->path) - FRAME_SIZE;
}

static Int peek_index(Obj stack) { return INT_INTOBJ(ELM_PLIST(stack, LEN_PLIST(stack))); }

static void push_object(Search *search, Obj obj, Obj children)
{
    Obj index = INTOBJ_INT(PushPlist(search->stack, obj));
    AddObjMap(indices, obj, index);
    PushPlist(search->boundaries, index);
    PushPlist(search->path, obj);
    PushPlist(search->path, children);
    PushPlist(search->path, INTOBJ_INT(0));
}

// Each object on a cycle is refused, so that the result does not depend on where the search started. It starts again
// whenever a save on another task has replaced the tables.
static void refuse_if_recipe(Obj obj)
{
    if (needs_plan(obj))
        AddObjMap(plans, obj,
                  MakeString("the data of its recipe leads back to the object itself, so it could not be rebuilt"));
}

static void pop_object(Search *search)
{
    Int index = INT_INTOBJ(LookupObjMap(indices, get_last_frame(search)[FRAME_OBJECT]));
    SET_LEN_PLIST(search->path, LEN_PLIST(search->path) - FRAME_SIZE);
    if (peek_index(search->boundaries) != index)
        return;
    PopPlist(search->boundaries);
    BOOL is_cycle = LEN_PLIST(search->stack) > index;
    while (LEN_PLIST(search->stack) >= index) {
        Obj obj = PopPlist(search->stack);
        AddObjMap(indices, obj, INTOBJ_INT(FINISHED));
        if (is_cycle)
            refuse_if_recipe(obj);
    }
}

// Handles a back edge: the objects in `stack` from `index` on are in one component.
static void merge_components(Search *search, Int index)
{
    while (peek_index(search->boundaries) > index)
        PopPlist(search->boundaries);
    // A recipe whose data is the object itself makes a component of one object.
    refuse_if_recipe(get_last_frame(search)[FRAME_OBJECT]);
}

static void visit_object(Search *search, Obj obj)
{
    if (!IS_BAG_REF(obj))
        return;
    BOOL is_container = IS_PLIST(obj) || IS_PREC(obj);
    if (!is_container && !needs_plan(obj))
        return;
    Obj index = LookupObjMap(indices, obj);
    if (index) {
        if (index != INTOBJ_INT(FINISHED))
            merge_components(search, INT_INTOBJ(index));
    }
    else if (is_container) {
        push_object(search, obj, obj);
    }
    else if (!LookupObjMap(plans, obj)) {
        Obj plan = make_plan(obj);
        if (is_recipe(plan))
            push_object(search, obj, plan);
    }
}

static void search_from(Obj obj, Obj plan)
{
    Search search = { NewEmptyPlist(), NewEmptyPlist(), NewEmptyPlist() };
    push_object(&search, obj, plan);
    while (LEN_PLIST(search.path) > 0) {
        Obj *frame = get_last_frame(&search);
        Obj  children = frame[FRAME_CHILDREN];
        Int  next = INT_INTOBJ(frame[FRAME_VISITED_COUNT]) + 1;
        frame[FRAME_VISITED_COUNT] = INTOBJ_INT(next);
        if (IS_PREC(children) && next <= (Int)LEN_PREC(children))
            visit_object(&search, GET_ELM_PREC(children, next));
        else if (IS_PLIST(children) && next <= LEN_PLIST(children))
            visit_object(&search, ELM_PLIST(children, next));
        else
            pop_object(&search);
    }
}

Obj get_plan(Obj obj, UInt8 save_id)
{
    Obj weak_tables = get_package_member("weakTables");
    if (save_id != current_save_id || CALL_2ARGS(get_global("ElmWPObj"), weak_tables, INTOBJ_INT(1)) == Fail) {
        if (!call_catching(get_package_member("UpdateNames"), 0, 0))
            return MakeString(get_caught_error());
        current_save_id = save_id;
        plans = NewObjMap();
        indices = NewObjMap();
        CALL_3ARGS(get_global("SetElmWPObj"), weak_tables, INTOBJ_INT(1), NewPlistFromArgs(plans, indices));
    }
    if (!LookupObjMap(plans, obj)) {
        Obj plan = make_plan(obj);
        if (is_recipe(plan))
            search_from(obj, plan);
    }
    return LookupObjMap(plans, obj);
}
