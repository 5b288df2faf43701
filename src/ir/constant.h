/* Reading a constant in any of the forms in which it may be held.
 *
 * A "narrow" constant is a large float32 tensor whose numbers are held as float16 or bfloat16, usually in the mapped
 * model file. Its `data` is NULL. In a finished graph it is only ever the weight of a LINEAR or of an ungrouped CONV,
 * or the table of a GATHER of rows: the builder makes a float32 copy for any other use. */
#ifndef HX_IR_CONSTANT_H
#define HX_IR_CONSTANT_H

#include "ir/graph.h"

static inline bool hx_is_narrow(const hx_value *value) { return value->narrow_data != NULL; }

/* A value's contents as they are held. The data is NULL for a constant that only an NPU context holds. */
static inline const void *hx_held_data(const hx_value *value) {
    return hx_is_narrow(value) ? value->narrow_data : value->data;
}
static inline hx_dtype hx_held_dtype(const hx_value *value) {
    return hx_is_narrow(value) ? value->narrow_dtype : value->type.dtype;
}
static inline size_t hx_held_bytes(const hx_value *value) {
    return hx_is_narrow(value) ? hx_bytes(value) / 2 : hx_bytes(value);
}

/* Converts `count` elements, from `first` on, to float32. `held` is the value's contents, as they are held. */
void hx_decode_reals(const hx_value *value, const void *held, size_t first, size_t count, float *reals);
/* hx_decode_reals for a constant. */
static inline void hx_read_reals(const hx_value *constant, size_t first, size_t count, float *reals) {
    hx_decode_reals(constant, hx_held_data(constant), first, count, reals);
}

/* Whether the node picks rows of a narrow or per-channel table, so that only those rows need converting to float32. */
bool hx_is_coded_lookup(const hx_node *node);

#endif
