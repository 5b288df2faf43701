#include "compiler/models.h"

#include <string.h>

#include "data/dataset.h"
#include "import/front_ends.h"
#include "ir/rewrite.h"
#include "passes/frames.h"
#include "passes/passes.h"
#include "reference/reference.h"
#include "verify/made_up.h"

hx_status hx_models_init(hx_models *models, const hx_host *host, const hx_custom_ops *custom_ops, hx_error *error) {
    *models = (hx_models){.module.ir = {.arena.host = &models->host, .fold = hx_reference_fold}};
    models->warnings.seen.arena = &models->module.ir.arena;
    HX_TRY(hx_host_copy(&models->host, host, error));
    HX_TRY(hx_plugins_open(&models->plugins, &models->host, custom_ops, error));
    return hx_plugins_attach(&models->plugins, &models->module, error);
}

void hx_models_free(hx_models *models) {
    for (size_t i = 0; i < models->datasets.count; i++) hx_dataset_close(models->datasets.items[i]);
    for (size_t i = 0; i < models->module.methods.count; i++) hx_imported_free(&models->imported[i]);
    for (size_t i = 0; i < models->file_count; i++) hx_blob_release(models->files[i]);
    hx_tensor_file_close(&models->weights);
    hx_module_free(&models->module);
    hx_plugins_close(&models->plugins);
}

void hx_page_out_models(const hx_models *models) {
    for (size_t i = 0; i < models->file_count; i++)
        hx_blob_page_out(models->files[i], models->files[i]->data, models->files[i]->size);
    for (size_t m = 0; m < models->module.methods.count; m++) {
        hx_external_files files = models->imported[m].external_files;
        for (size_t i = 0; i < files.count; i++)
            hx_blob_page_out(files.items[i].blob, files.items[i].blob->data, files.items[i].blob->size);
    }
}

static hx_status copy_samples(hx_sample_set *ours, const hx_samples *theirs, hx_error *error) {
    HX_TRY(hx_options_copy(&ours->source, sizeof ours->source, theirs, error));
    ours->count = ours->source.count;
    return !ours->count || ours->source.read ? HX_OK
                                             : hx_fail(error, HX_BAD_ARGUMENT, "hx_samples has no `read` function");
}

static hx_status open_weights(hx_models *models, const char *path, hx_error *error) {
    if (!path || models->weights.mapping) return HX_OK;
    return hx_tensor_file_open(&models->host, &hx_all_formats, path, &models->weights, error);
}

hx_status hx_source_hash(hx_models *models, const char *weights_path, uint64_t model_hash, uint64_t *out_hash,
                         hx_error *error) {
    HX_TRY(open_weights(models, weights_path, error));
    const hx_blob *weights = models->weights.mapping;
    *out_hash = weights ? hx_hash(weights->data, weights->size, model_hash) : model_hash;
    return HX_OK;
}

static hx_status map_model(hx_models *models, const hx_recipe *recipe, size_t index, hx_error *error) {
    const char *path = recipe->methods.items[index].model.path;
    hx_blob **file = &models->files[index];
    for (size_t i = 0; i < index && !*file; i++)
        if (hx_is_same_file(path, recipe->methods.items[i].model.path)) *file = hx_blob_retain(models->files[i]);
    return *file ? HX_OK : hx_blob_map_file(&models->host, path, file, error);
}

static hx_status import_file(hx_models *models, const hx_recipe *recipe, size_t index, hx_shared_state state,
                             const char *qnn_dir, hx_error *error) {
    const hx_method_recipe *method = &recipe->methods.items[index];
    HX_TRY(map_model(models, recipe, index, error));
    hx_blob *file = models->files[index];
    hx_adopter adopter;
    hx_adopter_start(&adopter, &models->module, recipe->adoption, qnn_dir);
    hx_import_options options = {.shapes = method->shapes.items,
                                 .shape_count = method->shapes.count,
                                 .survey = recipe->survey,
                                 .mode = method->mode,
                                 .reduced_precision = recipe->reduced_precision,
                                 .trainable = recipe->trainable,
                                 .shared_state = state,
                                 .weights = models->weights.mapping ? &models->weights : NULL,
                                 .encodings_path = recipe->encodings_path,
                                 .op_bodies = recipe->op_bodies,
                                 .plugins = &models->plugins,
                                 .qnn_ops = recipe->qnn_ops,
                                 .pte_method = method->pte_method,
                                 .delegates = &adopter.binder,
                                 .capacities = recipe->capacities.items,
                                 .capacity_count = recipe->capacities.count};
    hx_status status =
        hx_import(&models->module.ir, file, method->model.path, &options, &models->imported[index], error);
    hx_adopter_stop(&adopter);
    return status;
}

