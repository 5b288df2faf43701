/* Turns the models and --shape options into named methods, and imports each. */
#include <stdlib.h>
#include <string.h>

#include "compiler/frames.h"
#include "compiler/stages.h"
#include "compiler/states.h"
#include "data/dataset.h"
#include "executorch/stages.h"
#include "hxp/training.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

typedef struct shape_option {
    const char *method; /* NULL: any */
    hx_input_shape shape;
    size_t repeat; /* how many options before it give the same input of the same method */
} shape_option;

typedef struct method_plan {
    const hx_model *model;
    const char *name;
    const char *stem; /* the name that --shape knows it by */
    size_t repeat;
    size_t pte_method;
} method_plan;

typedef struct planner {
    hx_arena *arena;
    shape_option *shapes;
    size_t shape_count;
    hx_capacity *capacities; /* parallel to the options */
    HX_LIST(method_plan) plans;
    bool *used_states;
} planner;

static bool same_name(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool parse_dims(const char *text, hx_shape *shape) {
    for (char *end; *text >= '0' && *text <= '9' && shape->rank < HX_MAX_RANK; text = end + 1) {
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        if (!*end) return hx_shape_is_valid(shape);
        if (!strchr("xX,", *end)) break;
    }
    return false;
}

static hx_status parse_shapes(planner *p, hx_strings texts, hx_error *error) {
    p->shapes = HX_NEW(p->arena, shape_option, texts.count);
    if (!p->shapes) return hx_fail_memory(error);
    for (; p->shape_count < texts.count; p->shape_count++) {
        shape_option *option = &p->shapes[p->shape_count];
        const char *text = texts.items[p->shape_count], *equals = strrchr(text, '=');
        if (!equals || equals == text || !parse_dims(equals + 1, &option->shape.shape))
            return hx_fail(error, HX_BAD_ARGUMENT, "--shape takes [METHOD:]INPUT=1x3x224x224, not '%s'", text);
        char *name = hx_arena_text(p->arena, text, equals - text), *colon = name ? strchr(name, ':') : NULL;
        if (!name) return hx_fail_memory(error);
        if (colon) *colon = '\0';
        option->method = colon ? name : NULL;
        option->shape.input = colon ? colon + 1 : name;
        for (const shape_option *earlier = p->shapes; earlier < option; earlier++)
            option->repeat +=
                same_name(earlier->method, option->method) && same_name(earlier->shape.input, option->shape.input);
    }
    return HX_OK;
}

static hx_status parse_capacities(planner *p, hx_strings texts, hx_error *error) {
    p->capacities = HX_NEW(p->arena, hx_capacity, texts.count);
    if (!p->capacities) return hx_fail_memory(error);
    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.items[i], *equals = strrchr(text, '=');
        hx_shape number = {0};
        if (equals == text || !parse_dims(equals ? equals + 1 : text, &number) || number.rank != 1 ||
            number.dims[0] < 1)
            return hx_fail(error, HX_BAD_ARGUMENT, "--capacity takes N or NODE=N, such as 1000 or nms=100, not '%s'",
                           text);
        p->capacities[i] = (hx_capacity){equals ? hx_arena_text(p->arena, text, equals - text) : NULL, number.dims[0]};
        if (equals && !p->capacities[i].pattern) return hx_fail_memory(error);
    }
    return HX_OK;
}

static bool applies(const shape_option *option, const char *stem) {
    return !option->method || same_name(option->method, stem);
}

