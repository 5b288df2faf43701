/* Finds PyTorch's tensors in a graph by their origins, and returns them to PyTorch's layout and scale. */
#ifndef HX_VERIFY_MATCH_H
#define HX_VERIFY_MATCH_H

#include "base/hash.h"
#include "ir/formulas.h"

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
/* Converts `x` from one match's layout and scale to another's, or to PyTorch's if `to` is NULL. Both hold the same
 * PyTorch tensor, and `to` has no padding. */
hx_value *hx_build_conversion(hx_builder *b, hx_value *x, const hx_match *from, const hx_match *to);
/* The same for numbers. Returns `reals` or a copy, or NULL if `reals` is NULL or memory runs out. */
float *hx_convert_reals(hx_arena *arena, float *reals, const hx_match *from, const hx_match *to);
static inline float *hx_to_pytorch(hx_arena *arena, const hx_match *match, float *reals) {
    return hx_convert_reals(arena, reals, match, NULL);
}
/* A permuted copy. `axes` has HX_MAX_RANK entries. NULL when out of memory. */
float *hx_permute_reals(hx_arena *arena, const float *reals, const hx_shape *shape, const int *axes);

#endif
