/* PyTorch's tree specs say how a call's arguments and results nest, and no more. This adds what a caller needs to use
 * them without the model: docs/format.md lists the keys. */
#ifndef HX_IMPORT_PT2_TREES_H
#define HX_IMPORT_PT2_TREES_H

#include "import/pt2/schema.h"

/* Replaces both of the export's trees, in `lasting`. `tuple_fields` and `argument_names` may be NULL. */
void hx_annotate_trees(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields,
                       const hx_json *argument_names, hx_exported *exported);

typedef HX_LIST(const hx_json *) hx_tree_leaves;

/* A tree that is NULL or empty has none. */
hx_tree_leaves hx_read_leaves(hx_schema_reader *reader, const char *tree);

#endif
