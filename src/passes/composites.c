/* Recognises activations, norms and attention that a model writes out step by step, and replaces each with one node.
 * That is faster, and avoids rounding the intermediates to fp16 or 8 bits. Matching uses the old graph's use counts. */
#include <float.h>
#include <math.h>

#include "passes/rules.h"

#define MOST_MATCHED 16

typedef struct match {
    const hx_node *nodes[MOST_MATCHED];
    int count;
} match;

/* If an `op` node produced the value, adds that node to the match and returns it. Otherwise returns NULL. */
static const hx_node *take(match *found, const hx_value *value, hx_op op) {
    const hx_node *node = value && found->count < MOST_MATCHED ? hx_plainly_made_by(value, op) : NULL;
    if (node) found->nodes[found->count++] = node;
    return node;
}

static void absorb(hx_builder *b, const match *found) {
    for (int i = 0; i < found->count; i++) hx_absorb_sources(b, found->nodes[i]);
}

/* If one operand is a scalar constant, returns the other. The scalar must be on the right unless the op commutes. */
static const hx_value *beside_scalar(const hx_node *node, double *out_number) {
    if (node && hx_as_scalar(node->in[1], out_number)) return node->in[0];
    return node && hx_op_has(node->op, HX_COMMUTES) && hx_as_scalar(node->in[0], out_number) ? node->in[1] : NULL;
}

/* An activation is arithmetic on x and scalars around one of these "gate" ops. Models write that arithmetic in many
 * orders, so it is identified by evaluating it at sample points, not by its structure. */
static bool is_gate(hx_op op) {
    return op == HX_OP_SIGMOID || op == HX_OP_TANH || op == HX_OP_ERF || op == HX_OP_CLAMP;
}
static bool is_arithmetic(hx_op op) { return op == HX_OP_ADD || op == HX_OP_SUB || op == HX_OP_MUL || op == HX_OP_DIV; }

/* Whether the value is computed from x and scalars alone, using at most `*gates_left` gate ops. */
static bool is_formula(const hx_value *value, const hx_value *x, match *found, int *gates_left) {
    double number;
    if (value == x || hx_as_scalar(value, &number)) return true;
    const hx_node *node = value->producer ? take(found, value, value->producer->op) : NULL;
    if (!node || !(is_arithmetic(node->op) || (is_gate(node->op) && (*gates_left)-- > 0))) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!is_formula(node->in[i], x, found, gates_left)) return false;
    return true;
}

static double evaluate(const hx_value *value, const hx_value *x, double at) {
    if (value == x || hx_as_scalar(value, &at)) return at;
    const hx_node *node = value->producer;
    double first = evaluate(node->in[0], x, at), second = node->input_count > 1 ? evaluate(node->in[1], x, at) : 0;
    switch (node->op) {
    case HX_OP_ADD: return first + second;
    case HX_OP_SUB: return first - second;
    case HX_OP_MUL: return first * second;
    case HX_OP_DIV: return first / second;
    case HX_OP_SIGMOID: return 1 / (1 + exp(-first));
    case HX_OP_TANH: return tanh(first);
    case HX_OP_ERF: return erf(first);
    default: return fmin(fmax(first, node->attr.clamp.lowest), node->attr.clamp.highest);
    }
}

static double silu(double x) { return x / (1 + exp(-x)); }
static double hardswish(double x) { return x * fmin(fmax(x + 3, 0), 6) / 6; }
static double gelu(double x) { return x * (1 + erf(x * M_SQRT1_2)) / 2; }
static double tanh_gelu(double x) { return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }

static bool agrees(const hx_value *value, const hx_value *x, double (*function)(double)) {
    for (int step = -48; step <= 48; step++) {
        double at = sinh(step / 4.0); /* dense near zero, and reaching past fp16's range */
        if (!(fabs(evaluate(value, x, at) - function(at)) <= 4e-7 * fabs(at))) return false;
    }
    return true;
}

