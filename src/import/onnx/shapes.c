#include "import/onnx/shapes.h"

#include <math.h>
#include <string.h>

#include "import/core/symbols.h"

typedef struct chooser {
    HX_LIST(hx_declared *) inputs;
    hx_table size_names;
    hx_symbols named_sizes;
    hx_error *error;
} chooser;

/* Appends a shape such as "<batch>x3x224x224", with <size> for a size that has no name. */
static void append_shape(const hx_declared *input, hx_error *text) {
    for (int axis = 0; axis < input->rank; axis++) {
        hx_size size = input->sizes[axis];
        if (size.number >= 0)
            hx_error_append(text, "%s%lld", axis ? "x" : "", (long long)size.number);
        else
            hx_error_append(text, "%s<%s>", axis ? "x" : "", size.expression ? size.expression : "size");
    }
    if (input->infers_shape) hx_error_append(text, "<shape>");
}

static void name_size(chooser *c, const char *name, int64_t size) {
    if (name && !hx_table_get_text(&c->named_sizes.values, name)) hx_symbol_bind(&c->named_sizes, name, (double)size);
}

static hx_status set_shape(chooser *c, hx_declared *input, const hx_shape *shape) {
    bool fits = input->infers_shape || input->rank == shape->rank;
    for (int axis = 0; fits && axis < input->rank; axis++)
        fits = input->sizes[axis].number < 0 || input->sizes[axis].number == shape->dims[axis];
    if (!fits) {
        hx_error_set(c->error, HX_BAD_INPUT, "input '%s' cannot have the shape %s: the file fixes it as ", input->name,
                     hx_shape_text(shape).text);
        append_shape(input, c->error);
        return HX_BAD_INPUT;
    }
    input->infers_shape = false;
    input->rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        name_size(c, input->sizes[axis].expression, shape->dims[axis]);
        input->sizes[axis] = (hx_size){NULL, shape->dims[axis]};
    }
    return HX_OK;
}

static hx_declared *find_input(const chooser *c, const char *name) {
    for (size_t i = 0; i < c->inputs.count; i++)
        if (strcmp(c->inputs.items[i]->name, name) == 0) return c->inputs.items[i];
    return NULL;
}

static hx_status set_named_size(chooser *c, const hx_input_shape *given) {
    if (given->shape.rank == 1 && hx_table_get_text(&c->size_names, given->input)) {
        name_size(c, given->input, given->shape.dims[0]);
        return HX_OK;
    }
    hx_error_set(c->error, HX_BAD_ARGUMENT, "a shape is given for '%s', but the model's inputs are:", given->input);
    for (size_t i = 0; i < c->inputs.count; i++) {
        hx_error_append(c->error, " %s=", c->inputs.items[i]->name);
        append_shape(c->inputs.items[i], c->error);
    }
    return HX_BAD_ARGUMENT;
}

/* A size's name may be a formula of other names, such as "past_length + 1". Returns whether the shape is known. */
static bool settle(const chooser *c, hx_declared *input) {
    bool is_known = !input->infers_shape;
    for (hx_size *size = input->sizes; size < input->sizes + input->rank; size++) {
        const double *named = size->expression ? hx_table_get_text(&c->named_sizes.values, size->expression) : NULL;
        double value = named ? *named : size->expression ? hx_evaluate(&c->named_sizes, size->expression) : NAN;
        if (value >= 0 && value <= (double)HX_MAX_ELEMENTS && value == floor(value))
            *size = (hx_size){NULL, (int64_t)value};
        is_known &= size->number >= 0;
    }
    return is_known;
}

/* Writes the options that are missing. Returns false if there are none. */
static bool ask_for_sizes(chooser *c, hx_error *text) {
    const char *example = NULL;
    size_t open = 0;
    hx_error_set(text, HX_BAD_ARGUMENT, "the file leaves sizes open. Give them as in");
    for (size_t i = 0; i < c->inputs.count; i++) {
        hx_declared *input = c->inputs.items[i];
        if (settle(c, input) || input->unsupported) continue;
        hx_error_append(text, " --shape %s=", input->name);
        append_shape(input, text);
        for (int axis = 0; axis < input->rank && !example; axis++) example = input->sizes[axis].expression;
        open++;
    }
    if (example) hx_error_append(text, ", or each by its name, as in --shape %s=1", example);
    return open > 0;
}

static hx_status list_inputs(chooser *c, hx_archive *archive) {
    const hx_exported *exported = &archive->exported;
    for (int i = 0; i < exported->graph.inputs.count; i++) {
        hx_declared *input = exported->graph.inputs.items[i].value;
        if (exported->inputs[i].kind != HX_PORT_USER) continue;
        if (!HX_PUSH(&archive->unpacked.arena, &c->inputs, input)) return hx_fail_memory(c->error);
        for (const hx_size *size = input->sizes; size < input->sizes + input->rank; size++)
            if (size->expression && !hx_table_put_text(&c->size_names, size->expression, input))
                return hx_fail_memory(c->error);
    }
    return HX_OK;
}

hx_status hx_onnx_choose_shapes(hx_archive *archive, hx_arena *lasting, const hx_import_options *options,
                                hx_error *error) {
    hx_arena *arena = &archive->unpacked.arena;
    chooser c = {.size_names.arena = arena, .named_sizes.values.arena = arena, .error = error};
    HX_TRY(list_inputs(&c, archive));
    for (size_t i = 0; i < options->shape_count; i++)
        if (!find_input(&c, options->shapes[i].input)) HX_TRY(set_named_size(&c, &options->shapes[i]));
    for (size_t i = 0; i < options->shape_count; i++) {
        hx_declared *input = find_input(&c, options->shapes[i].input);
        if (input) HX_TRY(set_shape(&c, input, &options->shapes[i].shape));
    }
    if (c.named_sizes.out_of_memory) return hx_fail_memory(error);
    archive->has_chosen_shapes = true;
    hx_error request;
    if (!ask_for_sizes(&c, &request)) return HX_OK;
    if (!options->survey) return hx_fail(error, HX_BAD_ARGUMENT, "%s", request.message);
    archive->has_open_sizes = true;
    const char *warning = hx_arena_printf(lasting, "%s", request.message);
    return warning && HX_PUSH(arena, &archive->warnings, warning) ? HX_OK : hx_fail_memory(error);
}
