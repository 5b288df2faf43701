/* Stable sorting of int32 keys, for TOPK and NMS. */
#ifndef HX_CPU_STEPS_SORT_H
#define HX_CPU_STEPS_SORT_H

#include "cpu/steps/indices.h"

/* The entries that an array of `count` keys or positions needs, with the spare ones that kernels may touch. */
static inline int64_t hx_key_room(int64_t count) {
    return (int64_t)hx_round_up((size_t)count + HX_KEY_BLOCK, HX_KEY_BLOCK);
}

/* Sets order[r] to the position of the key of rank r. `spare` has room for 2 * `count` items. */
void hx_sort_keys(const hx_index_kernels *kernels, const int32_t *keys, int64_t count, int32_t *order, uint64_t *spare);

#endif
