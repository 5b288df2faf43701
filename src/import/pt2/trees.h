/* PyTorch's tree specs say only how a call's arguments and results are nested. This adds names and fixed values, so
 * that a caller can use the specs without the model. docs/format.md lists the added keys. */
#ifndef HX_IMPORT_PT2_TREES_H
#define HX_IMPORT_PT2_TREES_H

#include "import/pt2/schema.h"

/* Replaces the input and output trees with annotated copies in `lasting`. The two JSON arguments may be NULL. */
void hx_annotate_trees(hx_schema_reader *reader, hx_arena *lasting, const hx_json *tuple_fields,
                       const hx_json *argument_names, hx_exported *exported);

typedef HX_LIST(const hx_json *) hx_tree_leaves;

/* Lists the leaves of a tree spec in order. A NULL or empty spec has none. */
hx_tree_leaves hx_read_leaves(hx_schema_reader *reader, const char *tree);

#endif
