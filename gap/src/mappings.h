// Permutations, transformations and partial permutations.
#pragma once

#include "nodes.h"

void save_mapping(jlsd_writer_t *writer, Obj mapping);
Obj  allocate_mapping(const Node *node);