static hx_value *activation_of(hx_builder *b, const hx_value *result, const hx_value *x) {
    static const struct {
        double (*function)(double);
        hx_op op;
        int approximate;
    } known[] = {{silu, HX_OP_SILU}, {hardswish, HX_OP_HARDSWISH}, {gelu, HX_OP_GELU}, {tanh_gelu, HX_OP_GELU, 1}};
    match found = {0};
    int gates_left = 1;
    if (!hx_shape_equal(&x->type.shape, &result->type.shape) || !is_formula(result, x, &found, &gates_left) ||
        gates_left)
        return NULL;
    for (size_t i = 0; i < HX_COUNT(known); i++) {
        if (!agrees(result, x, known[i].function)) continue;
        absorb(b, &found);
        return hx_emit(b, known[i].op, (hx_value *[]){hx_mapped(b, x)}, 1, &(hx_attr){.gelu = {known[i].approximate}});
    }
    return NULL;
}

/* Tries each factor of `result`, through up to `depth` multiplications or divisions, as the input of an activation. */
static hx_value *activation(hx_builder *b, const hx_value *result, const hx_value *factor, int depth) {
    const hx_node *node = factor->producer;
    if (!depth || !node || (node->op != HX_OP_MUL && node->op != HX_OP_DIV)) return NULL;
    hx_value *whole = NULL;
    for (int i = 0; i < 2 && !whole; i++) {
        whole = activation_of(b, result, node->in[i]);
        if (!whole) whole = activation(b, result, node->in[i], depth - 1);
    }
    return whole;
}

/* The value before any reshapes that keep its last axis. Delaying reshapes leaves these around a norm's means. */
static const hx_value *same_rows(const hx_value *value) {
    const hx_node *reshape = hx_plainly_made_by(value, HX_OP_RESHAPE);
    return reshape && hx_dim(reshape->in[0], -1) == hx_dim(value, -1) ? same_rows(reshape->in[0]) : value;
}

static bool has_one_for_each_row(const hx_value *statistic, const hx_value *x) {
    for (int i = -hx_rank(x); i < -1; i++)
        if (hx_dim(statistic, i) != hx_dim(x, i)) return false;
    return hx_rank(statistic) == hx_rank(x);
}

static const hx_value *mean_operand(match *found, const hx_value *value) {
    const hx_node *mean = take(found, same_rows(value), HX_OP_MEAN);
    bool is_of_rows = mean && hx_dim(mean->out[0], -1) == 1 && has_one_for_each_row(mean->out[0], mean->in[0]);
    return is_of_rows ? same_rows(mean->in[0]) : NULL;
}

/* Matches a SQRT or RSQRT of mean(x * x) + epsilon, and returns x as same_rows gives it. Otherwise returns NULL. */
static const hx_value *spread_of(match *found, const hx_value *spread, hx_op root_op, double *out_epsilon) {
    const hx_node *root = take(found, same_rows(spread), root_op);
    const hx_value *variance = root ? beside_scalar(take(found, root->in[0], HX_OP_ADD), out_epsilon) : NULL;
    const hx_value *squares = variance ? mean_operand(found, variance) : NULL;
    const hx_node *square = squares ? take(found, squares, HX_OP_MUL) : NULL;
    if (!square) return NULL;
    const hx_value *x = same_rows(square->in[0]);
    return x == same_rows(square->in[1]) && hx_count(x) == hx_count(squares) ? x : NULL;
}

/* If the value is x - mean(x), adds those nodes to the match and returns the SUB. Otherwise returns NULL. */
static const hx_node *take_centring(match *found, const hx_value *value) {
    match longer = *found;
    const hx_node *difference = take(&longer, value, HX_OP_SUB);
    if (!difference || mean_operand(&longer, difference->in[1]) != same_rows(difference->in[0]) ||
        !has_one_for_each_row(difference->in[1], difference->in[0]))
        return NULL;
    *found = longer;
    return difference;
}

static hx_value *plain_norm(hx_builder *b, hx_op op, const hx_value *x, hx_shape shape, double epsilon) {
    hx_shape channels = HX_SHAPE(hx_dim(x, -1));
    hx_value *in[] = {hx_reshape(b, hx_mapped(b, x), shape), hx_full(b, HX_F32, channels, 1),
                      hx_full(b, HX_F32, channels, 0)};
    return hx_emit(b, op, in, op == HX_OP_LAYER_NORM ? 3 : 2, &(hx_attr){.norm = {(float)epsilon}});
}

