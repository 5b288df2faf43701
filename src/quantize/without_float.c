/* Attention tests its mask for -inf, to find the rows that see no key. No encoding holds both -inf and fine scores, so
 * the test is made on a copy of the mask's arithmetic, which computes only a depth: 1 for -inf, 1/2 for the lowest
 * float, two of which add up to -inf, and 0 for any other number. */
#include "quantize/without_float.h"

#include <float.h>
#include <math.h>

#include "ir/constant.h"
#include "ir/rewrite.h"
#include "passes/float32.h"
#include "quantize/rules.h"

/* An input is compared with this in place of -inf, which no encoding holds. */
#define LOWEST_ENCODED (-1e29)
#define INFINITE_DEPTH 0.75f /* half way between the depths of the lowest float and of -inf */

typedef struct depth {
    hx_value *value; /* in the shape of the value that it describes; NULL if it is 0 everywhere */
    float most;      /* an upper bound; NAN if the depth is unknown */
} depth;

typedef struct mask_test {
    hx_builder *b;
    double infinity; /* the number that stands for -inf */
    hx_table known;  /* depths, by the id of the old value */
} mask_test;

/* Whether the node tests for -inf, or for what the legalizer has shrunk that to. */
static bool tests_for_fill(const hx_node *node, double *out_fill) {
    return node->op == HX_OP_LE && hx_is_float32(node->in[0]) && hx_as_scalar(node->in[1], out_fill) &&
           (*out_fill == -2 * HX_MASK_SENTINEL || *out_fill <= (float)LOWEST_ENCODED);
}

bool hx_tests_mask_input(const hx_node *node) {
    double fill = 0;
    return tests_for_fill(node, &fill) && fill >= (float)LOWEST_ENCODED && node->in[0]->role == HX_INPUT;
}

static float depth_of_number(const mask_test *t, double number) {
    if (number <= t->infinity) return 1;
    return number <= fmax(t->infinity, -FLT_MAX) / 2 ? 0.5f : 0;
}

static depth depth_of_constant(const mask_test *t, const hx_value *constant) {
    float *numbers = NULL;
    depth result = {hx_new_constant(t->b, (hx_type){HX_F32, constant->type.shape}, (void **)&numbers)};
    if (numbers) hx_read_reals(constant, 0, (size_t)hx_count(constant), numbers);
    for (int64_t i = 0; numbers && i < hx_count(constant); i++) {
        numbers[i] = depth_of_number(t, numbers[i]);
        result.most = fmaxf(result.most, numbers[i]);
    }
    return result.most > 0 ? result : (depth){0};
}

static depth depth_of(mask_test *t, const hx_value *value);

/* Repeats a sum, a selection or a move on the depths of its float operands. */
static depth repeat_on_depths(mask_test *t, const hx_node *node, hx_op op) {
    hx_builder *b = t->b;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in);
    if (!in) return (depth){0};
    float most = 0;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *old = node->in[i];
        depth operand = hx_is_float32(old) ? depth_of(t, old) : (depth){hx_mapped(b, old)};
        if (isnan(operand.most)) return operand;
        most = op == HX_OP_ADD ? most + operand.most : fmaxf(most, operand.most);
        in[i] = operand.value;
    }
    hx_attr attr = node->attr;
    if (op == HX_OP_PAD) attr.pad.value = depth_of_number(t, attr.pad.value);
    if (op == HX_OP_PAD) most = fmaxf(most, (float)attr.pad.value);
    if (most == 0) return (depth){0};
    for (int i = 0; i < node->input_count; i++)
        if (!in[i]) in[i] = hx_op_has(op, HX_POINTWISE) ? hx_f32(b, 0) : hx_full(b, HX_F32, node->in[i]->type.shape, 0);
    return (depth){hx_expand(b, hx_emit(b, op, in, node->input_count, &attr), node->out[0]->type.shape), most};
}

/* A product is a mask if it multiplies zeros and ones by a fill value, or scales a mask. */
static depth depth_of_product(mask_test *t, const hx_node *node) {
    int constant = hx_is_constant(node->in[1]);
    const hx_value *other = node->in[!constant];
    depth multiplier = depth_of(t, node->in[constant]), operand = depth_of(t, other);
    if (multiplier.most == 0 && operand.most == 0) return operand;
    if (!hx_is_constant(node->in[constant]) || operand.most != 0) return (depth){.most = NAN};
    return (depth){hx_mul(t->b, hx_mapped(t->b, other), multiplier.value), multiplier.most};
}

