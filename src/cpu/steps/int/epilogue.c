#include "cpu/steps/int/epilogue.h"

#include <math.h>
#include <string.h>

#include "reference/reference.h"

enum { TABLE_SIZE = 256, MOST_OPERANDS = 3 };

const hx_value *hx_table_operand(const hx_node *node) {
    if (!hx_op_has(node->op, HX_POINTWISE) || !hx_is_u8(node->out[0])) return NULL;
    const hx_value *operand = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *in = node->in[i];
        if (hx_is_constant(in) && in->data && hx_count(in) == 1 && (!in->type.quant || in->type.quant->axis < 0))
            continue;
        if (!hx_is_u8(in) || (operand && operand != in)) return NULL;
        operand = in;
    }
    return operand;
}

/* Runs the node over the table's entries, in the reference interpreter. */
static void apply_to_table(hx_cpu_planner *planner, const hx_node *node, uint8_t *table) {
    const hx_value *operand = hx_table_operand(node);
    hx_value values[MOST_OPERANDS], *operands[MOST_OPERANDS], result = *node->out[0], *results = &result;
    const void *data[MOST_OPERANDS];
    result.type.shape = HX_SHAPE(TABLE_SIZE);
    for (int i = 0; i < node->input_count; i++) {
        values[i] = *node->in[i];
        values[i].type.shape = node->in[i] == operand ? result.type.shape : HX_SCALAR_SHAPE;
        operands[i] = &values[i];
        data[i] = node->in[i] == operand ? table : values[i].data;
    }
    hx_node small = *node;
    small.in = operands;
    small.out = &results;

    uint8_t entries[TABLE_SIZE];
    void *scratch = hx_cpu_plan_memory(planner, hx_reference_scratch_bytes(&small), 1);
    hx_error unused; /* pointwise ops on floats cannot fail */
    if (scratch && hx_reference_node(&small, data, (void *[]){entries}, scratch, &unused) == HX_OK) {
        memcpy(table, entries, sizeof entries);
    }
}

static void append_to_table(hx_cpu_planner *planner, const hx_node *node, uint8_t **table) {
    uint8_t identity[TABLE_SIZE];
    for (int i = 0; i < TABLE_SIZE; i++) identity[i] = (uint8_t)i;
    if (!*table) {
        if (!(*table = hx_cpu_plan_memory(planner, TABLE_SIZE, 1))) return;
        memcpy(*table, identity, TABLE_SIZE);
    }
    apply_to_table(planner, node, *table);
    if (memcmp(*table, identity, TABLE_SIZE) == 0) *table = NULL;
}

bool hx_as_bilinear(const hx_node *node, const hx_value *x, hx_bilinear *out_formula, const hx_value **out_y) {
    if (node->op != HX_OP_ADD && node->op != HX_OP_SUB && node->op != HX_OP_MUL) return false;
    if (!hx_is_u8(node->in[0]) || !hx_is_u8(node->in[1]) || !hx_is_u8(node->out[0])) return false;
    bool swapped = node->in[0] != x;
    *out_y = node->in[!swapped];
    hx_coding a = hx_coding_of(x), b = hx_coding_of(*out_y), out = hx_coding_of(node->out[0]);

    double of_x = (double)a.scale / out.scale, of_y = (double)b.scale / out.scale, of_both = 0, constant;
    if (node->op == HX_OP_MUL) {
        of_both = of_x * b.scale;
        of_x = -of_both * b.zero_point;
        of_y = -of_both * a.zero_point;
        constant = of_both * a.zero_point * b.zero_point;
    } else {
        if (node->op == HX_OP_SUB) *(swapped ? &of_x : &of_y) *= -1;
        constant = -of_x * a.zero_point - of_y * b.zero_point;
    }
    *out_formula = (hx_bilinear){(float)(constant + out.zero_point), (float)of_x, (float)of_y, (float)of_both};
    /* The terms may cancel each other. Below this bound, float32 loses only a few hundredths of a quantization step. */
    return (fabs(of_x) + fabs(of_y) + fabs(of_both) * UINT8_MAX) * UINT8_MAX < 0x1p18;
}

bool hx_epilogue_append(hx_cpu_planner *planner, hx_integer_epilogue *epilogue, const hx_value *value,
                        const hx_node *node) {
    if (node->op == HX_OP_OPAQUE || hx_count(node->out[0]) != hx_count(value)) return false;
    if (hx_table_operand(node) == value) {
        append_to_table(planner, node, epilogue->other ? &epilogue->after : &epilogue->before);
        return true;
    }
    const hx_value *other;
    if (epilogue->other || !hx_as_bilinear(node, value, &epilogue->formula, &other)) return false;
    if (hx_count(other) != hx_count(value)) return false;
    epilogue->other = hx_cpu_read(planner, other);
    return true;
}

const hx_value *hx_epilogue_extend(hx_cpu_planner *planner, hx_integer_epilogue *epilogue, const hx_value *value) {
    const hx_node *user;
    while ((user = hx_cpu_only_user(planner, value)) && hx_epilogue_append(planner, epilogue, value, user)) {
        hx_cpu_absorb(planner, user);
        value = user->out[0];
    }
    return value;
}

void hx_epilogue_run(const hx_integer_epilogue *epilogue, const hx_integer_kernels *kernels,
                     const hx_cpu_worker *worker, hx_byte_rows rows, int64_t first) {
    if (rows.columns == rows.out_stride && rows.columns == rows.x_stride && rows.columns == rows.y_stride) {
        rows.columns *= rows.rows;
        rows.rows = 1;
    }
    if (epilogue->before) {
        kernels->look_up(&rows, epilogue->before);
        rows.x = rows.out;
    }
    if (epilogue->other) {
        rows.y = (const uint8_t *)hx_cpu_address(worker, epilogue->other) + first;
        kernels->combine(&rows, &epilogue->formula);
        rows.x = rows.out;
    }
    if (epilogue->after) kernels->look_up(&rows, epilogue->after);
    if (rows.x != rows.out) kernels->copy(&rows);
}
