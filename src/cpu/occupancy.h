/* Tracks which bytes of an arena are in use at each step. Placing a buffer takes about logarithmic time, however many
 * other buffers are alive at the same time. */
#ifndef HX_CPU_OCCUPANCY_H
#define HX_CPU_OCCUPANCY_H

#include "base/arena.h"

typedef struct hx_occupancy {
    hx_arena *arena;
    struct hx_period *periods;
    size_t leaf_count;
} hx_occupancy;

/* Both functions return false when out of memory. */
bool hx_occupancy_start(hx_occupancy *occupancy, hx_arena *arena, size_t step_count);
/* Reserves `bytes` at the lowest offset that is free from step `first` through step `last`. */
bool hx_occupancy_take(hx_occupancy *occupancy, size_t first, size_t last, size_t bytes, size_t *out_offset);
/* The offset just past the highest byte in use at this step. */
size_t hx_occupancy_top(const hx_occupancy *occupancy, size_t step);

#endif
