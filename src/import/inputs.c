/* The user's inputs: choosing their shapes in a dynamic export, and copying the example data saved with them. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "import/stages.h"
#include "ir/cache.h"

/* Input `index` of the graph if it is a tensor or symbolic number that the user passes, and otherwise NULL. */
static const hx_declared *user_input(const hx_exported *exported, int index) {
    const hx_argument *argument = &exported->graph.inputs.items[index];
    return exported->inputs[index].kind == HX_PORT_USER && argument->kind == HX_ARGUMENT_VALUE ? argument->value : NULL;
}

static const hx_declared *find_tensor_input(hx_importer *importer, const char *name) {
    const hx_exported *exported = &importer->archive->exported;
    hx_error names = {HX_OK};
    for (int i = 0; i < exported->graph.inputs.count; i++) {
        const hx_declared *input = user_input(exported, i);
        if (!input || !input->is_tensor) continue;
        if (strcmp(input->name, name) == 0) return input;
        hx_error_append(&names, " %s", input->name);
    }
    hx_builder_fail(&importer->builder, HX_BAD_ARGUMENT, "a shape is given for '%s', but the model's inputs are:%s",
                    name, names.message);
    return NULL;
}

static void apply_shape(hx_importer *importer, const hx_input_shape *given) {
    hx_builder *b = &importer->builder;
    const hx_declared *input = find_tensor_input(importer, given->input);
    if (!input || input->unsupported) return;
    hx_short_text text = hx_shape_text(&given->shape);
    if (input->rank != given->shape.rank)
        hx_builder_fail(b, HX_BAD_INPUT, "input '%s' cannot have the shape %s: it has %d axes", input->name, text.text,
                        input->rank);
    for (int axis = 0; hx_builder_ok(b) && axis < input->rank; axis++) {
        hx_size size = input->sizes[axis];
        if (hx_size_match(&importer->symbols, size, given->shape.dims[axis])) continue;
        int64_t required = 0;
        if (!size.expression)
            hx_builder_fail(
                b, HX_BAD_INPUT,
                "input '%s' cannot have the shape %s: axis %d was exported with the fixed size %lld. Export "
                "with that shape, or with dynamic_shapes",
                input->name, text.text, axis, (long long)size.number);
        else if (hx_size_value(&importer->symbols, size, &required))
            hx_builder_fail(b, HX_BAD_INPUT,
                            "input '%s' cannot have the shape %s: axis %d is tied to another size, which makes it %lld",
                            input->name, text.text, axis, (long long)required);
        else
            hx_builder_fail(b, HX_BAD_INPUT, "input '%s' cannot have the shape %s: axis %d was exported as %s",
                            input->name, text.text, axis, size.expression);
    }
}

/* Evaluates one of an input's sizes. If no --shape has determined it, it takes the value that it has in the sample. */
static int64_t settle(hx_importer *importer, const hx_declared *input, hx_size size) {
    int64_t value = size.number;
    if (!hx_size_value(&importer->symbols, size, &value)) hx_size_match(&importer->symbols, size, value);
    if (value < 0 && input->is_tensor)
        hx_builder_fail(&importer->builder, HX_BAD_ARGUMENT,
                        "the file has no sample size for input '%s'; give its shape with --shape", input->name);
    return value;
}

static bool mentions(const char *expression, const char *symbol) {
    const char *at = symbol[0] ? strstr(expression, symbol) : NULL;
    while (at && isdigit((unsigned char)at[strlen(symbol)])) at = strstr(at + 1, symbol);
    return at != NULL;
}

static void check_range(hx_importer *importer, const hx_declared *input, int axis) {
    const hx_exported *exported = &importer->archive->exported;
    const char *expression = input->sizes[axis].expression;
    for (size_t i = 0; expression && i < exported->ranges.count; i++) {
        const hx_size_range *range = &exported->ranges.items[i];
        if (!mentions(expression, range->symbol)) continue;
        /* PyTorch records a lower bound of 2 for every dynamic size, but its programs accept 0 and 1 too. */
        int64_t lowest = range->lowest > 2 ? range->lowest : 0;
        double value = hx_evaluate(&importer->symbols, range->symbol);
        if (value < (double)lowest || value > (double)range->highest)
            hx_builder_fail(
                &importer->builder, HX_BAD_INPUT,
                "axis %d of input '%s' is outside its exported range: its Dim would be %.0f, but is at %s %lld", axis,
                input->name, value, value < (double)lowest ? "least" : "most",
                (long long)(value < (double)lowest ? lowest : range->highest));
    }
}

