/* Reads the graph of a .pt2 from its JSON. The schema is torch/_export/serde/schema.py. */
#ifndef HX_IMPORT_PT2_GRAPH_H
#define HX_IMPORT_PT2_GRAPH_H

#include "import/core/exported.h"

/* Whatever must outlive the import goes in `lasting`: node sources, value and port names, tree specs and the PyTorch
 * version. Everything else goes in `arena`. */
hx_status hx_read_exported(hx_span json, hx_arena *arena, hx_arena *lasting, hx_exported *out, hx_error *error);

#endif
