/* Ops that draw random numbers. A node's `seed` is ignored, since the session's seed decides every draw. */
#include "import/onnx/ops/operands.h"

/* Zeros with the result's dtype and shape, or with the input's. */
static hx_tensor *read_template(hx_call *call) {
    hx_builder *b = call->b;
    hx_arg_irrelevant(call, "seed");
    hx_tensor *like = hx_arg_optional_tensor(call, "input");
    hx_dtype dtype = hx_onnx_arg_dtype(call, "dtype", like ? like->dtype : HX_F32, NULL);
    hx_value *zeros = hx_full(b, hx_computed_dtype(dtype), like ? like->shape : hx_arg_shape(call, "shape"), 0);
    return hx_tensor_like(b, like ? like : call->state->importer->poison, zeros, dtype);
}

static void uniform(hx_call *call) {
    hx_tensor *like = read_template(call);
    hx_value *drawn =
        hx_aten_value(call, "uniform", HX_ARG("size", like->shape), HX_DTYPE(like->dtype),
                      HX_ARG("from", hx_arg_real(call, "low", 0)), HX_ARG("to", hx_arg_real(call, "high", 1)));
    hx_yield_like(call, drawn, like);
}

static void normal(hx_call *call) {
    hx_tensor *like = read_template(call);
    hx_value *drawn =
        hx_aten_value(call, "normal", HX_ARG("size", like->shape), HX_DTYPE(like->dtype),
                      HX_ARG("mean", hx_arg_real(call, "mean", 0)), HX_ARG("std", hx_arg_real(call, "scale", 1)));
    hx_yield_like(call, drawn, like);
}

static void bernoulli(hx_call *call) {
    hx_tensor *like = read_template(call);
    hx_yield_like(call, hx_aten_value(call, "bernoulli.default", HX_ARG("self", hx_arg(call, "input"))), like);
}

/* The input holds logits. */
static void multinomial(hx_call *call) {
    hx_arg_irrelevant(call, "seed");
    hx_value *weights = hx_along(call->b, HX_OP_SOFTMAX, hx_real_self(call), -1);
    hx_yield_aten(call, "multinomial", HX_ARG("self", weights), HX_ARG("replacement", (bool)true),
                  HX_ARG("num_samples", hx_arg_int(call, "sample_size", 1)),
                  HX_RESULT_DTYPE(hx_onnx_arg_dtype(call, "dtype", HX_I32, NULL)));
}

/* `training_mode` may depend on the data. Before opset 10, the mask has the data's dtype. */
static void dropout(hx_call *call) {
    enum { FIRST_OPSET_WITH_BOOL_MASK = 10 };
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "data");
    hx_arg_irrelevant(call, "seed");
    hx_number trains = hx_bool_number(false);
    if (hx_has_arg(call, "training_mode")) trains = hx_number_of(b, hx_arg_as(call, "training_mode", HX_BOOL));
    hx_value *y = hx_tensor_read(b, x), *mask = hx_full(b, HX_BOOL, x->shape, true);
    if (trains.value || trains.integer) {
        hx_tensors dropped = hx_aten_results(call, 2, "native_dropout", HX_ARG("input", y),
                                             HX_ARG("p", hx_arg_real(call, "ratio", 0.5)));
        if (!hx_ok(call)) return;
        hx_value *kept = hx_tensor_read(b, dropped.items[0]), *survivors = hx_tensor_read(b, dropped.items[1]);
        y = trains.value ? hx_where(b, trains.value, kept, y) : kept;
        mask = trains.value ? hx_where(b, trains.value, survivors, mask) : survivors;
    }
    hx_arg_irrelevant(call, "ratio");
    hx_yield_like(call, y, x);
    hx_dtype mask_dtype = hx_onnx_opset(call) < FIRST_OPSET_WITH_BOOL_MASK ? x->dtype : HX_BOOL;
    hx_yield_tensor(call, hx_tensor_like(b, x, mask, mask_dtype));
}

const hx_onnx_op hx_onnx_random_ops[] = {
    {"RandomUniform RandomUniformLike", "input", uniform, .takes_bounded = true},
    {"RandomNormal RandomNormalLike", "input", normal, .takes_bounded = true},
    {"Bernoulli", "input", bernoulli, .takes_bounded = true},
    {"Multinomial", "self", multinomial},
    {"Dropout", "data ratio training_mode", dropout, .takes_bounded = true},
    {0},
};
