#include "verify/sensitivity_graphs.h"

#include <float.h>

#include "autodiff/autodiff.h"
#include "verify/half.h"

static bool is_float32(const hx_value *value) { return hx_real_dtype(&value->type) == HX_F32; }

static bool has_constant_weight(const hx_node *node) {
    bool is_product = node->op == HX_OP_LINEAR || node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE;
    return is_product && hx_is_constant(node->in[1]);
}

/* The subject, with its partitions as nodes for the CPU. */

static bool predict_partition(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    const hx_graph *body = hx_partition_body(node);
    if (!body) return false;
    hx_graph *rounded = NULL;
    hx_error cause;
    hx_status status = hx_round_to_half(body, NULL, &rounded, &cause);
    if (status == HX_OK) hx_inline(b, rounded, in, out);
    if (status != HX_OK) hx_builder_fail(b, status, "%s", cause.message);
    hx_graph_destroy(rounded);
    return true;
}

/* The points. */

typedef struct builder_state {
    hx_sensitivity_graphs *graphs;
    hx_point **point_of;     /* by value id, in the graph that is being rewritten */
    hx_value **unrounded;    /* by value id in the subject: see without_rounding */
    hx_value **errors;       /* by point, in the steered graph: the subject's value less the reference's */
    hx_value **steered;      /* by point */
    hx_value **finite_parts; /* by point: the reference's value, without masks */
} builder_state;

/* Whether the subject's tensor can be brought to the reference's layout, which it cannot if that has padding. */
static bool are_alike(const hx_match *reference, const hx_match *subject) {
    return subject->value->producer && is_float32(subject->value) &&
           hx_shape_equal(hx_pytorch_shape(reference), hx_pytorch_shape(subject)) &&
           hx_shape_count(hx_pytorch_shape(reference)) == hx_count(reference->value);
}

static hx_status find_points(hx_sensitivity_graphs *graphs, hx_error *error) {
    hx_table index = {.arena = graphs->arena};
    bool *is_taken = HX_NEW(graphs->arena, bool, graphs->subject->value_count);
    if (!is_taken) return hx_fail_memory(error);
    HX_TRY(hx_index_origins(graphs->subject, &index, error));
    for (size_t i = 0; i < graphs->reference->value_count; i++) {
        const hx_value *value = graphs->reference->values[i];
        if (!value->producer || value->type.dtype != HX_F32 || !hx_count(value)) continue;
        for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
            const hx_match *match = hx_find_origin(&index, origin->source->name, origin->output);
            if (!match || is_taken[match->value->id] || !are_alike(&(hx_match){value, origin}, match)) continue;
            is_taken[match->value->id] = true;
            hx_point point = {{value, origin}, *match,     NULL,       HX_NO_PORT, HX_NO_PORT,
                              HX_NO_PORT,      HX_NO_PORT, HX_NO_PORT, HX_NO_PORT, HX_NO_PORT};
            if (!HX_PUSH(graphs->arena, &graphs->points, point)) return hx_fail_memory(error);
            break;
        }
    }
    return HX_OK;
}

static hx_status find_layers(builder_state *s, hx_error *error) {
    const hx_graph *subject = s->graphs->subject;
    const hx_node **latest = HX_NEW(s->graphs->arena, const hx_node *, subject->value_count);
    if (!latest) return hx_fail_memory(error);
    for (size_t n = 0; n < subject->node_count; n++) {
        const hx_node *node = subject->nodes[n], *layer = has_constant_weight(node) ? node : NULL;
        for (int i = 0; i < node->input_count; i++) {
            const hx_node *earlier = latest[node->in[i]->id];
            if (earlier && (!layer || earlier->id > layer->id)) layer = earlier;
        }
        for (int i = 0; i < node->output_count; i++) {
            size_t id = node->out[i]->id;
            *(s->point_of[id] ? &s->point_of[id]->layer : &latest[id]) = layer;
        }
    }
    return HX_OK;
}

