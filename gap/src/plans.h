// How each object that is not plain data is saved. STATICDATA.MakePlan decides, once for an object in each save.
#pragma once

#include "gap_all.h"

// Returns [ global name ], [ recipe name, data ], or an error message.
Obj get_plan(Obj obj, UInt8 save_id);
