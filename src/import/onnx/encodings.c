#include "import/onnx/encodings.h"

#include <string.h>

#include "import/aten/quantized_grid.h"
#include "import/onnx/aimet.h"
#include "import/onnx/op.h"

/* The translation of one added node. */
typedef struct rounding {
    hx_onnx_op op; /* first, so that the node's row leads back here */
    hx_aimet_encoding encoding;
    int channel_axis, block_axis; /* as the op that reads the tensor has them */
    bool has_axes, is_used;
} rounding;

static hx_value *as_constant(hx_builder *b, const float *numbers, size_t count) {
    return hx_add_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE((int64_t)count)}, numbers, NULL);
}

/* Turns numbers that are listed channel by channel into those of a matrix whose channels are its columns. */
static hx_value *by_columns(hx_builder *b, hx_value *numbers, int64_t channels) {
    if (hx_count(numbers) == 1 || !channels || hx_count(numbers) % channels) return numbers;
    return hx_transpose(b, hx_reshape(b, numbers, HX_SHAPE(channels, hx_count(numbers) / channels)), 0, 1);
}

static void lay_out(hx_call *call, const rounding *r, const hx_value *x, hx_grid *g) {
    const hx_aimet_encoding *e = &r->encoding;
    const int rank = hx_rank(x), axis = hx_wrap_axis(call, e->names_axis ? e->axis : r->channel_axis, rank);
    g->block = hx_block_across(x, axis);
    if (!e->block_size) return;
    for (int i = 0; e->names_axis && i < HX_MIN(rank, e->shape.rank); i++)
        if (e->shape.dims[i] > 1) g->block.dims[i] = 1;
    g->block.dims[e->names_axis ? axis : hx_wrap_axis(call, r->block_axis, rank)] = e->block_size;
    if (e->names_axis || rank != 2 || axis != 1) return;
    g->scale = by_columns(call->b, g->scale, hx_dim(x, 1));
    g->zero_point = by_columns(call->b, g->zero_point, hx_dim(x, 1));
}

static void round_tensor(hx_call *call) {
    hx_builder *b = call->b;
    const rounding *r = (const rounding *)hx_onnx_op_of(call);
    const hx_aimet_encoding *e = &r->encoding;
    hx_tensor *tensor = hx_arg_tensor(call, "x");
    if (!hx_dtype_is_float(tensor->dtype) || !hx_shape_count(&tensor->shape)) {
        hx_yield_tensor(call, tensor);
        return;
    }
    hx_value *x = hx_arg_as(call, "x", HX_F32);
    const int64_t half = (int64_t)1 << (e->bits - 1);
    hx_grid g = {as_constant(b, e->scales, e->scale_count),
                 as_constant(b, e->zero_points, e->zero_point_count),
                 -half,
                 half - 1,
                 hx_block_across(x, -1),
                 true};
    if (e->scale_count > 1) lay_out(call, r, x, &g);
    hx_yield(call, hx_dequantize_on(b, hx_quantize_on(b, x, &g), &g));
}

typedef struct encoder {
    hx_arena *arena, *lasting;
    hx_exported *exported;
    hx_table roundings; /* by the tensor's name */
    HX_LIST(hx_exported_node) nodes;
} encoder;

static rounding *rounding_of(const encoder *e, const hx_argument *argument) {
    return argument->kind == HX_ARGUMENT_VALUE ? hx_table_get_text(&e->roundings, argument->value->name) : NULL;
}

static bool has_flag(const hx_exported_node *node, const char *name) {
    for (int i = 0; i < node->inputs.count; i++)
        if (strcmp(node->inputs.items[i].name, name) == 0 && node->inputs.items[i].kind == HX_ARGUMENT_INT)
            return node->inputs.items[i].integer != 0;
    return false;
}

