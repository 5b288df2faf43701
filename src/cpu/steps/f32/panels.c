#include "cpu/steps/f32/panels.h"

#include <string.h>

#include "ir/constant.h"

/* A mapped weight is paged out in pieces of this size as it is packed, so it is never in memory twice. */
#define PAGE_OUT_FLOATS (1 << 18)

int64_t hx_cpu_panel_width(const hx_float_kernels *kernels, int64_t columns) {
    return hx_even_block(hx_ceil_div(columns, kernels->lanes), kernels->panel_vectors) * kernels->lanes;
}

/* Widens and transposes a piece at a time, so that the floats stay in the first-level cache. */
static void transpose_narrow(const hx_cpu_panels *panels, const uint16_t *from, const hx_block *panel) {
    enum { COLUMNS = 16, DEPTH = 384 };
    _Alignas(HX_ALIGNMENT) float reals[COLUMNS][DEPTH];
    for (int64_t column = 0; column < panel->columns; column += COLUMNS) {
        for (int64_t step = 0; step < panel->rows; step += DEPTH) {
            hx_block piece = {panel->data + step * panel->stride + column, panel->stride,
                              HX_MIN(DEPTH, panel->rows - step), HX_MIN(COLUMNS, panel->columns - column)};
            for (int64_t i = 0; i < piece.columns; i++)
                hx_convert(HX_F32, reals[i], (hx_dtype)panels->dtype,
                           from + (column + i) * panels->column_stride + step, (size_t)piece.rows);
            panels->kernels->transpose(&piece, &(hx_source_block){reals[0], DEPTH});
        }
    }
}

void hx_cpu_pack_panel(const hx_cpu_panels *panels, const void *from, int64_t column, int64_t depth, float *to) {
    hx_block panel = {to, hx_cpu_panel_pitch(panels, column), depth, hx_cpu_panel_columns(panels, column)};
    if (panel.columns < panel.stride) memset(to, 0, depth * panel.stride * sizeof(float));
    from = hx_cpu_matrix_at(panels, from, column * panels->column_stride);
    if (panels->dtype != HX_F32)
        transpose_narrow(panels, from, &panel);
    else if (panels->column_stride == 1)
        panels->kernels->copy(&panel, &(hx_source_block){from, panels->depth_stride});
    else
        panels->kernels->transpose(&panel, &(hx_source_block){from, panels->column_stride});
}

void hx_cpu_pack_matrix(const hx_cpu_panels *panels, const void *from, float *to) {
    for (int64_t column = 0; column < panels->columns; column += panels->width) {
        hx_cpu_pack_panel(panels, from, column, panels->depth, to + column * panels->depth);
    }
}

static void pack_narrow(const hx_cpu_panels *panels, const uint16_t *from, uint16_t *to) {
    enum { DEPTH = 256 }; /* so that the rows being written stay in the first-level cache */
    const int64_t depth = panels->depth;
    for (int64_t column = 0; column < panels->columns; column += panels->width) {
        const int64_t pitch = hx_cpu_panel_pitch(panels, column), count = hx_cpu_panel_columns(panels, column);
        uint16_t *panel = to + column * depth;
        if (count < pitch) memset(panel, 0, (size_t)(depth * pitch) * sizeof *panel);
        for (int64_t first = 0; first < depth; first += DEPTH) {
            for (int64_t i = 0; i < count; i++) {
                const uint16_t *row = from + (column + i) * panels->column_stride;
                for (int64_t k = first, end = HX_MIN(first + DEPTH, depth); k < end; k++) panel[k * pitch + i] = row[k];
            }
        }
    }
}

static void pack_constant(const void *layout, const hx_value *source, void *packed) {
    const hx_cpu_panels *panels = layout;
    bool is_in_order = panels->matrices == 1 && panels->column_stride == panels->depth;
    int64_t piece_columns =
        is_in_order ? hx_ceil_div(PAGE_OUT_FLOATS, panels->width * panels->depth) * panels->width : panels->columns;
    for (int64_t matrix = 0; matrix < panels->matrices; matrix++) {
        for (int64_t column = 0; column < panels->columns; column += piece_columns) {
            hx_cpu_panels piece = *panels;
            piece.columns = HX_MIN(piece_columns, panels->columns - column);
            const void *from = hx_cpu_matrix_at(panels, hx_held_data(source),
                                                matrix * panels->matrix_stride + column * panels->column_stride);
            int64_t offset = matrix * hx_cpu_packed_floats(panels) + column * panels->depth;
            if (panels->dtype != HX_F32)
                pack_narrow(&piece, from, (uint16_t *)packed + offset);
            else
                hx_cpu_pack_matrix(&piece, from, (float *)packed + offset);
            if (is_in_order)
                hx_blob_page_out(source->blob, from,
                                 piece.columns * panels->depth * hx_dtype_size(hx_held_dtype(source)));
        }
    }
}

hx_cpu_slot hx_cpu_pack_constant(hx_cpu_planner *planner, const hx_cpu_panels *panels, const hx_value *constant) {
    size_t bytes = panels->matrices * hx_cpu_packed_floats(panels) * hx_dtype_size((hx_dtype)panels->dtype);
    return hx_cpu_pack(planner, &(hx_cpu_packing){constant, bytes, pack_constant, panels, sizeof *panels});
}
