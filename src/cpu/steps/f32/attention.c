/* Attention, computed a block of queries at a time, so that the scores stay in cache. Queries, keys and values are read
 * through any permutes before them, and the result is written through the permute that follows.
 *
 * Usually a unit is one block of one head's queries, and each head's keys and values are packed first. With very few
 * queries, as in decoding, packing costs too much. A unit is then one query for all the heads that share a key head.
 * More queries over a KV cache, as in a prefill, go to cache_attention.c. */
#include "cpu/steps/f32/cache_attention.h"
#include "cpu/steps/f32/panels.h"
#include "ir/cache.h"

#define BLOCK_QUERIES 24
#define MOST_PREFETCHED_KEYS 256 /* with more keys, the next head would not fit in cache beside this head */
#define MOST_THIN_QUERIES 4
#define PACKING_IN_QUERIES 12 /* packing a head's keys and values costs as much as computing this many queries */

typedef struct attention_step {
    hx_attention_operands in;
    hx_cpu_panels keys, values;
    int64_t block_queries;
    bool is_causal;
    int64_t values_offset, scores_offset, scores_stride; /* in scratch, after the keys */
} attention_step;

static void attend_unpacked(const attention_step *step, const hx_cpu_worker *worker, int64_t batch, int64_t key_head,
                            int64_t query) {
    const hx_float_kernels *kernels = step->keys.kernels;
    int64_t head = key_head * step->in.heads_per_key, seen = step->in.reaches ? 0 : step->keys.columns;
    for (int64_t i = 0; step->in.reaches && i < step->in.heads_per_key; i++)
        seen = HX_MAX(seen, hx_reach_of(&step->in, worker, batch, head + i, query).end);
    if (step->is_causal) seen = HX_MIN(seen, query + 1);
    float *factors = worker->scratch;
    hx_block scores = {factors + step->scores_offset, step->scores_stride, step->in.heads_per_key, seen};
    hx_block out = {hx_head_row(worker, &step->in.out, batch, head, query), step->in.out.strides[1],
                    step->in.heads_per_key, step->values.columns};
    hx_source_block queries = {hx_head_row(worker, &step->in.query, batch, head, query), step->in.query.strides[1]};
    hx_source_block keys = {hx_head_row(worker, &step->in.key, batch, key_head, 0), step->in.key.strides[2]};
    hx_source_block values = {hx_head_row(worker, &step->in.value, batch, key_head, 0), step->in.value.strides[2]};
    hx_source_block weights = {scores.data, scores.stride};

    kernels->multiply_by_rows(&(hx_thin_product){scores, step->keys.depth, queries, keys});
    kernels->softmax(&(hx_softmax_rows){
        .out = scores,
        .in = weights,
        .mask = {step->in.mask.base ? hx_head_row(worker, &step->in.mask, batch, head, query) : NULL,
                 step->in.mask.strides[1]},
        .scale = step->in.scale,
        .factors = factors,
    });
    kernels->multiply_by_columns(&(hx_thin_product){out, seen, weights, values});
    kernels->map_binary(HX_OP_MUL, &out, &(hx_source_block){out.data, out.stride},
                        &(hx_source_block){factors, 1, true});
}

static void run_unpacked(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const attention_step *step = state;
    int64_t key_heads = step->in.heads / step->in.heads_per_key;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t matrix = unit / step->in.queries;
        attend_unpacked(step, worker, matrix / key_heads, matrix % key_heads, unit % step->in.queries);
    }
}

/* out = left * packed, over `depth` rows of `packed` from `first_step` on. If first_step > 0, it adds to `out`. */
static void multiply_packed(const hx_cpu_panels *panels, const float *packed, int64_t first_step, int64_t depth,
                            hx_source_block left, hx_block out) {
    for (int64_t column = 0; column < out.columns; column += panels->width) {
        panels->kernels->multiply(&(hx_product){
            .out = {out.data + column, out.stride, out.rows, hx_cpu_panel_columns(panels, column)},
            .depth = depth,
            .left = left,
            .addend = {first_step > 0 ? out.data + column : NULL, out.stride},
            .adds_last = first_step > HX_MOST_FLOAT_TERMS,
            .panel = packed + column * panels->depth + first_step * hx_cpu_panel_pitch(panels, column),
        });
    }
}

