/* Imports one archive as a method: binds its inputs and weights, walks its graph, and adds the outputs. */
#include <string.h>

#include "import/aten/families.h"
#include "import/bounded/selection.h"
#include "import/stages.h"
#include "import/subgraphs.h"

#define COORDINATE_DEPTH 4 /* the most nodes between a selection and its coordinates: div, rem, reshape and concat */

/* Whether the value's first axis lists the positions or coordinates that a selection of this `length` found. Those are
 * zero past the length already. */
static bool lists_positions(const hx_value *value, const hx_value *length, int depth) {
    const hx_node *node = value->producer;
    if (!node || depth < 0 || hx_rank(value) == 0) return false;
    if (hx_op_has(node->op, HX_SELECTS)) return node->out[1] == length;
    const bool divides = (node->op == HX_OP_DIV || node->op == HX_OP_REM) && hx_rank(node->in[1]) == 0;
    if (!divides && node->op != HX_OP_RESHAPE && node->op != HX_OP_CONCAT) return false;
    for (int i = 0; i < (divides ? 1 : node->input_count); i++) {
        if (!lists_positions(node->in[i], length, depth - 1) || hx_dim(node->in[i], 0) != hx_dim(value, 0))
            return false;
    }
    return true;
}

static void add_output(hx_importer *importer, hx_tensor *tensor, hx_port port) {
    hx_builder *b = &importer->builder;
    hx_imported *out = importer->out;
    if (!port.name) hx_builder_fail_memory(b);
    int bounded = hx_bounded_axes(tensor);
    if (bounded & (bounded - 1))
        hx_builder_fail(
            b, HX_UNSUPPORTED,
            "%s has several axes whose length depends on the data, and may have one: pad the others to a fixed size",
            port.name);
    hx_value *value = hx_tensor_read(b, tensor);
    if (bounded != 1 || !lists_positions(value, tensor->lengths[0], COORDINATE_DEPTH))
        value = hx_read_padded(b, tensor, bounded, hx_f32(b, 0));
    hx_add_output(b, hx_cast(b, value, tensor->dtype));
    if (!hx_builder_ok(b)) return;
    if (bounded) {
        port.flags |= HX_TENSOR_BOUNDED;
        port.bounded_axis = __builtin_ctz((unsigned)bounded);
        importer->output_lengths[out->output_count] = tensor->lengths[port.bounded_axis];
    }
    hx_tensor_info *info = &out->outputs[out->output_count];
    *info = hx_type_info(&(hx_type){tensor->dtype, tensor->shape}, port.name);
    info->alias = port.alias;
    info->flags = port.flags;
    info->bounded_axis = port.bounded_axis;
    out->method.outputs[out->output_count++] = port;
}

/* Each item of an ONNX sequence is an output of its own, with an alias such as "boxes.2". */
static void add_sequence(hx_importer *importer, hx_tensors items, const char *alias, int position) {
    hx_builder *b = &importer->builder;
    for (int i = 0; i < items.count && hx_builder_ok(b); i++) {
        hx_port port = {hx_arena_printf(&b->ir->arena, "output_%d", position + i),
                        hx_arena_printf(&b->ir->arena, "%s.%d", alias, i)};
        if (!port.alias) hx_builder_fail_memory(b);
        add_output(importer, items.items[i], port);
    }
}

static void add_user_outputs(hx_importer *importer) {
    hx_builder *b = &importer->builder;
    const hx_exported *exported = &importer->archive->exported;
    int position = 0;
    for (int i = 0; hx_builder_ok(b) && i < exported->graph.outputs.count; i++) {
        if (exported->outputs[i].kind != HX_PORT_USER) continue;
        const hx_argument *output = &exported->graph.outputs.items[i];
        hx_operand operand = hx_resolve(importer, output);
        if (operand.kind == HX_OPERAND_SEQUENCE) {
            add_sequence(importer, operand.sequence, exported->outputs[i].alias, position);
            position += operand.sequence.count;
            continue;
        }
        const char *name = hx_arena_printf(&b->ir->arena, "output_%d", position++);
        if (operand.kind == HX_OPERAND_EMPTY) continue;
        if (operand.kind == HX_OPERAND_TENSOR)
            add_output(importer, operand.tensor, (hx_port){name, exported->outputs[i].alias});
        else if (output->kind == HX_ARGUMENT_VALUE && output->value->is_tensor && importer->first_refusal == HX_OK)
            hx_builder_fail(b, HX_UNSUPPORTED, "output %d is a tensor of an unsupported kind", position - 1);
    }
}

static hx_tensor *updated_tensor(const hx_importer *importer, const hx_weights *weights, const hx_exported_port *port) {
    if (port->kind == HX_PORT_UPDATED_WEIGHT) {
        const hx_weight *weight = hx_table_get_text(&weights->by_name, port->target);
        return weight ? weight->tensor : NULL;
    }
    for (size_t i = 0; i < importer->out->input_count; i++)
        if (strcmp(importer->out->inputs[i].name, port->target) == 0) return importer->inputs[i];
    return NULL;
}

