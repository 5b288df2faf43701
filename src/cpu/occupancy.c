/* A segment tree over the steps. Period 1 spans all steps, and period i splits into periods 2i and 2i + 1. Each period
 * lists the byte ranges in use. Adjacent ranges are merged, so a tightly packed arena needs only a few. */
#include "cpu/occupancy.h"

#include <string.h>

#include "base/number.h"

/* These limits keep layout from taking quadratic time when many values are long-lived. They may leave gaps unused. */
#define MOST_RANGES_SEARCHED 256 /* while placing one buffer */
#define MOST_RANGES 64           /* in one set; beyond this, the two lowest ranges are merged */

typedef struct range {
    size_t start, end;
} range;

typedef HX_LIST(range) range_set; /* sorted, and no two ranges touch */

struct hx_period {
    range_set throughout; /* bytes of buffers that live through all of this period, but not all of its parent */
    range_set at_times;   /* `throughout`, plus the bytes in use during any part of this period */
};

/* On each level of the tree, a lifetime covers at most two periods fully and two partly: hence 4 parts a level. */
typedef struct lifetime {
    size_t first, last, count;
    struct {
        struct hx_period *period;
        bool is_covered;
    } parts[4 * 64];
} lifetime;

bool hx_occupancy_start(hx_occupancy *occupancy, hx_arena *arena, size_t step_count) {
    size_t leaf_count = 1;
    while (leaf_count < step_count) leaf_count *= 2;
    *occupancy = (hx_occupancy){arena, HX_NEW(arena, struct hx_period, 2 * leaf_count), leaf_count};
    return occupancy->periods != NULL;
}

static void find_parts(const hx_occupancy *occupancy, lifetime *life, size_t index, size_t first, size_t length) {
    if (first > life->last || first + length <= life->first) return;
    bool is_covered = life->first <= first && first + length - 1 <= life->last;
    life->parts[life->count].period = &occupancy->periods[index];
    life->parts[life->count++].is_covered = is_covered;
    if (is_covered) return;
    find_parts(occupancy, life, 2 * index, first, length / 2);
    find_parts(occupancy, life, 2 * index + 1, first + length / 2, length / 2);
}

/* The index of the first range that ends at `offset` or later. */
static size_t first_reaching(const range_set *set, size_t offset) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (set->items[middle].end < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Finds the first gap of `bytes` from `offset` on. Skipping a range costs 1 of *patience; at 0, returns the set's
 * end. */
static size_t first_gap(const range_set *set, size_t offset, size_t bytes, int *patience) {
    for (size_t i = first_reaching(set, offset + 1); i < set->count && set->items[i].start < offset + bytes; i++) {
        if (*patience == 0) return set->items[set->count - 1].end;
        --*patience;
        offset = set->items[i].end;
    }
    return offset;
}

/* Inserts `added`, merging it with every range that it overlaps or touches. */
static bool add_range(hx_arena *arena, range_set *set, range added) {
    size_t first = first_reaching(set, added.start), end = first;
    for (; end < set->count && set->items[end].start <= added.end; end++)
        added = (range){HX_MIN(added.start, set->items[end].start), HX_MAX(added.end, set->items[end].end)};
    if (first == end && set->count == set->capacity) {
        /* Grown by hand from a capacity of 1, because most sets hold one range and HX_PUSH would start with 8. */
        set->capacity = HX_MAX(2 * set->count, 1);
        range *items = HX_NEW(arena, range, set->capacity);
        if (!items) return false;
        if (set->count) memcpy(items, set->items, set->count * sizeof *items);
        set->items = items;
    }
    memmove(set->items + first + 1, set->items + end, (set->count - end) * sizeof(range));
    set->items[first] = added;
    set->count = first + 1 + (set->count - end);
    if (set->count > MOST_RANGES) {
        set->items[1].start = set->items[0].start;
        memmove(set->items, set->items + 1, --set->count * sizeof(range));
    }
    return true;
}

bool hx_occupancy_take(hx_occupancy *occupancy, size_t first, size_t last, size_t bytes, size_t *out_offset) {
    *out_offset = 0;
    if (bytes == 0) return true;
    lifetime life;
    life.first = first, life.last = last, life.count = 0;
    find_parts(occupancy, &life, 1, 0, occupancy->leaf_count);

    size_t offset = 0;
    int patience = MOST_RANGES_SEARCHED;
    for (size_t i = 0, agreeing = 0; agreeing < life.count; i = (i + 1) % life.count) {
        const struct hx_period *period = life.parts[i].period;
        size_t gap =
            first_gap(life.parts[i].is_covered ? &period->at_times : &period->throughout, offset, bytes, &patience);
        agreeing = gap == offset ? agreeing + 1 : 1;
        offset = gap;
    }
    range taken = {offset, offset + bytes};
    for (size_t i = 0; i < life.count; i++) {
        struct hx_period *period = life.parts[i].period;
        if (!add_range(occupancy->arena, &period->at_times, taken)) return false;
        if (life.parts[i].is_covered && !add_range(occupancy->arena, &period->throughout, taken)) return false;
    }
    *out_offset = offset;
    return true;
}

size_t hx_occupancy_top(const hx_occupancy *occupancy, size_t step) {
    size_t top = 0;
    for (size_t index = occupancy->leaf_count + step; index > 0; index /= 2) {
        const range_set *set = &occupancy->periods[index].throughout;
        if (set->count) top = HX_MAX(top, set->items[set->count - 1].end);
    }
    return top;
}
