/* Decides which float16 and bfloat16 results are rounded as PyTorch rounds them.
 *
 * Arithmetic on those dtypes stays in float32, which is faster and differs only in the last bits. But an op such as
 * floor turns a last bit into a whole step. So each result on each path to such an op is rounded, back to the nearest
 * layer. Going further would gain nothing, since a layer adds its terms in another order than PyTorch does. */
#include <string.h>

#include "import/core/lengths.h"
#include "import/stages.h"

#define DISCONTINUOUS                                                                                                  \
    "floor ceil round special_round trunc fix frac sign sgn floor_divide remainder fmod heaviside threshold "          \
    "hardshrink eq ne lt le gt ge not_equal less* greater* isin bucketize searchsorted histc logical_* nonzero* item " \
    "_local_scalar_dense"
#define CASTS "to _to_copy type_as copy"
#define LAYERS "*linear *conv* *mm matmul *mv einsum tensordot *attention* *embedding* *lstm* gru* rnn*"
#define LOOPS "higher_order*while_loop* higher_order*scan*"
#define QUANTIZER_STEPS "round add sub mul div clamp* " CASTS " " VIEWS
#define SHAPE_READERS "*_like new_*"
#define VIEWS                                                                                                    \
    "view* reshape* *flatten *squeeze select slice narrow *split* chunk unbind diagonal permute transpose t mT " \
    "numpy_T swap* move* expand* as_strided alias detach contiguous to"

/* What a name of the exported graph needs. */
typedef struct hx_need {
    struct hx_need *viewed; /* the entry of the tensor whose storage this one shares, or NULL */
    bool must_match;        /* a discontinuous op depends on it */
    bool enters_layer;      /* only QUANTIZER_STEPS lie between it and the input of a layer */
} hx_need;

/* Whether the node is one of these ATen ops, or its in-place form. */
static bool is_one_of(const hx_exported_node *node, const char *ops) {
    if (strncmp(node->source->op, "aten.", strlen("aten.")) != 0) return false;
    const char *op = node->source->op + strlen("aten.");
    char name[64] = {0};
    memcpy(name, op, HX_MIN(strcspn(op, ".") - hx_op_is_in_place(node->source->op), sizeof name - 1));
    return hx_matches_one(ops, name);
}

static const hx_declared *first_name(hx_argument_list list) {
    return list.count && list.items->kind == HX_ARGUMENT_VALUE ? list.items->value : NULL;
}

static bool is_discontinuous(const hx_exported_node *node) {
    const hx_declared *result = first_name(node->outputs);
    for (int i = 0; i < node->inputs.count; i++)
        if (!strcmp(node->inputs.items[i].name, "rounding_mode")) return node->inputs.items[i].kind == HX_ARGUMENT_TEXT;
    return is_one_of(node, result && result->is_tensor && !hx_dtype_is_float(result->dtype) ? DISCONTINUOUS " " CASTS
                                                                                            : DISCONTINUOUS);
}

static hx_need *storage_of(hx_need *all, const hx_declared *name) {
    return all[name->id].viewed ? all[name->id].viewed : &all[name->id];
}

static bool any_must_match(hx_need *all, hx_argument_list list) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i].kind == HX_ARGUMENT_VALUE && storage_of(all, list.items[i].value)->must_match) return true;
    return false;
}

static void mark(hx_need *all, hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        const hx_argument *item = &list.items[i];
        if (item->kind == HX_ARGUMENT_LIST) mark(all, item->list);
        if (item->kind == HX_ARGUMENT_VALUE && item->value->is_tensor && hx_dtype_is_float(item->value->dtype))
            storage_of(all, item->value)->must_match = true;
    }
}

static void link_views(hx_need *all, const hx_exported_node *node) {
    const hx_declared *self = first_name(node->inputs);
    if (!self || !(hx_op_is_in_place(node->source->op) || is_one_of(node, VIEWS))) return;
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *result = &node->outputs.items[i];
        if (result->kind == HX_ARGUMENT_VALUE && result->value->dtype == self->dtype)
            all[result->value->id].viewed = storage_of(all, self);
    }
}

