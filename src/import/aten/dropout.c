/* Dropout. In the method that trains, its noise is an input, which the trainer fills. Elsewhere it is drawn. */
#include <math.h>

#include "hxp/training.h"
#include "import/aten/families.h"
#include "import/core/draws.h"

/* Minus the value that SELU tends to for large negative numbers. */
#define SELU_FLOOR 1.7580993408473766

bool hx_dropout_is_live(hx_call *call, double probability) {
    hx_importer *importer = call->state->importer;
    if (probability <= 0 || importer->settings.mode == HX_IMPORT_EVALUATION) return false;
    if (importer->settings.mode == HX_IMPORT_AS_EXPORTED && !importer->warned_of_dropout) {
        importer->warned_of_dropout = true;
        hx_caution(call, "it is random, as in training. If that is not meant, call model.eval() before export");
    }
    return hx_ok(call);
}

static hx_value *noise_input(hx_builder *b, hx_shape shape) {
    const char *name = hx_arena_printf(&b->ir->arena, HX_NOISE_PREFIX "%zu", b->inputs.count);
    return name ? hx_add_input(b, name, (hx_type){HX_F32, shape}) : hx_builder_fail_memory(b);
}

static hx_value *draw_survivors(hx_call *call, hx_shape shape, double probability) {
    hx_builder *b = call->b;
    hx_value *noise = hx_will_differentiate(call) ? noise_input(b, shape) : hx_draw_uniform(call, shape);
    return hx_at_most(b, hx_real(b, probability), noise);
}

static hx_value *keep(hx_builder *b, hx_value *x, hx_value *survivors, double probability) {
    hx_value *scaled = hx_mul_number(b, x, probability < 1 ? 1 / (1 - probability) : 0);
    return hx_where(b, survivors, scaled, hx_real(b, 0));
}

/* Sets the dropped elements to SELU's floor, and then restores a mean of 0 and a variance of 1. */
static hx_value *keep_normalized(hx_builder *b, hx_value *x, hx_value *survivors, double probability) {
    double scale = probability < 1 ? 1 / sqrt((SELU_FLOOR * SELU_FLOOR * probability + 1) * (1 - probability)) : 0;
    hx_value *kept = hx_where(b, survivors, x, hx_real(b, -SELU_FLOOR));
    return hx_times(b, hx_plus(b, kept, SELU_FLOOR * probability), scale);
}

hx_value *hx_drop_out(hx_call *call, hx_value *x, double probability) {
    return keep(call->b, x, draw_survivors(call, x->type.shape, probability), probability);
}

enum { BY_CHANNEL = 1, SELF_NORMALIZING = 2, WITH_MASK = 4 };

static void dropout(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, hx_has_arg(call, "self") ? "self" : "input");
    double probability = hx_arg_real(call, "p", 0.5);
    bool is_live = hx_arg_bool(call, "train", true) && hx_dropout_is_live(call, probability);
    if (!is_live && !(call->variant & WITH_MASK)) {
        hx_yield_tensor(call, x);
        return;
    }
    hx_shape shape = x->shape;
    for (int axis = 2; call->variant & BY_CHANNEL && axis < shape.rank; axis++) shape.dims[axis] = 1;
    hx_value *survivors = is_live ? draw_survivors(call, shape, probability) : hx_full(b, HX_BOOL, shape, true);
    hx_value *y = hx_tensor_read(b, x);
    if (is_live) y = (call->variant & SELF_NORMALIZING ? keep_normalized : keep)(b, y, survivors, probability);
    hx_yield(call, y);
    if (call->variant & WITH_MASK) hx_yield(call, survivors);
}

const hx_rule hx_dropout_rules[] = {
    {"dropout", dropout},
    {"feature_dropout", dropout, BY_CHANNEL},
    {"alpha_dropout", dropout, SELF_NORMALIZING},
    {"feature_alpha_dropout", dropout, BY_CHANNEL | SELF_NORMALIZING},
    {"native_dropout", dropout, WITH_MASK},
    {0},
};
