/* Converts quantized constants between the plain form that the compiler works on, with a byte for each value and a
 * float for each scale, and the compact form that files hold: see hx_quant. */
#ifndef HX_HXP_WRITER_COMPACT_H
#define HX_HXP_WRITER_COMPACT_H

#include "ir/graph.h"

/* The most compact encoding with exactly the same numbers: a new one in `arena`, or the type's own. NULL when out of
 * memory. */
const hx_quant *hx_compact_encoding(hx_arena *arena, const hx_type *type);
/* A constant's 4-bit values two to a byte, in `arena`. NULL when out of memory. */
const void *hx_pack_values(hx_arena *arena, const hx_value *constant);
/* Changes a loaded constant to the plain form, in place. */
hx_status hx_make_plain(hx_ir *ir, hx_value *constant, hx_error *error);

#endif