static depth find_depth(mask_test *t, const hx_value *value) {
    hx_builder *b = t->b;
    const hx_node *node = value->producer;
    if (hx_is_constant(value)) return depth_of_constant(t, value);
    if (value->role == HX_INPUT) {
        hx_value *is_infinite = hx_binary_number(b, HX_OP_LE, hx_mapped(b, value), fmax(t->infinity, LOWEST_ENCODED));
        return (depth){hx_cast(b, is_infinite, HX_F32), 1};
    }
    if (!node || node->constraint.kind) return (depth){.most = NAN};
    switch (node->op) {
    case HX_OP_ADD:
    case HX_OP_WHERE: return repeat_on_depths(t, node, node->op);
    case HX_OP_MIN: return repeat_on_depths(t, node, HX_OP_MAX);
    case HX_OP_MAX: return repeat_on_depths(t, node, HX_OP_MIN);
    case HX_OP_AMAX: return repeat_on_depths(t, node, HX_OP_AMIN);
    case HX_OP_MUL: return depth_of_product(t, node);
    case HX_OP_CLAMP: return node->attr.clamp.lowest > t->infinity ? (depth){0} : depth_of(t, node->in[0]);
    case HX_OP_CAST: return (depth){.most = hx_has_float_dtype(node->in[0]) ? NAN : 0};
    case HX_OP_SUB: return (depth){.most = depth_of(t, node->in[0]).most == 0 ? 0 : NAN};
    case HX_OP_ABS:
    case HX_OP_SIGMOID:
    case HX_OP_TANH: return (depth){0};
    default:
        if (hx_op_has(node->op, HX_MOVES)) return repeat_on_depths(t, node, node->op);
        return (depth){.most = hx_node_macs(node) > 0 || hx_op_is_norm(node->op) ? 0 : NAN};
    }
}

static depth depth_of(mask_test *t, const hx_value *value) {
    depth *known = hx_table_get(&t->known, value->id);
    if (known) return *known;
    depth found = find_depth(t, value);
    known = hx_arena_copy(&t->b->scratch, &found, 1, sizeof found);
    if (!known || !hx_table_put(&t->known, value->id, known)) hx_builder_fail_memory(t->b);
    return found;
}

static hx_value *test_by_depth(hx_builder *b, const hx_node *node) {
    mask_test t = {b, .known.arena = &b->scratch};
    if (!tests_for_fill(node, &t.infinity) || node->in[0]->role == HX_INPUT) return NULL;
    depth found = depth_of(&t, node->in[0]);
    if (isnan(found.most)) return NULL;
    hx_shape shape = node->out[0]->type.shape;
    if (found.most < INFINITE_DEPTH) return hx_full(b, HX_BOOL, shape, 0);
    return hx_reshape(b, hx_binary(b, HX_OP_LT, hx_f32(b, INFINITE_DEPTH), found.value), shape);
}

/* Drops a selection whose condition has turned out to be false everywhere. */
static hx_value *never_selected(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (!hx_is_constant(in[0])) return NULL;
    for (int64_t i = 0; i < hx_count(in[0]); i++)
        if (hx_load_int(HX_BOOL, in[0]->data, (size_t)i)) return NULL;
    return hx_expand(b, in[2], node->out[0]->type.shape);
}

/* A quantized norm needs a constant bias, so a computed one is added afterwards. */
static hx_value *bias_after_norm(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (node->input_count < 3 || hx_is_constant(in[2])) return NULL;
    hx_value *operands[] = {in[0], in[1], hx_full(b, HX_F32, in[2]->type.shape, 0)};
    return hx_add(b, hx_emit(b, node->op, operands, 3, &node->attr), in[2]);
}

static bool avoid_float(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (node->opaque || node->constraint.kind) return false;
    out[0] = NULL;
    if (node->op == HX_OP_LE) out[0] = test_by_depth(b, node);
    if (node->op == HX_OP_WHERE) out[0] = never_selected(b, node, in);
    if (hx_op_is_norm(node->op)) out[0] = bias_after_norm(b, node, in);
    return out[0] != NULL;
}

hx_status hx_avoid_float_nodes(hx_graph **graph, hx_error *error) {
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = avoid_float}, error);
}