/* The exposed graph. */

static hx_value *in_reference_layout(hx_builder *b, const hx_point *point, hx_value *x) {
    return hx_build_conversion(b, x, &point->in_subject, &point->in_reference);
}

static hx_value *as_reals(hx_builder *b, hx_value *x) {
    return hx_is_float_or_quantized(x) && x->type.dtype != HX_F64 ? hx_cast(b, x, HX_F32) : x;
}

static bool only_rounds(const hx_node *node) {
    if (hx_saturates_half(node)) return true;
    return node->op == HX_OP_CAST && hx_is_float_or_quantized(node->in[0]) && node->in[0]->type.dtype != HX_F64;
}

/* The subject's value as it would be if no activation had been rounded since the points before it. */
static hx_value *without_rounding(hx_builder *b, const builder_state *s, const hx_value *old, bool is_start) {
    const hx_node *node = old->producer;
    bool is_real = is_float32(old) || old->type.dtype == HX_F16;
    if (!node || node->opaque || node->output_count > 1 || !is_real || (s->point_of[old->id] && !is_start))
        return as_reals(b, hx_mapped(b, old));
    if (only_rounds(node)) return without_rounding(b, s, node->in[0], false);
    if (s->unrounded[old->id]) return s->unrounded[old->id];
    if (node->op == HX_OP_CAST) return as_reals(b, hx_mapped(b, old));
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in);
    if (!in) return &b->poison;
    /* A layer whose input and result are floats reads its rounded weight as it is. */
    bool keeps_weight = has_constant_weight(node) && !old->type.quant;
    for (int i = 0; i < node->input_count; i++)
        in[i] = i && keeps_weight ? hx_mapped(b, node->in[i]) : without_rounding(b, s, node->in[i], false);
    return s->unrounded[old->id] = hx_emit(b, node->op, in, node->input_count, &node->attr);
}

static size_t add_output(hx_builder *b, hx_value *value) {
    hx_add_output(b, value);
    return b->outputs.count - 1;
}

static void expose_points(hx_builder *b, void *user) {
    const builder_state *s = user;
    b->outputs.count = 0;
    hx_build_for(b, NULL);
    for (size_t i = 0; i < s->graphs->points.count && hx_builder_ok(b); i++) {
        hx_point *point = &s->graphs->points.items[i];
        const hx_value *old = point->in_subject.value;
        hx_value *value = in_reference_layout(b, point, as_reals(b, hx_mapped(b, old)));
        point->value_output = add_output(b, value);
        if (!point->layer) continue;
        hx_value *unrounded = in_reference_layout(b, point, without_rounding(b, s, old, true));
        /* A quantized layer does the ReLU after it by saturating, which is no error. */
        const hx_node *clamp = hx_made_by(point->in_reference.value, HX_OP_CLAMP);
        if (clamp) unrounded = hx_emit(b, HX_OP_CLAMP, &unrounded, 1, &clamp->attr);
        point->rounding_output = add_output(b, hx_sub(b, value, unrounded));
    }
}

/* The steered graph. */

static void emit_differentiable(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out) {
    if (node->opaque && node->opaque->body)
        hx_inline(b, node->opaque->body, in, out);
    else if (node->op == HX_OP_MAX_POOL || !(out[0] = hx_prepare_for_gradient(b, node, in)))
        hx_emit_like(b, node, in, out);
}

