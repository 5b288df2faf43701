#include "quantize/qat/kernels.h"

#include <math.h>

#include "quantize/weights.h"

/* A tensor is cut into the same slices at any thread count, so its sums are the same too. */
#define MOST_SLICES 32
#define FEWEST_SLICE_ELEMENTS 16384

void hx_emit_kernel(hx_builder *b, const char *name, hx_op_kernel_fn *run, void *user, hx_value *const *in,
                    int input_count, hx_value **out, int output_count) {
    hx_arena *arena = &b->ir->arena;
    hx_opaque *opaque = HX_NEW(arena, hx_opaque, 1);
    hx_custom_op *custom = HX_NEW(arena, hx_custom_op, 1);
    hx_type *types = HX_NEW(arena, hx_type, (size_t)input_count + output_count);
    for (int i = 0; i < output_count; i++) out[i] = &b->poison;
    if (opaque && custom && types) {
        for (int i = 0; i < input_count + output_count; i++) types[i] = in[i % input_count]->type;
        *custom = (hx_custom_op){.call.op = name, .writes = "", .run = run, .user = user};
        *opaque = (hx_opaque){HX_OPAQUE_CUSTOM, name, .types = types, input_count, output_count, custom};
    }
    if (opaque && custom && types && hx_custom_op_describe(arena, opaque, custom))
        hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, in, input_count, .opaque = opaque}, out);
    else
        hx_builder_fail_memory(b);
}

typedef struct rounder {
    const hx_quant *quant;
    hx_cpu_pool *const *pool;
} rounder;

typedef struct job {
    const float *x, *g;
    float *out;
    int64_t count, slices;
    float scale, lowest, highest; /* the levels are less the zero point */
    float (*sums)[2];             /* by slice */
} job;

static job job_for(const rounder *r, const hx_op_call *call) {
    const float *range = call->inputs[1];
    int64_t lowest, highest, count = (int64_t)(call->input_info[0]->bytes / sizeof(float));
    hx_quant_limits(r->quant, &lowest, &highest);
    return (job){.x = call->inputs[0],
                 .out = call->outputs[0],
                 .count = count,
                 .slices = HX_MIN(count / FEWEST_SLICE_ELEMENTS + 1, MOST_SLICES),
                 .scale = r->quant->scales[0] * range[0],
                 .lowest = (float)lowest - range[1],
                 .highest = (float)highest - range[1]};
}

static void round_slices(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const job j = *(const job *)context;
    const float inverse = 1 / j.scale;
#pragma omp simd
    for (int64_t i = first * j.count / j.slices; i < end * j.count / j.slices; i++)
        j.out[i] = hx_nearest_level(j.x[i] * inverse, j.lowest, j.highest) * j.scale;
}

static hx_status run_forward(void *user, const hx_op_call *call, hx_error *error) {
    (void)error;
    const rounder *r = user;
    job j = job_for(r, call);
    hx_cpu_pool_run(*r->pool, round_slices, &j, j.slices, 1);
    return HX_OK;
}

static void differentiate_slices(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const job j = *(const job *)context;
    const float inverse = 1 / j.scale;
    for (int64_t slice = first; slice < end; slice++) {
        float by_scale = 0, clipped = 0;
#pragma omp simd reduction(+ : by_scale, clipped)
        for (int64_t i = slice * j.count / j.slices; i < (slice + 1) * j.count / j.slices; i++) {
            float exact = j.x[i] * inverse, level = hx_nearest_level(exact, j.lowest, j.highest), g = j.g[i];
            float miss = level - exact;
            bool is_inside = fabsf(miss) <= 0.5f;
            float passed = is_inside ? g : 0;
            j.out[i] = passed;
            by_scale += g * (is_inside ? miss : level);
            clipped += g - passed;
        }
        j.sums[slice][0] = by_scale * j.scale;
        j.sums[slice][1] = -clipped * j.scale;
    }
}

static hx_status run_backward(void *user, const hx_op_call *call, hx_error *error) {
    (void)error;
    const rounder *r = user;
    float sums[MOST_SLICES][2], *range = call->outputs[1];
    job j = job_for(r, call);
    j.g = call->inputs[2];
    j.sums = sums;
    hx_cpu_pool_run(*r->pool, differentiate_slices, &j, j.slices, 1);
    range[0] = range[1] = 0;
    for (int64_t slice = 0; slice < j.slices; slice++)
        for (int i = 0; i < 2; i++) range[i] += sums[slice][i];
    return HX_OK;
}

hx_value *hx_fake_quantize(hx_builder *b, hx_value *x, const hx_quant *quant, hx_value *range,
                           hx_cpu_pool *const *pool) {
    rounder *r = hx_arena_copy(&b->ir->arena, &(rounder){quant, pool}, 1, sizeof *r);
    if (!r) return hx_builder_fail_memory(b);
    hx_value *rounded;
    hx_emit_kernel(b, "fake_quantize", run_forward, r, (hx_value *[]){x, range}, 2, &rounded, 1);
    return rounded;
}

bool hx_fake_quantize_gradient(hx_builder *b, const hx_node *node, hx_value *g, hx_value **gradients) {
    const hx_custom_op *custom = hx_custom_op_of(node);
    if (!custom || custom->run != run_forward) return false;
    hx_value *in[] = {node->in[0], node->in[1], hx_expand(b, g, node->in[0]->type.shape)};
    hx_emit_kernel(b, "fake_quantize_gradient", run_backward, custom->user, in, 3, gradients, 2);
    return true;
}