static hx_status import_method(hx_models *models, const hx_recipe *recipe, size_t index, hx_shared_state state,
                               const char *qnn_dir, hx_error *error) {
    const hx_method_recipe *wanted = &recipe->methods.items[index];
    hx_imported *imported = &models->imported[index];
    HX_TRY(copy_samples(&models->samples[index].calibration, wanted->model.calibration, error));
    HX_TRY(copy_samples(&models->samples[index].check, wanted->model.inputs, error));
    HX_TRY(copy_samples(&models->samples[index].training, wanted->model.training, error));
    HX_TRY(import_file(models, recipe, index, state, qnn_dir, error));
    for (size_t i = 0; i < imported->warnings.count; i++) hx_warn(&models->warnings, "%s", imported->warnings.items[i]);
    if (imported->method.graph) {
        if (hx_front_end_of(models->files[index])->has_no_sample && !recipe->survey)
            HX_TRY(hx_make_up_sample(imported, error));
        HX_TRY(hx_take_frames(imported, recipe->frame_inputs, &recipe->images, error));
        HX_TRY(hx_pair_states(imported, wanted->name, wanted->stem, &recipe->states, &models->states[index], error));
        HX_TRY(hx_convert_ports(imported, &recipe->ports, error));
        HX_TRY(hx_widen_caches(&imported->method.graph, recipe->keeps_float16_caches, error));
    }

    hx_method *method = &models->module.methods.items[index];
    *method = imported->method;
    method->name = wanted->name;
    method->graph = NULL;
    HX_TRY(hx_source_hash(models, recipe->weights_path, method->source_hash, &method->source_hash, error));
    return imported->method.graph ? hx_rewrite(imported->method.graph, &(hx_rewriter){0}, &method->graph, error)
                                  : HX_OK;
}

