/* The inner loops of sorting and selecting. */
#include "cpu/kernels/f32/indexing_entries.h"

HX_INLINE hx_ints choose_keys(hx_ints holds, hx_ints if_true, hx_ints if_false) {
    return (if_true & holds) | (if_false & ~holds);
}

void HX_ENTRY(float_keys)(int32_t *to, const float *from, int64_t count, int32_t flip) {
    const int32_t infinity = 0x7f800000;
    for (int64_t at = 0; at < count; at += HX_LANES) {
        const hx_ints bits = (hx_ints)hx_load_up_to(from + at, count - at), size = bits & INT32_MAX, sign = bits >> 31;
        /* The two zeros get one key, and so do all NaNs. */
        hx_store_keys(to + at, choose_keys(size > infinity, (hx_ints){0} + infinity + 1, (size ^ sign) - sign) ^ flip);
    }
}

void HX_ENTRY(least_keys)(int32_t *least, int64_t groups, const int32_t *keys, int64_t count) {
    for (int64_t at = 0; at < groups; at += HX_LANES) hx_store_keys(least + at, hx_load_keys(keys + at));
    for (int64_t first = groups; first < count; first += groups) {
        for (int64_t at = 0, end = HX_MIN(groups, count - first); at < end; at += HX_LANES) {
            const hx_ints old = hx_load_keys(least + at), key = hx_load_keys(keys + first + at);
            hx_store_keys(least + at, choose_keys(key < old, key, old));
        }
    }
}

int64_t HX_ENTRY(keys_up_to)(int32_t *positions, const int32_t *keys, int64_t count, int32_t bound, int64_t ties) {
    int64_t found = 0;
    for (int64_t at = 0; at < count; at += HX_LANES) {
        const hx_ints key = hx_load_keys(keys + at), counts = ties > 0 ? key <= bound : key < bound;
        if (!hx_any_holds(counts)) continue;
        const int32_t *lanes = keys + at;
        const int64_t limit = (int64_t)bound + (ties > 0);
        for (int lane = 0; lane < HX_LANES; lane++) {
            positions[found] = (int32_t)at + lane;
            found += lanes[lane] < limit;
            ties -= lanes[lane] == bound;
        }
    }
    return found;
}

/* A key's rank is the number of earlier keys that are no larger, plus the number of later keys that are smaller. */
void HX_ENTRY(rank_keys)(int32_t *order, const int32_t *keys, int64_t count) {
    const hx_ints lanes = hx_lane_numbers();
    for (int64_t first = 0; first < count; first += HX_LANES) {
        const int64_t end = HX_MIN(first + HX_LANES, count);
        const hx_ints key = hx_load_keys(keys + first);
        hx_ints rank = (hx_ints){0} + (int32_t)first;
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < first; i++) rank += keys[i] > key;
        for (int64_t i = first; i < end; i++)
            rank -= (keys[i] < key) | ((keys[i] == key) & ((int32_t)(i - first) < lanes));
        _Pragma("GCC unroll 2") for (int64_t i = end; i < count; i++) rank -= keys[i] < key;
        for (int64_t i = first; i < end; i++) order[rank[i - first]] = (int32_t)i;
    }
}

/* The length that two intervals share. The arithmetic is the interpreter's, so that the same boxes are kept. */
HX_INLINE hx_floats twice_shared(float start, float end, hx_floats starts, hx_floats ends) {
    const hx_floats length = hx_select(hx_less(hx_splat(end), ends), hx_splat(end), ends) -
                             hx_select(hx_less(starts, hx_splat(start)), hx_splat(start), starts);
    return length + hx_abs(length);
}

bool HX_ENTRY(overlaps_any)(const hx_box_planes *kept, const float *box, float threshold) {
    const int64_t stride = kept->stride, count = kept->count;
    for (int64_t at = 0; at < count; at += HX_LANES) {
        const float *other = kept->data + at;
        const hx_floats shared = 0.25f * twice_shared(box[0], box[2], hx_load(other), hx_load(other + 2 * stride)) *
                                 twice_shared(box[1], box[3], hx_load(other + stride), hx_load(other + 3 * stride));
        const hx_floats ratio = shared / (hx_load(other + 4 * stride) + box[4] - shared);
        if (hx_any(hx_less(hx_splat(threshold), hx_fill_beyond(ratio, count - at, threshold)))) return true;
    }
    return false;
}
