#include "compiler/training.h"

#include <inttypes.h>
#include <string.h>

#include "autodiff/autodiff.h"
#include "hxp/batch_note.h"
#include "hxp/training.h"
#include "ir/rewrite.h"
#include "passes/passes.h"
#include "passes/rules.h"
#include "train/batch.h"

typedef struct joiner {
    hx_models *models;
    hx_loss loss;
    bool *trained; /* by old value id: it depends on a parameter */
    HX_LIST(hx_port) ports;
} joiner;

static bool reform_where_trained(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    bool *trained = ((joiner *)user)->trained, depends = false;
    for (int i = 0; i < node->input_count; i++)
        depends |= node->in[i]->role == HX_PARAMETER || trained[node->in[i]->id];
    for (int k = 0; k < node->output_count; k++) trained[node->out[k]->id] = depends;
    if (depends && node->opaque && node->opaque->body)
        hx_inline(b, node->opaque->body, in, out);
    else if (depends)
        out[0] = hx_prepare_for_gradient(b, node, in);
    /* An activation or a norm that is written out would keep each of its steps for the backward pass. */
    if (depends && !out[0] && (node->op == HX_OP_MUL || node->op == HX_OP_DIV) && !hx_node_is_quantized(node))
        out[0] = hx_composite_rules(b, node, in);
    return out[0] != NULL;
}

static void add_note(hx_builder *b, hx_module *module, const char *key, const char *text) {
    if (hx_module_add_note(module, key, text, NULL) != HX_OK) hx_builder_fail_memory(b);
}

static hx_value *squared_errors(hx_builder *b, hx_value *prediction) {
    hx_value *miss = hx_sub(b, prediction, hx_add_input(b, HX_TARGET_INPUT, prediction->type));
    hx_value *weights = hx_add_input(b, HX_WEIGHTS_INPUT, prediction->type);
    return hx_mul(b, hx_mul(b, miss, weights), miss);
}

/* Each row's loss. Comparing the label with each class avoids a gather, and an ignored label matches none. */
static hx_value *cross_entropies(hx_builder *b, hx_module *module, hx_value *logits) {
    logits = hx_move_axis(b, logits, 1, -1);
    int64_t classes = hx_builder_ok(b) ? hx_dim(logits, -1) : 0;
    hx_shape shape = logits->type.shape;
    shape.rank--;
    hx_value *labels =
        hx_unsqueeze(b, hx_cast(b, hx_add_input(b, HX_TARGET_INPUT, (hx_type){HX_I64, shape}), HX_I32), -1);
    hx_value *weights = hx_add_input(b, HX_WEIGHTS_INPUT, (hx_type){HX_F32, shape});
    hx_value *is_label = hx_binary(b, HX_OP_EQ, labels, hx_iota(b, HX_I32, classes));
    hx_value *log_probabilities = hx_along(b, HX_OP_LOG_SOFTMAX, logits, -1);
    hx_value *chosen = hx_along(b, HX_OP_SUM, hx_where(b, is_label, log_probabilities, hx_f32(b, 0)), -1);
    add_note(b, module, HX_CLASSES_NOTE, hx_arena_printf(&module->ir.arena, "%" PRId64, classes));
    return hx_mul(b, hx_squeeze(b, chosen, -1), hx_neg(b, weights));
}

static hx_value *loss_terms(hx_builder *b, hx_module *module, hx_loss loss) {
    static const hx_source source = {"loss", "hexcast.loss", "", ""};
    hx_set_source(b, &source);
    add_note(b, module, HX_LOSS_NOTE, hx_loss_name(loss));
    if (loss == HX_LOSS_MSE) return squared_errors(b, hx_cast(b, b->outputs.items[0], HX_F32));
    if (loss == HX_LOSS_CROSS_ENTROPY) return cross_entropies(b, module, hx_cast(b, b->outputs.items[0], HX_F32));
    for (size_t i = 0; i < b->outputs.count; i++) {
        hx_value *output = b->outputs.items[i];
        if (hx_has_float_dtype(output) && hx_count(output) == 1) return hx_cast(b, output, HX_F32);
    }
    return hx_builder_fail(b, HX_BAD_MODEL,
                           "no output is a single number, to be the loss: export the model with its "
                           "labels, or use --loss mse or cross-entropy");
}

static void add_port(hx_builder *b, joiner *j, hx_value *value, hx_port port) {
    hx_add_output(b, value);
    if (!HX_PUSH(&b->ir->arena, &j->ports, port)) hx_builder_fail_memory(b);
}

