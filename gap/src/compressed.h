// Compressed vectors and matrices.
#pragma once

#include "nodes.h"

void init_compressed(void);
BOOL save_if_compressed(jlsd_writer_t *writer, Obj obj);
BOOL is_compressed(Obj obj);
Obj  allocate_vector(const Node *node);
Obj  allocate_matrix(const Node *node);
void fill_matrix(const Node *node, Obj matrix);
