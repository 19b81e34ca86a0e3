// Large integers, rationals, cyclotomics, floats and elements of small fields.
#pragma once

#include "nodes.h"

void save_integer(jlsd_writer_t *writer, Obj integer);
void save_rational(jlsd_writer_t *writer, Obj rational);
void save_cyclotomic(jlsd_writer_t *writer, Obj cyclotomic);
Obj  allocate_integer(const Node *node);
Obj  allocate_rational(const Node *node);
Obj  allocate_cyclotomic(const Node *node);
Obj  allocate_float(const Node *node);
void fill_rational(const Node *node, Obj rational);
void fill_cyclotomic(const Node *node, Obj cyclotomic);
BOOL prepare_field_element(const Node *node, Obj element);
