#include "verify/tally.h"

#include <string.h>

bool hx_tally_init(hx_tally *tally, hx_arena *arena, const hx_type *type) {
    *tally = (hx_tally){*type};
    for (int axis = 0; axis < type->shape.rank && hx_shape_count(&type->shape); axis++)
        tally->slice_count += (size_t)type->shape.dims[axis];
    tally->slices = HX_NEW(arena, hx_sqnr, tally->slice_count);
    return tally->slices != NULL;
}

void hx_tally_clear(hx_tally *tally) {
    memset(tally->slices, 0, tally->slice_count * sizeof *tally->slices);
    *tally = (hx_tally){tally->type, tally->skips_nan, .slices = tally->slices, .slice_count = tally->slice_count};
}

double hx_element_real(const hx_type *type, const void *data, size_t index) {
    if (type->dtype == HX_F32) return ((const float *)data)[index];
    double stored = hx_load_real(type->dtype, data, index);
    return type->quant ? (stored - type->quant->zero_point) * type->quant->scales[0] : stored;
}

static hx_sqnr add_element(hx_tally *tally, const void *expected, const void *actual, size_t index) {
    double want = hx_element_real(&tally->type, expected, index), got = hx_element_real(&tally->type, actual, index);
    if (!isfinite(want) || !isfinite(got)) {
        bool is_excused = tally->skips_nan && (isnan(want) || hx_stands_for_infinity(want, got));
        if (is_excused || want == got || (isnan(want) && isnan(got))) return (hx_sqnr){0};
        tally->unequal_count++;
        tally->largest_error = INFINITY;
        return (hx_sqnr){0, INFINITY};
    }
    /* A double cannot hold every int64, so those are also compared as integers. */
    bool is_int64 = tally->type.dtype == HX_I64;
    double error = fabs(want - got);
    if (is_int64 && ((const int64_t *)expected)[index] != ((const int64_t *)actual)[index]) error = fmax(error, 1);
    tally->unequal_count += error > 0;
    tally->largest_signal = HX_MAX(tally->largest_signal, fabs(want));
    tally->largest_error = HX_MAX(tally->largest_error, error);
    return (hx_sqnr){want * want, error * error};
}

static void accumulate(hx_sqnr *total, hx_sqnr more) {
    total->signal += more.signal;
    total->noise += more.noise;
}

void hx_tally_add(hx_tally *tally, const void *expected, const void *actual) {
    const hx_shape *shape = &tally->type.shape;
    size_t count = (size_t)hx_shape_count(shape), width = shape->rank ? (size_t)shape->dims[shape->rank - 1] : 1;
    tally->element_count += count;
    for (size_t first = 0, row_index = 0; first < count; first += width, row_index++) {
        hx_sqnr row = {0}, *slices = tally->slices + tally->slice_count - (shape->rank ? width : 0);
        for (size_t i = 0; i < width; i++) {
            hx_sqnr element = add_element(tally, expected, actual, first + i);
            accumulate(&row, element);
            if (shape->rank) accumulate(&slices[i], element);
        }
        accumulate(&tally->whole, row);
        size_t rest = row_index;
        for (int axis = shape->rank - 2; axis >= 0; axis--) {
            slices -= shape->dims[axis];
            accumulate(&slices[rest % (size_t)shape->dims[axis]], row);
            rest /= (size_t)shape->dims[axis];
        }
    }
}

hx_slice_score hx_tally_worst_slice(const hx_tally *tally) {
    hx_slice_score worst = {HX_EXACT_DB};
    const hx_sqnr *slice = tally->slices;
    for (int axis = 0; axis < tally->type.shape.rank && tally->slice_count; axis++) {
        int64_t length = tally->type.shape.dims[axis];
        double least_signal = fmax(tally->whole.signal / (double)length, pow(tally->largest_signal, 2));
        for (int64_t index = 0; index < length; index++, slice++) {
            double db = hx_sqnr_db(&(hx_sqnr){fmax(slice->signal, least_signal), slice->noise});
            if (db < worst.db) worst = (hx_slice_score){db, axis, index};
        }
    }
    return worst;
}