/* Tries the backward pass on the node alone. */
static hx_status lacks_gradient(const hx_node *node, hx_ir *ir, bool *out_lacks, hx_error *error) {
    hx_error cause;
    hx_builder b;
    hx_builder_init(&b, ir, &cause);
    size_t count = (size_t)node->input_count, varying_count = 0;
    hx_value **in = (hx_value **)hx_builder_scratch(&b, 3 * count + node->output_count + HX_MAX_RESULTS, sizeof *in);
    if (in) {
        hx_value **varying = in + count, **gradients = varying + count, **out = gradients + count;
        for (size_t i = 0; i < count; i++) {
            in[i] = hx_add_input(&b, "operand", node->in[i]->type);
            if (!hx_is_constant(node->in[i]) && hx_has_float_dtype(in[i])) varying[varying_count++] = in[i];
        }
        emit_differentiable(&b, node, in, out);
        for (int i = 0; i < node->output_count && hx_builder_ok(&b); i++)
            if (out[i] && out[i]->type.dtype == HX_F32)
                hx_differentiate(&b, out[i], hx_add_input(&b, "seed", out[i]->type), varying, varying_count, gradients);
    }
    hx_status status = b.status;
    hx_builder_discard(&b);
    *out_lacks = status != HX_OK;
    return status == HX_NO_MEMORY ? hx_fail_memory(error) : HX_OK;
}

hx_status hx_find_cuts(hx_sensitivity_graphs *graphs, hx_error *error) {
    const hx_graph *reference = graphs->reference;
    graphs->is_cut = HX_NEW(graphs->arena, bool, reference->node_count);
    if (!graphs->is_cut) return hx_fail_memory(error);
    for (size_t n = 0; n < reference->node_count; n++)
        HX_TRY(lacks_gradient(reference->nodes[n], reference->ir, &graphs->is_cut[n], error));
    return HX_OK;
}

static hx_value *add_input(hx_builder *b, const char *name, const hx_value *like, size_t *out_index) {
    *out_index = b->inputs.count;
    return hx_add_input(b, name, (hx_type){HX_F32, like->type.shape});
}

/* Masks of -inf or -1e9 are replaced on purpose, so their elements count as right, as do any that are not finite. */
static hx_value *steer(hx_builder *b, const builder_state *s, hx_point *point, hx_value *own) {
    size_t index = (size_t)(point - s->graphs->points.items);
    hx_value *zero = hx_f32(b, 0), *fixed = hx_unary(b, HX_OP_DETACH, own);
    hx_value *difference = hx_sub(b, add_input(b, "value", own, &point->value_input), fixed);
    hx_value *counts = hx_binary(b, HX_OP_MIN, hx_binary(b, HX_OP_LE, hx_f32(b, -HX_F16_MAX), fixed),
                                 hx_binary_number(b, HX_OP_LE, hx_unary(b, HX_OP_ABS, difference), FLT_MAX));
    s->errors[index] = hx_where(b, counts, difference, zero);
    s->finite_parts[index] = hx_where(b, counts, fixed, zero);
    return s->steered[index] = hx_add(b, own, s->errors[index]);
}

static bool steer_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const builder_state *s = user;
    emit_differentiable(b, node, in, out);
    for (int i = 0; i < node->output_count && hx_builder_ok(b); i++) {
        if (s->graphs->is_cut[node->id] && out[i] && hx_has_float_dtype(out[i])) {
            hx_dtype dtype = out[i]->type.dtype;
            out[i] = hx_cast(b, hx_unary(b, HX_OP_DETACH, hx_cast(b, out[i], HX_F32)), dtype);
        }
        hx_point *point = s->point_of[node->out[i]->id];
        if (point && out[i]) out[i] = steer(b, s, point, out[i]);
    }
    return true;
}

static hx_value *channel_sums(hx_builder *b, hx_value *x, hx_value *y) {
    int64_t channels = hx_dim(x, -1);
    return hx_along(b, HX_OP_SUM, hx_reshape(b, hx_mul(b, x, y), HX_SHAPE(hx_count(x) / channels, channels)), 0);
}

static hx_value *dot(hx_builder *b, hx_value *x, hx_value *y) {
    return hx_along(b, HX_OP_SUM, channel_sums(b, x, y), 1);
}

