/* Reads a ModelProto: its functions, and the inputs and outputs of its graph. graph.c reads the nodes. */
#include "import/onnx/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "import/onnx/float_sums.h"
#include "import/onnx/graph.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/sources.h"
#include "import/onnx/types.h"

enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET, MODEL_FUNCTION = 25 };
enum { FUNCTION_NAME = 1, FUNCTION_DOMAIN = 10, FUNCTION_OVERLOAD = 13 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP, TYPE_OPTIONAL = 9 };
enum { TENSOR_ELEMENT = 1, TENSOR_SHAPE, SHAPE_DIM = 1, DIM_VALUE = 1, DIM_NAME };

bool hx_is_onnx_file(const void *data, size_t size) {
    enum { MOST_IR_VERSION = 64 };
    hx_proto_reader r = {.allowance = HX_FIELD_COST};
    hx_cursor version = {{data, size}, MODEL_IR_VERSION};
    return hx_next_field(&r, &version) && version.bits > 0 && version.bits <= MOST_IR_VERSION && version.rest.size > 0;
}

static void index_ops(hx_onnx_reader *o, const hx_onnx_op *table) {
    hx_proto_reader *r = &o->proto;
    for (; table->name; table++)
        for (const char *name = table->name; *name; name += strcspn(name, " "), name += *name == ' ') {
            const char *key = hx_proto_text(r, r->arena, (hx_message){(const uint8_t *)name, strcspn(name, " ")});
            if (hx_table_get_text(&o->ops, key)) hx_proto_fail(r, HX_INTERNAL, "there are two translations of %s", key);
            hx_proto_allocated(r, hx_table_put_text(&o->ops, key, (void *)table));
        }
}

static void index_functions(hx_onnx_reader *o, hx_message model) {
    hx_proto_reader *r = &o->proto;
    HX_EACH_FIELD(r, function, model, MODEL_FUNCTION) {
        const char *key = hx_onnx_function_key(o, hx_field_text(r, function.bytes, FUNCTION_DOMAIN),
                                               hx_field_text(r, function.bytes, FUNCTION_NAME),
                                               hx_field_text(r, function.bytes, FUNCTION_OVERLOAD));
        hx_message *body = hx_proto_alloc(r, 1, sizeof *body);
        if (body) *body = function.bytes;
        hx_proto_allocated(r, body && hx_table_put_text(&o->functions, key, body));
    }
}

/* An open size is -1, with its name as its expression. Converters write "?" and the like for one that has no name. */
static hx_size read_size(hx_proto_reader *r, hx_message dim) {
    hx_cursor value = {dim, DIM_VALUE};
    if (hx_next_field(r, &value) && (int64_t)value.bits >= 0) return (hx_size){NULL, (int64_t)value.bits};
    const char *name = hx_field_text(r, dim, DIM_NAME);
    bool is_named = *name && strcmp(name, "?") != 0 && strcmp(name, "None") != 0 && strcmp(name, "-1") != 0;
    return (hx_size){is_named ? name : NULL, -1};
}

/* A ValueInfoProto's type. An optional port is taken to have a value, so it has that value's type. */
static hx_message value_type(hx_proto_reader *r, hx_message info) {
    enum { OPTIONAL_ELEMENT = 1 };
    hx_message type = hx_field_bytes(r, info, HX_INFO_TYPE), optional = hx_field_bytes(r, type, TYPE_OPTIONAL);
    return optional.data ? hx_field_bytes(r, optional, OPTIONAL_ELEMENT) : type;
}

/* Sets the dtype that a ValueInfoProto declares, or else `unsupported`. Returns its TypeProto.Tensor. */
static hx_message read_dtype(hx_proto_reader *r, hx_message info, hx_declared *value) {
    hx_message type = value_type(r, info), tensor = hx_field_bytes(r, type, TYPE_TENSOR);
    const hx_onnx_type *element = hx_onnx_type_of(hx_field_int(r, tensor, TENSOR_ELEMENT));
    value->dtype = element->dtype;
    value->unsupported = hx_field_bytes(r, type, TYPE_SEQUENCE).data ? "sequence"
                         : hx_field_bytes(r, type, TYPE_MAP).data    ? "map"
                         : !element->is_supported || element->bits   ? element->name
                                                                     : NULL;
    return tensor;
}

static void read_input(hx_onnx_reader *o, hx_onnx_scope *scope, hx_message info) {
    hx_proto_reader *r = &o->proto;
    const char *name = hx_proto_text(r, o->lasting, hx_field_bytes(r, info, HX_INFO_NAME));
    /* Older files list their initializers as inputs too. */
    if (hx_table_get_text(&o->weight_names, name)) return;
    hx_declared *input = hx_onnx_declare(o, scope, name);
    hx_size *sizes = hx_proto_alloc(r, HX_MAX_RANK, sizeof *sizes);
    if (!input || !sizes) return;
    hx_message shape = hx_field_bytes(r, read_dtype(r, info, input), TENSOR_SHAPE);
    input->infers_dtype = false;
    input->infers_shape = !shape.data;
    input->sizes = sizes;
    HX_EACH_FIELD(r, dim, shape, SHAPE_DIM) {
        if (input->rank == HX_MAX_RANK)
            hx_proto_fail(r, HX_UNSUPPORTED, "input '%s' has more than %d axes", name, HX_MAX_RANK);
        else
            sizes[input->rank++] = read_size(r, dim.bytes);
    }
    if (!*name) hx_proto_fail(r, HX_BAD_MODEL, "an input of the graph has no name");
    if (HX_PROTO_PUSH(r, &o->inputs, (hx_argument){"", HX_ARGUMENT_VALUE, .value = input}))
        HX_PROTO_PUSH(r, &o->input_ports, (hx_exported_port){HX_PORT_USER, name});
}

