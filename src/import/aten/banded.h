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

/* A matrix product is the fastest form on every back end, until the matrix is large and nearly all zeros. */
bool hx_band_is_sparse(const hx_band *band);
/* [rows, columns]. */
hx_value *hx_band_matrix(hx_builder *b, const hx_band *band);
/* The product without the matrix. The axis goes from `columns` to `rows`. */
hx_value *hx_band_product(hx_builder *b, const hx_band *band, hx_value *x, int axis);

#endif
