#include "compiler/recipe.h"

#include <stdlib.h>
#include <string.h>

#include "hxp/training.h"
#include "import/front_ends.h"

typedef struct shape_option {
    const char *method; /* NULL: the option is for every method */
    hx_input_shape shape;
    size_t repeat; /* how many options before it give the same input of the same method */
} shape_option;

typedef struct planner {
    hx_arena *arena;
    shape_option *shapes;
    size_t shape_count;
    hx_recipe *recipe;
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

/* The colon of METHOD:INPUT, or NULL. ONNX has inputs such as "input:0" and "onnx::Add_0", whose colons are not that.
 */
static char *find_method_end(char *name) {
    char *colon = strchr(name, ':');
    return colon && colon[1] != ':' && (!colon[1] || colon[1 + strspn(colon + 1, "0123456789")]) ? colon : NULL;
}

static hx_status parse_shapes(planner *p, hx_strings texts, hx_error *error) {
    p->shapes = HX_NEW(p->arena, shape_option, texts.count);
    if (!p->shapes) return hx_fail_memory(error);
    for (; p->shape_count < texts.count; p->shape_count++) {
        shape_option *option = &p->shapes[p->shape_count];
        const char *text = texts.items[p->shape_count], *equals = strrchr(text, '=');
        if (!equals || equals == text || !parse_dims(equals + 1, &option->shape.shape))
            return hx_fail(error, HX_BAD_ARGUMENT, "--shape takes [METHOD:]INPUT=1x3x224x224, not '%s'", text);
        char *name = hx_arena_text(p->arena, text, equals - text), *colon = name ? find_method_end(name) : NULL;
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

hx_status hx_parse_capacity(hx_arena *arena, const char *text, hx_recipe *recipe, hx_error *error) {
    const char *equals = strrchr(text, '=');
    hx_shape number = {0};
    if (equals == text || !parse_dims(equals ? equals + 1 : text, &number) || number.rank != 1 || number.dims[0] < 1)
        return hx_fail(error, HX_BAD_ARGUMENT, "--capacity takes N or NODE=N, such as 1000 or nms=100, not '%s'", text);
    hx_capacity capacity = {equals ? hx_arena_text(arena, text, equals - text) : NULL, number.dims[0], .text = text};
    return (!equals || capacity.pattern) && HX_PUSH(arena, &recipe->capacities, capacity) ? HX_OK
                                                                                          : hx_fail_memory(error);
}

hx_status hx_parse_state(hx_arena *arena, const char *text, bool names_method, hx_recipe *recipe, hx_error *error) {
    char *copy = hx_arena_printf(arena, "%s", text);
    if (!copy) return hx_fail_memory(error);
    char *equals = strchr(copy, '=');
    if (equals) *equals = '\0';
    char *colon = names_method ? strchr(copy, ':') : find_method_end(copy);
    if (colon) *colon = '\0';
    hx_state_pair pair = {colon ? copy : NULL, colon ? colon + 1 : copy, equals ? equals + 1 : "", text};
    if (!*pair.input || !*pair.output)
        return hx_fail(error, HX_BAD_ARGUMENT, "--state takes [METHOD:]INPUT=OUTPUT, such as hidden=output_1, not '%s'",
                       text);
    return HX_PUSH(arena, &recipe->states, pair) ? HX_OK : hx_fail_memory(error);
}

/* The "::" in a name of the form A::B, or NULL. */
static char *find_colons(char *name) {
    char *colons = strstr(name, "::");
    return colons && colons > name && colons[2] ? colons : NULL;
}

hx_status hx_parse_qnn_op(hx_arena *arena, const char *text, hx_recipe *recipe, hx_error *error) {
    char *op = hx_arena_printf(arena, "%s", text);
    if (!op) return hx_fail_memory(error);
    char *equals = strchr(op, '='), *colons = equals ? find_colons(equals + 1) : NULL;
    if (colons) *equals = *colons = '\0';
    if (!colons || !find_colons(op))
        return hx_fail(error, HX_BAD_ARGUMENT, "--qnn-op takes NAMESPACE::OP=PACKAGE::TYPE, not '%s'", text);
    return HX_PUSH(arena, &recipe->qnn_ops, (hx_qnn_op){op, equals + 1, colons + 2}) ? HX_OK : hx_fail_memory(error);
}

static bool applies(const shape_option *option, const char *stem) {
    return !option->method || same_name(option->method, stem);
}

/* Gives each input its --shape number `repeat`, counting from 0, or its last one if it has fewer. An option that names
 * the method wins over one that does not. */
static bool choose_shapes(const planner *p, size_t repeat, hx_method_recipe *method) {
    for (int named = 0; named < 2; named++) {
        for (const shape_option *option = p->shapes; option < p->shapes + p->shape_count; option++) {
            if ((option->method != NULL) != named || !applies(option, method->stem) || option->repeat > repeat)
                continue;
            size_t slot = 0;
            while (slot < method->shapes.count && !same_name(method->shapes.items[slot].input, option->shape.input))
                slot++;
            if (slot == method->shapes.count && !HX_PUSH(p->arena, &method->shapes, option->shape)) return false;
            method->shapes.items[slot] = option->shape;
        }
    }
    return true;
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
        for (size_t i = 0; name && i < p->recipe->methods.count; i++)
            if (same_name(p->recipe->methods.items[i].name, name))
                return hx_fail(error, HX_BAD_ARGUMENT, "two methods are called %s: name each, as METHOD=MODEL.pt2",
                               name);
        hx_method_recipe method = {name, stem, *model};
        if (!name || !choose_shapes(p, repeat, &method) || !HX_PUSH(p->arena, &p->recipe->methods, method))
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
    return p->recipe->methods.count ? HX_OK : plan_method(p, model, "forward", error);
}

/* An ExecuTorch program brings all its methods, unless METHOD= picks one, or renames its only one. */
static hx_status plan_pte_methods(planner *p, const hx_model *model, hx_strings names, hx_error *error) {
    size_t count_before = p->recipe->methods.count;
    for (size_t i = 0; i < names.count; i++) {
        if (model->method && names.count > 1 && !same_name(model->method, names.items[i])) continue;
        size_t first = p->recipe->methods.count;
        HX_TRY(plan_method(p, model, model->method ? model->method : names.items[i], error));
        while (first < p->recipe->methods.count) p->recipe->methods.items[first++].pte_method = i;
    }
    if (p->recipe->methods.count > count_before) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "%s has no method %s; there are:", model->path, model->method);
    for (size_t i = 0; i < names.count; i++) hx_error_append(error, " %s", names.items[i]);
    return HX_BAD_ARGUMENT;
}

/* Reads the names of a file's methods, if its format names them. One that cannot be opened fails at import. */
static hx_status read_method_names(hx_arena *arena, const char *path, hx_strings *out, hx_error *error) {
    hx_blob *file;
    *out = (hx_strings){0};
    hx_status status = hx_blob_map_file(arena->host, path, &file, NULL);
    if (status != HX_OK) return status == HX_NO_MEMORY ? hx_fail_memory(error) : HX_OK;
    const hx_front_end *front_end = hx_front_end_of(file);
    if (front_end->list_methods) status = front_end->list_methods(file, arena, out, error);
    hx_blob_release(file);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    return status;
}

hx_status hx_plan_methods(hx_arena *arena, const hx_model *const *models, size_t model_count, hx_strings shapes,
                          bool trains, hx_recipe *recipe, hx_error *error) {
    if (!model_count || !models) return hx_fail(error, HX_BAD_ARGUMENT, "no model was given");
    planner *p = &(planner){arena, .recipe = recipe};
    HX_TRY(parse_shapes(p, shapes, error));
    for (size_t i = 0; i < model_count; i++) {
        hx_model *model = &(hx_model){0};
        HX_TRY(hx_options_copy(model, sizeof *model, models[i], error));
        if (!model->path) return hx_fail(error, HX_BAD_ARGUMENT, "model %zu has no path", i);
        hx_strings names;
        HX_TRY(read_method_names(p->arena, model->path, &names, error));
        if (trains) {
            if (model_count > 1 || model->method)
                return hx_fail(error, HX_BAD_ARGUMENT, "--train takes one model, with no METHOD=");
            HX_TRY(plan_method(p, model, HX_TRAIN_METHOD, error));
            if (p->recipe->methods.count > 1)
                return hx_fail(error, HX_BAD_ARGUMENT, "training takes one shape for each input");
            HX_TRY(plan_method(p, model, "forward", error));
            recipe->methods.items[0].mode = HX_IMPORT_TRAINING;
            recipe->methods.items[1].mode = HX_IMPORT_EVALUATION;
        } else if (names.count)
            HX_TRY(plan_pte_methods(p, model, names, error));
        else if (model_count == 1 && !model->method)
            HX_TRY(plan_lone_model(p, model, error));
        else
            HX_TRY(plan_method(p, model, model->method ? model->method : file_stem(p->arena, model->path), error));
    }
    for (size_t i = 0; i < p->shape_count; i++) {
        bool known = false;
        for (size_t j = 0; j < p->recipe->methods.count; j++)
            known |= applies(&p->shapes[i], p->recipe->methods.items[j].stem);
        if (!known) return hx_fail(error, HX_BAD_ARGUMENT, "--shape names %s, which is no method", p->shapes[i].method);
    }
    return HX_OK;
}