static void attend(const attention_step *step, const hx_cpu_worker *worker, int64_t batch, int64_t head,
                   int64_t first) {
    const float *keys = worker->scratch, *values = keys + step->values_offset;
    int64_t rows = HX_MIN(step->block_queries, step->in.queries - first), key_count = step->keys.columns;
    /* Under a causal mask, the block's last query sees `seen` keys, and its first query sees `shared` keys. */
    int64_t seen = step->is_causal ? HX_MIN(first + rows, key_count) : key_count;
    int64_t shared = step->is_causal ? HX_MIN(first + 1, key_count) : key_count;
    hx_block scores = {(float *)worker->scratch + step->scores_offset, step->scores_stride, rows, seen};
    hx_block out = {hx_head_row(worker, &step->in.out, batch, head, first), step->in.out.strides[2], rows,
                    step->values.columns};
    hx_source_block queries = {hx_head_row(worker, &step->in.query, batch, head, first), step->in.query.strides[2]};
    /* The rows of scores have room for whole vectors, which are faster to store. */
    hx_cpu_panels whole_keys = step->keys;
    whole_keys.columns = (int64_t)hx_round_up(key_count, step->keys.kernels->lanes);
    multiply_packed(&whole_keys, keys, 0, step->keys.depth, queries, scores);

    float factors[BLOCK_QUERIES];
    int64_t rows_alike = seen == shared ? rows : 1;
    for (int64_t row = 0; row < rows; row += rows_alike) {
        float *weights = scores.data + row * scores.stride;
        step->keys.kernels->softmax(&(hx_softmax_rows){
            .out = {weights, scores.stride, rows_alike, HX_MIN(shared + row, seen)},
            .in = {weights, scores.stride},
            .mask = {step->in.mask.base ? hx_head_row(worker, &step->in.mask, batch, head, first + row) : NULL,
                     step->in.mask.strides[2]},
            .scale = step->in.scale,
            .factors = factors + row,
        });
    }
    multiply_packed(&step->values, values, 0, shared, (hx_source_block){scores.data, scores.stride}, out);
    for (int64_t row = 1; row < rows && seen > shared; row++) {
        multiply_packed(&step->values, values, shared, HX_MIN(row, seen - shared),
                        (hx_source_block){scores.data + row * scores.stride + shared},
                        (hx_block){out.data + row * out.stride, 0, 1, out.columns});
    }
    step->keys.kernels->map_binary(HX_OP_MUL, &out, &(hx_source_block){out.data, out.stride},
                                   &(hx_source_block){factors, 1, true});
}

/* A head's rows are short and far apart, so the hardware prefetcher misses them. */
static void prefetch_rows(const hx_cpu_worker *worker, const hx_cpu_view *view, int64_t batch, int64_t head,
                          int64_t first, int64_t end, int64_t columns) {
    for (int64_t row = first; row < end; row++) {
        const float *start = hx_head_row(worker, view, batch, head, row);
        for (int64_t column = 0; column < columns; column += hx_aligned_floats(1))
            __builtin_prefetch(start + column, 0, 2);
    }
}

/* Prefetches a share of the next head's operands. Over all the blocks of this head, that covers the next head. */
static void prefetch_next_head(const attention_step *step, const hx_cpu_worker *worker, int64_t unit, int64_t blocks) {
    int64_t batch = (unit / blocks + 1) / step->in.heads, head = (unit / blocks + 1) % step->in.heads,
            block = unit % blocks;
    int64_t first = block * step->block_queries, end = HX_MIN(first + step->block_queries, step->in.queries);
    int64_t key_count = step->keys.columns, first_key = key_count * block / blocks,
            end_key = key_count * (block + 1) / blocks;
    prefetch_rows(worker, &step->in.query, batch, head, first, end, step->keys.depth);
    prefetch_rows(worker, &step->in.key, batch, head / step->in.heads_per_key, first_key, end_key, step->keys.depth);
    prefetch_rows(worker, &step->in.value, batch, head / step->in.heads_per_key, first_key, end_key,
                  step->values.columns);
    prefetch_rows(worker, &step->in.out, batch, head, first, end, step->values.columns);
    if (step->in.mask.base && step->in.mask.strides[1])
        prefetch_rows(worker, &step->in.mask, batch, head, first, end, key_count);
}

static void run_attention(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const attention_step *step = state;
    float *scratch = worker->scratch;
    int64_t blocks = hx_ceil_div(step->in.queries, step->block_queries);
    for (int64_t unit = first; unit < end; unit++) {
        int64_t batch = unit / blocks / step->in.heads, head = unit / blocks % step->in.heads;
        if (unit == first || unit % (blocks * step->in.heads_per_key) == 0) {
            int64_t key_head = head / step->in.heads_per_key;
            hx_cpu_pack_matrix(&step->keys, hx_head_row(worker, &step->in.key, batch, key_head, 0), scratch);
            hx_cpu_pack_matrix(&step->values, hx_head_row(worker, &step->in.value, batch, key_head, 0),
                               scratch + step->values_offset);
        }
        if (unit + blocks < end && step->keys.columns <= MOST_PREFETCHED_KEYS)
            prefetch_next_head(step, worker, unit, blocks);
        attend(step, worker, batch, head, unit % blocks * step->block_queries);
    }
}

