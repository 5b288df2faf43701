/* Only the slow interpreter computes in float64. But models often have float64 only because a table came from NumPy,
 * and cast to float32 soon after. Where float32 gives an equally accurate result, this pass uses it instead. */
#include <float.h>
#include <math.h>

#include "passes/rules.h"

/* At most this many nodes are examined behind each cast to float32. */
enum { MOST_VISITS = 64 };

/* How closely a float32 value must match the float64 value that it replaces. */
typedef enum demand {
    EXACT,   /* exactly: it is a term of a sum, where cancellation would magnify any error */
    FACTOR,  /* to within rounding, and not itself a product: chained products could overflow */
    ROUNDED, /* to within rounding */
} demand;

typedef struct narrowing {
    hx_builder *b;
    int visits;
} narrowing;

static bool fits_float32(const hx_value *constant, demand wanted) {
    for (int64_t i = 0; wanted != ROUNDED && i < hx_count(constant); i++) {
        double number = ((const double *)constant->data)[i];
        bool in_range = fabs(number) <= FLT_MAX && fabs(number) >= FLT_MIN;
        if ((float)number != number && (wanted == EXACT || !in_range)) return false;
    }
    return true;
}

static hx_value *narrow(narrowing *n, hx_value *x, demand wanted);

/* Emits the node again with its float64 operands rebuilt in float32. NULL if one of them would lose accuracy. */
static hx_value *rebuild(narrowing *n, const hx_node *node, demand wanted) {
    hx_value **in = (hx_value **)hx_builder_scratch(n->b, (size_t)node->input_count, sizeof *in);
    if (!in) return NULL;
    for (int i = 0; i < node->input_count; i++) {
        in[i] = node->in[i]->type.dtype == HX_F64 ? narrow(n, node->in[i], wanted) : node->in[i];
        if (!in[i]) return NULL;
    }
    return hx_emit(n->b, node->op, in, node->input_count, &node->attr);
}

static bool is_table(const hx_value *x) { return hx_is_constant(x) && hx_count(x) > 1; }

static bool involves_table(const hx_value *x) {
    const hx_node *product = hx_made_by(x, HX_OP_MUL);
    return is_table(x) || (product && (is_table(product->in[0]) || is_table(product->in[1])));
}

/* Rebuilds an ADD or SUB in float32. A constant is added in two parts, its float32 value and then the remainder, so
 * that the result stays accurate if the terms nearly cancel. */
static hx_value *narrow_sum(narrowing *n, const hx_node *sum) {
    hx_builder *b = n->b;
    hx_value *result = rebuild(n, sum, EXACT);
    int side = hx_is_constant(sum->in[1]);
    hx_value *constant = sum->in[side];
    hx_value *x = !result && hx_is_constant(constant) ? narrow(n, sum->in[!side], EXACT) : NULL;
    if (x && fits_float32(constant, FACTOR)) {
        hx_value *high = hx_cast(b, constant, HX_F32), *rounded = hx_cast(b, high, HX_F64);
        hx_value *low = hx_where(b, hx_binary(b, HX_OP_EQ, constant, rounded), hx_f32(b, 0),
                                 hx_cast(b, hx_sub(b, constant, rounded), HX_F32));
        return side ? hx_binary(b, sum->op, hx_binary(b, sum->op, x, high), low)
                    : hx_add(b, hx_binary(b, sum->op, high, x), low);
    }
    /* Allow rounding in x * cos + y * sin with constant tables: it adds no more error than float32 x and y have. */
    if (!result && involves_table(sum->in[0]) && involves_table(sum->in[1])) return rebuild(n, sum, ROUNDED);
    return result;
}

/* Rebuilds x in float32, or returns NULL if that would not be accurate enough. */
static hx_value *narrow(narrowing *n, hx_value *x, demand wanted) {
    const hx_node *node = x->producer;
    if (++n->visits > MOST_VISITS) return NULL;
    if (hx_is_constant(x)) return x->data && fits_float32(x, wanted) ? hx_cast(n->b, x, HX_F32) : NULL;
    if (!node || node->opaque) return NULL;
    if (node->op == HX_OP_CAST) {
        hx_dtype from = hx_real_dtype(&node->in[0]->type);
        bool is_exact = from == HX_F32 || hx_dtype_size(from) < sizeof(float);
        return is_exact || wanted != EXACT ? hx_cast(n->b, node->in[0], HX_F32) : NULL;
    }
    bool only_picks =
        node->op == HX_OP_WHERE || node->op == HX_OP_MIN || node->op == HX_OP_MAX || node->op == HX_OP_CLAMP;
    if (hx_op_has(node->op, HX_MOVES) || only_picks) return rebuild(n, node, wanted);
    if (wanted == EXACT) return NULL;
    if (node->op == HX_OP_ADD || node->op == HX_OP_SUB) return narrow_sum(n, node);
    if (wanted == FACTOR) return NULL;
    if (node->op == HX_OP_MUL || node->op == HX_OP_DIV) return rebuild(n, node, FACTOR);
    return hx_op_has(node->op, HX_POINTWISE) ? rebuild(n, node, EXACT) : NULL;
}

hx_value *hx_narrowing_rules(hx_builder *b, const hx_node *node, hx_value *const *in) {
    bool narrows = node->op == HX_OP_CAST && in[0]->type.dtype == HX_F64 && node->out[0]->type.dtype == HX_F32;
    return narrows ? narrow(&(narrowing){b}, in[0], ROUNDED) : NULL;
}

static bool mark_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (!hx_node_has_float64(node)) return false;
    hx_constrain(b, node, HX_NEEDS_FLOAT32,
                 "it works in float64, which only the CPU has. Call .float() first, if that will do");
    hx_emit_like(b, node, in, out);
    return true;
}

hx_status hx_keep_float64_on_cpu(hx_graph **graph, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = mark_node}, error);
}
