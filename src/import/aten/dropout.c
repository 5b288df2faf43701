/* A graph has no randomness of its own: each dropout gets an input of uniform noise, which the trainer fills. */
#include "hxp/training.h"
#include "import/aten/families.h"

bool hx_dropout_is_live(hx_call *call, double probability) {
    hx_import_mode mode = call->state->importer->settings.mode;
    if (probability > 0 && mode == HX_IMPORT_AS_EXPORTED)
        hx_refuse(call, "dropout is on, as in training. Call model.eval() before export, or compile with --train");
    return probability > 0 && mode == HX_IMPORT_TRAINING && hx_ok(call);
}

static hx_value *draw_survivors(hx_builder *b, hx_shape shape, double probability) {
    const char *name = hx_arena_printf(&b->ir->arena, HX_NOISE_PREFIX "%zu", b->inputs.count);
    if (!name) return hx_builder_fail_memory(b);
    hx_value *noise = hx_add_input(b, name, (hx_type){HX_F32, shape});
    return hx_at_most(b, hx_real(b, probability), noise);
}

static hx_value *keep(hx_builder *b, hx_value *x, hx_value *survivors, double probability) {
    hx_value *scaled = hx_mul_number(b, x, probability < 1 ? 1 / (1 - probability) : 0);
    return hx_where(b, survivors, scaled, hx_real(b, 0));
}

hx_value *hx_drop_out(hx_call *call, hx_value *x, double probability) {
    return keep(call->b, x, draw_survivors(call->b, x->type.shape, probability), probability);
}

enum { BY_ELEMENT, BY_CHANNEL, SELF_NORMALIZING, WITH_MASK };

static void dropout(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, hx_has_arg(call, "self") ? "self" : "input");
    double probability = hx_arg_real(call, "p", 0.5);
    bool is_live = hx_arg_bool(call, "train", true) && hx_dropout_is_live(call, probability);
    if (!is_live && call->variant != WITH_MASK) {
        hx_yield_tensor(call, x);
        return;
    }
    if (call->variant == SELF_NORMALIZING) hx_refuse(call, "alpha dropout cannot be trained with. Use nn.Dropout");
    hx_shape shape = x->shape;
    for (int axis = 2; call->variant == BY_CHANNEL && axis < shape.rank; axis++) shape.dims[axis] = 1;
    hx_value *survivors = is_live ? draw_survivors(b, shape, probability) : hx_full(b, HX_BOOL, shape, true);
    hx_yield(call, is_live ? keep(b, hx_tensor_read(b, x), survivors, probability) : hx_tensor_read(b, x));
    if (call->variant == WITH_MASK) hx_yield(call, survivors);
}

const hx_rule hx_dropout_rules[] = {
    {"dropout", dropout},
    {"feature_dropout", dropout, BY_CHANNEL},
    {"alpha_dropout feature_alpha_dropout", dropout, SELF_NORMALIZING},
    {"native_dropout", dropout, WITH_MASK},
    {0},
};
