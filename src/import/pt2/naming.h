/* The names that users see in messages and outputs: a node's module and source line, and an output's key. */
#ifndef HX_IMPORT_PT2_NAMING_H
#define HX_IMPORT_PT2_NAMING_H

#include "import/pt2/schema.h"

/* Reads a node's op, name, module and source line. Older files have no node names, so `first_result` is used if it is
 * not NULL. On failure it fails the reader and returns NULL. */
const hx_source *hx_read_source(hx_schema_reader *reader, hx_arena *lasting, const hx_json *node,
                                const char *first_result);

/* Formats the innermost frame of a traceback that is outside PyTorch itself, or the innermost frame if none is. NULL
 * when out of memory. */
const char *hx_source_line(hx_arena *arena, const char *trace);

/* Sets the alias of each output that lies in a dict, named tuple or data class. */
void hx_name_outputs(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields, hx_exported *exported);

/* Whether the node's traceback shows it inside the forward of a torch.autograd.Function. */
bool hx_is_in_autograd_function(const hx_json *node);

#endif