static bool has_sample_shapes(const hx_importer *importer) {
    const hx_exported *exported = &importer->archive->exported;
    for (int i = 0; i < exported->graph.inputs.count; i++) {
        const hx_declared *input = user_input(exported, i);
        int64_t size;
        for (int axis = 0; input && axis < input->rank; axis++)
            if (!hx_size_value(&importer->symbols, input->sizes[axis], &size) || size != input->sizes[axis].number)
                return false;
    }
    return true;
}

/* Guards are what tracing assumed about the sizes. Shapes that break one could take another path through the model. */
static void check_guards(hx_importer *importer) {
    const hx_exported *exported = &importer->archive->exported;
    for (size_t i = 0; i < exported->guards.count; i++) {
        const char *guard = exported->guards.items[i];
        double holds = hx_evaluate(&importer->symbols, guard);
        if (holds == 0)
            hx_builder_fail(&importer->builder, HX_BAD_INPUT,
                            "the given shapes break an assumption made during export: %s. Export with these shapes",
                            guard);
        else if (isnan(holds) && strstr(guard, ".size()") && !has_sample_shapes(importer))
            hx_builder_fail(
                &importer->builder, HX_UNSUPPORTED,
                "export assumed %s, which could not be checked for the given shapes. Export with these shapes", guard);
    }
}

static void bind_tensor(hx_importer *importer, const hx_declared *input) {
    hx_builder *b = &importer->builder;
    if (input->unsupported)
        hx_builder_fail(b, HX_UNSUPPORTED, "input '%s' is a %s tensor, which is not supported", input->name,
                        input->unsupported);
    hx_type type = {input->dtype, {input->rank}};
    for (int axis = 0; axis < input->rank; axis++) {
        type.shape.dims[axis] = settle(importer, input, input->sizes[axis]);
        check_range(importer, input, axis);
        char symbol[256];
        snprintf(symbol, sizeof symbol, "%s.%d", input->name, axis);
        hx_symbol_bind(&importer->symbols, symbol, (double)type.shape.dims[axis]);
    }
    hx_value *value = hx_add_input(b, input->name, type);
    hx_bind(importer, input, (hx_operand){HX_OPERAND_TENSOR, hx_tensor_create(b, value, type.dtype)});
    if (!hx_builder_ok(b)) return;
    importer->inputs[importer->out->input_count] = importer->operands[input->id].tensor;
    importer->out->inputs[importer->out->input_count++] = hx_type_info(&type, input->name);
}

static void list_without_binding(hx_importer *importer, const hx_declared *input) {
    hx_tensor_info *info = &importer->out->inputs[importer->out->input_count];
    *info = hx_type_info(&(hx_type){input->dtype}, input->name);
    for (info->bytes = 0; info->rank < input->rank; info->rank++)
        info->dims[info->rank] = input->sizes[info->rank].number;
    importer->inputs[importer->out->input_count++] = importer->poison;
    importer->first_refusal = HX_BAD_ARGUMENT;
}

static void bind_number(hx_importer *importer, const hx_declared *input) {
    if (input->number.expression && !input->number.expression[0]) return;
    int64_t value = settle(importer, input, input->number);
    hx_bind(importer, input, (hx_operand){HX_OPERAND_NUMBER, .number = hx_int_number(value)});
    hx_importer_warn(importer, "the integer input '%s' is fixed at %lld; pass it as a tensor to vary it", input->name,
                     (long long)value);
}

static void bind_token(hx_importer *importer, const hx_argument *input) {
    hx_builder *b = &importer->builder;
    hx_tensor *empty = hx_tensor_create(b, hx_full(b, HX_F32, HX_SHAPE(0), 0), HX_F32);
    if (input->kind == HX_ARGUMENT_VALUE) hx_bind(importer, input->value, (hx_operand){HX_OPERAND_TENSOR, empty});
}

