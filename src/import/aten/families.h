/* The header for a file of rules. Each such file defines one table, listed here. No op may appear in two tables. */
#ifndef HX_IMPORT_ATEN_FAMILIES_H
#define HX_IMPORT_ATEN_FAMILIES_H

#include "import/core/axes.h"
#include "import/core/elementwise.h"
#include "import/core/gradients.h"
#include "import/core/importer.h"
#include "import/core/lengths.h"

/* clang-format off */
#define HX_RULE_FAMILIES(X) \
    X(activation) \
    X(arithmetic) \
    X(assertion) \
    X(attention) \
    X(complex) \
    X(convolution) \
    X(delegate) \
    X(distance) \
    X(dropout) \
    X(einsum) \
    X(factory) \
    X(fourier) \
    X(gather) \
    X(indexing) \
    X(layer) \
    X(logic) \
    X(loss) \
    X(matmul) \
    X(movement) \
    X(norm) \
    X(pad) \
    X(patch) \
    X(pool) \
    X(quantized) \
    X(quantized_affine) \
    X(quantized_kernels) \
    X(random) \
    X(recurrent) \
    X(reduction) \
    X(resize) \
    X(scan) \
    X(scatter) \
    X(slicing) \
    X(solve) \
    X(sort) \
    X(special) \
    X(symbolic) \
    X(torchvision) \
    X(triangle) \
    X(unary) \
    X(view)
/* clang-format on */

#define HX_DECLARE_RULES(family) extern const hx_rule hx_##family##_rules[];
HX_RULE_FAMILIES(HX_DECLARE_RULES)

/* Parts of one family that other families use */

/* Whether to apply a dropout that was exported in training mode. Without --train, it also warns. */
bool hx_dropout_is_live(hx_call *call, double probability);
/* Zeroes each element with this probability, and scales the rest up. */
hx_value *hx_drop_out(hx_call *call, hx_value *x, double probability);
/* Pads the start and the end of the last axis, in one of F.pad's modes, such as "reflect". */
hx_value *hx_pad_both_ends(hx_call *call, hx_value *x, int64_t amount, const char *mode);

#endif
