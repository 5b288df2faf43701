/* What a graph's nodes show about the numbers that each input may hold. */
#ifndef HX_VERIFY_INPUT_USES_H
#define HX_VERIFY_INPUT_USES_H

#include "ir/graph.h"

typedef struct hx_input_use {
    bool is_position;   /* it tells a scatter where to write */
    bool is_positive;   /* its root or logarithm is taken, or it is a divisor */
    int64_t table_rows; /* the length of the table that it indexes, or 0 */
    int64_t length;     /* if it is compared with the positions 0, 1, 2... of an axis, their number. Otherwise 0 */
} hx_input_use;

/* Works back from each use to the values that it is computed from. The result is by value id, or NULL when out of
 * memory. */
hx_input_use *hx_find_input_uses(hx_arena *arena, const hx_graph *graph);

/* Turns a number from 0 to 1 into noise with a variance of 1, or into positive noise. */
static inline double hx_noise(double unit, bool is_positive) {
    return is_positive ? 0.1 + 0.9 * unit : 3.5 * (unit - 0.5);
}

#endif
