// Objects that are saved by name, or by a recipe.
#pragma once

#include "nodes.h"

void save_by_plan(jlsd_writer_t *writer, Obj obj);
Obj  allocate_global(const Node *node);
Obj  allocate_placeholder(const Node *node);
Obj  fix_up_placeholder(const Node *node, Obj placeholder);
