/* A port is converted by a permute and a cast at the edge of the graph. They cancel against the permutes around a
 * convolution, and against the casts that the NPU would otherwise make. */
#include "passes/ports.h"

#include <string.h>

#include "ir/rewrite.h"

#define PORT_OP "hexcast.port"

static const char *const FORM_NAMES[] = {"channels-last", "fp16", "quantized"};

hx_status hx_parse_port(hx_arena *arena, const char *text, hx_port_options *options, hx_error *error) {
    const char *equals = strrchr(text, '='), *form = equals ? equals + 1 : text;
    for (size_t i = 0; i < HX_COUNT(FORM_NAMES); i++) {
        if (strcmp(form, FORM_NAMES[i]) != 0) continue;
        hx_port_option option = {equals ? hx_arena_text(arena, text, (size_t)(equals - text)) : NULL, i, text};
        return (!equals || option.name) && HX_PUSH(arena, options, option) ? HX_OK : hx_fail_memory(error);
    }
    return hx_fail(error, HX_BAD_ARGUMENT, "--port takes [NAME=]channels-last, fp16 or quantized, not '%s'", text);
}

/* Without a name, channels-last is only for images: on a [batch, tokens, features] tensor it would be a surprise. */
static bool suits(const hx_port_option *option, const hx_type *type) {
    if (option->form != HX_PORT_CHANNELS_LAST) return type->dtype == HX_F32;
    return hx_dtype_is_float(hx_real_dtype(type)) && (option->name ? type->shape.rank >= 3 : type->shape.rank == 4);
}

bool hx_port_wants(const hx_port_options *options, hx_port_form form, const hx_port *port, const hx_type *type) {
    if (port->flags & (HX_TENSOR_UPDATED_INPUT | HX_TENSOR_BOUNDED)) return false;
    bool wants = false;
    for (hx_port_option *option = options->items; option && option < options->items + options->count; option++) {
        if (option->form != form || (option->name && !hx_names_port(option->name, port)) || !suits(option, type))
            continue;
        wants = option->is_used = true;
    }
    return wants;
}

hx_port hx_input_port(const hx_method *method, const hx_value *input) {
    for (size_t i = 0; i < hx_method_result_count(method); i++)
        if (method->outputs[i].flags & HX_TENSOR_UPDATED_INPUT && strcmp(method->outputs[i].name, input->name) == 0)
            return method->outputs[i];
    return (hx_port){input->name};
}

hx_status hx_check_ports_used(const hx_port_options *options, hx_error *error) {
    static const char *const needs[] = {
        "a float tensor of four axes, or of three or more if it is named", "a float32 tensor",
        "a float32 tensor, not also fp16, that only quantized nodes use, all with one encoding"};
    for (size_t i = 0; i < options->count; i++)
        if (!options->items[i].is_used)
            return hx_fail(error, HX_BAD_ARGUMENT,
                           "--port %s fits no input or output; `hexcast inspect` lists them. It needs %s. An input "
                           "that the model changes, or an output of varying length, keeps its form",
                           options->items[i].text, needs[options->items[i].form]);
    return HX_OK;
}

hx_shape hx_with_axis_moved(hx_shape shape, int from, int to) {
    int64_t moved = shape.dims[from];
    for (int step = to > from ? 1 : -1; from != to; from += step) shape.dims[from] = shape.dims[from + step];
    shape.dims[to] = moved;
    return shape;
}

hx_shape hx_shape_before_port(const hx_port_options *options, const hx_method *method, const hx_value *input) {
    hx_port port = hx_input_port(method, input);
    bool was_moved = input->role == HX_INPUT && hx_port_wants(options, HX_PORT_CHANNELS_LAST, &port, &input->type);
    return was_moved ? hx_with_axis_moved(input->type.shape, hx_rank(input) - 1, 1) : input->type.shape;
}

typedef struct conversion {
    bool moves_channels;
    hx_dtype dtype;
} conversion;

static conversion conversion_of(const hx_port_options *options, const hx_port *port, const hx_type *type) {
    return (conversion){hx_port_wants(options, HX_PORT_CHANNELS_LAST, port, type),
                        hx_port_wants(options, HX_PORT_FP16, port, type) ? HX_F16 : type->dtype};
}

