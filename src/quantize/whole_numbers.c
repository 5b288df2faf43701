#include "quantize/whole_numbers.h"

#include <math.h>

#include "ir/constant.h"
#include "quantize/rules.h"

#define LARGEST_WHOLE 65536 /* of a constant: more than a mask's shrunk fill value, and far from overflowing */
#define MOST_NODES 64       /* in the arithmetic behind one test */

typedef struct copier {
    hx_builder *b;
    hx_dtype dtype;
    int nodes_left;
} copier;

static bool holds_whole_numbers(const hx_value *constant) {
    for (int64_t i = 0; i < hx_count(constant); i++) {
        float number = 0;
        hx_read_reals(constant, (size_t)i, 1, &number);
        if (!(fabsf(number) <= LARGEST_WHOLE) || number != floorf(number)) return false;
    }
    return true;
}

static bool keeps_numbers_whole(hx_op op) {
    return op == HX_OP_ADD || op == HX_OP_SUB || op == HX_OP_MUL || op == HX_OP_MIN || op == HX_OP_MAX ||
           op == HX_OP_ABS || op == HX_OP_WHERE || op == HX_OP_AMAX || op == HX_OP_AMIN ||
           (hx_op_has(op, HX_MOVES) && op != HX_OP_PAD);
}

static hx_value *as_integers(copier *c, const hx_value *value);

static hx_value *repeat_on_integers(copier *c, const hx_node *node) {
    hx_value **in = (hx_value **)hx_builder_scratch(c->b, (size_t)node->input_count, sizeof *in);
    for (int i = 0; in && i < node->input_count; i++) {
        in[i] = hx_has_float_dtype(node->in[i]) ? as_integers(c, node->in[i]) : hx_mapped(c->b, node->in[i]);
        if (!in[i]) return NULL;
    }
    return in ? hx_emit(c->b, node->op, in, node->input_count, &node->attr) : NULL;
}

static hx_value *as_integers(copier *c, const hx_value *value) {
    const hx_node *node = value->producer;
    if (!hx_is_float32(value) || c->nodes_left-- <= 0) return NULL;
    if (hx_is_constant(value))
        return holds_whole_numbers(value) ? hx_cast(c->b, hx_widen(c->b, hx_mapped(c->b, value)), c->dtype) : NULL;
    if (!node || node->constraint.kind) return NULL;
    if (node->op != HX_OP_CAST) return keeps_numbers_whole(node->op) ? repeat_on_integers(c, node) : NULL;
    const hx_value *source = node->in[0];
    bool fits = !hx_is_float_or_quantized(source) && hx_dtype_size(source->type.dtype) <= hx_dtype_size(c->dtype);
    return fits ? hx_cast(c->b, hx_mapped(c->b, source), c->dtype) : NULL;
}

hx_value *hx_test_as_integers(hx_builder *b, const hx_node *node, hx_dtype dtype) {
    bool compares = hx_op_compares(node->op);
    bool casts = node->op == HX_OP_CAST && node->out[0]->type.dtype == HX_BOOL;
    if (!(compares || casts) || !hx_is_float32(node->in[0])) return NULL;
    return repeat_on_integers(&(copier){b, dtype, MOST_NODES}, node);
}