static hx_cpu_view write_result(hx_cpu_planner *planner, const hx_value *result) {
    const hx_node *user = hx_cpu_only_user(planner, result);
    const bool permutes =
        user && user->op == HX_OP_PERMUTE && user->attr.permute.axes[3] == 3 && hx_cpu_is_float_node(user);
    if (permutes) hx_cpu_absorb(planner, user);
    hx_cpu_view view = permutes ? hx_cpu_view_into(user) : hx_cpu_dense_view(result);
    view.slot = hx_cpu_write(planner, view.base);
    return view;
}

static void add_unpacked_step(hx_cpu_planner *planner, const hx_node *node, attention_step *step) {
    step->scores_offset = hx_aligned_floats(step->in.heads_per_key); /* scratch holds the softmax factors first */
    HX_ADD_STEP(planner, "thin_attention", run_unpacked, step,
                .units = hx_dim(node->in[1], 0) * hx_dim(node->in[1], 1) * step->in.queries,
                .cycles = 2 * hx_node_macs(node) / step->keys.kernels->lanes,
                .scratch_bytes = (step->scores_offset + step->in.heads_per_key * step->scores_stride) * sizeof(float));
}

static void add_packing_step(hx_cpu_planner *planner, const hx_node *node, attention_step *step) {
    step->values_offset = hx_aligned_floats(hx_cpu_packed_floats(&step->keys));
    step->scores_offset = step->values_offset + hx_aligned_floats(hx_cpu_packed_floats(&step->values));
    int64_t blocks = hx_ceil_div(step->in.queries, step->block_queries);
    HX_ADD_STEP(planner, "attention", run_attention, step, .units = hx_dim(node->in[0], 0) * step->in.heads * blocks,
                .grain = 2 * blocks,
                .cycles = hx_node_macs(node) / (double)step->in.queries *
                          (double)(step->in.queries + PACKING_IN_QUERIES) / step->keys.kernels->lanes,
                .scratch_bytes = (step->scores_offset + step->block_queries * step->scores_stride) * sizeof(float));
}

static bool takes_attention(const hx_node *node) {
    if (node->op != HX_OP_ATTENTION || !hx_cpu_is_float_node(node)) return false;
    return node->input_count < 4 || (hx_rank(node->in[3]) > 0 && hx_dim(node->in[3], -1) == hx_dim(node->in[1], 2));
}

static void plan_attention(hx_cpu_planner *planner, const hx_node *node) {
    const hx_float_kernels *kernels = hx_cpu_floats(planner);
    const hx_value *query = node->in[0], *key = node->in[1], *value = node->in[2];
    int64_t key_count = hx_dim(key, 2), value_size = hx_dim(value, 3);
    attention_step step = {
        .in = {.query = hx_cpu_view_of_rows(planner, query),
               .key = hx_cpu_view_of_rows(planner, key),
               .value = hx_cpu_view_of_rows(planner, value),
               .heads = hx_dim(query, 1),
               .heads_per_key = hx_dim(query, 1) / hx_dim(key, 1),
               .queries = hx_dim(query, 2),
               .scale = node->attr.attention.scale},
        .block_queries = hx_even_block(hx_dim(query, 2), BLOCK_QUERIES),
        .is_causal = node->attr.attention.causal,
        .scores_stride = hx_aligned_floats(key_count),
    };
    hx_attention_operands *in = &step.in;
    bool reads_cache = hx_shows_cache(key);
    if (node->input_count > 3) {
        const hx_value *mask = node->in[3];
        in->mask = hx_cpu_view_of_rows(planner, mask);
        hx_strides_broadcast(in->mask.strides, &mask->type.shape, 4);
        if (reads_cache && !step.is_causal) hx_plan_reaches(planner, mask, in);
    }
    step.keys = (hx_cpu_panels){kernels, hx_dim(key, 3),    key_count, hx_cpu_panel_width(kernels, key_count),
                                1,       in->key.strides[2]};
    step.values = (hx_cpu_panels){
        kernels, key_count, value_size, hx_cpu_panel_width(kernels, value_size), in->value.strides[2], 1};
    in->out = write_result(planner, node->out[0]);
    hx_cpu_view *operands[] = {&in->query, &in->key, &in->value, &in->mask};
    for (size_t i = 0; i < HX_COUNT(operands); i++) hx_cpu_read_view(planner, operands[i]);

    if (in->queries == 1 || (in->queries <= MOST_THIN_QUERIES && reads_cache))
        add_unpacked_step(planner, node, &step);
    else if (in->reaches && in->value.strides[2] <= INT32_MAX / HX_BLOCK_KEYS)
        hx_add_cache_attention(planner, node, in);
    else
        add_packing_step(planner, node, &step);
}

const hx_cpu_family hx_float_attention = {takes_attention, plan_attention};
