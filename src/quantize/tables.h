/* Embedding tables. A large table is held in 8 bits with a scale for each row, or in 4 bits in a 4-bit NPU program. The
 * CPU converts the rows that a call picks to float32. A language model's head is often the same matrix, and on the CPU
 * the two then share one rounded copy. */
#ifndef HX_QUANTIZE_TABLES_H
#define HX_QUANTIZE_TABLES_H

#include "quantize/quantizer.h"

/* Whether the node is a lookup that should read such a table. */
bool hx_wants_rounded_table(const hx_quantizer *q, const hx_node *node);
/* Builds that lookup. It and the nodes built after it are host ops, until the caller calls hx_build_for. */
hx_value *hx_look_up_rounded(hx_builder *b, const hx_quantizer *q, const hx_node *lookup, hx_value *indices);
/* The layer whose weight is this table, or NULL. */
const hx_node *hx_tied_head(const hx_quantizer *q, const hx_value *table);
/* Whether the CPU can compute the indices before the NPU runs, in a few steps of integer arithmetic. */
bool hx_is_known_early(const hx_value *indices);

#endif
