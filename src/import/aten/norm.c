/* Batch, instance, group, layer, RMS and weight normalization. */
#include <float.h>
#include <math.h>

#include "import/aten/families.h"

typedef struct moments {
    hx_value *mean, *variance; /* with the reduced axes kept */
} moments;

static moments moments_of(hx_builder *b, hx_value *x, int axes) {
    hx_value *mean = hx_reduce(b, HX_OP_MEAN, x, axes), *centred = hx_sub(b, x, mean);
    return (moments){mean, hx_reduce(b, HX_OP_MEAN, hx_mul(b, centred, centred), axes)};
}

static hx_value *inverse_deviation(hx_builder *b, hx_value *variance, double epsilon) {
    return hx_unary(b, HX_OP_RSQRT, hx_add_number(b, variance, epsilon));
}

/* A weight or bias as a vector, with `neutral` standing in for one that is absent. */
static hx_value *read_vector(hx_call *call, const char *name, int64_t length, double neutral) {
    hx_value *given = hx_arg_optional(call, name);
    return given ? hx_flatten(call->b, given) : hx_full(call->b, call->b->real, HX_SHAPE(length), neutral);
}

static int axes_from(int first, int rank) { return (1 << rank) - (1 << first); }

static hx_value *read_channeled_input(hx_call *call) {
    hx_value *x = hx_arg(call, "input");
    hx_arg_irrelevant(call, "cudnn_enabled");
    if (hx_rank(x) == 1 && hx_count(x) == 0) return hx_reshape(call->b, x, HX_SHAPE(0, 0));

    return hx_rank(x) >= 2 ? x : hx_refuse(call, "an input without a channel axis is not supported");
}

/* Applies a batch norm as one multiplication and one addition, which a later pass can fold into a convolution. */
static hx_value *normalize_channels(hx_call *call, hx_value *x, hx_value *mean, hx_value *inverse) {
    hx_builder *b = call->b;

    hx_value *scale = hx_mul(b, inverse, read_vector(call, "weight", hx_dim(x, 1), 1));
    hx_value *shift = hx_sub(b, read_vector(call, "bias", hx_dim(x, 1), 0), hx_mul(b, mean, scale));
    return hx_add(b, hx_mul(b, x, hx_laid_along(b, scale, 1, hx_rank(x))), hx_laid_along(b, shift, 1, hx_rank(x)));
}

/* The updated running statistics, given a batch's mean and biased variance over `count` elements. */
static moments blend_statistics(hx_call *call, moments batch, int64_t count) {
    hx_builder *b = call->b;
    double momentum = hx_arg_real(call, "momentum", 0.1), unbiasing = (double)count / (double)(count - 1);
    hx_importer *importer = call->state->importer;
    if (importer->settings.mode == HX_IMPORT_AS_EXPORTED && !importer->warned_of_statistics)
        hx_caution(call, "a norm is in training mode, and updates its statistics on every call. Unless that is meant, "
                         "call model.eval() before export");
    importer->warned_of_statistics = true;
    return (moments){
        hx_add(b, hx_mul_number(b, hx_arg(call, "running_mean"), 1 - momentum), hx_mul_number(b, batch.mean, momentum)),
        hx_add(b, hx_mul_number(b, hx_arg(call, "running_var"), 1 - momentum),
               hx_mul_number(b, batch.variance, momentum * unbiasing))};
}

static void store_statistics(hx_call *call, moments running) {
    hx_tensor_write(call->b, hx_arg_tensor(call, "running_mean"), running.mean);
    hx_tensor_write(call->b, hx_arg_tensor(call, "running_var"), running.variance);
}

/* With --train, a norm uses its running statistics in the evaluation method, and also in training if it is frozen. */
static bool keeps_statistics(hx_call *call) {
    hx_import_mode mode = call->state->importer->settings.mode;
    if (mode == HX_IMPORT_AS_EXPORTED || !hx_has_arg(call, "running_mean")) return false;
    const hx_value *weight = hx_arg_optional(call, "weight"), *bias = hx_arg_optional(call, "bias");
    return mode == HX_IMPORT_EVALUATION || (weight && hx_is_constant(weight) && (!bias || hx_is_constant(bias)));
}