void hx_bind_inputs(hx_importer *importer, const hx_import_options *options) {
    hx_builder *b = &importer->builder;
    const hx_exported *exported = &importer->archive->exported;
    size_t capacity = (size_t)exported->graph.inputs.count;
    importer->inputs = hx_builder_scratch(&importer->builder, capacity, sizeof(hx_tensor *));
    importer->out->inputs = HX_NEW(&b->ir->arena, hx_tensor_info, capacity);
    if (!importer->out->inputs) hx_builder_fail_memory(b);

    for (size_t i = 0; hx_builder_ok(b) && !importer->archive->has_chosen_shapes && i < options->shape_count; i++)
        apply_shape(importer, &options->shapes[i]);
    for (int i = 0; hx_builder_ok(b) && i < exported->graph.inputs.count; i++) {
        const hx_declared *input = user_input(exported, i);
        if (input && importer->archive->has_open_sizes)
            list_without_binding(importer, input);
        else if (input && input->is_tensor)
            bind_tensor(importer, input);
        else if (input)
            bind_number(importer, input);
        else if (exported->inputs[i].kind == HX_PORT_TOKEN)
            bind_token(importer, &exported->graph.inputs.items[i]);
    }
    if (hx_builder_ok(b) && options->shape_count > 0) check_guards(importer);
}

static bool sample_fits(const hx_stored_list *sample, const hx_imported *imported) {
    if (sample->count != imported->input_count) return false;
    /* A decoder is exported once and compiled at several lengths, so its sample tokens may be resized to fit. */
    bool may_resize = imported->method.graph && hx_first_cache_write(imported->method.graph);
    for (size_t i = 0; i < sample->count; i++) {
        const hx_stored *stored = sample->items[i];
        const hx_tensor_info *input = &imported->inputs[i];
        if (stored->problem || stored->type.dtype != input->dtype || stored->type.shape.rank != input->rank)
            return false;
        if (may_resize && hx_shape_count(&stored->type.shape) > 0) continue;
        if (memcmp(stored->type.shape.dims, input->dims, (size_t)input->rank * sizeof(int64_t)) != 0) return false;
    }
    return true;
}

static bool counts_up(const hx_type *type, const void *data) {
    bool counts = type->dtype == HX_I32 || type->dtype == HX_I64;
    for (int64_t i = 0; counts && i < hx_shape_count(&type->shape); i++)
        counts = hx_load_int(type->dtype, data, (size_t)i) == i;
    return counts;
}

/* Copies a sample to the input's shape by truncating or repeating each axis. Position ids 0, 1, 2... keep counting up
 * instead of repeating. NULL when out of memory. */
static hx_blob *resized_copy(const hx_stored *stored, const hx_tensor_info *input, const hx_host *host) {
    const hx_type *type = &stored->type;
    hx_blob *saved = hx_stored_copy(stored, host);
    if (!saved || memcmp(type->shape.dims, input->dims, (size_t)input->rank * sizeof(int64_t)) == 0) return saved;
    hx_blob *resized = hx_blob_create(host, input->bytes);
    size_t size = hx_dtype_size(type->dtype);
    bool counts = counts_up(type, saved->data);
    for (int64_t i = 0; resized && i < (int64_t)(input->bytes / size); i++) {
        int64_t source = 0, stride = 1, rest = i;
        for (int axis = input->rank; axis-- > 0; stride *= type->shape.dims[axis], rest /= input->dims[axis])
            source += rest % input->dims[axis] % type->shape.dims[axis] * stride;
        memcpy((char *)resized->data + i * size, (const char *)saved->data + source * size, size);
        if (counts) hx_store_int(type->dtype, resized->data, (size_t)i, i);
    }
    hx_blob_release(saved);
    return resized;
}

hx_status hx_copy_sample(const hx_archive *archive, hx_arena *arena, hx_imported *out, hx_error *error) {
    if (!sample_fits(&archive->sample, out)) return HX_OK;
    out->sample = HX_NEW(arena, hx_blob *, out->input_count);
    if (!out->sample) return hx_fail_memory(error);
    for (size_t i = 0; i < out->input_count; i++) {
        out->sample[i] = resized_copy(archive->sample.items[i], &out->inputs[i], arena->host);
        if (!out->sample[i]) return hx_fail_memory(error);
    }
    return HX_OK;
}