/* Matches x / sqrt(mean(x * x) + epsilon), where `spread` is the SQRT or RSQRT. It is a layer norm if x is centred.
 * If x is float64, it must have been cast from float32, and the result is float32. */
static hx_value *norm(hx_builder *b, const hx_value *x, const hx_value *spread, hx_op root_op) {
    match found = {0};
    double epsilon;
    const hx_value *rows = spread_of(&found, spread, root_op, &epsilon);
    if (!rows || rows != same_rows(x) || !has_one_for_each_row(spread, x)) return NULL;
    const hx_node *widening = x->type.dtype == HX_F64 ? take(&found, rows, HX_OP_CAST) : NULL;
    if (widening) rows = same_rows(widening->in[0]);
    if (rows->type.dtype != HX_F32) return NULL;
    const hx_node *difference = take_centring(&found, rows);
    absorb(b, &found);
    return difference ? plain_norm(b, HX_OP_LAYER_NORM, difference->in[0], x->type.shape, epsilon)
                      : plain_norm(b, HX_OP_RMS_NORM, rows, x->type.shape, epsilon);
}

/* Matches TensorFlow's layer norm: x * k + (bias - mean * k), where k is rsqrt(variance + epsilon) * weight. */
static hx_value *distributed_norm(hx_builder *b, const hx_node *sum) {
    match found = {0};
    double epsilon;
    const hx_node *scaled = take(&found, sum->in[0], HX_OP_MUL), *offset = take(&found, sum->in[1], HX_OP_SUB);
    const hx_node *shift = scaled && offset ? take(&found, offset->in[1], HX_OP_MUL) : NULL;
    if (!shift || shift->in[1] != scaled->in[1]) return NULL;
    const hx_node *weighting = take(&found, scaled->in[1], HX_OP_MUL);
    const hx_value *x = scaled->in[0], *mean = shift->in[0], *spread = weighting ? weighting->in[0] : scaled->in[1];
    const hx_node *difference = take_centring(&found, spread_of(&found, spread, HX_OP_RSQRT, &epsilon));
    if (!difference || same_rows(difference->in[0]) != same_rows(x) ||
        same_rows(difference->in[1]) != same_rows(mean) || !has_one_for_each_row(mean, x) ||
        !has_one_for_each_row(spread, x))
        return NULL;
    absorb(b, &found);
    hx_value *y = plain_norm(b, HX_OP_LAYER_NORM, x, x->type.shape, epsilon);
    return hx_add(b, weighting ? hx_mul(b, y, hx_mapped(b, weighting->in[1])) : y, hx_mapped(b, offset->in[0]));
}

/* Before opset 17, PyTorch writes an fp16 layer norm in float64. Float32 is as accurate, once rounded to fp16. */
static hx_value *widened_norm(hx_builder *b, const hx_node *cast) {
    match found = {0};
    const hx_node *quotient = cast->in[0]->type.dtype == HX_F64 ? take(&found, cast->in[0], HX_OP_DIV) : NULL;
    hx_value *whole = quotient ? norm(b, quotient->in[0], quotient->in[1], HX_OP_SQRT) : NULL;
    if (!whole) return NULL;
    absorb(b, &found);
    return hx_cast(b, whole, HX_F16);
}

/* The matched pieces of softmax(query @ key * scale + masks) @ value. */
typedef struct attention_parts {
    match found;
    const hx_value *masks[MOST_MATCHED];
    int mask_count;
    double scale;
    const hx_value *head_scales; /* optional: a further factor for each head, as in cosine attention */
} attention_parts;

static const hx_node *take_sole(match *found, const hx_value *value, hx_op op) {
    return value && value->use_count == 1 ? take(found, value, op) : NULL;
}

static bool scales_heads(const hx_node *node) {
    const hx_value *factors = node->in[1];
    return node->op == HX_OP_MUL && hx_is_constant(factors) && hx_count(factors) > 1 &&
           hx_count(factors) == hx_dim(factors, -3) && hx_count(node->in[0]) == hx_count(node->out[0]);
}

