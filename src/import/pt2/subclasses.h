/* Weights that are tensor subclasses, as torchao makes. Such a weight holds plain tensors, its "parts", which the graph
 * takes out of it one by one. */
#ifndef HX_IMPORT_PT2_SUBCLASSES_H
#define HX_IMPORT_PT2_SUBCLASSES_H

#include "import/core/exported.h"

/* Replaces each node that takes a part out of a weight by a weight of its own, named as in "fc.weight.scale". */
hx_status hx_lift_subclass_parts(hx_arena *arena, hx_arena *lasting, hx_exported *exported, hx_error *error);

#endif
