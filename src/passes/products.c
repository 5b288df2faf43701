/* A product is never moved past a sum or a difference: W a - W b would lose the digits that W (a - b) keeps. */
#include "passes/products.h"

#include "ir/constant.h"
#include "ir/rewrite.h"

/* Costs are counted in multiply-adds. A pass over a tensor takes about as long as this many for each element. */
#define PASS_COST 12
/* A product is moved only if that saves this share of its cost, and this much in all. */
#define LEAST_SHARE 0.2
#define LEAST_SAVING 1e5
/* These bound the time of the search, and that of multiplying two weights while compiling. */
#define MOST_DEPTH 6
#define MOST_PARTS 16
#define MOST_FOLDED_COST 3e8

/* Where the product is on its way up the old graph. */
typedef struct route {
    const hx_value *x; /* the operand that it would have here */
    double outputs;    /* its output channels */
    int depth;
    bool is_sole_user; /* nothing else needs x, so x is not computed if the product moves on */
    bool is_split;     /* it has passed a concatenation */
} route;

static double channels_of(const hx_value *x) { return (double)hx_dim(x, -1); }
static double rows_of(const hx_value *x) { return (double)hx_count(x) / channels_of(x); }

static bool is_plain_constant(const hx_value *value) { return hx_is_constant(value) && value->data; }

/* A linear layer, or a convolution that amounts to one, with constant float32 weights. */
static bool is_product(const hx_node *node) {
    if ((node->op != HX_OP_LINEAR && node->op != HX_OP_CONV) || hx_node_is_quantized(node)) return false;
    const hx_value *x = node->in[0], *weight = node->in[1];
    if (!is_plain_constant(weight) || !is_plain_constant(node->in[node->input_count - 1])) return false;
    if (x->type.dtype != HX_F32 || hx_count(x) == 0 || hx_count(weight) == 0) return false;
    if (node->op == HX_OP_LINEAR) return true;
    const hx_window *window = &node->attr.window;
    for (int i = 0; i < hx_rank(x) - 2; i++)
        if (window->stride[i] != 1 || window->pad_before[i] || window->pad_after[i]) return false;
    return window->groups == 1 && hx_count(weight) == hx_dim(weight, 0) * hx_dim(x, -1);
}

/* Whether each row of the node's result is a row of its first operand, or a weighted mean of such rows. */
static bool spreads_rows(const hx_node *node) {
    const hx_value *x = node->in[0];
    if (hx_rank(x) == 0 || hx_count(x) == 0 || hx_dim(x, -1) != hx_dim(node->out[0], -1)) return false;
    if (node->op == HX_OP_GATHER) return node->attr.index.axis < hx_rank(x) - 1 && !hx_is_narrow(x);
    return node->op == HX_OP_RESHAPE || node->op == HX_OP_EXPAND || node->op == HX_OP_RESIZE;
}

static route move_to(route from, const hx_value *operand) {
    return (route){operand, from.outputs, from.depth + 1, from.is_sole_user && operand->use_count == 1, from.is_split};
}

static route move_to_part(route from, const hx_value *part) {
    from.is_split = true;
    return move_to(from, part);
}

static double saving(route at);

/* A part that gets a product of its own must pay for adding that to the others. */
static double part_saving(route at, const hx_value *part) {
    return HX_MAX(0, saving(move_to_part(at, part)) - PASS_COST * rows_of(at.x) * at.outputs);
}

/* What is saved by moving the product ahead of the node that makes at.x. If that does not pay, 0. */
static double saving(route at) {
    const hx_node *node = at.x->producer;
    if (!node || node->input_count == 0 || at.depth == MOST_DEPTH || hx_count(at.x) == 0) return 0;
    if (node->opaque || hx_node_is_quantized(node)) return 0;
    const hx_value *source = node->in[0];
    double rows = rows_of(at.x), channels = channels_of(at.x), saved = 0;
    if (node->op == HX_OP_CONCAT) {
        if (at.is_split || node->attr.axis != hx_rank(at.x) - 1 || node->input_count > MOST_PARTS) return 0;
        for (int i = 0; i < node->input_count; i++) saved += part_saving(at, node->in[i]);
    } else if (is_product(node)) {
        double inputs = channels_of(source);
        if (inputs * channels * at.outputs > MOST_FOLDED_COST) return 0;
        saved = rows * ((channels - inputs) * at.outputs + (at.is_sole_user ? inputs * channels : 0));
    } else if (spreads_rows(node)) {
        saved = (rows - rows_of(source)) * channels * at.outputs + saving(move_to(at, source));
        if (node->op == HX_OP_GATHER || node->op == HX_OP_RESIZE)
            saved -= PASS_COST * rows * (at.outputs - (at.is_sole_user ? channels : 0));
    }
    return HX_MAX(0, saved);
}