static const hx_node *find_scores(attention_parts *parts, const hx_value *scores) {
    const hx_node *sum = take_sole(&parts->found, scores, HX_OP_ADD);
    if (sum) {
        int side = hx_count(sum->in[0]) < hx_count(scores) || hx_is_constant(sum->in[0]);
        parts->masks[parts->mask_count++] = sum->in[1 - side];
        return hx_shape_equal(&sum->in[side]->type.shape, &scores->type.shape) ? find_scores(parts, sum->in[side])
                                                                               : NULL;
    }
    const hx_node *scaling = take_sole(&parts->found, scores, HX_OP_MUL);
    if (!scaling) scaling = take_sole(&parts->found, scores, HX_OP_DIV);
    if (scaling && scales_heads(scaling)) {
        parts->head_scales = scaling->in[1];
        return take_sole(&parts->found, scaling->in[0], HX_OP_MATMUL);
    }
    if (scaling) scores = beside_scalar(scaling, &parts->scale);
    if (scaling && scaling->op == HX_OP_DIV) parts->scale = 1 / parts->scale;
    return take_sole(&parts->found, scores, HX_OP_MATMUL);
}

static hx_value *as_heads(hx_builder *b, hx_value *x, bool transposed) {
    return hx_raise_rank(b, transposed ? hx_transpose(b, x, -1, -2) : x, 4);
}

/* Multiplies each head of the queries by its factor, before the transpose that puts the heads first. */
static hx_value *scale_heads(hx_builder *b, hx_value *queries, hx_value *factors) {
    hx_value *column = hx_reshape(b, factors, HX_SHAPE(hx_count(factors), 1));
    return hx_transpose(b, hx_mul(b, hx_transpose(b, queries, 1, 2), column), 1, 2);
}

static bool has_batch_of(const hx_value *value, const hx_value *result) {
    for (int i = 0; i < hx_rank(result) - 2; i++)
        if (hx_rank(value) != hx_rank(result) || hx_dim(value, i) != hx_dim(result, i)) return false;
    return true;
}

/* Matches a softmax, or where(isnan(softmax), 0, softmax), which ONNX exporters write for rows that are all masked. */
static const hx_node *find_softmax(match *found, const hx_value *weights) {
    const hx_node *choice = take_sole(found, weights, HX_OP_WHERE);
    if (!choice) return take_sole(found, weights, HX_OP_SOFTMAX);
    double filler, truth;
    const hx_value *plain = choice->in[2];
    const hx_value *is_number = beside_scalar(take_sole(found, choice->in[0], HX_OP_EQ), &truth);
    const hx_node *test = take_sole(found, is_number, HX_OP_EQ);
    bool zeroes_nan = test && truth == 0 && test->in[0] == plain && test->in[1] == plain && plain->use_count == 3 &&
                      hx_as_scalar(choice->in[1], &filler) && filler == 0;
    return zeroes_nan ? take(found, plain, HX_OP_SOFTMAX) : NULL;
}

static const hx_node *only_moved_by(const hx_value *value) {
    const hx_node *node = value->producer;
    bool moves = node && (node->op == HX_OP_PERMUTE || node->op == HX_OP_RESHAPE || node->op == HX_OP_EXPAND);
    return moves && !hx_node_is_quantized(node) ? node : NULL;
}

/* The multiplication by a scalar that made the value, before up to `moves` changes of layout. NULL if there is none. */
static const hx_node *find_scaling(const hx_value *value, int moves, double *out_factor) {
    if (moves && only_moved_by(value)) return find_scaling(value->producer->in[0], moves - 1, out_factor);
    const hx_node *scaling = hx_plainly_made_by(value, HX_OP_MUL);
    const hx_value *x = beside_scalar(scaling, out_factor);
    return x && hx_shape_equal(&x->type.shape, &value->type.shape) ? scaling : NULL;
}

/* The value in the new graph, as it would be without `scaling`, which find_scaling found or which is NULL. */
static hx_value *without_scaling(hx_builder *b, const hx_value *value, const hx_node *scaling) {
    double factor;
    if (!scaling) return hx_mapped(b, value);
    const hx_node *node = value->producer;
    if (node == scaling) return hx_mapped(b, beside_scalar(scaling, &factor));
    const hx_sources *sources = b->sources;
    b->sources = node->sources;
    hx_value *moved = hx_emit(b, node->op, (hx_value *[]){without_scaling(b, node->in[0], scaling)}, 1, &node->attr);
    b->sources = sources;
    return moved;
}