/* A functionalized graph does not write to buffers or inputs: it returns their new contents. This writes them back. All
 * the updates are read first, because one may be a view of a tensor that another overwrites. */
static void apply_returned_updates(hx_importer *importer, const hx_weights *weights) {
    hx_builder *b = &importer->builder;
    const hx_exported *exported = &importer->archive->exported;
    int count = exported->graph.outputs.count;
    hx_value **updates = hx_builder_scratch(&importer->builder, (size_t)count, sizeof(hx_value *));
    for (int i = 0; updates && i < count; i++) {
        hx_port_kind kind = exported->outputs[i].kind;
        hx_operand operand = hx_resolve(importer, &exported->graph.outputs.items[i]);
        if ((kind == HX_PORT_UPDATED_WEIGHT || kind == HX_PORT_UPDATED_INPUT) && operand.kind == HX_OPERAND_TENSOR)
            updates[i] = hx_tensor_read(b, operand.tensor);
    }
    for (int i = 0; updates && i < count; i++) {
        if (!updates[i]) continue;
        hx_tensor *target = updated_tensor(importer, weights, &exported->outputs[i]);
        if (target)
            hx_tensor_write(b, target, hx_expand(b, updates[i], target->shape));
        else
            hx_builder_fail(b, HX_BAD_MODEL, "the graph updates %s, which it does not have",
                            exported->outputs[i].target);
    }
}

static void add_outputs(hx_importer *importer, const hx_weights *weights) {
    hx_builder *b = &importer->builder;
    hx_imported *out = importer->out;
    hx_argument_list outputs = importer->archive->exported.graph.outputs;
    size_t capacity = (size_t)outputs.count + out->input_count;
    for (int i = 0; i < outputs.count; i++) capacity += (size_t)hx_resolve(importer, &outputs.items[i]).sequence.count;
    if (capacity > HX_MAX_NODES) {
        hx_builder_fail(b, HX_UNSUPPORTED, "the model has more than %d inputs and outputs", HX_MAX_NODES);
        return;
    }
    out->outputs = HX_NEW(&b->ir->arena, hx_tensor_info, capacity);
    out->method.outputs = HX_NEW(&b->ir->arena, hx_port, 2 * capacity);
    importer->output_lengths = (hx_value **)hx_builder_scratch(b, capacity, sizeof(hx_value *));
    if (!out->outputs || !out->method.outputs) hx_builder_fail_memory(b);
    add_user_outputs(importer);
    apply_returned_updates(importer, weights);
    for (size_t i = 0; hx_builder_ok(b) && i < out->input_count; i++)
        if (importer->inputs[i]->version > 0)
            add_output(importer, importer->inputs[i], (hx_port){out->inputs[i].name, NULL, HX_TENSOR_UPDATED_INPUT});
    for (size_t i = 0; hx_builder_ok(b) && i < out->output_count; i++) {
        if (!importer->output_lengths[i]) continue;
        out->method.outputs[b->outputs.count] = (hx_port){out->outputs[i].name};
        hx_add_output(b, importer->output_lengths[i]);
    }
}

static void build(hx_importer *importer, hx_weights *weights, const hx_import_options *options) {
    hx_builder *b = &importer->builder;
    const hx_exported *exported = &importer->archive->exported;
    importer->symbols.values.arena = importer->selections.arena = importer->rules.arena = &b->scratch;
    importer->operands = hx_builder_scratch(&importer->builder, exported->value_count, sizeof(hx_operand));
    importer->poison = hx_tensor_create(b, hx_f32(b, 0), HX_F32);
#define INDEX_FAMILY(family) hx_index_rules(importer, hx_##family##_rules);
    HX_RULE_FAMILIES(INDEX_FAMILY)
    hx_index_rules(importer, hx_selection_rules);
    hx_index_rules(importer, hx_subgraph_rules);
    hx_index_rules(importer, hx_loop_rules);
    hx_bind_inputs(importer, options);
    hx_bind_weights(importer, weights);
    hx_plan_rounding(importer);
    hx_walk(importer, &exported->graph);
    if (hx_builder_ok(b)) add_outputs(importer, weights);
    if (hx_builder_ok(b)) hx_update_state(importer, weights);
    if (importer->symbols.out_of_memory) hx_builder_fail_memory(b);
}

static bool is_same_refusal(const hx_refusal *a, const hx_refusal *b) {
    return strcmp(a->source->op, b->source->op) == 0 && strcmp(a->reason, b->reason) == 0;
}