/* A weight's channels are its first axis, unless it is the second operand of one of these ops. */
static void note_weight_axes(const encoder *e, const hx_exported_node *node) {
    rounding *r = node->inputs.count > 1 ? rounding_of(e, &node->inputs.items[1]) : NULL;
    const char *op = node->source->op;
    if (!r || r->has_axes) return;
    r->has_axes = true;
    if (strcmp(op, "MatMul") == 0) r->channel_axis = -1, r->block_axis = -2;
    if (strcmp(op, "ConvTranspose") == 0 || (strcmp(op, "Gemm") == 0 && !has_flag(node, "transB")))
        r->channel_axis = 1, r->block_axis = 0;
}

/* If the file names the tensor that `definition` defines, redirects that to a new name, and defines the old one by a
 * node that rounds. `source` is the defining node's. False when out of memory. */
static bool round_after(encoder *e, hx_argument *definition, const hx_source *source) {
    rounding *r = rounding_of(e, definition);
    if (r) r->is_used = true;
    if (!r || !r->encoding.bits) return true;
    hx_declared *rounded = definition->value, *plain = hx_arena_copy(e->arena, rounded, 1, sizeof *plain);
    const hx_argument ends[] = {{"x", HX_ARGUMENT_VALUE, .value = plain}, {"", HX_ARGUMENT_VALUE, .value = rounded}};
    hx_argument *kept = hx_arena_copy(e->arena, ends, 2, sizeof *ends);
    hx_source own = {hx_arena_printf(e->lasting, "%s_encoding", rounded->name), "Encoding",
                     source ? source->module : "", source ? source->location : ""};
    const hx_source *copy = hx_arena_copy(e->lasting, &own, 1, sizeof own);
    if (!plain || !kept || !own.name || !copy) return false;
    plain->id = e->exported->value_count++;
    rounded->infers_shape = true;
    definition->value = plain;
    return HX_PUSH(e->arena, &e->nodes,
                   (hx_exported_node){copy, {kept, 1}, {kept + 1, 1}, .is_onnx = true, .onnx = &r->op});
}

static bool add_roundings(encoder *e) {
    hx_exported_graph *graph = &e->exported->graph;
    bool has_memory = true;
    for (size_t n = 0; n < graph->node_count; n++) note_weight_axes(e, &graph->nodes[n]);
    for (int i = 0; i < graph->inputs.count; i++) has_memory &= round_after(e, &graph->inputs.items[i], NULL);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_exported_node *node = &graph->nodes[n];
        has_memory &= HX_PUSH(e->arena, &e->nodes, *node);
        for (int i = 0; i < node->outputs.count; i++)
            has_memory &= round_after(e, &node->outputs.items[i], node->source);
    }
    if (!has_memory) return false;
    graph->nodes = e->nodes.items;
    graph->node_count = e->nodes.count;
    hx_find_needed(graph);
    return true;
}

hx_status hx_apply_encodings(hx_archive *archive, const hx_blob *file, hx_arena *lasting, hx_error *error) {
    hx_arena *arena = &archive->unpacked.arena;
    hx_aimet_encodings encodings;
    HX_TRY(hx_read_aimet(arena, file->data, file->size, &encodings, error));
    encoder e = {arena, lasting, &archive->exported, {.arena = arena}};
    rounding *roundings = HX_NEW(arena, rounding, encodings.count);
    if (!roundings) return hx_fail_memory(error);
    for (size_t i = 0; i < encodings.count; i++) {
        const char *name = encodings.items[i].name;
        roundings[i] = (rounding){{"Encoding", "x", round_tensor}, encodings.items[i], .block_axis = 1};
        if (hx_table_get_text(&e.roundings, name)) return hx_fail(error, HX_BAD_FILE, "it lists '%s' twice", name);
        if (!hx_table_put_text(&e.roundings, name, &roundings[i])) return hx_fail_memory(error);
    }
    if (!add_roundings(&e)) return hx_fail_memory(error);
    for (size_t i = 0; i < encodings.count; i++)
        if (!roundings[i].is_used)
            return hx_fail(error, HX_BAD_ARGUMENT,
                           "it names '%s', which is no tensor of the model's main graph; give the ONNX file that was "
                           "exported with it",
                           encodings.items[i].name);
    return HX_OK;
}
