/* Reads the graph of a .pt2 from its JSON. The schema is torch/_export/serde/schema.py. */
#ifndef HX_IMPORT_PT2_GRAPH_H
#define HX_IMPORT_PT2_GRAPH_H

#include "import/core/exported.h"

/* Sources, the names of the graph's inputs and ports, trees and the version go in `lasting`; the rest in `arena`. */
hx_status hx_read_exported(hx_span json, hx_arena *arena, hx_arena *lasting, hx_exported *out, hx_error *error);

#endif
