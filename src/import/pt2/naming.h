/* The names by which people know an exported program's nodes and results. */
#ifndef HX_IMPORT_PT2_NAMING_H
#define HX_IMPORT_PT2_NAMING_H

#include "import/pt2/schema.h"

/* Older files do not name their nodes, which then go by `first_result`, if they have one. NULL fails the reader. */
const hx_source *hx_read_source(hx_schema_reader *reader, hx_arena *lasting, const hx_json *node,
                                const char *first_result);

/* Sets the alias of each output that lies in a dict, named tuple or data class. */
void hx_name_outputs(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields, hx_exported *exported);

/* Whether the node's traceback shows it inside the forward of a torch.autograd.Function. */
bool hx_is_in_autograd_function(const hx_json *node);

#endif