static hx_value *matrix_of(hx_builder *b, const hx_node *product) {
    const hx_value *weight = product->in[1];
    return hx_reshape(b, hx_mapped(b, weight), HX_SHAPE(hx_dim(weight, 0), hx_dim(weight, -1)));
}

static hx_value *bias_of(hx_builder *b, const hx_node *product) {
    return product->input_count > 2 ? hx_mapped(b, product->in[2]) : NULL;
}

static hx_value *multiply(hx_builder *b, route at, hx_value *weight, hx_value *bias);

/* The parts that gain nothing stay joined, and their product comes last, so that the sum can be fused into it. */
static hx_value *multiply_parts(hx_builder *b, route at, hx_value *weight, hx_value *bias) {
    const hx_node *concat = at.x->producer;
    hx_value *sum = NULL, *kept[MOST_PARTS], *kept_weights[MOST_PARTS];
    int kept_count = 0;
    int64_t start = 0;
    for (int i = 0; i < concat->input_count; i++) {
        const hx_value *part = concat->in[i];
        hx_value *columns = hx_slice(b, weight, 1, start, hx_dim(part, -1), 1);
        start += hx_dim(part, -1);
        if (part_saving(at, part) > 0) {
            hx_value *term = multiply(b, move_to_part(at, part), columns, sum ? NULL : bias);
            sum = sum ? hx_add(b, term, sum) : term;
        } else if (hx_count(part) > 0) {
            kept[kept_count] = hx_mapped(b, part);
            kept_weights[kept_count++] = columns;
        }
    }
    if (kept_count == 0) return sum;
    hx_value *rest = hx_linear(b, hx_concat(b, kept, kept_count, -1), hx_concat(b, kept_weights, kept_count, 1), NULL);
    return hx_add(b, rest, sum);
}

/* Builds linear(at.x, weight, bias) in the way that `saving` found. */
static hx_value *multiply(hx_builder *b, route at, hx_value *weight, hx_value *bias) {
    if (saving(at) == 0) return hx_linear(b, hx_mapped(b, at.x), weight, bias);
    const hx_node *node = at.x->producer;
    hx_absorb_sources(b, node);
    if (node->op == HX_OP_CONCAT) return multiply_parts(b, at, weight, bias);
    if (is_product(node)) {
        if (bias_of(b, node)) bias = hx_linear(b, bias_of(b, node), weight, bias);
        return hx_linear(b, hx_mapped(b, node->in[0]), hx_matmul(b, weight, matrix_of(b, node), false, false), bias);
    }
    hx_value *mixed = multiply(b, move_to(at, node->in[0]), weight, bias);
    hx_shape shape = at.x->type.shape;
    shape.dims[shape.rank - 1] = hx_dim(weight, 0);
    if (node->op == HX_OP_RESHAPE) return hx_reshape(b, mixed, shape);
    if (node->op == HX_OP_EXPAND) return hx_expand(b, mixed, shape);
    hx_value *in[] = {mixed, hx_mapped(b, node->in[node->input_count - 1])};
    return hx_emit(b, node->op, in, node->input_count, &node->attr);
}

static route route_of(const hx_node *product) {
    return (route){product->in[0], channels_of(product->out[0]), .is_sole_user = product->in[0]->use_count == 1};
}

static bool should_move(const hx_node *node) {
    if (!is_product(node)) return false;
    double cost = (double)hx_count(node->in[0]) * channels_of(node->out[0]);
    return saving(route_of(node)) >= HX_MAX(LEAST_SAVING, LEAST_SHARE * cost);
}

static bool move_product(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in, (void)user;
    if (!should_move(node)) return false;
    out[0] = multiply(b, route_of(node), matrix_of(b, node), bias_of(b, node));
    return true;
}

hx_status hx_shrink_products(hx_graph **graph, hx_error *error) {
    for (size_t i = 0; i < (*graph)->node_count; i++)
        if (should_move((*graph)->nodes[i])) return hx_rewrite_in_place(graph, &(hx_rewriter){move_product}, error);
    return HX_OK;
}
