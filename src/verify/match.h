/* Finds PyTorch's tensors in a graph by their origins, and returns them to PyTorch's layout and scale. */
#ifndef HX_VERIFY_MATCH_H
#define HX_VERIFY_MATCH_H

#include "base/hash.h"
#include "ir/graph.h"

typedef struct hx_match {
    const hx_value *value;
    const hx_origin *origin; /* the PyTorch tensor that it holds; NULL for no conversion */
} hx_match;

/* Fills a table with the first value for each PyTorch tensor, in the graph and in its partitions' bodies. */
hx_status hx_index_origins(const hx_graph *graph, hx_table *index, hx_error *error);
/* Looks up a PyTorch node's result by name, which works across a model and a loaded program. NULL if absent. */
const hx_match *hx_find_origin(const hx_table *index, const char *node_name, int output);

const hx_shape *hx_pytorch_shape(const hx_match *match);
/* A copy of the value's contents as real numbers. NULL when out of memory. */
float *hx_reals_of(hx_arena *arena, const hx_type *type, const void *data);
/* Converts floats from the value's layout and scale to PyTorch's, in place or in a copy. NULL in gives NULL out. */
float *hx_to_pytorch(hx_arena *arena, const hx_match *match, float *reals);
/* The inverse of hx_to_pytorch. */
float *hx_from_pytorch(hx_arena *arena, const hx_match *match, float *reals);
/* A permuted copy. `axes` has HX_MAX_RANK entries. NULL when out of memory. */
float *hx_permute_reals(hx_arena *arena, const float *reals, const hx_shape *shape, const int *axes);

#endif
