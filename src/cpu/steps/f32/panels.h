/* Packs the right matrix of a product into panels: strips a few vectors wide, each stored row after row. */
#ifndef HX_CPU_STEPS_F32_PANELS_H
#define HX_CPU_STEPS_F32_PANELS_H

#include "cpu/steps/f32/common.h"

/* A matrix to be cut into panels. It is contiguous along its depth or along its columns. */
typedef struct hx_cpu_panels {
    const hx_float_kernels *kernels;
    int64_t depth, columns, width;
    int64_t depth_stride, column_stride;
    int64_t matrices, matrix_stride; /* for a constant that holds several matrices, one for each group or tap */
    int64_t dtype; /* an hx_dtype. A 16-bit matrix is one narrow constant, contiguous along its depth */
} hx_cpu_panels;

/* The panel width that needs the fewest panels for `columns`, and makes them as equal as possible. */
int64_t hx_cpu_panel_width(const hx_float_kernels *kernels, int64_t columns);
/* Packs `depth` rows of the panel that starts at `column`. `from` points to column 0 of the first row to pack. */
void hx_cpu_pack_panel(const hx_cpu_panels *panels, const void *from, int64_t column, int64_t depth, float *to);
/* Packs one whole matrix. The panel that starts at column c is then at c * depth. */
void hx_cpu_pack_matrix(const hx_cpu_panels *panels, const void *from, float *to);
/* A narrow constant's panels stay in its 16-bit dtype, for the `widen` kernel. */
hx_cpu_slot hx_cpu_pack_constant(hx_cpu_planner *planner, const hx_cpu_panels *panels, const hx_value *constant);

/* The address `count` elements after `from` in the matrix. */
static inline const void *hx_cpu_matrix_at(const hx_cpu_panels *panels, const void *from, int64_t count) {
    return (const char *)from + count * (panels->dtype == HX_F32 ? 4 : 2);
}
static inline int64_t hx_cpu_panel_columns(const hx_cpu_panels *panels, int64_t column) {
    return HX_MIN(panels->width, panels->columns - column);
}
/* The floats in one packed row of the panel that starts at `column`: its columns, rounded up to whole vectors. */
static inline int64_t hx_cpu_panel_pitch(const hx_cpu_panels *panels, int64_t column) {
    return (hx_cpu_panel_columns(panels, column) + panels->kernels->lanes - 1) & -(int64_t)panels->kernels->lanes;
}
static inline int64_t hx_cpu_packed_floats(const hx_cpu_panels *panels) {
    return panels->depth * (int64_t)hx_round_up(panels->columns, panels->kernels->lanes);
}

#endif