/* An input that is given several shapes makes as many methods: forward_0, forward_1 and so on. */
static hx_status plan_method(planner *p, const hx_model *model, const char *stem, hx_error *error) {
    if (!stem) return hx_fail_memory(error);
    if (!*stem) return hx_fail(error, HX_BAD_ARGUMENT, "a method's name is empty");
    size_t repeats = 0;
    for (size_t i = 0; i < p->shape_count; i++)
        if (applies(&p->shapes[i], stem)) repeats = HX_MAX(repeats, p->shapes[i].repeat);
    for (size_t repeat = 0; repeat <= repeats; repeat++) {
        const char *name =
            repeats ? hx_arena_printf(p->arena, "%s_%zu", stem, repeat) : hx_arena_printf(p->arena, "%s", stem);
        for (size_t i = 0; name && i < p->plans.count; i++)
            if (same_name(p->plans.items[i].name, name))
                return hx_fail(error, HX_BAD_ARGUMENT, "two methods are called %s: name each, as METHOD=MODEL.pt2",
                               name);
        if (!name || !HX_PUSH(p->arena, &p->plans, (method_plan){model, name, stem, repeat}))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

static const char *file_stem(hx_arena *arena, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    return hx_arena_text(arena, name, dot && dot != name ? (size_t)(dot - name) : strlen(name));
}

/* A lone, unnamed model becomes each method that --shape names, or else `forward`. */
static hx_status plan_lone_model(planner *p, const hx_model *model, hx_error *error) {
    for (size_t i = 0; i < p->shape_count; i++) {
        bool is_new = p->shapes[i].method != NULL;
        for (size_t j = 0; j < i; j++) is_new &= !same_name(p->shapes[j].method, p->shapes[i].method);
        if (is_new) HX_TRY(plan_method(p, model, p->shapes[i].method, error));
    }
    return p->plans.count ? HX_OK : plan_method(p, model, "forward", error);
}

/* An ExecuTorch program brings all its methods, unless METHOD= picks one, or renames its only one. */
static hx_status plan_pte_methods(planner *p, const hx_model *model, hx_pte_names names, hx_error *error) {
    size_t count_before = p->plans.count;
    for (size_t i = 0; i < names.count; i++) {
        if (model->method && names.count > 1 && !same_name(model->method, names.items[i])) continue;
        size_t first = p->plans.count;
        HX_TRY(plan_method(p, model, model->method ? model->method : names.items[i], error));
        while (first < p->plans.count) p->plans.items[first++].pte_method = i;
    }
    if (p->plans.count > count_before) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "%s has no method %s; there are:", model->path, model->method);
    for (size_t i = 0; i < names.count; i++) hx_error_append(error, " %s", names.items[i]);
    return HX_BAD_ARGUMENT;
}

/* Any other file has none. One that cannot be opened is left for its import to report. */
static hx_status read_pte_names(hx_arena *arena, const char *path, hx_pte_names *out, hx_error *error) {
    hx_blob *file;
    *out = (hx_pte_names){0};
    if (hx_blob_map_file(arena->host, path, &file, NULL) != HX_OK) return HX_OK;
    hx_status status = hx_is_pte_file(file->data, file->size) ? hx_pte_read_names(file, arena, out, error) : HX_OK;
    hx_blob_release(file);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

static hx_status plan_methods(planner *p, const hx_compile_options *options, hx_error *error) {
    if (!options->model_count || !options->models) return hx_fail(error, HX_BAD_ARGUMENT, "no model was given");
    HX_TRY(parse_shapes(p, options->shapes, error));
    HX_TRY(parse_capacities(p, options->capacities, error));
    for (size_t i = 0; i < options->model_count; i++) {
        hx_model *model = HX_NEW(p->arena, hx_model, 1);
        if (!model) return hx_fail_memory(error);
        HX_TRY(hx_options_copy(model, sizeof *model, options->models[i], error));
        if (!model->path) return hx_fail(error, HX_BAD_ARGUMENT, "model %zu has no path", i);
        hx_pte_names names;
        HX_TRY(read_pte_names(p->arena, model->path, &names, error));
        if (options->trainable.count) {
            if (options->model_count > 1 || model->method)
                return hx_fail(error, HX_BAD_ARGUMENT, "--train takes one model, with no METHOD=");
            HX_TRY(plan_method(p, model, HX_TRAIN_METHOD, error));
            if (p->plans.count > 1) return hx_fail(error, HX_BAD_ARGUMENT, "training takes one shape for each input");
            HX_TRY(plan_method(p, model, "forward", error));
        } else if (names.count)
            HX_TRY(plan_pte_methods(p, model, names, error));
        else if (options->model_count == 1 && !model->method)
            HX_TRY(plan_lone_model(p, model, error));
        else
            HX_TRY(plan_method(p, model, model->method ? model->method : file_stem(p->arena, model->path), error));
    }
    for (size_t i = 0; i < p->shape_count; i++) {
        bool known = false;
        for (size_t j = 0; j < p->plans.count; j++) known |= applies(&p->shapes[i], p->plans.items[j].stem);
        if (!known) return hx_fail(error, HX_BAD_ARGUMENT, "--shape names %s, which is no method", p->shapes[i].method);
    }
    return HX_OK;
}

/* For each input, the option of this repeat, or else its last. One that names the method beats one that does not. */
static size_t choose_shapes(const planner *p, const method_plan *plan, hx_input_shape *chosen) {
    size_t count = 0;
    for (int named = 0; named < 2; named++) {
        for (size_t i = 0; i < p->shape_count; i++) {
            const shape_option *option = &p->shapes[i];
            if ((option->method != NULL) != named || !applies(option, plan->stem) || option->repeat > plan->repeat)
                continue;
            size_t slot = 0;
            while (slot < count && !same_name(chosen[slot].input, option->shape.input)) slot++;
            chosen[slot] = option->shape;
            count += slot == count;
        }
    }
    return count;
}

static hx_status copy_samples(hx_sample_set *ours, const hx_samples *theirs, hx_error *error) {
    HX_TRY(hx_options_copy(&ours->source, sizeof ours->source, theirs, error));
    ours->count = ours->source.count;
    return !ours->count || ours->source.read ? HX_OK
                                             : hx_fail(error, HX_BAD_ARGUMENT, "hx_samples has no `read` function");
}

static hx_status open_weights(hx_compilation *c, hx_error *error) {
    if (!c->options.weights_path || c->weights.mapping) return HX_OK;
    return hx_tensor_file_open(c->host, &hx_all_formats, c->options.weights_path, &c->weights, error);
}

hx_status hx_source_hash(hx_compilation *c, uint64_t model_hash, uint64_t *out_hash, hx_error *error) {
    HX_TRY(open_weights(c, error));
    *out_hash =
        c->weights.mapping ? hx_hash(c->weights.mapping->data, c->weights.mapping->size, model_hash) : model_hash;
    return HX_OK;
}

/* A trainable program's first method trains, and the others evaluate. */
static hx_import_mode choose_mode(const hx_compilation *c, size_t index) {
    return !c->options.trainable.count ? c->import_mode : index == 0 ? HX_IMPORT_TRAINING : HX_IMPORT_EVALUATION;
}

static hx_status import_method(hx_compilation *c, const planner *p, size_t index, hx_shared_state state, bool survey,
                               hx_error *error) {
    const method_plan *plan = &p->plans.items[index];
    hx_method *method = &c->module.methods.items[index];
    hx_method_work *work = &c->work[index];
    hx_input_shape *shapes = HX_NEW(p->arena, hx_input_shape, p->shape_count);
    if (!shapes) return hx_fail_memory(error);
    HX_TRY(copy_samples(&work->samples.calibration, plan->model->calibration, error));
    HX_TRY(copy_samples(&work->samples.check, plan->model->inputs, error));

    hx_blob *file;
    HX_TRY(hx_blob_map_file(c->host, plan->model->path, &file, error));
    hx_import_options options = {.shapes = shapes, .shape_count = choose_shapes(p, plan, shapes), .survey = survey};
    options.op_bodies = c->options.op_bodies;
    options.capacities = p->capacities;
    options.capacity_count = c->options.capacities.count;
    options.plugins = &c->plugins;
    options.qnn_ops = c->qnn_ops;
    options.pte_method = plan->pte_method;
    hx_adopter adopter;
    hx_adopter_start(&adopter, c, survey);
    options.delegates = &adopter.binder;
    options.trainable = c->options.trainable;
    options.mode = choose_mode(c, index);
    options.shared_state = state;
    options.weights = c->weights.mapping ? &c->weights : NULL;
    hx_status status = hx_import(&c->module.ir, file, plan->model->path, &options, &work->imported, error);
    hx_adopter_stop(&adopter);
    hx_blob_release(file);
    HX_TRY(status);
    for (size_t i = 0; i < work->imported.warnings.count; i++) hx_warn(c, "%s", work->imported.warnings.items[i]);
    HX_TRY(hx_take_frames(c, &work->imported, error));
    HX_TRY(hx_adopt_states(c, plan->name, plan->stem, &work->imported, p->used_states, error));
    if (work->imported.method.graph) HX_TRY(hx_widen_caches(&work->imported.method.graph, c->target != NULL, error));

    *method = work->imported.method;
    method->name = plan->name;
    method->graph = NULL;
    HX_TRY(hx_source_hash(c, method->source_hash, &method->source_hash, error));
    const hx_graph *graph = work->imported.method.graph;
    return graph ? hx_rewrite(graph, &(hx_rewriter){0}, &method->graph, error) : HX_OK;
}

/* Lists the state of the other methods that this one took for constants, since it never writes to it. */
static hx_status find_frozen_state(const hx_compilation *c, const planner *p, size_t index, hx_shared_state *out,
                                   hx_error *error) {
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_graph *graph = m == index ? NULL : c->module.methods.items[m].graph;
        for (size_t i = 0; graph && i < graph->variable_count; i++) {
            const hx_value *state = graph->variables[i].value;
            bool is_frozen = state->role == HX_STATE && hx_holds_as_constant(&c->work[index].imported, state->name);
            if (is_frozen && !HX_PUSH(p->arena, out, state)) return hx_fail_memory(error);
        }
    }
    return HX_OK;
}

/* State belongs to the program: a buffer that any method writes is state in the methods that only read it. Which those
 * are is known only once all have been imported, so they are imported again. */
static hx_status share_state(hx_compilation *c, const planner *p, bool survey, hx_error *error) {
    for (size_t m = 0; m < c->module.methods.count; m++) {
        hx_shared_state frozen = {0};
        HX_TRY(find_frozen_state(c, p, m, &frozen, error));
        if (!frozen.count) continue;
        hx_imported_free(&c->work[m].imported);
        hx_graph_replace(&c->module.methods.items[m].graph, NULL);
        HX_TRY(import_method(c, p, m, frozen, survey, error));
    }
    return HX_OK;
}

static hx_status check_shared_state(hx_compilation *c, hx_error *error) {
    hx_table first_seen = {.arena = &c->module.ir.arena};
    for (size_t m = 0; m < c->module.methods.count; m++) {
        const hx_method *method = &c->module.methods.items[m];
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
                hx_warn(c, "%s was saved with other contents for %s than for an earlier method, whose are used",
                        value->name, method->name);
        }
    }
    return HX_OK;
}

