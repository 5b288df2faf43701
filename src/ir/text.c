#include "ir/text.h"

#include <inttypes.h>
#include <string.h>

#include "ir/custom_op.h"

static void print_operand(const hx_value *value, hx_buffer *out) {
    double number;
    if (hx_as_scalar(value, &number))
        hx_buffer_printf(out, "%g", number);
    else
        hx_buffer_printf(out, "%%%zu", value->id);
}

static void print_entry(const hx_field *field, const hx_attr *attr, int index, hx_buffer *out) {
    int64_t bits = hx_field_get(field, attr, index);
    float single;
    double real;
    memcpy(&single, &bits, sizeof single);
    memcpy(&real, &bits, sizeof real);
    if (field->kind == HX_FIELD_FLOAT)
        hx_buffer_printf(out, "%g", single);
    else if (field->kind == HX_FIELD_DOUBLE)
        hx_buffer_printf(out, "%g", real);
    else
        hx_buffer_printf(out, "%" PRId64, bits);
}

static void print_attributes(const hx_node *node, hx_buffer *out) {
    const hx_custom_op *custom = node->opaque ? node->opaque->custom : NULL;
    if (node->opaque) hx_buffer_printf(out, " %s=%s", custom ? "op" : "npu", node->opaque->name);
    for (size_t i = 0; node->opaque && i < node->opaque->short_graph_count; i++)
        hx_buffer_printf(out, "%s%lld", i ? "," : " shorter=", (long long)node->opaque->short_graphs[i].length);
    if (custom && hx_is_package_op(node)) hx_buffer_printf(out, " qnn=%s::%s", custom->package, custom->type);
    /* These ops' attributes are not printed, because the result's type already shows them. */
    if (node->op == HX_OP_RESHAPE || node->op == HX_OP_EXPAND || node->op == HX_OP_CAST) return;
    for (const hx_field *field = hx_op_describe(node->op)->fields; field->name; field++) {
        int length = node->op == HX_OP_PERMUTE ? hx_rank(node->in[0]) : hx_field_length(field, &node->attr);
        if (length) hx_buffer_printf(out, " %s=", field->name);
        for (int i = 0; i < length; i++) {
            if (i) hx_buffer_printf(out, ",");
            print_entry(field, &node->attr, i, out);
        }
    }
}

void hx_node_print(const hx_node *node, hx_buffer *out) {
    for (int i = 0; i < node->output_count; i++) hx_buffer_printf(out, "%s%%%zu", i ? ", " : "", node->out[i]->id);
    hx_buffer_printf(out, " = %s(", hx_op_name(node->op));
    for (int i = 0; i < node->input_count; i++) {
        if (i) hx_buffer_printf(out, ", ");
        print_operand(node->in[i], out);
    }
    hx_buffer_printf(out, ")");
    print_attributes(node, out);
    for (int i = 0; i < node->output_count; i++)
        hx_buffer_printf(out, "%s %s", i ? "," : " :", hx_type_text(&node->out[i]->type).text);
}

static void print_indented(const hx_graph *graph, int indent, hx_buffer *out) {
    static const char *const roles[] = {[HX_INPUT] = "input", "constant", "parameter", "state"};
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        double number;
        if (value->producer || hx_as_scalar(value, &number)) continue;
        hx_buffer_printf(out, "%*s%%%zu = %s%s%s : %s\n", indent, "", i, roles[value->role], value->name ? " " : "",
                         value->name ? value->name : "", hx_type_text(&value->type).text);
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        hx_buffer_printf(out, "%*s", indent, "");
        hx_node_print(node, out);
        for (const hx_sources *entry = node->sources; entry; entry = entry->next)
            hx_buffer_printf(out, "%s %s", entry == node->sources ? "  #" : ",", entry->source->name);
        hx_buffer_printf(out, "\n");
        if (node->opaque && node->opaque->body) print_indented(node->opaque->body, indent + 4, out);
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        if (!graph->variables[i].update) continue;
        hx_buffer_printf(out, "%*supdate %%%zu = ", indent, "", graph->variables[i].value->id);
        print_operand(graph->variables[i].update, out);
        hx_buffer_printf(out, "\n");
    }
    hx_buffer_printf(out, "%*sreturn", indent, "");
    for (size_t i = 0; i < graph->output_count; i++) {
        hx_buffer_printf(out, "%s ", i ? "," : "");
        print_operand(graph->outputs[i], out);
    }
    hx_buffer_printf(out, "\n");
}

void hx_graph_print(const hx_graph *graph, hx_buffer *out) { print_indented(graph, 0, out); }
