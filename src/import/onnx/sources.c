#include "import/onnx/sources.h"

#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "import/pt2/naming.h"

enum { NODE_METADATA = 9 };

static hx_message between(const char *first, const char *end) {
    return (hx_message){(const uint8_t *)first, (size_t)(end - first)};
}

/* The module of a node named "/layer1/conv/Conv" is "/layer1/conv". PyTorch's newer exporter writes a list instead,
 * such as "['', 'layer1', 'layer1.conv', 'conv2d']", whose last item but one is the module. */
static hx_message find_module(hx_proto_reader *r, hx_message node, const char *name) {
    const char *list = hx_proto_text(r, r->arena, hx_field_entry(r, node, NODE_METADATA, "pkg.torch.onnx.name_scopes"));
    const char *slash = strrchr(name, '/');
    hx_message module = between(name, slash ? slash : name);
    for (const char *end; (list = strchr(list, '\'')) && (end = strstr(list + 1, "', ")); list = end + 1)
        module = between(list + 1, end);
    return module;
}

const hx_source *hx_onnx_read_source(hx_proto_reader *r, hx_arena *lasting, hx_message node, const char *name,
                                     const char *op) {
    const char *trace =
        hx_proto_text(r, r->arena, hx_field_entry(r, node, NODE_METADATA, "pkg.torch.onnx.stack_trace"));
    hx_source source = {hx_proto_text(r, lasting, between(name, name + strlen(name))), op,
                        hx_proto_text(r, lasting, find_module(r, node, name)), hx_source_line(lasting, trace)};
    const hx_source *copy = hx_arena_copy(lasting, &source, 1, sizeof source);
    return hx_proto_allocated(r, copy && source.location) ? copy : NULL;
}

/* Makes "body.0.fc.weight" of the module "/body/body.0/fc", where a numbered child repeats its parent's name. */
static const char *parameter_name(hx_proto_reader *r, const char *module, const char *member) {
    char *name = hx_proto_spend(r, strlen(module)) ? hx_proto_alloc(r, strlen(module) + strlen(member) + 2, 1) : NULL;
    char *end = name;
    if (!name) return NULL;
    while (*module) {
        size_t length = strcspn(module, "/");
        const char *next = module + length + (module[length] == '/');
        if (length && !(strncmp(module, next, length) == 0 && next[length] == '.')) {
            memcpy(end, module, length);
            end += length;
            *end++ = '.';
        }
        module = next;
    }
    memcpy(end, member, strlen(member) + 1);
    return name;
}

/* Whether the op's input at `position` is a layer's "weight" or its "bias". NULL if it is neither. */
static const char *member_at(const char *op, int position) {
    static const struct {
        const char *op;
        int weights; /* how many follow the first input, before the bias */
    } layers[] = {{"MatMul", 1}, {"Gemm", 1}, {"Conv", 1}, {"ConvTranspose", 1}, {"RNN", 2}, {"GRU", 2}, {"LSTM", 2}};
    for (size_t i = 0; i < HX_COUNT(layers); i++)
        if (strcmp(op, layers[i].op) == 0 && position > 0 && position <= layers[i].weights + 1)
            return position <= layers[i].weights ? "weight" : "bias";
    return NULL;
}

void hx_onnx_alias_weights(hx_proto_reader *r, hx_exported *exported) {
    const hx_exported_graph *graph = &exported->graph;
    hx_table renamed = {.arena = r->arena}; /* each port, by its value's id */
    for (int i = 0; hx_proto_ok(r) && i < graph->inputs.count; i++) {
        hx_exported_port *port = &exported->inputs[i];
        if (port->kind == HX_PORT_PARAMETER &&
            (hx_glob_match("onnx::*", port->target) || hx_glob_match("val_*", port->target)))
            hx_proto_allocated(r, hx_table_put(&renamed, graph->inputs.items[i].value->id, port));
    }
    for (size_t n = 0; hx_proto_ok(r) && n < graph->node_count; n++) {
        const hx_exported_node *node = &graph->nodes[n];
        for (int i = 0; i < node->inputs.count; i++) {
            const hx_argument *input = &node->inputs.items[i];
            hx_exported_port *port = input->kind == HX_ARGUMENT_VALUE ? hx_table_get(&renamed, input->value->id) : NULL;
            const char *member = port && !port->alias ? member_at(node->source->op, i) : NULL;
            if (member) port->alias = parameter_name(r, node->source->module, member);
        }
    }
}
