#include "import/core/pairs.h"

/* hx_split_pairs looks back through at most this many reshapes, permutes, slices and the like. */
enum { MOST_MOVES = 32 };

static bool moves_whole_pairs(const hx_node *node) {
    const hx_value *from = node->in[0];
    int last = hx_rank(from) - 1;
    if (last < 0 || hx_dim(from, last) != 2) return false;
    switch (node->op) {
    case HX_OP_RESHAPE:
    case HX_OP_EXPAND:
    case HX_OP_DETACH: return true;
    case HX_OP_PERMUTE: return node->attr.permute.axes[last] == last;
    case HX_OP_SLICE: return node->attr.slice.step[last] == 1;
    case HX_OP_GATHER: return node->attr.index.axis != last;
    default: return false;
    }
}

static hx_value *part_of(hx_builder *b, hx_value *pairs, int part, int moves_left) {
    const hx_node *node = pairs->producer;
    if (!node || node->opaque || hx_node_is_quantized(node) || moves_left == 0)
        return hx_squeeze(b, hx_slice(b, pairs, -1, part, 1, 1), -1);
    if (node->op == HX_OP_CONCAT && node->input_count == 2 && hx_dim(node->in[0], -1) == 1)
        return hx_squeeze(b, node->in[part], -1);
    if (!moves_whole_pairs(node)) return part_of(b, pairs, part, 0);

    hx_value *in[] = {part_of(b, node->in[0], part, moves_left - 1), node->in[node->input_count - 1]};
    hx_shape shape = pairs->type.shape;
    shape.rank--;
    if (node->op == HX_OP_RESHAPE) return hx_reshape(b, in[0], shape);
    if (node->op == HX_OP_EXPAND) return hx_expand(b, in[0], shape);
    if (node->op == HX_OP_PERMUTE) return hx_permute(b, in[0], node->attr.permute.axes);
    return hx_emit(b, node->op, in, node->input_count, &node->attr);
}

hx_complex hx_split_pairs(hx_builder *b, hx_value *pairs) {
    if (hx_rank(pairs) == 0 || hx_dim(pairs, -1) != 2)
        pairs = hx_builder_fail(b, HX_BAD_MODEL, "a complex tensor does not hold pairs");
    if (!hx_builder_ok(b)) return (hx_complex){&b->poison, &b->poison};
    hx_value *real = part_of(b, pairs, 0, MOST_MOVES);
    return (hx_complex){real, part_of(b, pairs, 1, MOST_MOVES)};
}

hx_value *hx_imag_part(hx_builder *b, hx_complex z) {
    return z.imag ? z.imag : hx_full(b, b->real, z.real->type.shape, 0);
}

hx_value *hx_join_pairs(hx_builder *b, hx_complex z) {
    hx_value *parts[] = {z.real, hx_imag_part(b, z)};
    for (int i = 0; i < 2; i++) parts[i] = hx_unsqueeze(b, hx_cast(b, parts[i], b->real), -1);
    return hx_concat(b, parts, 2, -1);
}

bool hx_is_complex_argument(const hx_argument *argument) {
    for (int i = 0; argument->kind == HX_ARGUMENT_LIST && i < argument->list.count; i++)
        if (hx_is_complex_argument(&argument->list.items[i])) return true;
    return argument->kind == HX_ARGUMENT_COMPLEX ||
           (argument->kind == HX_ARGUMENT_VALUE && argument->value->is_complex);
}

static const hx_argument *complex_argument(const hx_call *call, const char *name) {
    const hx_argument *argument = hx_find_argument(call, name);
    return argument && hx_is_complex_argument(argument) ? argument : NULL;
}

bool hx_arg_is_complex(const hx_call *call, const char *name) { return complex_argument(call, name) != NULL; }

bool hx_result_is_complex(const hx_call *call) {
    const hx_argument *first = call->state->node->outputs.items;
    /* A file may list no result for an in-place node. */
    if (hx_result_count(call) == 0 || first->kind == HX_ARGUMENT_NONE) return hx_arg_is_complex(call, "self");
    return hx_is_complex_argument(first);
}

hx_complex hx_arg_complex(hx_call *call, const char *name) {
    const hx_argument *argument = complex_argument(call, name);
    if (!argument) return (hx_complex){hx_arg_as(call, name, call->b->real)};
    if (argument->kind != HX_ARGUMENT_COMPLEX) return hx_split_pairs(call->b, hx_arg_as(call, name, call->b->real));
    hx_arg_irrelevant(call, name);
    hx_value *real = hx_real(call->b, argument->parts[0]);
    return (hx_complex){real, hx_real(call->b, argument->parts[1])};
}
