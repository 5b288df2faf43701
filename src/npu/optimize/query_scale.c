/* Folds attention's scale into the constants that make its queries: the weight of their projection, or the tables of a
 * rotary embedding. Otherwise the scale costs a pass over the queries. */
#include "npu/lower/lower.h"
#include "npu/optimize/rewrites.h"

#define DEEPEST 8 /* how many nodes to look back through */

/* Records that `scaled` is the old value times `factor`, so that the debugger can still show that tensor. */
static hx_value *with_origins(hx_builder *b, hx_value *scaled, const hx_value *old, float factor) {
    float *inverses = old->origins ? HX_NEW(&b->ir->arena, float, (size_t)hx_dim(old, -1)) : NULL;
    for (int64_t i = 0; inverses && i < hx_dim(old, -1); i++) inverses[i] = 1 / factor;
    hx_origin_step step = {HX_STEP_SCALE, old->type.shape, {hx_rank(old) - 1}, inverses};
    if (inverses) hx_inherit_origins(b, scaled, old->origins, &step);
    return scaled;
}

/* Builds the old value times `factor`, with no more nodes than before. NULL if that cannot be done. */
static hx_value *scaled(hx_builder *b, const hx_optimize_options *options, const hx_value *old, float factor,
                        int depth) {
    if (hx_is_constant(old)) return hx_mul_number(b, hx_mapped(b, old), factor);
    const hx_node *node = old->producer;
    if (!node || !depth || old->use_count != 1 || hx_rank(old) == 0 || !hx_may_rewrite(options, node)) return NULL;
    int first = 0, end = node->input_count; /* the operands to scale */
    double number = 1;
    switch (node->op) {
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_ADD:
    case HX_OP_SUB: break;
    case HX_OP_LINEAR:
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM: first = 1; break;
    case HX_OP_MUL:
        if (hx_as_scalar(node->in[1], &number) && number > 0 && hx_rank(node->in[0]) == hx_rank(old)) {
            hx_value *absorbed = scaled(b, options, node->in[0], factor * (float)number, depth - 1);
            if (absorbed) return absorbed;
        }
        first = hx_is_constant(node->in[1]);
        end = first + 1;
        break;
    default: return NULL;
    }
    hx_value *in[3] = {0};
    for (int i = 0; i < node->input_count; i++) {
        in[i] = i >= first && i < end ? scaled(b, options, node->in[i], factor, depth - 1) : hx_mapped(b, node->in[i]);
        if (!in[i]) return NULL;
    }
    hx_build_for(b, node);
    return with_origins(b, hx_emit(b, node->op, in, node->input_count, &node->attr), old, factor);
}

static bool has_scalar_factor(const hx_value *value) {
    value = hx_before_layout(value);
    return hx_made_by(value, HX_OP_MUL) && hx_count(value->producer->in[1]) == 1;
}

static bool fold_scale(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    if (node->op != HX_OP_ATTENTION || !hx_may_rewrite(options, node)) return false;
    hx_attr attr = node->attr;
    if (!(attr.attention.scale > 0) || (attr.attention.scale == 1 && !has_scalar_factor(node->in[0]))) return false;
    hx_value *query = scaled(b, options, node->in[0], attr.attention.scale, DEEPEST);
    if (!query || !hx_choose(options->choices, HX_CHOICE_FOLD_QUERY_SCALE, true)) return false;
    attr.attention.scale = 1;
    hx_build_for(b, node);
    out[0] =
        hx_emit(b, node->op, (hx_value *[]){query, in[1], in[2], in[node->input_count - 1]}, node->input_count, &attr);
    return true;
}

hx_status hx_fold_query_scales(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, fold_scale, options, error);
}