/* Writes the error message. Nodes refused for the same op and reason are listed once, under the first such node. */
static void describe_refusals(const hx_imported *imported, hx_status status, hx_error *error) {
    enum { MOST_LISTED = 64 };
    const hx_refusal *refusals = imported->refusals.items, *listed[MOST_LISTED];
    size_t count = imported->refusals.count, listed_count = 0, repeats[MOST_LISTED] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t group = 0;
        while (group < listed_count && !is_same_refusal(listed[group], &refusals[i])) group++;
        if (group < listed_count)
            repeats[group]++;
        else if (listed_count < MOST_LISTED)
            listed[listed_count++] = &refusals[i];
    }
    hx_error_set(error, status, "%zu %s cannot be compiled:", count, count == 1 ? "node" : "nodes");
    for (size_t group = 0; group < listed_count; group++) {
        const hx_source *source = listed[group]->source;
        hx_error_append(error, "\n  %s: %s\n    node %s", source->op, listed[group]->reason, source->name);
        if (repeats[group]) hx_error_append(error, " and %zu more", repeats[group]);
        if (source->module[0]) hx_error_append(error, ", in %s", source->module);
        if (source->location[0]) hx_error_append(error, ", at %s", source->location);
    }
}

static hx_status flag_unused_inputs(hx_arena *arena, hx_imported *out, hx_error *error) {
    for (size_t i = 0; i < out->input_count; i++) {
        if (out->method.graph->inputs[i]->use_count > 0) continue;
        out->inputs[i].flags |= HX_TENSOR_UNUSED;
        if (hx_count(out->method.graph->inputs[i]) == 0) continue; /* such as a decoder's cache before its prompt */
        const char *warning = hx_arena_printf(arena, "the model never reads its input '%s'", out->inputs[i].name);
        if (!warning || !HX_PUSH(arena, &out->warnings, warning)) return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status finish(hx_importer *importer, bool survey, hx_error *error) {
    hx_builder *b = &importer->builder;
    hx_arena *arena = &b->ir->arena;
    hx_imported *out = importer->out;
    if (hx_builder_ok(b) && (out->refusals.count > 0 || importer->archive->has_open_sizes)) {
        hx_builder_discard(b);
        if (survey) return HX_OK;
        describe_refusals(out, importer->first_refusal, error);
        return importer->first_refusal;
    }
    hx_status status = hx_builder_finish(b, &out->method.graph);
    if (status != HX_OK) return hx_fail(error, status, "%s", importer->error.message);
    HX_TRY(hx_narrow_selections(&out->method.graph, error));
    return flag_unused_inputs(arena, out, error);
}

void hx_imported_free(hx_imported *imported) {
    for (size_t i = 0; imported->sample && i < imported->input_count; i++) hx_blob_release(imported->sample[i]);
    imported->sample = NULL;
    while (imported->external_files.count)
        hx_blob_release(imported->external_files.items[--imported->external_files.count].blob);
    hx_graph_replace(&imported->method.graph, NULL);
}

/* The sample's size in bytes once made dense. Strides of 0 can make it huge, and the caller then drops the sample. */
static uint64_t sample_bytes(const hx_archive *archive) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < archive->sample.count; i++)
        if (!archive->sample.items[i]->problem) bytes += hx_type_bytes(&archive->sample.items[i]->type);
    return bytes;
}

hx_status hx_import_archive(hx_ir *ir, hx_archive *archive, const hx_import_options *options,
                            const hx_definitions *definitions, hx_imported *out, hx_error *error) {
    hx_weights weights;
    HX_TRY(hx_find_weights(archive, &weights, error));
    HX_TRY(hx_choose_weights(&archive->exported, &weights, options, error));
    hx_importer importer;
    for (;;) {
        *out = (hx_imported){.method.input_tree = archive->exported.input_tree,
                             .method.output_tree = archive->exported.output_tree,
                             .torch_version = archive->exported.torch_version,
                             .parameter_count = hx_count_parameters(&weights)};
        importer = (hx_importer){.archive = archive, .options = options, .definitions = definitions, .out = out};
        importer.settings =
            (hx_rule_options){options->mode, options->reduced_precision, options->capacities, options->capacity_count};
        importer.warnings = &out->warnings;
        hx_builder_init(&importer.builder, ir, &importer.error);
        importer.builder.most_constant_bytes =
            HX_MAX_FOLDED_BYTES + HX_MAX_FOLDED_GROWTH * archive->unpacked.entry_bytes;
        build(&importer, &weights, options);
        if (!hx_builder_ok(&importer.builder) || !hx_discover_state(&importer, &weights)) break;
        hx_builder_discard(&importer.builder);
    }
    HX_TRY(finish(&importer, options->survey, error));
    out->constant_weights.arena = &ir->arena;
    HX_TRY(hx_list_constant_weights(&archive->exported, &weights, &out->constant_weights, error));
    return sample_bytes(archive) > archive->unpacked.entry_bytes + HX_MAX_UNPACKED_BYTES
               ? HX_OK
               : hx_copy_sample(archive, &ir->arena, out, error);
}