hx_status hx_stage_import(hx_compilation *c, bool survey, hx_error *error) {
    planner p = {.arena = &c->module.ir.arena};
    HX_TRY(plan_methods(&p, &c->options, error));
    HX_TRY(open_weights(c, error));
    c->work = HX_NEW(p.arena, hx_method_work, p.plans.count);
    p.used_states = HX_NEW(p.arena, bool, c->options.states.count);
    if (!c->work || !p.used_states) return hx_fail_memory(error);
    for (size_t i = 0; i < p.plans.count; i++) {
        HX_TRY(hx_progress(c->host, "importing", i, p.plans.count, error));
        if (!HX_PUSH(p.arena, &c->module.methods, (hx_method){0})) return hx_fail_memory(error);
        HX_TRY(import_method(c, &p, i, c->shared_state, survey, error));
    }
    HX_TRY(share_state(c, &p, survey, error));
    for (size_t i = 0; i < c->options.capacities.count; i++)
        if (!p.capacities[i].is_used)
            hx_warn(c, "--capacity %s matches no mask or NMS", c->options.capacities.items[i]);
    HX_TRY(hx_check_frame_inputs(c, error));
    HX_TRY(hx_check_states(c, p.used_states, error));
    return check_shared_state(c, error);
}

hx_status hx_stage_link_methods(hx_compilation *c, hx_error *error) {
    size_t count = c->module.methods.count;
    const hx_graph **graphs = HX_NEW(&c->module.ir.arena, const hx_graph *, count);
    hx_method_samples **samples = HX_NEW(&c->module.ir.arena, hx_method_samples *, count);
    if (!graphs || !samples) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) {
        graphs[m] = c->module.methods.items[m].graph;
        samples[m] = &c->work[m].samples;
    }
    return hx_link_methods(&c->module.ir, graphs, samples, count, c->options.threads, error);
}
