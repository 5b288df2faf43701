/* Computes attention for one block of queries at a time, where the scores of all the queries would not stay in VTCM.
 * The queries must be laid out as an image, and a block is a band of whole tiles. */
#include "npu/lower/lower.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

#define MOST_SCORES ((int64_t)1 << 20) /* in one piece */
#define FEWEST_KEYS 1024               /* with fewer, HTP cuts the scores up as well by itself */

static bool is_product(const hx_value *value) {
    return hx_made_by(value, HX_OP_MATMUL) && hx_row_operand_count(value->producer) == 1;
}

/* Whether the value is a product of queries and keys, with any masks added, that nothing else reads. */
static bool are_scores(const hx_optimize_options *options, const hx_value *value) {
    const hx_node *node = value->producer;
    if (!node || value->use_count != 1 || !hx_may_rewrite(options, node)) return false;
    if (node->op != HX_OP_SOFTMAX && node->op != HX_OP_ADD) return is_product(value);
    return hx_row_operand_count(node) && hx_shape_equal(&node->in[0]->type.shape, &value->type.shape) &&
           are_scores(options, node->in[0]);
}

static hx_value *band_of(hx_builder *b, hx_value *x, int64_t top, int64_t height) {
    return hx_dim(x, -3) == 1 ? x : hx_slice(b, x, -3, top, height, 1);
}

/* Builds a band of the node's result. If `reads_scores`, its first operand is built for the band too. */
static hx_value *build_band(hx_builder *b, const hx_node *node, bool reads_scores, int64_t top, int64_t height) {
    hx_value *in[2] = {0};
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *old = node->in[i];
        in[i] = i == 0 && reads_scores ? build_band(b, old->producer, !is_product(old), top, height)
                                       : band_of(b, hx_mapped(b, old), top, height);
    }
    hx_build_for(b, node);
    return hx_emit_on_rows(b, node, in);
}

static bool cut_into_blocks(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    if (node->op != HX_OP_MATMUL || !is_product(node->out[0]) || !hx_may_rewrite(options, node)) return false;
    if (!hx_made_by(node->in[0], HX_OP_SOFTMAX) || !are_scores(options, node->in[0])) return false;
    int64_t height = hx_dim(in[0], -3), blocks = hx_ceil_div(height, HX_TILE_SIDE);
    if (blocks == 1 || hx_count(in[0]) <= MOST_SCORES) return false;
    bool by_rule = options->precision != HX_PRECISION_W8A8 && hx_dim(in[0], -1) >= FEWEST_KEYS;
    if (!hx_choose(options->choices, HX_CHOICE_QUERY_BLOCKS, by_rule)) return false;
    hx_value **parts = (hx_value **)hx_builder_scratch(b, (size_t)blocks, sizeof *parts);
    for (int64_t i = 0; parts && i < blocks; i++)
        parts[i] = build_band(b, node, true, i * HX_TILE_SIDE, HX_MIN(HX_TILE_SIDE, height - i * HX_TILE_SIDE));
    out[0] = hx_concat(b, parts, (int)blocks, -3);
    return true;
}

hx_status hx_block_queries(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, cut_into_blocks, options, error);
}
