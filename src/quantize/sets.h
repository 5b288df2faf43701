/* Disjoint sets of ids. `parents` starts with each id as its own parent. */
#ifndef HX_QUANTIZE_SETS_H
#define HX_QUANTIZE_SETS_H

#include <stddef.h>

/* The id that stands for the set that holds `id`. */
static inline size_t hx_find_root(size_t *parents, size_t id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
}

static inline void hx_join_sets(size_t *parents, size_t a, size_t b) {
    size_t root = hx_find_root(parents, b);
    parents[hx_find_root(parents, a)] = root;
}

#endif
