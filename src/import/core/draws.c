#include "import/core/draws.h"

#include <math.h>

#include "import/core/elementwise.h"
#include "import/core/importer.h"
#include "ir/random.h"

enum { BITS_PER_DRAW = 24 };

/* Float32 multiples of 2^-BITS_PER_DRAW. */
static hx_value *draw(hx_call *call, hx_shape shape) {
    hx_builder *b = call->b;
    hx_importer *importer = call->state->importer;
    if (!hx_ok(call)) return &b->poison;
    if (!importer->random_state)
        importer->random_state =
            hx_add_variable(b, HX_STATE, HX_RANDOM_STATE_NAME, (hx_type){HX_I64, HX_SHAPE(2)}, NULL, NULL);
    hx_value *in[] = {importer->random_state, hx_int_scalar(b, HX_I64, importer->draw_count++)};
    return hx_emit(b, HX_OP_RANDOM, in, 2, &(hx_attr){.shape = shape});
}

hx_value *hx_draw_uniform(hx_call *call, hx_shape shape) {
    hx_builder *b = call->b;
    hx_value *coarse = hx_cast(b, draw(call, shape), b->real);
    if (b->real == HX_F32) return coarse;
    return hx_add(b, coarse, hx_times(b, hx_cast(b, draw(call, shape), b->real), ldexp(1, -BITS_PER_DRAW)));
}

hx_value *hx_draw_exponential(hx_call *call, hx_shape shape) {
    hx_builder *b = call->b;
    double half_step = ldexp(0.5, (b->real == HX_F32 ? -1 : -2) * BITS_PER_DRAW);
    return hx_neg(b, hx_ln(b, hx_between(b, hx_draw_uniform(call, shape), half_step, 1)));
}

/* By Box and Muller's transform. */
hx_value *hx_draw_normal(hx_call *call, hx_shape shape) {
    hx_builder *b = call->b;
    hx_value *radius = hx_sqrt(b, hx_times(b, hx_draw_exponential(call, shape), 2));
    return hx_mul(b, radius, hx_unary(b, HX_OP_COS, hx_times(b, hx_draw_uniform(call, shape), 2 * M_PI)));
}

hx_value *hx_draw_bits(hx_call *call, hx_shape shape, int bits) {
    hx_builder *b = call->b;
    hx_value *number = NULL;
    for (; bits > 0; bits -= BITS_PER_DRAW) {
        double base = ldexp(1, HX_MIN(bits, BITS_PER_DRAW));
        hx_value *digit = hx_cast(b, hx_times(b, draw(call, shape), base), HX_I64);
        number = number ? hx_add(b, hx_times(b, number, base), digit) : digit;
    }
    return number ? number : hx_full(b, HX_I64, shape, 0);
}
