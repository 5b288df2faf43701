#include "import/aten/banded.h"

#include "import/core/axes.h"
#include "import/core/importer.h"

#define LARGEST_DENSE_ELEMENTS (1 << 18)
#define FEWEST_SPARSE_WIDTHS 16 /* a matrix is sparse only if a row is over this many times its band's width */

/* A dense product spreads an infinity or a NaN over the whole axis, since 0 * inf is NaN. So float32 graphs gather
 * instead, except on the way to a gradient, which one NaN spoils in any case. Elsewhere the product is faster, unless
 * it is large and mostly zeros. */
static bool is_sparse(const hx_call *call, const hx_band *band, const hx_value *x) {
    if (!call->state->importer->settings.reduced_precision && !call->state->takes_gradient && !hx_is_constant(x))
        return true;
    return (double)band->rows * (double)band->columns > LARGEST_DENSE_ELEMENTS &&
           band->columns / FEWEST_SPARSE_WIDTHS > band->width;
}

/* The normalized weights: the full matrix if `whole`, and otherwise [rows, width] with only each row's band. */
static hx_value *weights_of(hx_builder *b, const hx_band *band, bool whole) {
    int64_t pitch = whole ? band->columns : band->width;
    void *data;
    hx_value *weights = hx_new_constant(b, (hx_type){b->real, HX_SHAPE(band->rows, pitch)}, &data);
    for (int64_t row = 0; data && row < band->rows; row++) {
        int64_t start = band->start(band, row), end = HX_MIN(start + band->width, band->columns);
        double total = 0;
        for (int64_t column = start; column < end; column++) total += band->weight(band, row, column);
        for (int64_t column = start; total != 0 && column < end; column++)
            hx_store_real(b->real, data, (size_t)(row * pitch + column - (whole ? 0 : start)),
                          band->weight(band, row, column) / total);
    }
    return weights;
}

/* Applies the band by a gather, with no dense matrix. */
static hx_value *sparse_product(hx_builder *b, const hx_band *band, hx_value *x, int axis) {
    void *data;
    hx_value *table = hx_new_constant(b, (hx_type){HX_I32, HX_SHAPE(band->rows, band->width)}, &data);
    /* An entry of zero weight reads an appended zero instead of x, since 0 * inf would be NaN. */
    for (int64_t i = 0; data && i < hx_count(table); i++) {
        int64_t row = i / band->width, column = band->start(band, row) + i % band->width;
        bool counts = column < band->columns && band->weight(band, row, column) != 0;
        ((int32_t *)data)[i] = (int32_t)(counts ? column : band->columns);
    }
    hx_value *weights = weights_of(b, band, false);
    for (int i = axis + 1; i < hx_rank(x); i++) weights = hx_unsqueeze(b, weights, -1);
    /* The indices are flat, so that a permute before the gather can be delayed past it. */
    hx_value *terms = hx_gather(b, hx_pad(b, x, axis, 0, 1, 0), hx_flatten(b, table), axis);
    hx_shape split = hx_unsqueeze(b, terms, axis + 1)->type.shape;
    split.dims[axis] = band->rows;
    split.dims[axis + 1] = band->width;
    terms = hx_mul(b, hx_reshape(b, terms, split), weights);
    return hx_squeeze(b, hx_along(b, HX_OP_SUM, terms, axis + 1), axis + 1);
}

hx_value *hx_apply_band(hx_call *call, const hx_band *band, hx_value *x, int axis) {
    hx_builder *b = call->b;
    if (!hx_builder_ok(b)) return x;
    bool gathers = is_sparse(call, band, x);
    if (axis == hx_rank(x) - 1)
        return gathers ? sparse_product(b, band, x, axis) : hx_linear(b, x, weights_of(b, band, true), NULL);
    hx_shape shape = x->type.shape;
    x = hx_reshape(
        b, x, HX_SHAPE(hx_shape_span(&shape, 0, axis), band->columns, hx_shape_span(&shape, axis + 1, shape.rank)));
    x = gathers ? sparse_product(b, band, x, 1) : hx_matmul(b, weights_of(b, band, true), x, false, false);
    shape.dims[axis] = band->rows;
    return hx_reshape(b, x, shape);
}
