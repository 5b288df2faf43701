/* Weighted averages of neighbours along one axis: a product with a band matrix whose rows add up to 1. */
#ifndef HX_IMPORT_ATEN_BANDED_H
#define HX_IMPORT_ATEN_BANDED_H

#include "import/core/rule.h"

typedef struct hx_band {
    int64_t rows, columns, width; /* a row is zero outside `width` columns from its start */
    int64_t (*start)(const struct hx_band *band, int64_t row);
    double (*weight)(const struct hx_band *band, int64_t row, int64_t column); /* before the row is normalized */
    const void *user;
} hx_band;

/* Applies the band along `axis`, which goes from `columns` to `rows` elements. */
hx_value *hx_apply_band(hx_call *call, const hx_band *band, hx_value *x, int axis);

#endif