static void trace_layer_inputs(hx_need *all, const hx_exported_node *node) {
    const hx_declared *result = first_name(node->outputs);
    bool is_step = result && all[result->id].enters_layer && is_one_of(node, QUANTIZER_STEPS);
    if (!is_step && !is_one_of(node, LAYERS)) return;
    for (int i = 0; i < node->inputs.count; i++) {
        const hx_argument *item = &node->inputs.items[i];
        if (item->kind == HX_ARGUMENT_VALUE && (is_step || hx_matches_one("input self mat1", item->name)))
            all[item->value->id].enters_layer = true;
    }
}

/* Whether the node is part of quantizing a layer's input. Casts there would keep the layer from running on integers. */
static bool quantizes(const hx_need *all, const hx_exported_node *node) {
    const hx_declared *result = first_name(node->outputs);
    return result && all[result->id].enters_layer && result->dtype != HX_I64 && is_one_of(node, "round " CASTS);
}

static bool must_match(hx_need *all, const hx_exported_node *node) {
    return any_must_match(all, node->outputs) || (is_discontinuous(node) && !quantizes(all, node));
}

static void mark_graph(hx_need *all, const hx_exported_graph *graph);

/* Marks the graphs that a node runs. Returns whether an input of any of them must match. */
static bool mark_subgraphs(hx_need *all, const hx_exported_node *node, bool outputs_match) {
    bool inputs_match = false;
    for (int i = 0; i < node->inputs.count; i++) {
        const hx_argument *item = &node->inputs.items[i];
        if (item->kind != HX_ARGUMENT_GRAPH) continue;
        if (outputs_match) mark(all, item->graph->outputs);
        mark_graph(all, item->graph);
        inputs_match |= any_must_match(all, item->graph->inputs);
    }
    return inputs_match;
}

static void mark_graph(hx_need *all, const hx_exported_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) link_views(all, &graph->nodes[i]);
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_exported_node *node = &graph->nodes[i];
        hx_argument_list read = node->inputs;
        trace_layer_inputs(all, node);
        bool matches = must_match(all, node);
        bool passes_on = matches && is_one_of(node, "*") && !is_one_of(node, LAYERS " " SHAPE_READERS);
        passes_on |= mark_subgraphs(all, node, matches);
        /* What one turn of a loop reads, the turn before it has computed. */
        if (passes_on && !matches && hx_matches_one(LOOPS, node->source->op)) {
            mark(all, node->outputs);
            if (any_must_match(all, node->outputs)) mark_subgraphs(all, node, true);
        }
        /* `type_as` and its like read only the dtype or shape of their second tensor. */
        if (passes_on && is_one_of(node, "*_as")) read.count = HX_MIN(read.count, 1);
        if (passes_on) mark(all, read);
    }
}

static bool has_16_bit_floats(hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        const hx_argument *item = &list.items[i];
        if (item->kind == HX_ARGUMENT_VALUE && hx_computed_dtype(item->value->dtype) != item->value->dtype) return true;
    }
    return false;
}

static bool computes_16_bit_floats(const hx_exported_graph *graph) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_exported_node *node = &graph->nodes[n];
        if (has_16_bit_floats(node->outputs)) return true;
        for (int i = 0; i < node->inputs.count; i++)
            if (node->inputs.items[i].kind == HX_ARGUMENT_GRAPH && computes_16_bit_floats(node->inputs.items[i].graph))
                return true;
    }
    return false;
}

void hx_plan_rounding(hx_importer *importer) {
    const hx_exported *exported = &importer->archive->exported;
    /* At a reduced precision, the NPU and the quantizer would drop the casts that round. */
    if (importer->settings.reduced_precision || !computes_16_bit_floats(&exported->graph)) return;
    importer->needs = hx_builder_scratch(&importer->builder, exported->value_count, sizeof(hx_need));
    if (importer->needs) mark_graph(importer->needs, &exported->graph);
}

bool hx_must_round(const hx_importer *importer, const hx_exported_node *node) {
    return importer->needs && !node->is_onnx && has_16_bit_floats(node->outputs) && must_match(importer->needs, node);
}

void hx_round_results(hx_call *call) {
    hx_builder *b = call->b;
    for (int i = 0; i < call->state->yielded; i++) {
        hx_operand *result = &call->state->results[i];
        hx_tensor *tensor = result->tensor;
        /* A view, or an argument that the rule returned, shares its storage, which was rounded when it was written. */
        if (result->kind != HX_OPERAND_TENSOR || tensor->base || tensor->is_placed) continue;
        result->tensor = hx_tensor_like(b, tensor, hx_cast(b, hx_tensor_read(b, tensor), tensor->dtype), tensor->dtype);
    }
}
