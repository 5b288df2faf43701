#include "quantize/tables.h"

#include <string.h>

#include "ir/constant.h"
#include "quantize/constants.h"

/* A smaller table is quantized like any other constant, and an NPU looks it up itself. */
#define FEWEST_TABLE_ELEMENTS ((int64_t)1 << 18)
#define MOST_INDEX_STEPS 8
#define TABLE_BLOCK 16

static bool holds_same(const hx_value *value, const hx_value *table) {
    return hx_is_constant(value) && hx_type_equal(&value->type, &table->type) &&
           hx_held_dtype(value) == hx_held_dtype(table) &&
           (hx_held_data(value) == hx_held_data(table) ||
            memcmp(hx_held_data(value), hx_held_data(table), hx_held_bytes(table)) == 0);
}

const hx_node *hx_tied_head(const hx_quantizer *q, const hx_value *table) {
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (node->op == HX_OP_LINEAR && holds_same(node->in[1], table)) return node;
    }
    return NULL;
}

static bool is_known_early(const hx_value *indices, int steps_left) {
    const hx_node *node = indices->producer;
    if (hx_is_float_or_quantized(indices) || (node && (node->opaque || steps_left == 0))) return false;
    for (int i = 0; node && i < node->input_count; i++)
        if (!is_known_early(node->in[i], steps_left - 1)) return false;
    return true;
}

bool hx_is_known_early(const hx_value *indices) { return is_known_early(indices, MOST_INDEX_STEPS); }

bool hx_wants_rounded_table(const hx_quantizer *q, const hx_node *node) {
    const hx_value *table = node->in[0];
    if (node->op != HX_OP_GATHER || node->attr.index.axis != 0 || !hx_is_constant(table) || !hx_is_float32(table) ||
        hx_rank(table) != 2 || hx_count(table) < FEWEST_TABLE_ELEMENTS)
        return false;
    const hx_node_notes *notes = &q->nodes[node->id];
    if (notes->is_pinned || notes->float_reason || hx_holds_mask(hx_notes(q, table)->seen)) return false;
    if (q->options.lacks_cpu || !hx_activation_bits(q->options.precision)) return false;
    bool saves_much = q->options.weights_only || q->options.precision == HX_PRECISION_W4A16 || hx_tied_head(q, table);
    return saves_much && hx_is_known_early(node->in[1]);
}

/* The head's rounded weight, unless it was equalized: undoing small factors would magnify its rounding errors. */
static const hx_rounded_weight *shared_weight(const hx_quantizer *q, const hx_value *table) {
    const hx_node *head = hx_tied_head(q, table);
    bool is_plain = head && !hx_input_factors(q, head) && !hx_notes(q, head->out[0])->factors;
    return is_plain ? q->nodes[head->id].weight : NULL;
}

/* An NPU context has its own copy of a tied head, so sharing saves nothing there. A 4-bit table saves much. */
static int table_bits(const hx_quantizer *q, const hx_value *table) {
    bool is_for_npu = !q->options.targets_cpu;
    int64_t columns = hx_dim(table, 1);
    bool has_blocks = columns > TABLE_BLOCK && columns % TABLE_BLOCK == 0;
    return is_for_npu && q->options.precision == HX_PRECISION_W4A16 && has_blocks ? 4 : 8;
}

hx_value *hx_look_up_rounded(hx_builder *b, const hx_quantizer *q, const hx_node *lookup, hx_value *indices) {
    const hx_value *table = lookup->in[0];
    int bits = table_bits(q, table);
    const hx_rounded_weight *shared = bits == 8 ? shared_weight(q, table) : NULL;
    int64_t block = bits == 4 ? TABLE_BLOCK : hx_dim(table, 1);
    hx_value *in[] = {shared ? hx_add_constant(b, table->name, (hx_type){HX_I8, table->type.shape, shared->quant},
                                               shared->values->data, shared->values)
                             : hx_round_rows(b, table, bits, block, 0),
                      indices};
    hx_constrain(b, lookup, HX_HOST_CHECK, NULL);
    return hx_emit(b, HX_OP_GATHER, in, 2, &lookup->attr);
}