/* Keras calls its first output "output_1", which here is the name of the second. */
static const char *usable_alias(hx_onnx_reader *o, const char *name, int index) {
    static const char prefix[] = "output_";
    const char *digits = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : "";
    unsigned long position = *digits && !digits[strspn(digits, "0123456789")] ? strtoul(digits, NULL, 10) : ULONG_MAX;
    if (position >= (unsigned long)o->archive->exported.graph.outputs.count) return name;
    if (position == (unsigned long)index) return NULL;
    const char *warning = hx_arena_printf(
        o->lasting, "the file's %s is called output_%d, since outputs are numbered from 0", name, index);
    if (hx_proto_allocated(&o->proto, warning)) HX_PROTO_PUSH(&o->proto, &o->archive->warnings, warning);
    return NULL;
}

/* An output has the dtype that the file declares. Its declared shape is ignored, since it is often out of date. */
static void read_outputs(hx_onnx_reader *o, hx_message graph) {
    hx_proto_reader *r = &o->proto;
    hx_exported *exported = &o->archive->exported;
    exported->outputs = hx_proto_alloc(r, (size_t)exported->graph.outputs.count, sizeof *exported->outputs);
    int index = 0;
    HX_EACH_FIELD(r, info, graph, HX_GRAPH_OUTPUT) {
        const char *name = hx_proto_text(r, o->lasting, hx_field_bytes(r, info.bytes, HX_INFO_NAME));
        hx_declared declared = {0}, *value = exported->graph.outputs.items[index].value;
        exported->outputs[index] = (hx_exported_port){HX_PORT_USER, .alias = usable_alias(o, name, index)};
        index++;
        if (hx_field_bytes(r, value_type(r, info.bytes), TYPE_SEQUENCE).data) continue;
        read_dtype(r, info.bytes, &declared);
        if (declared.unsupported && declared.unsupported != hx_onnx_type_of(0)->name)
            hx_proto_fail(r, HX_UNSUPPORTED, "output '%s' is a %s tensor, which is not supported", name,
                          declared.unsupported);
        if (declared.unsupported || !value->infers_dtype) continue;
        value->dtype = declared.dtype;
        value->infers_dtype = false;
    }
}

static void read_model(hx_onnx_reader *o, hx_message model) {
    hx_proto_reader *r = &o->proto;
    hx_exported *exported = &o->archive->exported;
    hx_message graph = hx_field_bytes(r, model, MODEL_GRAPH);
    hx_onnx_scope scope = {.names.arena = r->arena, .opsets = hx_onnx_read_opsets(o, model, MODEL_OPSET)};
    if (!graph.data || (scope.opsets && scope.opsets->count == 0))
        hx_proto_fail(r, HX_BAD_FILE, "the ONNX file is corrupt or cut short: it has no %s",
                      graph.data ? "opset" : "graph");
    HX_EACH_FIELD(r, piece, model, MODEL_GRAPH)
        if (piece.bytes.data != graph.data)
            hx_proto_fail(
                r, HX_UNSUPPORTED,
                "the file holds its graph in several pieces. Load it with the onnx package, and save it again");
#define INDEX_FAMILY(family) index_ops(o, hx_onnx_##family##_ops);
    HX_ONNX_FAMILIES(INDEX_FAMILY)
    index_functions(o, model);
    hx_onnx_read_initializers(o, &scope, graph);
    HX_EACH_FIELD(r, input, graph, HX_GRAPH_INPUT) read_input(o, &scope, input.bytes);
    hx_onnx_read_body(o, &scope, graph, &exported->graph);
    read_outputs(o, graph);
    exported->graph.inputs = (hx_argument_list){o->inputs.items, (int)o->inputs.count};
    exported->inputs = o->input_ports.items;
    hx_onnx_alias_weights(r, exported);
    hx_onnx_allow_float_sums(r, exported);
}

hx_status hx_onnx_open_archive(hx_blob *file, const char *path, hx_arena *lasting, hx_archive *out, hx_error *error) {
    *out = (hx_archive){.unpacked = {.arena.host = lasting->host, .entry_bytes = file->size},
                        .exported = {.input_tree = "", .output_tree = ""}};
    hx_arena *arena = &out->unpacked.arena;
    hx_onnx_reader o = {.proto = {arena, HX_OK, error, HX_MAX_GRAPH_BYTES + HX_MAX_GRAPH_GROWTH * file->size},
                        .tensors = {&o.proto, file, {path, out, {.arena = arena}}},
                        .lasting = lasting,
                        .archive = out,
                        .ops.arena = arena,
                        .functions.arena = arena,
                        .weight_names.arena = arena};
    read_model(&o, (hx_message){file->data, file->size});
    return o.proto.status;
}
