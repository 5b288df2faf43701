/* The inner loops of gathers and scatters. */
#include "cpu/kernels/f32/indexing_entries.h"

#define RUNS_AHEAD 8         /* how far ahead the source of a long run is prefetched */
#define PREFETCHED_BYTES 512 /* the processor's own prefetcher takes over after this much of a run */
#define LONGEST_INLINE_RUN 256

HX_INLINE int64_t place(const int32_t *list, int64_t i) { return list ? list[i] : i; }

HX_INLINE void prefetch_source(const hx_runs *runs, int64_t i) {
    if (!runs->sources || i + RUNS_AHEAD >= runs->count) return;
    const char *ahead = runs->from + runs->sources[i + RUNS_AHEAD] * runs->from_stride;
    for (int64_t at = 0; at < HX_MIN(runs->bytes, PREFETCHED_BYTES); at += HX_CACHE_LINE)
        __builtin_prefetch(ahead + at);
}

/* Moves runs of `width` to twice `width` bytes, as two moves that overlap. */
HX_INLINE void move_short(hx_runs runs, int64_t width) {
    const int64_t last = runs.bytes - width;
    for (int64_t i = 0; i < runs.count; i++) {
        char *to = runs.to + place(runs.targets, i) * runs.to_stride;
        const char *from = runs.from + place(runs.sources, i) * runs.from_stride;
        memcpy(to, from, (size_t)width);
        memcpy(to + last, from + last, (size_t)width);
    }
}

/* The usual gather and scatter have dense elements on both sides, and then need no multiplications. */
HX_INLINE void move_elements(hx_runs runs, size_t size) {
    const bool is_dense = runs.to_stride == (int64_t)size && runs.from_stride == (int64_t)size;
    if (is_dense && runs.sources && !runs.targets) {
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < runs.count; i++)
            memcpy(runs.to + i * size, runs.from + runs.sources[i] * size, size);
    } else if (is_dense && runs.targets && !runs.sources) {
        for (int64_t i = 0; i < runs.count; i++) memcpy(runs.to + runs.targets[i] * size, runs.from + i * size, size);
    } else if (runs.targets || runs.sources) {
        for (int64_t i = 0; i < runs.count; i++)
            memcpy(runs.to + place(runs.targets, i) * runs.to_stride,
                   runs.from + place(runs.sources, i) * runs.from_stride, size);
    } else {
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < runs.count; i++)
            memcpy(runs.to + i * runs.to_stride, runs.from + i * runs.from_stride, size);
    }
}

static void move_long(hx_runs runs) {
    enum { WIDTH = 32 };
    const int64_t last = runs.bytes - WIDTH;
    for (int64_t i = 0; i < runs.count; i++) {
        char *to = runs.to + place(runs.targets, i) * runs.to_stride;
        const char *from = runs.from + place(runs.sources, i) * runs.from_stride;
        prefetch_source(&runs, i);
        if (runs.bytes > LONGEST_INLINE_RUN) {
            memcpy(to, from, (size_t)runs.bytes);
            continue;
        }
        for (int64_t at = 0;; at += WIDTH) {
            at = HX_MIN(at, last);
            HX_UNROLL for (size_t part = 0; part < WIDTH; part += HX_MIN(sizeof(hx_floats), WIDTH))
                memcpy(to + at + part, from + at + part, HX_MIN(sizeof(hx_floats), WIDTH));
            if (at == last) break;
        }
    }
}

void HX_ENTRY(move_runs)(const hx_runs *runs) {
    switch (runs->bytes) {
    case 1: move_elements(*runs, 1); break;
    case 2:
    case 3: move_short(*runs, 2); break;
    case 4: move_elements(*runs, 4); break;
    case 8: move_elements(*runs, 8); break;
    default:
        if (runs->bytes < 8)
            move_short(*runs, 4);
        else if (runs->bytes <= 16)
            move_short(*runs, 8);
        else if (runs->bytes <= 32)
            move_short(*runs, 16);
        else
            move_long(*runs);
    }
}

HX_INLINE hx_floats combined(hx_floats old, hx_floats update, int combine) {
    if (combine == HX_COMBINE_ADD) return old + update;
    if (combine == HX_COMBINE_MUL) return old * update;
    hx_mask keeps_old = combine == HX_COMBINE_MIN ? hx_less(old, update) : hx_less(update, old);
    return hx_select(hx_is_nan(old), old, hx_select(keeps_old, old, update));
}

HX_INLINE void combine_all(hx_runs runs, int combine) {
    const int64_t last = runs.bytes / (int64_t)sizeof(float) - HX_LANES;
    for (int64_t i = 0; i < runs.count; i++) {
        float *to = (float *)(runs.to + runs.targets[i] * runs.to_stride);
        const float *from = (const float *)(runs.from + place(runs.sources, i) * runs.from_stride);
        const hx_floats scale = hx_splat(runs.scales ? runs.scales[i] : 1);
        prefetch_source(&runs, i);
        /* The last vector may overlap the one before, so it is computed before anything is written. */
        const hx_floats tail = combined(hx_load(to + last), hx_load(from + last) * scale, combine);
        for (int64_t at = 0; at < last; at += HX_LANES)
            hx_store(to + at, combined(hx_load(to + at), hx_load(from + at) * scale, combine));
        hx_store(to + last, tail);
    }
}

void HX_ENTRY(combine_runs)(const hx_runs *runs, int combine) {
    if (combine == HX_COMBINE_ADD)
        combine_all(*runs, HX_COMBINE_ADD);
    else
        combine_all(*runs, combine);
}

typedef uint64_t wide_indices __attribute__((vector_size(sizeof(hx_floats))));
typedef int32_t half_ints __attribute__((vector_size(sizeof(hx_floats) / 2)));

/* The sign bit of the result is set unless 0 <= offset <= last. */
#define OUTSIDE(offset, last) ((offset) | ((last) - (offset)))

bool HX_ENTRY(narrow_indices)(int32_t *to, const void *from, bool is_wide, int64_t count, int32_t lowest,
                              int32_t length) {
    const uint64_t shift = (uint64_t)-(int64_t)lowest, last = (uint64_t)length - 1 + shift;
    wide_indices outside = {0};
    int64_t i = 0;
    for (; i + HX_LANES / 2 <= count; i += HX_LANES / 2) {
        wide_indices wide;
        half_ints narrow;
        if (is_wide) {
            memcpy(&wide, (const int64_t *)from + i, sizeof wide);
            narrow = __builtin_convertvector(wide, half_ints);
        } else {
            memcpy(&narrow, (const int32_t *)from + i, sizeof narrow);
            wide = __builtin_convertvector(narrow, wide_indices);
        }
        outside |= OUTSIDE(wide + shift, last);
        narrow += (narrow < 0) & length;
        memcpy(to + i, &narrow, sizeof narrow);
    }
    uint64_t any = 0;
    for (; i < count; i++) {
        int64_t index = is_wide ? ((const int64_t *)from)[i] : ((const int32_t *)from)[i];
        any |= OUTSIDE((uint64_t)index + shift, last);
        to[i] = (int32_t)(index < 0 ? index + length : index);
    }
    for (int lane = 0; lane < HX_LANES / 2; lane++) any |= outside[lane];
    return any >> 63 == 0;
}
