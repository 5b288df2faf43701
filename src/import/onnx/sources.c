#include "import/onnx/sources.h"

#include <string.h>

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