static void add_costs(hx_builder *b, const builder_state *s, size_t index, hx_value *gradient) {
    hx_point *point = &s->graphs->points.items[index];
    hx_value *error = s->errors[index], *value = s->finite_parts[index];
    hx_value *rounding = point->layer ? add_input(b, "rounding", error, &point->rounding_input) : error;
    point->activations_output = add_output(b, channel_sums(b, gradient, rounding));
    if (point->layer) point->weights_output = add_output(b, channel_sums(b, gradient, hx_sub(b, error, rounding)));
    if (!s->graphs->wants_unit_costs) return;
    hx_value *power = hx_mul_number(b, dot(b, value, value), 1 / (double)hx_count(value));
    point->unit_cost_output = add_output(b, hx_mul(b, dot(b, gradient, gradient), power));
}

static void add_backward_pass(hx_builder *b, void *user) {
    const builder_state *s = user;
    hx_sensitivity_graphs *graphs = s->graphs;
    hx_value **gradients = (hx_value **)hx_builder_scratch(b, graphs->points.count, sizeof *gradients);
    b->outputs.count = 0;
    hx_build_for(b, NULL);
    hx_value *total = hx_full(b, HX_F32, HX_SHAPE(1, 1), 0);
    for (hx_seed *seed = graphs->seeds.items; seed < graphs->seeds.items + graphs->seeds.count; seed++) {
        hx_value *value = hx_cast(b, hx_mapped(b, seed->value), HX_F32);
        total = hx_add(b, total, dot(b, value, add_input(b, "seed", seed->value, &seed->input)));
    }
    if (!gradients || !hx_builder_ok(b)) return;
    for (size_t i = 0; i < graphs->points.count; i++)
        if (!s->steered[i]) s->steered[i] = total;
    hx_differentiate(b, total, hx_f32(b, 1), s->steered, graphs->points.count, gradients);
    for (size_t i = graphs->points.count; i-- > 0 && hx_builder_ok(b);)
        if (gradients[i] && s->errors[i]) add_costs(b, s, i, gradients[i]);
}

static hx_status index_points(builder_state *s, const hx_graph *graph, hx_error *error) {
    s->point_of = HX_NEW(s->graphs->arena, hx_point *, graph->value_count);
    if (!s->point_of) return hx_fail_memory(error);
    for (size_t i = 0; i < s->graphs->points.count; i++) {
        hx_point *point = &s->graphs->points.items[i];
        s->point_of[(graph == s->graphs->subject ? point->in_subject : point->in_reference).value->id] = point;
    }
    return HX_OK;
}

hx_status hx_build_sensitivity_graphs(hx_sensitivity_graphs *graphs, const hx_graph *subject, hx_error *error) {
    hx_rewriter predicting = {.node = predict_partition, .own_origins = true};
    HX_TRY(hx_rewrite(subject, &predicting, &graphs->subject, error));
    HX_TRY(find_points(graphs, error));
    hx_arena *arena = graphs->arena;
    size_t count = graphs->points.count;
    builder_state s = {.graphs = graphs,
                       .unrounded = HX_NEW(arena, hx_value *, graphs->subject->value_count),
                       .errors = HX_NEW(arena, hx_value *, count),
                       .steered = HX_NEW(arena, hx_value *, count),
                       .finite_parts = HX_NEW(arena, hx_value *, count)};
    if (!s.unrounded || !s.errors || !s.steered || !s.finite_parts) return hx_fail_memory(error);
    HX_TRY(index_points(&s, graphs->subject, error));
    HX_TRY(find_layers(&s, error));
    HX_TRY(hx_rewrite(graphs->subject, &(hx_rewriter){.finish = expose_points, .user = &s}, &graphs->exposed, error));
    HX_TRY(index_points(&s, graphs->reference, error));
    hx_rewriter steering = {.node = steer_node, .finish = add_backward_pass, .user = &s, .own_origins = true};
    return hx_rewrite(graphs->reference, &steering, &graphs->steered, error);
}

void hx_sensitivity_graphs_free(hx_sensitivity_graphs *graphs) {
    hx_graph_destroy(graphs->subject);
    hx_graph_destroy(graphs->exposed);
    hx_graph_destroy(graphs->steered);
}
