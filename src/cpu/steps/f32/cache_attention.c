/* Many queries over a KV cache, as in a prefill. A unit is one panel's width of one head's queries.
 *
 * Everything is transposed, so that each query is a lane. The cache is then the left matrix of both products, and is
 * read in place. Keys are taken a block at a time, with a running softmax, so the work stays in the first-level cache
 * at any length. */
#include "cpu/steps/f32/cache_attention.h"

#include <math.h>
#include <string.h>

#define HIDING_MASK (-1e9F) /* a key masked by this or less gets a weight of exactly 0, if any key is unmasked */

typedef struct reach_step {
    const hx_float_kernels *kernels;
    hx_shape rows; /* the mask's shape, with a last axis of 1 */
    hx_cpu_view mask;
    hx_cpu_slot out;
    int64_t keys;
} reach_step;

typedef struct cache_step {
    const hx_float_kernels *kernels;
    hx_attention_operands in;
    int64_t key_size, value_size, width;
    int32_t value_offsets[HX_BLOCK_KEYS];
} cache_step;

/* A query whose keys are all masked needs every key, because its result is then their average, or zero. */
static void run_reaches(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const reach_step *step = state;
    hx_mask_reach *reaches = hx_cpu_address(worker, step->out);
    for (int64_t row = first; row < end; row++) {
        const float *mask =
            hx_cpu_view_floats(worker, &step->mask) + hx_strides_offset(&step->rows, 4, step->mask.strides, row);
        int64_t shown = step->kernels->trim_below(mask, step->keys, HIDING_MASK), clear = 0;
        while (clear < shown && mask[clear] == 0) clear++;
        reaches[row] = (hx_mask_reach){(int32_t)clear, (int32_t)(shown ? shown : step->keys)};
    }
}

void hx_plan_reaches(hx_cpu_planner *planner, const hx_value *mask, hx_attention_operands *in) {
    reach_step step = {hx_cpu_floats(planner), HX_SHAPE(hx_dim(mask, -4), hx_dim(mask, -3), hx_dim(mask, -2), 1),
                       in->mask, .keys = hx_dim(mask, -1)};
    int64_t rows = hx_shape_count(&step.rows);
    hx_broadcast_strides(&step.rows, &step.rows, in->reach_strides);
    if (!hx_cpu_derived(planner, mask, "reaches", (size_t)rows * sizeof(hx_mask_reach), &step.out)) {
        hx_cpu_read_view(planner, &step.mask);
        HX_ADD_STEP(planner, "mask_reach", run_reaches, &step, .units = rows, .cycles = (double)hx_count(mask) / 2);
    }
    in->reaches = hx_cpu_touch_slot(planner, step.out);
}

/* Takes the next `rows` rows of scratch memory, and zeroes them. */
static hx_block take_zeros(float **scratch, int64_t rows, int64_t lanes) {
    hx_block block = {memset(*scratch, 0, (size_t)(rows * lanes) * sizeof(float)), lanes, rows, lanes};
    *scratch += rows * lanes;
    return block;
}

static hx_source_block as_source(hx_block block) { return (hx_source_block){block.data, block.stride}; }

