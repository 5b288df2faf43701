/* Which bytes of an arena are taken at which steps. Placing a buffer takes about logarithmic time, however many others
 * are alive beside it. */
#ifndef HX_CPU_OCCUPANCY_H
#define HX_CPU_OCCUPANCY_H

#include "base/arena.h"

typedef struct hx_occupancy {
    hx_arena *arena;
    struct hx_period *periods;
    size_t leaf_count;
} hx_occupancy;

/* These two give false when out of memory. */
bool hx_occupancy_start(hx_occupancy *occupancy, hx_arena *arena, size_t step_count);
/* Takes the lowest bytes that are free from step `first` to step `last`, both included. */
bool hx_occupancy_take(hx_occupancy *occupancy, size_t first, size_t last, size_t bytes, size_t *out_offset);
/* The end of all that is taken at one step. */
size_t hx_occupancy_top(const hx_occupancy *occupancy, size_t step);

#endif