/* Sets the queries and keys. ONNX exporters multiply both by the root of the scale, which goes back into the scale. */
static void take_factors(hx_builder *b, attention_parts *parts, const hx_node *product, hx_value **in) {
    enum { MOST_MOVES = 6 };
    double factors[2];
    const hx_node *scalings[] = {find_scaling(product->in[0], MOST_MOVES, &factors[0]),
                                 find_scaling(product->in[1], MOST_MOVES, &factors[1])};
    bool is_split = scalings[0] && scalings[1] && factors[0] == factors[1] &&
                    isnormal((float)(parts->scale * factors[0] * factors[1]));
    if (is_split) parts->scale *= factors[0] * factors[1];
    for (int i = 0; i < 2; i++) in[i] = without_scaling(b, product->in[i], is_split ? scalings[i] : NULL);
}

/* Whether the mask is a constant that hides from each query exactly the keys after its own. */
static bool is_causal_mask(const hx_value *mask, int64_t queries, int64_t keys) {
    if (!hx_is_constant(mask) || !mask->data || hx_dim(mask, -1) != keys || hx_dim(mask, -2) != queries || queries < 2)
        return false;
    const float *numbers = mask->data;
    for (int64_t i = 0; i < hx_count(mask); i++)
        if (i % keys <= i / keys % queries ? numbers[i] != 0 : !(numbers[i] <= -FLT_MAX)) return false;
    return true;
}

static hx_value *attention(hx_builder *b, const hx_node *node) {
    attention_parts parts = {.scale = 1};
    const hx_value *result = node->out[0];
    const hx_node *softmax = find_softmax(&parts.found, node->in[0]);
    if (!softmax || softmax->attr.axis != hx_rank(node->in[0]) - 1 || node->attr.matmul.transpose_a ||
        hx_rank(result) > 4)
        return NULL;
    const hx_node *product = find_scores(&parts, softmax->in[0]);
    if (!product || !(parts.scale > 0) || !isfinite(parts.scale) || !has_batch_of(product->in[0], result) ||
        !has_batch_of(product->in[1], result) || !has_batch_of(node->in[1], result))
        return NULL;

    absorb(b, &parts.found);
    hx_value *in[4] = {0};
    take_factors(b, &parts, product, in);
    in[0] = as_heads(b, in[0], product->attr.matmul.transpose_a);
    if (parts.head_scales) in[0] = scale_heads(b, in[0], hx_mapped(b, parts.head_scales));
    in[1] = as_heads(b, in[1], !product->attr.matmul.transpose_b);
    in[2] = as_heads(b, hx_mapped(b, node->in[1]), node->attr.matmul.transpose_b);
    for (int i = 0; i < parts.mask_count; i++)
        in[3] = i ? hx_add(b, in[3], hx_mapped(b, parts.masks[i])) : hx_mapped(b, parts.masks[i]);
    bool is_causal = in[3] && is_causal_mask(in[3], hx_dim(in[0], -2), hx_dim(in[1], -2));
    hx_value *whole = hx_emit(b, HX_OP_ATTENTION, in, in[3] && !is_causal ? 4 : 3,
                              &(hx_attr){.attention = {(float)parts.scale, is_causal}});
    return hx_reshape(b, whole, result->type.shape);
}

hx_value *hx_composite_rules(hx_builder *b, const hx_node *node, hx_value *const *in) {
    (void)in;
    if (hx_count(node->out[0]) == 0) return NULL;
    if (node->op == HX_OP_CAST && node->out[0]->type.dtype == HX_F16) return widened_norm(b, node);
    if (node->out[0]->type.dtype != HX_F32) return NULL;
    if (node->op == HX_OP_MATMUL) return attention(b, node);
    if (node->op == HX_OP_ADD) return distributed_norm(b, node);
    if (node->op != HX_OP_MUL && node->op != HX_OP_DIV) return NULL;
    hx_value *whole = norm(b, node->in[0], node->in[1], node->op == HX_OP_MUL ? HX_OP_RSQRT : HX_OP_SQRT);
    if (!whole && node->op == HX_OP_MUL) whole = norm(b, node->in[1], node->in[0], HX_OP_RSQRT);
    return whole ? whole : activation(b, node->out[0], node->out[0], 3);
}
