// Records.
#pragma once

#include "nodes.h"

void save_record(jlsd_writer_t *writer, Obj record);
Obj  allocate_record(const Node *node);
void fill_record(const Node *node, Obj record);