enum { TRAINS = 1, RETURNS_STATISTICS = 2, HAS_RESERVE = 4 };

static void batch_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = read_channeled_input(call), *nothing = hx_full(b, b->real, HX_SHAPE(0), 0);
    bool trains = hx_arg_bool(call, "training", call->variant & TRAINS) && !keeps_statistics(call);
    hx_arg_irrelevant(call, "momentum"); /* it is read later if the statistics are updated */
    if (!hx_ok(call)) return;
    moments running = {hx_arg_optional(call, "running_mean"), hx_arg_optional(call, "running_var")}, used = running;
    if (trains) {
        used = moments_of(b, x, hx_all_axes(x) & ~2);
        used = (moments){hx_flatten(b, used.mean), hx_flatten(b, used.variance)};
        if (running.mean) running = blend_statistics(call, used, hx_count(x) / HX_MAX(hx_dim(x, 1), 1));
    } else
        HX_REFUSE_IF(call, !used.mean || !used.variance, "it has no running statistics");
    hx_value *inverse = inverse_deviation(b, used.variance, hx_arg_real(call, "eps", 1e-5));
    hx_yield(call, hx_reshape(b, normalize_channels(call, x, used.mean, inverse), hx_arg(call, "input")->type.shape));

    /* In eval mode PyTorch returns empty statistics on the CPU and the running ones on CUDA. The file shows which. */
    int64_t saved = 0;
    hx_result_size(call, 1, 0, &saved);
    hx_yield(call, saved ? used.mean : nothing);
    hx_yield(call, saved ? inverse : nothing);
    if (call->variant & HAS_RESERVE) hx_yield(call, nothing);
    if (call->variant & RETURNS_STATISTICS) {
        hx_yield(call, running.mean);
        hx_yield(call, running.variance);
    } else if (trains && running.mean) {
        store_statistics(call, running);
    }
}

/* Emits a norm. The IR rounds epsilon to float32, so for float64 the operand is scaled to cancel that rounding. */
static hx_value *emit_norm(hx_builder *b, hx_op op, hx_value **in, double epsilon, int64_t groups) {
    float rounded = (float)epsilon;
    if (b->real == HX_F64 && rounded > 0 && rounded != epsilon)
        in[0] = hx_mul_number(b, in[0], sqrt(rounded / epsilon));
    return hx_emit(b, op, in, op == HX_OP_RMS_NORM ? 2 : 3, &(hx_attr){.norm = {rounded, groups}});
}

static hx_value *normalize_groups(hx_call *call, hx_value *x, int64_t groups, double epsilon) {
    hx_builder *b = call->b;
    hx_value *in[] = {hx_move_axis(b, x, 1, -1), read_vector(call, "weight", hx_dim(x, 1), 1),
                      read_vector(call, "bias", hx_dim(x, 1), 0)};
    return hx_move_axis(b, emit_norm(b, HX_OP_GROUP_NORM, in, epsilon, groups), -1, 1);
}

static void instance_norm(hx_call *call) {
    if (!hx_arg_bool(call, "use_input_stats", true) || keeps_statistics(call)) {
        batch_norm(call);
        return;
    }
    hx_builder *b = call->b;
    hx_value *x = read_channeled_input(call);
    hx_arg_irrelevant(call, "momentum"); /* it is read later if the statistics are updated */
    hx_yield(call, normalize_groups(call, x, hx_dim(x, 1), hx_arg_real(call, "eps", 1e-5)));
    if (!hx_ok(call) || !hx_has_arg(call, "running_mean")) return;
    moments each = moments_of(b, x, axes_from(2, hx_rank(x)));
    moments batch = {hx_flatten(b, hx_along(b, HX_OP_MEAN, each.mean, 0)),
                     hx_flatten(b, hx_along(b, HX_OP_MEAN, each.variance, 0))};
    store_statistics(call, blend_statistics(call, batch, hx_shape_span(&x->type.shape, 2, hx_rank(x))));
}

