#include "verify/input_uses.h"

static void limit_rows(hx_input_use *use, int64_t rows) {
    if (rows > 0) use->table_rows = use->table_rows ? HX_MIN(use->table_rows, rows) : rows;
}

/* Whether the result holds the numbers of this operand unchanged. */
static bool passes_on(const hx_node *node, int operand) {
    if (node->op == HX_OP_WHERE) return operand > 0;
    if (node->op == HX_OP_CHECK || hx_op_has(node->op, HX_MOVES)) return operand == 0 || node->op == HX_OP_CONCAT;
    return node->op == HX_OP_CAST && node->out[0]->type.dtype != HX_BOOL;
}

static int64_t counted_positions(const hx_value *x) {
    if (!hx_is_constant(x) || !x->data || hx_count(x) < 2) return 0;
    int64_t length = hx_dim(x, -1);
    for (int64_t i = 0; i < length; i++)
        if (hx_load_real(x->type.dtype, x->data, (size_t)i) != (double)i) return 0;
    return length;
}

static void note_operand(const hx_node *node, int operand, const hx_input_use *result, hx_input_use *use) {
    hx_op op = node->op;
    if (operand == 1 && (op == HX_OP_GATHER || op == HX_OP_GATHER_ELEMENTS))
        limit_rows(use, hx_dim(node->in[0], node->attr.index.axis));
    if (op == HX_OP_LT || op == HX_OP_LE) use->length = HX_MAX(use->length, counted_positions(node->in[1 - operand]));
    use->is_position |= operand == 1 && (op == HX_OP_SCATTER || op == HX_OP_SCATTER_ELEMENTS);
    use->is_position |= result->is_position && !hx_has_float_dtype(node->in[operand]);
    use->is_positive |= op == HX_OP_SQRT || op == HX_OP_RSQRT || op == HX_OP_LOG || op == HX_OP_LOG1P ||
                        (op == HX_OP_POW && operand == 0) || (op == HX_OP_DIV && operand == 1);

    double offset;
    bool is_shifted = op == HX_OP_ADD && hx_as_scalar(node->in[1 - operand], &offset) && offset >= 0;
    bool is_scaled = (op == HX_OP_MUL || op == HX_OP_DIV) && hx_is_constant(node->in[1 - operand]);
    if (is_shifted && offset < (double)result->table_rows) limit_rows(use, result->table_rows - (int64_t)offset);
    if (is_shifted || is_scaled || passes_on(node, operand)) use->is_positive |= result->is_positive;
    if (!passes_on(node, operand)) return;
    limit_rows(use, result->table_rows);
    use->length = HX_MAX(use->length, result->length);
}

hx_input_use *hx_find_input_uses(hx_arena *arena, const hx_graph *graph) {
    hx_input_use *uses = HX_NEW(arena, hx_input_use, graph->value_count);
    for (size_t n = graph->node_count; uses && n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; node->output_count && i < node->input_count; i++)
            note_operand(node, i, &uses[node->out[0]->id], &uses[node->in[i]->id]);
    }
    return uses;
}