static void add_loss_and_gradients(hx_builder *b, void *user) {
    joiner *j = user;
    hx_value *terms = loss_terms(b, &j->models->module, j->loss),
             *scale = hx_add_input(b, HX_SCALE_INPUT, (hx_type){HX_F32});
    hx_value **parameters = (hx_value **)hx_builder_scratch(b, 2 * b->variables.count, sizeof *parameters);
    if (!parameters) return;
    b->outputs.count = 0;
    hx_value *loss = hx_reshape(b, hx_reduce(b, HX_OP_MEAN, terms, (1 << hx_rank(terms)) - 1), HX_SCALAR_SHAPE);
    add_port(b, j, loss, (hx_port){"loss"});

    size_t count = 0;
    for (size_t i = 0; i < b->variables.count; i++)
        if (b->variables.items[i].value->role == HX_PARAMETER) parameters[count++] = b->variables.items[i].value;
    hx_value **gradients = parameters + count;
    hx_differentiate(b, terms, scale, parameters, count, gradients);
    for (size_t i = 0; i < count && hx_builder_ok(b); i++) {
        if (gradients[i])
            add_port(b, j, gradients[i], (hx_port){parameters[i]->name, NULL, HX_TENSOR_GRADIENT});
        else
            hx_warn(&j->models->warnings, "the loss does not depend on %s, which will not change", parameters[i]->name);
    }
    if (j->ports.count == 1)
        hx_builder_fail(b, HX_BAD_MODEL, "the loss depends on none of the parameters that --train matches");
}

/* The model's own samples, extended with a made-up target and dropout noise, for calibration and for the check. */
typedef struct joint_samples {
    hx_sample_set model;
    const hx_graph *graph;
    size_t model_inputs;
} joint_samples;

static hx_status read_joint_sample(void *user, size_t index, void *const *inputs, hx_sample_info *info,
                                   hx_error *error) {
    const joint_samples *samples = user;
    for (size_t i = samples->model_inputs; i < samples->graph->input_count; i++) {
        const hx_value *input = samples->graph->inputs[i];
        size_t count = (size_t)hx_count(input);
        bool is_target = strcmp(input->name, HX_TARGET_INPUT) == 0;
        /* With a target of zeros, a model that ends in a norm has no gradient but rounding error. */
        if (is_target ? input->type.dtype == HX_F32
                      : strncmp(input->name, HX_NOISE_PREFIX, strlen(HX_NOISE_PREFIX)) == 0)
            hx_fill_noise(inputs[i], count, (hx_random_state){0}, i);
        else
            for (size_t k = 0; k < count; k++) hx_store_int(input->type.dtype, inputs[i], k, !is_target);
    }
    return hx_read_sample(&samples->model, index, inputs, info, error);
}

hx_status hx_check_takes_target(const hx_graph *graph, hx_loss loss, hx_error *error) {
    const hx_value *output = graph->output_count ? graph->outputs[0] : NULL;
    if (!output || !hx_has_float_dtype(output) || hx_count(output) == 0)
        return hx_fail(error, HX_BAD_MODEL, "the first output is not floating-point, so it has no loss");
    if (loss == HX_LOSS_CROSS_ENTROPY && hx_rank(output) < 2)
        return hx_fail(error, HX_BAD_MODEL,
                       "cross-entropy needs logits [batch, classes, ...] as the first output, not %s",
                       hx_type_text(&output->type).text);
    for (size_t i = 0; i < graph->input_count; i++)
        if (strcmp(graph->inputs[i]->name, HX_TARGET_INPUT) == 0)
            return hx_fail(error, HX_BAD_MODEL, "the model has an input called '%s', as the labels are: rename it",
                           HX_TARGET_INPUT);
    return HX_OK;
}

static hx_status check_loss_applies(const hx_method *method, hx_loss loss, hx_error *error) {
    hx_status status = hx_check_takes_target(method->graph, loss, error);
    if (status == HX_OK && method->outputs[0].flags & HX_TENSOR_BOUNDED)
        status = hx_fail(error, HX_UNSUPPORTED,
                         "the length of the first output depends on the data, so this loss would count its padding");
    if (status != HX_OK) hx_error_append(error, ". A model that computes its own loss takes --loss model");
    return status;
}

hx_status hx_add_training(hx_models *models, hx_loss loss, bool targets_npu, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    hx_method *method = &models->module.methods.items[0];
    hx_method_samples *own = &models->samples[0];
    if (loss != HX_LOSS_MODEL) HX_TRY(check_loss_applies(method, loss, error));
    HX_TRY(hx_cancel_layouts(&method->graph, error));
    joiner j = {models, loss, HX_NEW(arena, bool, method->graph->value_count)};
    joint_samples *samples = HX_NEW(arena, joint_samples, 1);
    if (!j.trained || !samples) return hx_fail_memory(error);

    hx_graph *joint;
    hx_rewriter rewriter = {.node = reform_where_trained, .finish = add_loss_and_gradients, .user = &j};
    HX_TRY(hx_rewrite(method->graph, &rewriter, &joint, error));
    hx_graph_replace(&models->imported[0].method.graph, joint); /* the check's reference is the joint graph too */
    hx_graph_replace(&method->graph, NULL);
    HX_TRY(hx_rewrite(joint, &(hx_rewriter){.node = targets_npu ? hx_expand_gradient : NULL}, &method->graph, error));
    method->outputs = j.ports.items;
    method->input_tree = method->output_tree = NULL;
    HX_TRY(hx_write_batch_note(&models->module, method, error));

    *samples = (joint_samples){*hx_measured_samples(own), joint, models->imported[0].input_count};
    size_t count = HX_MIN(samples->model.count, own->check.count);
    own->check = hx_sample_set_of((hx_samples){sizeof(hx_samples), samples, count, read_joint_sample});
    own->calibration.count = 0;
    return HX_OK;
}
