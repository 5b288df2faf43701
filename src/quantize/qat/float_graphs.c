#include "quantize/qat/float_graphs.h"

#include "quantize/constants.h"
#include "quantize/qat/kernels.h"

/* Computes the node in float, on its first `count` operands. */
static void emit_in_float(hx_builder *b, const hx_node *node, hx_value *const *in, int count, hx_value **out) {
    hx_value **reals = (hx_value **)hx_builder_scratch(b, (size_t)count, sizeof *reals);
    const hx_quant **none = (const hx_quant **)hx_builder_scratch(b, (size_t)node->output_count, sizeof *none);
    for (int i = 0; i < node->output_count; i++) out[i] = &b->poison;
    if (!reals || !none) return;
    for (int i = 0; i < count; i++) reals[i] = hx_dequantize(b, in[i]);
    if (!hx_builder_ok(b)) return;
    if (node->opaque && node->opaque->body)
        hx_inline(b, node->opaque->body, reals, out);
    else if (node->opaque)
        hx_emit_custom_op(b, node, reals, none, out);
    else if (node->op == HX_OP_CAST)
        out[0] = hx_cast(b, reals[0], (hx_dtype)node->attr.cast.dtype);
    else if (node->op == HX_OP_MAX_POOL || !(out[0] = hx_prepare_for_gradient(b, node, reals)))
        hx_emit_node(b, &(hx_node_spec){node->op, reals, count, &node->attr}, out);
}

/* Whether the result has an encoding that its numbers are not in already. */
static bool rounds_result(const hx_node *node, int result) {
    const hx_quant *quant = node->out[result]->type.quant;
    return quant && !(hx_rule_for(node) == HX_RULE_KEEPS && hx_quant_equal(quant, node->in[0]->type.quant));
}

static bool unround_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (!hx_node_is_quantized(node)) return false;
    emit_in_float(b, node, in, node->input_count, out);
    for (int i = 0; i < node->output_count; i++) {
        if (!rounds_result(node, i)) continue;
        const hx_quant *quant = node->out[i]->type.quant;
        int64_t lowest, highest;
        hx_quant_limits(quant, &lowest, &highest);
        out[i] = hx_clamp(b, out[i], (float)(lowest - quant->zero_point) * quant->scales[0],
                          (float)(highest - quant->zero_point) * quant->scales[0]);
    }
    return true;
}

static hx_value *unround_constant(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    (void)old, (void)user;
    return hx_dequantize(b, copy);
}

hx_status hx_unrounded_graph(const hx_graph *quantized, hx_graph **out_graph, hx_error *error) {
    return hx_rewrite(quantized, &(hx_rewriter){unround_node, unround_constant}, out_graph, error);
}

typedef struct joiner {
    const hx_learning *learning;
    hx_objective *objective;
    hx_cpu_pool *const *pool;
    hx_value **variables; /* by learned entry; NULL until the first node */
} joiner;

static void add_variables(hx_builder *b, joiner *j) {
    j->variables = (hx_value **)hx_builder_scratch(b, j->learning->all.count, sizeof *j->variables);
    for (size_t i = 0; j->variables && i < j->learning->all.count; i++) {
        const hx_learned *learned = j->learning->all.items[i];
        bool is_shaped = learned->kind != HX_LEARNED_RANGE && learned->kind != HX_LEARNED_GAIN;
        hx_type type = {HX_F32, is_shaped ? learned->source->type.shape : HX_SHAPE((int64_t)learned->parameter.count)};
        const char *name = hx_arena_printf(&b->ir->arena, "learned_%zu", i);
        hx_blob *zeros = name ? hx_blob_create_zeros(b->arena.host, hx_type_bytes(&type)) : NULL;
        j->variables[i] =
            zeros ? hx_add_variable(b, HX_PARAMETER, name, type, zeros->data, zeros) : hx_builder_fail_memory(b);
        hx_blob_release(zeros);
    }
}

static hx_value *rounded(hx_builder *b, const joiner *j, const hx_value *old, hx_value *x) {
    const hx_learned *learned = j->learning->ranges[old->id];
    const float kept[] = {1, (float)old->type.quant->zero_point};
    hx_value *range =
        learned ? j->variables[learned->index] : hx_add_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE(2)}, kept, NULL);
    return hx_fake_quantize(b, x, old->type.quant, range, j->pool);
}

/* Nodes that depend on nothing learned stay quantized, so they run on the integer kernels. */
static bool join_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    joiner *j = user;
    if (!j->variables) add_variables(b, j);
    const hx_learned_operands *learned = &j->learning->operands[node->id];
    bool varies = learned->levels || learned->bias;
    for (int i = 0; i < node->input_count; i++) varies |= j->learning->varies[node->in[i]->id];
    if (!varies || !hx_builder_ok(b)) return false;

    hx_value *operands[3] = {in[0]};
    if (learned->levels || learned->bias) {
        operands[1] = learned->levels ? j->variables[learned->levels->index] : in[1];
        operands[2] = learned->bias ? j->variables[learned->bias->index] : node->input_count > 2 ? in[2] : NULL;
        in = operands;
    }
    emit_in_float(b, node, in, learned->gain ? 2 : node->input_count, out);
    if (learned->gain) out[0] = hx_add(b, hx_mul(b, out[0], j->variables[learned->gain->index]), in[2]);
    for (int i = 0; i < node->output_count; i++)
        if (rounds_result(node, i)) out[i] = rounded(b, j, node->out[i], out[i]);
    return true;
}

static hx_status run_goal(void *goal, const hx_op_call *call, hx_error *error) {
    return hx_meet_goal(goal, call->inputs[0], call->outputs[0], error);
}

/* The goals' kernels give the gradients of the outputs. The sum of each output times its gradient then has the same
 * gradients as the loss. */
static void add_gradients(hx_builder *b, void *user) {
    const joiner *j = user;
    size_t count = j->learning->all.count;
    hx_value *sum = hx_f32(b, 0), **gradients = (hx_value **)hx_builder_scratch(b, count, sizeof *gradients);
    hx_build_for(b, NULL);
    for (size_t i = 0; i < j->objective->goals.count; i++) {
        hx_goal *goal = &j->objective->goals.items[i];
        hx_value *output = hx_cast(b, b->outputs.items[goal->output], HX_F32), *seed;
        hx_emit_kernel(b, "the loss", run_goal, goal, &output, 1, &seed, 1);
        hx_value *terms = hx_mul(b, output, hx_unary(b, HX_OP_DETACH, seed));
        sum = hx_add(b, sum, hx_reshape(b, hx_reduce(b, HX_OP_SUM, terms, (1 << hx_rank(terms)) - 1), HX_SCALAR_SHAPE));
    }
    if (!hx_builder_ok(b)) return;
    hx_differentiate_with(b, hx_fake_quantize_gradient, sum, hx_f32(b, 1), j->variables, count, gradients);
    b->outputs.count = 0;
    for (size_t i = 0; i < count && hx_builder_ok(b); i++)
        hx_add_output(b, gradients[i] ? gradients[i] : hx_full(b, HX_F32, j->variables[i]->type.shape, 0));
}

hx_status hx_build_training_graph(const hx_learning *learning, hx_objective *objective, hx_cpu_pool *const *pool,
                                  hx_graph **out_graph, hx_error *error) {
    joiner j = {learning, objective, pool};
    hx_rewriter rewriter = {.node = join_node, .finish = add_gradients, .user = &j, .own_origins = true};
    return hx_rewrite(learning->graph, &rewriter, out_graph, error);
}