typedef struct converter {
    const hx_imported *imported;
    const hx_port_options *options;
} converter;

static conversion input_conversion(const converter *c, const hx_value *input) {
    hx_port port = hx_input_port(&c->imported->method, input);
    return conversion_of(c->options, &port, &input->type);
}

bool hx_build_for_port(hx_builder *b, const char *name, const char *op) {
    hx_source fields = {name, op, "", ""};
    const hx_source *source = hx_arena_copy(&b->ir->arena, &fields, 1, sizeof fields);
    if (source)
        hx_set_source(b, source);
    else
        hx_builder_fail_memory(b);
    return hx_builder_ok(b);
}

static hx_value *enter_port(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    if (old->role != HX_INPUT) return copy;
    conversion wanted = input_conversion(user, old);
    if ((!wanted.moves_channels && wanted.dtype == old->type.dtype) || !hx_build_for_port(b, old->name, PORT_OP))
        return copy;
    copy->type.dtype = wanted.dtype; /* retyping is safe: no node reads it yet */
    if (wanted.moves_channels) copy->type.shape = hx_with_axis_moved(old->type.shape, 1, hx_rank(old) - 1);
    copy->origins = NULL;
    hx_value *x = hx_cast(b, copy, old->type.dtype);
    return wanted.moves_channels ? hx_move_axis(b, x, -1, 1) : x;
}

static void leave_ports(hx_builder *b, void *user) {
    const converter *c = user;
    for (size_t i = 0; i < c->imported->output_count && hx_builder_ok(b); i++) {
        hx_build_for_port(b, c->imported->method.outputs[i].name, PORT_OP);
        hx_value **output = &b->outputs.items[i];
        conversion wanted = conversion_of(c->options, &c->imported->method.outputs[i], &(*output)->type);
        if (wanted.moves_channels) *output = hx_move_axis(b, *output, 1, -1);
        *output = hx_cast(b, *output, wanted.dtype);
    }
}

static hx_status convert_sample(const hx_value *old, conversion wanted, hx_blob **sample, hx_error *error) {
    if (!wanted.moves_channels && wanted.dtype == old->type.dtype) return HX_OK;
    int64_t channels = wanted.moves_channels ? hx_dim(old, 1) : 1;
    int64_t area = wanted.moves_channels ? hx_shape_span(&old->type.shape, 2, hx_rank(old)) : 1;
    hx_blob *converted = hx_blob_create((*sample)->host, (size_t)hx_count(old) * hx_dtype_size(wanted.dtype));
    if (!converted) return hx_fail_memory(error);
    for (int64_t i = 0; i < hx_count(old); i++) {
        int64_t place = (i / area / channels * area + i % area) * channels + i / area % channels;
        hx_store_real(wanted.dtype, converted->data, (size_t)place,
                      hx_load_real(old->type.dtype, (*sample)->data, (size_t)i));
    }
    hx_blob_release(*sample);
    *sample = converted;
    return HX_OK;
}

static void retype(hx_tensor_info *info, const hx_value *value) {
    hx_tensor_info typed = hx_type_info(&value->type, info->name);
    info->dtype = typed.dtype;
    info->bytes = typed.bytes;
    memcpy(info->dims, typed.dims, sizeof typed.dims);
}

hx_status hx_convert_ports(hx_imported *imported, const hx_port_options *options, hx_error *error) {
    if (!options->count) return HX_OK;
    converter c = {imported, options};
    hx_graph **graph = &imported->method.graph;
    for (size_t i = 0; imported->sample && i < imported->input_count; i++)
        HX_TRY(convert_sample((*graph)->inputs[i], input_conversion(&c, (*graph)->inputs[i]), &imported->sample[i],
                              error));
    HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.enter = enter_port, .finish = leave_ports, .user = &c}, error));
    for (size_t i = 0; i < imported->input_count; i++) retype(&imported->inputs[i], (*graph)->inputs[i]);
    for (size_t i = 0; i < imported->output_count; i++) retype(&imported->outputs[i], (*graph)->outputs[i]);
    return HX_OK;
}
