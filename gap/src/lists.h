// Strings, ranges, boolean lists and plain lists.
#pragma once

#include "nodes.h"

void save_range(jlsd_writer_t *writer, Obj range);
void save_blist(jlsd_writer_t *writer, Obj blist);
void save_list(jlsd_writer_t *writer, Obj list);
Obj  allocate_string(const Node *node);
Obj  allocate_range(const Node *node);
Obj  allocate_blist(const Node *node);
Obj  allocate_list(const Node *node);
void fill_list(const Node *node, Obj list);
Obj  fix_up_list(const Node *node, Obj list);