static void attend(const cache_step *step, const hx_cpu_worker *worker, int64_t batch, int64_t head, int64_t first) {
    const hx_float_kernels *kernels = step->kernels;
    const hx_attention_operands *in = &step->in;
    const int64_t count = HX_MIN(step->width, in->queries - first), key_head = head / in->heads_per_key;
    const int64_t lanes = (int64_t)hx_round_up((size_t)count, (size_t)kernels->lanes);
    hx_mask_reach reach = {INT32_MAX, 0};
    for (int64_t i = 0; i < count; i++) {
        hx_mask_reach own = hx_reach_of(in, worker, batch, head, first + i);
        reach = (hx_mask_reach){HX_MIN(reach.clear, own.clear), HX_MAX(reach.end, own.end)};
    }

    float *scratch = worker->scratch;
    const hx_block queries = take_zeros(&scratch, step->key_size, lanes),
                   mask = take_zeros(&scratch, HX_BLOCK_KEYS, lanes);
    hx_running_softmax softmax = {.mixed = take_zeros(&scratch, step->value_size, lanes)};
    softmax.sums = take_zeros(&scratch, 1, lanes).data;
    softmax.peaks = take_zeros(&scratch, 1, lanes).data;
    for (int64_t i = 0; i < lanes; i++) softmax.peaks[i] = -INFINITY;
    const hx_source_block packed = as_source(queries), mixed = as_source(softmax.mixed);
    kernels->transpose(&(hx_block){queries.data, lanes, step->key_size, count},
                       &(hx_source_block){hx_head_row(worker, &in->query, batch, head, first), in->query.strides[2]});
    kernels->map_binary(HX_OP_MUL, &queries, &packed, &(hx_source_block){&in->scale, 0, true});

    for (int64_t key = 0; key < reach.end; key += HX_BLOCK_KEYS) {
        const int64_t keys = HX_MIN(HX_BLOCK_KEYS, reach.end - key);
        const bool is_masked = key + keys > reach.clear;
        if (is_masked)
            kernels->transpose(
                &(hx_block){mask.data, lanes, keys, count},
                &(hx_source_block){hx_head_row(worker, &in->mask, batch, head, first) + key, in->mask.strides[2]});
        softmax.scores = (hx_block){scratch, lanes, keys, lanes};
        const float *values = hx_head_row(worker, &in->value, batch, key_head, key);
        kernels->multiply(&(hx_product){
            .out = softmax.scores,
            .depth = step->key_size,
            .left = {hx_head_row(worker, &in->key, batch, key_head, key), in->key.strides[2]},
            .addend = {is_masked ? mask.data : NULL, lanes},
            .adds_last = is_masked,
            .panel = queries.data,
            .upcoming = values,
            .upcoming_bytes = (size_t)(keys * in->value.strides[2]) * sizeof(float),
        });
        kernels->softmax_down(&softmax);
        kernels->multiply(&(hx_product){
            .out = softmax.mixed,
            .depth = keys,
            .left = {values, 1},
            .left_offsets = step->value_offsets,
            .addend = mixed,
            .adds_last = true,
            .panel = softmax.scores.data,
        });
    }

    for (int64_t i = 0; i < lanes; i++) softmax.sums[i] = softmax.sums[i] == 0 ? 0 : 1 / softmax.sums[i];
    kernels->map_binary(HX_OP_MUL, &softmax.mixed, &mixed, &(hx_source_block){softmax.sums});
    kernels->transpose(
        &(hx_block){hx_head_row(worker, &in->out, batch, head, first), in->out.strides[2], count, step->value_size},
        &mixed);
}

static void run_cache_attention(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const cache_step *step = state;
    int64_t blocks = hx_ceil_div(step->in.queries, step->width), heads = step->in.heads;
    for (int64_t unit = first; unit < end; unit++)
        attend(step, worker, unit / blocks / heads, unit / blocks % heads, unit % blocks * step->width);
}

void hx_add_cache_attention(hx_cpu_planner *planner, const hx_node *node, const hx_attention_operands *in) {
    const hx_float_kernels *kernels = hx_cpu_floats(planner);
    cache_step step = {kernels, *in, hx_dim(node->in[1], 3), hx_dim(node->in[2], 3),
                       kernels->lanes * kernels->panel_vectors};
    for (int i = 0; i < HX_BLOCK_KEYS; i++) step.value_offsets[i] = (int32_t)(i * in->value.strides[2]);
    int64_t scratch_rows = step.key_size + step.value_size + 2 * HX_BLOCK_KEYS + 2;
    HX_ADD_STEP(planner, "cache_attention", run_cache_attention, &step,
                .units = hx_dim(node->in[0], 0) * in->heads * hx_ceil_div(in->queries, step.width),
                .cycles = hx_node_macs(node) / kernels->lanes,
                .scratch_bytes = (size_t)(scratch_rows * step.width) * sizeof(float));
}
