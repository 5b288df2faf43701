#include "quantize/adopt_weights.h"

#include "ir/rewrite.h"
#include "ir/rounding.h"
#include "quantize/adopt_grid.h"
#include "quantize/tables.h"

/* A few numbers may lie on a grid by chance, and would save nothing. */
#define SHORTEST_ROW 8

typedef struct stored_weight {
    hx_value *levels, *offsets; /* see hx_store_on_grid */
} stored_weight;

typedef struct weight_adopter {
    bool is_for_npu, has_cpu;
    hx_table stored; /* by the float weight and its forms, so that a table and a head that are tied stay so */
} weight_adopter;

static stored_weight stored_form(hx_builder *b, weight_adopter *a, const hx_value *weight, unsigned forms,
                                 bool may_shift) {
    if (!hx_is_constant(weight) || hx_count(weight) < SHORTEST_ROW * hx_dim(weight, 0)) return (stored_weight){0};
    uint64_t key = (uint64_t)weight->id << 8 | forms << 1 | may_shift;
    a->stored.arena = &b->scratch;
    stored_weight *known = hx_table_get(&a->stored, key);
    if (known) return *known;
    known = hx_builder_scratch(b, 1, sizeof *known);
    if (!known) return (stored_weight){0};
    known->levels = hx_store_on_grid(b, weight, forms, may_shift ? &known->offsets : NULL);
    if (!hx_table_put(&a->stored, key, known)) hx_builder_fail_memory(b);
    return hx_builder_ok(b) ? *known : (stored_weight){0};
}

/* What zero points add to a linear layer: each block's offset times the sum of the inputs that the block meets. It
 * takes their mean, since the sum could overflow fp16. */
static hx_value *offset_term(hx_builder *b, hx_value *x, hx_value *offsets) {
    const int64_t blocks = hx_dim(offsets, 1), block = hx_dim(x, -1) / blocks;
    hx_value *factors = hx_mul_number(b, offsets, (double)block);
    if (blocks == 1) return hx_mul(b, hx_along(b, HX_OP_MEAN, x, -1), hx_squeeze(b, factors, 1));
    hx_shape shape = x->type.shape;
    shape.dims[shape.rank - 1] = blocks;
    hx_value *means = hx_along(b, HX_OP_MEAN, hx_reshape(b, x, HX_SHAPE(hx_count(x) / block, block)), -1);
    return hx_linear(b, hx_reshape(b, means, shape), factors, NULL);
}

static bool is_pointwise(const hx_node *conv) {
    const hx_window *window = &conv->attr.window;
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] != 1 || window->pad_before[axis] || window->pad_after[axis]) return false;
    return hx_rank(conv->in[0]) == 4 && hx_is_matrix_product(conv);
}

static hx_value *adopt_layer(hx_builder *b, weight_adopter *a, const hx_node *node, hx_value *const *in) {
    const bool is_linear = node->op == HX_OP_LINEAR;
    if (a->is_for_npu && !is_linear && (node->op != HX_OP_CONV || node->attr.window.groups > 1)) return NULL;
    /* For the NPU, a linear layer may have become a 1 by 1 convolution. HTP takes any blocks in those, between floats.
     */
    const bool is_product = is_linear || (a->is_for_npu && is_pointwise(node));
    unsigned forms = hx_grids_for(node, a->is_for_npu);
    if (is_product) forms = (forms & ~HX_SHARED_ZERO_POINT) | HX_ANY_BLOCKS;
    stored_weight weight = stored_form(b, a, in[1], forms, is_product && !a->is_for_npu);
    /* Offsets for blocks take HTP three times as long, so there 4-bit weights with zero points have just taken 8 bits.
     */
    if (!weight.levels && is_product && a->is_for_npu) weight = stored_form(b, a, in[1], 0, true);
    if (!weight.levels) return NULL;
    hx_attr attr = node->attr;
    if (is_linear && !a->is_for_npu && !attr.linear.rounds_input) attr.linear.rounds_input = HX_ROUNDS_TO_16_BITS;
    hx_value *term = weight.offsets ? offset_term(b, in[0], weight.offsets) : NULL;
    hx_value *operands[] = {in[0], weight.levels, in[node->input_count - 1]};
    hx_value *result = hx_emit(b, node->op, operands, node->input_count, &attr);
    return term ? hx_add(b, result, term) : result;
}

static hx_value *adopt_lookup(hx_builder *b, weight_adopter *a, const hx_node *node, hx_value *const *in) {
    if (node->attr.index.axis != 0 || hx_rank(in[0]) != 2 || hx_rank(node->out[0]) == HX_MAX_RANK) return NULL;
    if (a->is_for_npu && (!a->has_cpu || !hx_is_known_early(node->in[1]))) return NULL;
    stored_weight table = stored_form(b, a, in[0], HX_4_BIT_GRIDS | HX_ANY_BLOCKS, true);
    if (!table.levels) return NULL;
    if (a->is_for_npu) hx_constrain(b, node, HX_HOST_CHECK, NULL);
    hx_value *rows = hx_emit(b, HX_OP_GATHER, (hx_value *[]){table.levels, in[1]}, 2, &node->attr);
    if (!table.offsets) return rows;
    hx_value *offsets = hx_emit(b, HX_OP_GATHER, (hx_value *[]){table.offsets, in[1]}, 2, &node->attr);
    rows = hx_reshape(b, rows, HX_SHAPE(hx_count(offsets), hx_count(in[0]) / hx_count(table.offsets)));
    return hx_reshape(b, hx_add(b, rows, hx_reshape(b, offsets, HX_SHAPE(hx_count(offsets), 1))),
                      node->out[0]->type.shape);
}

static bool adopt_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    bool is_lookup = node->op == HX_OP_GATHER;
    if (!(is_lookup || hx_is_layer(node)) || hx_node_is_quantized(node) || !hx_count(node->out[0])) return false;
    out[0] = is_lookup ? adopt_lookup(b, user, node, in) : adopt_layer(b, user, node, in);
    return out[0] != NULL;
}

hx_status hx_adopt_weights(hx_graph **graph, bool is_for_npu, bool has_cpu, hx_error *error) {
    weight_adopter a = {is_for_npu, has_cpu};
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = adopt_node, .user = &a}, error);
}