static void group_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = read_channeled_input(call);
    int64_t groups = hx_arg_int(call, hx_has_arg(call, "group") ? "group" : "num_groups", 1);
    double epsilon = hx_arg_real(call, "eps", 1e-5);
    hx_yield(call, normalize_groups(call, x, groups, epsilon));
    if (!hx_ok(call) || !hx_has_arg(call, "N")) return;
    hx_shape grouped = HX_SHAPE(hx_arg_int(call, "N", 0), groups, 0);
    if (!__builtin_mul_overflow(hx_arg_int(call, "C", 0) / groups, hx_arg_int(call, "HxW", 0), &grouped.dims[2])) {
        moments each = moments_of(b, hx_reshape(b, x, grouped), 1 << 2);
        hx_yield(call, hx_squeeze(b, each.mean, 2));
        hx_yield(call, hx_squeeze(b, inverse_deviation(b, each.variance, epsilon), 2));
    }
}

/* Layer norm and RMS norm, over the trailing axes. The variant is the IR op. */
static void trailing_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    bool is_rms = call->variant == HX_OP_RMS_NORM;
    double rms_epsilon = hx_arg_torch_dtype(call, "input") == HX_F64 ? DBL_EPSILON : FLT_EPSILON;
    double epsilon = hx_arg_real(call, "eps", is_rms ? rms_epsilon : 1e-5);
    int first = hx_rank(x) - hx_arg_shape(call, "normalized_shape").rank;
    hx_arg_irrelevant(call, "cudnn_enable");
    HX_REFUSE_IF(call, first < 0 || first >= hx_rank(x), "its normalized shape does not fit its input");

    hx_shape merged = x->type.shape;
    int64_t length = merged.dims[first] = hx_shape_span(&merged, first, merged.rank);
    merged.rank = first + 1;
    hx_value *in[] = {hx_reshape(b, x, merged), read_vector(call, "weight", length, 1),
                      is_rms ? NULL : read_vector(call, "bias", length, 0)};
    hx_value *y = emit_norm(b, (hx_op)call->variant, in, epsilon, 0);
    hx_yield(call, hx_reshape(b, y, x->type.shape));
    if (hx_result_count(call) == 1) return;

    int axes = axes_from(first, hx_rank(x));
    moments each = is_rms ? (moments){NULL, hx_reduce(b, HX_OP_MEAN, hx_mul(b, x, x), axes)} : moments_of(b, x, axes);
    if (!is_rms) hx_yield(call, each.mean);
    hx_yield(call, inverse_deviation(b, each.variance, epsilon));
}

static void weight_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *v = hx_arg(call, "v");
    int64_t kept = hx_arg_int(call, "dim", 0);
    int axes = hx_all_axes(v) & (kept == -1 ? ~0 : ~(1 << hx_wrap_axis(call, kept, hx_rank(v))));
    hx_value *norm = hx_vector_norm(call, v, 2, axes);
    hx_yield(call, hx_mul(b, v, hx_div(b, hx_arg(call, "g"), norm)));
    hx_yield(call, norm);
}

const hx_rule hx_norm_rules[] = {
    {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training", batch_norm},
    {"_native_batch_norm_legit_functional", batch_norm, RETURNS_STATISTICS},
    {"_batch_norm_no_update", batch_norm, HAS_RESERVE},
    {"_batch_norm_with_update", batch_norm, TRAINS | HAS_RESERVE},
    {"_batch_norm_with_update_functional", batch_norm, TRAINS | HAS_RESERVE | RETURNS_STATISTICS},
    {"instance_norm", instance_norm},
    {"group_norm native_group_norm", group_norm},
    {"layer_norm native_layer_norm", trailing_norm, HX_OP_LAYER_NORM},
    {"rms_norm _fused_rms_norm", trailing_norm, HX_OP_RMS_NORM},
    {"_weight_norm _weight_norm_interface", weight_norm},
    {0},
};
