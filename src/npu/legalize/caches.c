/* HTP updates no tensor in place, so scattering new rows into a KV cache copies the whole cache. To avoid that, a
 * matrix product that reads the updated cache is rewritten to read the old cache and the new rows separately. Each new
 * row then costs a pass over the attention scores, so this is done only for a few rows. It serves the
 * attention that cache_attention.c does not recognize, such as one that caps its scores. */
#include "npu/legalize/caches.h"

#include "ir/cache.h"

#define MOST_ROWS 8

bool hx_find_cache(hx_builder *b, hx_value *operand, hx_split_cache *cache) {
    const hx_node *permute = hx_made_by(operand, HX_OP_PERMUTE);
    const hx_node *scatter = hx_made_by(permute ? permute->in[0] : operand, HX_OP_SCATTER);
    if (!hx_scatters_into_state(scatter) || scatter->attr.index.combine != HX_COMBINE_SET) return false;
    *cache = (hx_split_cache){scatter->in[0], scatter->in[2], scatter->in[1], scatter->attr.index.axis};
    if (scatter->attr.index.wraps) {
        hx_value *from_end = hx_add_number(b, cache->indices, (double)hx_dim(cache->old, cache->axis));
        cache->indices = hx_where(b, hx_binary_number(b, HX_OP_LT, cache->indices, 0), from_end, cache->indices);
    }
    if (!permute) return true;
    cache->old = hx_permute(b, cache->old, permute->attr.permute.axes);
    cache->rows = hx_permute(b, cache->rows, permute->attr.permute.axes);
    for (cache->axis = 0; permute->attr.permute.axes[cache->axis] != scatter->attr.index.axis;) cache->axis++;
    return true;
}

static bool counts_from_zero(const hx_value *value) {
    bool counts = hx_is_constant(value) && !hx_is_float_or_quantized(value) && hx_count(value) == hx_dim(value, -1);
    for (int64_t i = 0; counts && i < hx_count(value); i++)
        counts = hx_load_int(value->type.dtype, value->data, (size_t)i) == i;
    return counts;
}

const hx_node *hx_causal_test(const hx_value *flags) {
    const hx_node *node = flags->producer;
    if (!node || hx_is_float_or_quantized(flags)) return NULL;
    switch (node->op) {
    case HX_OP_LE: {
        bool is_by_row = hx_dim(node->in[1], -1) == 1 && hx_dim(node->in[0], -1) > 1;
        return is_by_row && counts_from_zero(node->in[0]) ? node : NULL;
    }
    case HX_OP_CAST:
    case HX_OP_RESHAPE:
    case HX_OP_EXPAND: return hx_dim(node->in[0], -1) == hx_dim(flags, -1) ? hx_causal_test(node->in[0]) : NULL;
    default: return NULL;
    }
}

static hx_value *item(hx_builder *b, hx_value *x, int axis, int64_t index) { return hx_slice(b, x, axis, index, 1, 1); }

/* A bool vector over the cache's positions, which is true only where the new row `row` goes. */
static hx_value *place_of(hx_builder *b, const hx_split_cache *cache, int64_t row) {
    hx_value *positions = hx_iota(b, cache->indices->type.dtype, hx_dim(cache->old, cache->axis));
    return hx_binary(b, HX_OP_EQ, positions, item(b, cache->indices, 0, row));
}

/* Multiplies by a cache of keys. Each position gives a column of scores, and the new rows' columns replace the old. */
static hx_value *score(hx_builder *b, hx_value *left, const hx_split_cache *cache, bool transposed) {
    hx_value *result = hx_matmul(b, left, cache->old, false, transposed);
    hx_value *fresh = hx_matmul(b, left, cache->rows, false, transposed);
    for (int64_t row = 0; row < hx_count(cache->indices); row++)
        result = hx_where(b, place_of(b, cache, row), item(b, fresh, -1, row), result);
    return result;
}

/* Multiplies by a cache of values, summing over positions. Each new row takes its position's weight, which is then
 * zeroed. If two rows have the same position the later one counts, so the rows are taken in reverse. */
static hx_value *mix(hx_builder *b, hx_value *weights, const hx_split_cache *cache, bool transposed) {
    hx_value *rows = transposed ? hx_transpose(b, cache->rows, -1, -2) : cache->rows, *sum = NULL;
    for (int64_t row = hx_count(cache->indices); row-- > 0;) {
        hx_value *weight = hx_gather(b, weights, item(b, cache->indices, 0, row), -1);
        hx_value *term = hx_mul(b, weight, item(b, rows, -2, row));
        sum = sum ? hx_add(b, sum, term) : term;
        weights = hx_where(b, place_of(b, cache, row), hx_f32(b, 0), weights);
    }
    return hx_add(b, hx_matmul(b, weights, cache->old, false, transposed), sum);
}

static bool split_product(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    hx_split_cache cache;
    if (node->op != HX_OP_MATMUL || node->attr.matmul.transpose_a || hx_node_is_quantized(node)) return false;
    if (in[1]->type.dtype != HX_F32 || !hx_find_cache(b, in[1], &cache) || cache.axis < hx_rank(in[1]) - 2)
        return false;
    bool transposed = node->attr.matmul.transpose_b, is_last = cache.axis == hx_rank(in[1]) - 1;
    int64_t rows = hx_count(cache.indices);
    const hx_value *scores = is_last != transposed ? node->out[0] : in[0];
    if (rows == 0 || rows > MOST_ROWS || rows * hx_count(scores) > hx_count(in[1])) return false;
    out[0] = (is_last != transposed ? score : mix)(b, in[0], &cache, transposed);
    return true;
}

hx_status hx_read_around_scatters(hx_graph **graph, hx_error *error) {
    if (!hx_first_cache_write(*graph)) return HX_OK;
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = split_product}, error);
}
