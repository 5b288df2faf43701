/* Declares this build's function for each member of hx_index_kernels. */
#ifndef HX_CPU_KERNELS_F32_INDEXING_ENTRIES_H
#define HX_CPU_KERNELS_F32_INDEXING_ENTRIES_H

#include "cpu/kernels/f32/indexing.h"
#include "cpu/kernels/f32/internal.h"

/* clang-format off */
#define HX_INDEX_ENTRIES(X) \
    X(copy_matrix) X(move_runs) X(combine_runs) X(narrow_indices) X(blend_rows) X(blend_columns) X(grid_taps) \
    X(is_finite) X(float_keys) X(least_keys) X(keys_up_to) X(rank_keys) X(overlaps_any)
/* clang-format on */
#define HX_DECLARE_INDEX_ENTRY(name) __typeof__(*((hx_index_kernels *)0)->name) HX_ENTRY(name);
HX_INDEX_ENTRIES(HX_DECLARE_INDEX_ENTRY)

extern const hx_index_kernels HX_FOR_ISA(hx_index_kernels);

HX_INLINE hx_ints hx_load_keys(const int32_t *from) {
    hx_ints v;
    memcpy(&v, from, sizeof v);
    return v;
}

HX_INLINE void hx_store_keys(int32_t *to, hx_ints v) { memcpy(to, &v, sizeof v); }

HX_INLINE hx_ints hx_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return hx_load_keys(numbers);
}

/* Whether any lane of a comparison's result is true. A lane of all ones is a NaN. */
HX_INLINE bool hx_any_holds(hx_ints holds) { return hx_any(hx_is_nan((hx_floats)holds)); }

#endif