/* Lists the buffers that other methods have as state, but that this method only reads and so imported as constants. */
static hx_status find_frozen_state(hx_models *models, size_t index, hx_shared_state *out, hx_error *error) {
    for (size_t m = 0; m < models->module.methods.count; m++) {
        const hx_graph *graph = m == index ? NULL : models->module.methods.items[m].graph;
        for (size_t i = 0; graph && i < graph->variable_count; i++) {
            const hx_value *state = graph->variables[i].value;
            bool is_frozen = state->role == HX_STATE && hx_holds_as_constant(&models->imported[index], state->name);
            if (is_frozen && !HX_PUSH(&models->module.ir.arena, out, state)) return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

/* A buffer that any method writes must also be state in the methods that only read it. Such buffers are known only once
 * every method has been imported, so the methods that only read them are imported again. */
static hx_status share_state(hx_models *models, const hx_recipe *recipe, const char *qnn_dir, hx_error *error) {
    for (size_t m = 0; m < models->module.methods.count; m++) {
        hx_shared_state frozen = {0};
        HX_TRY(find_frozen_state(models, m, &frozen, error));
        if (!frozen.count) continue;
        hx_imported_free(&models->imported[m]);
        hx_graph_replace(&models->module.methods.items[m].graph, NULL);
        HX_TRY(import_method(models, recipe, m, frozen, qnn_dir, error));
    }
    return HX_OK;
}

static hx_status check_shared_state(hx_models *models, hx_error *error) {
    hx_table first_seen = {.arena = &models->module.ir.arena};
    for (size_t m = 0; m < models->module.methods.count; m++) {
        const hx_method *method = &models->module.methods.items[m];
        for (size_t i = 0; method->graph && i < method->graph->variable_count; i++) {
            hx_value *value = method->graph->variables[i].value;
            const hx_value *first = hx_table_get_text(&first_seen, value->name);
            if (!first && !hx_table_put_text(&first_seen, value->name, value)) return hx_fail_memory(error);
            if (first && !hx_type_equal(&first->type, &value->type))
                return hx_fail(error, HX_BAD_MODEL,
                               "methods share state by name, but %s is %s in %s and %s in an earlier one: give it "
                               "one shape and dtype, or compile the models apart",
                               value->name, hx_type_text(&value->type).text, method->name,
                               hx_type_text(&first->type).text);
            if (first && memcmp(first->data, value->data, hx_bytes(value)) != 0)
                hx_warn(&models->warnings,
                        "%s was saved with other contents for %s than for an earlier method, whose are used",
                        value->name, method->name);
        }
    }
    return HX_OK;
}

hx_status hx_fail_unknown_input(const hx_models *models, const char *flag, const char *value, hx_error *error) {
    hx_error_set(error, HX_BAD_ARGUMENT, "%s %s names no input. They are:", flag, value);
    for (size_t m = 0; m < models->module.methods.count; m++)
        for (size_t k = 0; k < models->imported[m].input_count; k++)
            hx_error_append(error, " %s:%s", models->module.methods.items[m].name, models->imported[m].inputs[k].name);
    return HX_BAD_ARGUMENT;
}

static bool has_input(const hx_models *models, const char *name) {
    for (size_t m = 0; m < models->module.methods.count; m++)
        for (size_t i = 0; i < models->imported[m].input_count; i++)
            if (strcmp(models->imported[m].inputs[i].name, name) == 0) return true;
    return false;
}

static bool is_paired(const hx_models *models, const hx_state_pair *pair) {
    for (size_t m = 0; m < models->module.methods.count; m++)
        for (size_t i = 0; i < models->states[m].count; i++)
            if (models->states[m].items[i].text == pair->text) return true;
    return false;
}

static bool has_package_op(const hx_module *module, const char *name) {
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_graph *graph = module->methods.items[m].graph;
        for (size_t i = 0; i < graph->node_count; i++)
            if (hx_is_package_op(graph->nodes[i]) && hx_names_op(name, graph->nodes[i]->opaque->name)) return true;
    }
    return false;
}

hx_status hx_check_recipe_applied(hx_models *models, const hx_recipe *recipe, hx_error *error) {
    for (size_t i = 0; i < recipe->capacities.count; i++)
        if (!recipe->capacities.items[i].is_used)
            hx_warn(&models->warnings, "--capacity %s matches no mask or NMS", recipe->capacities.items[i].text);
    for (size_t i = 0; i < recipe->qnn_ops.count; i++)
        if (!has_package_op(&models->module, recipe->qnn_ops.items[i].op))
            hx_warn(&models->warnings,
                    "--qnn-op %s matches nothing that the model needs; `hexcast inspect` lists its ops",
                    recipe->qnn_ops.items[i].op);
    for (size_t i = 0; i < recipe->frame_inputs.count; i++)
        if (!has_input(models, recipe->frame_inputs.items[i]))
            return hx_fail_unknown_input(models, "--frame-input", recipe->frame_inputs.items[i], error);
    for (size_t i = 0; i < recipe->states.count; i++)
        if (!is_paired(models, &recipe->states.items[i]))
            return hx_fail_unknown_input(models, "--state", recipe->states.items[i].text, error);
    return HX_OK;
}

hx_status hx_import_models(hx_models *models, const hx_recipe *recipe, const char *qnn_dir, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    size_t count = recipe->methods.count;
    HX_TRY(open_weights(models, recipe->weights_path, error));
    models->imported = HX_NEW(arena, hx_imported, count);
    models->samples = HX_NEW(arena, hx_method_samples, count);
    models->states = HX_NEW(arena, hx_state_pairs, count);
    models->files = HX_NEW(arena, hx_blob *, count);
    models->module.ir.keeps_narrow = !recipe->trainable.count;
    if (!models->files || !models->imported || !models->samples || !models->states) return hx_fail_memory(error);
    models->file_count = count;
    for (size_t i = 0; i < count; i++) {
        HX_TRY(hx_progress(&models->host, "importing", i, count, error));
        if (!HX_PUSH(arena, &models->module.methods, (hx_method){0})) return hx_fail_memory(error);
        HX_TRY(import_method(models, recipe, i, recipe->shared_state, qnn_dir, error));
    }
    HX_TRY(share_state(models, recipe, qnn_dir, error));
    return check_shared_state(models, error);
}
