#include "npu/lower/netlist.h"

#include <string.h>

void hx_net_init(hx_netlist *net, const hx_host *host, hx_error *error) {
    *net = (hx_netlist){.arena.host = host, .error = error, .node = HX_NET_BOUNDARY};
    net->poison.type = (hx_type){HX_F32, HX_SHAPE(1)};
}

void hx_net_free(hx_netlist *net) { hx_arena_free(&net->arena); }

hx_net_tensor *hx_net_fail(hx_netlist *net, hx_status code, const char *format, ...) {
    if (hx_net_ok(net)) {
        va_list arguments;
        va_start(arguments, format);
        hx_error_vset(net->error, code, format, arguments);
        va_end(arguments);
        net->status = code;
    }
    return &net->poison;
}

static hx_net_tensor *fail_memory(hx_netlist *net) { return hx_net_fail(net, HX_NO_MEMORY, "out of memory"); }

void *hx_net_alloc(hx_netlist *net, size_t count, size_t size) {
    void *memory = hx_net_ok(net) ? hx_arena_alloc(&net->arena, count, size) : NULL;
    if (!memory) fail_memory(net);
    return memory;
}

static hx_net_tensor *add_tensor(hx_netlist *net, hx_net_tensor fields) {
    size_t bytes = hx_type_bytes(&fields.type);
    if (bytes == 0 || bytes > UINT32_MAX)
        return hx_net_fail(net, HX_UNSUPPORTED, "QNN has no tensors that are %s, as %s is",
                           bytes ? "over 4 GB" : "empty", hx_type_text(&fields.type).text);
    if (fields.type.dtype == HX_BF16)
        return hx_net_fail(net, HX_UNSUPPORTED, "bfloat16 tensors cannot be passed to QNN");
    hx_net_tensor *tensor = hx_net_alloc(net, 1, sizeof *tensor);
    if (!tensor) return &net->poison;
    *tensor = fields;
    tensor->id = net->tensors.count;
    if (tensor->type.shape.rank == 0) tensor->type.shape = HX_SHAPE(1);
    return HX_PUSH(&net->arena, &net->tensors, tensor) ? tensor : fail_memory(net);
}

hx_net_tensor *hx_net_computed(hx_netlist *net, hx_type type) {
    return add_tensor(net, (hx_net_tensor){.role = HX_NET_COMPUTED, .type = type});
}

hx_net_tensor *hx_net_static(hx_netlist *net, hx_type type, const void *data) {
    return add_tensor(net, (hx_net_tensor){.role = HX_NET_STATIC, .type = type, .data = data});
}

hx_net_tensor *hx_net_input(hx_netlist *net, size_t port, hx_type type) {
    return add_tensor(net, (hx_net_tensor){.role = HX_NET_INPUT, .type = type, .port = port});
}

void hx_net_mark_output(hx_netlist *net, size_t port, hx_net_tensor *tensor) {
    if (tensor->role != HX_NET_COMPUTED) hx_net_fail(net, HX_INTERNAL, "QNN output %zu is not a fresh result", port);
    if (!hx_net_ok(net)) return;
    tensor->role = HX_NET_OUTPUT;
    tensor->port = port;
}

void hx_net_add_op(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                   hx_net_tensor *const *out, int output_count) {
    hx_net_op op = {.package = "qti.aisw", .type = type, .node = net->node};
    bool stored = hx_net_ok(net);
    for (int i = 0; stored && i < input_count; i++) stored = HX_PUSH(&net->arena, &op.in, in[i]);
    for (int i = 0; stored && i < output_count; i++) stored = HX_PUSH(&net->arena, &op.out, out[i]);
    if (!stored || !HX_PUSH(&net->arena, &net->ops, op)) fail_memory(net);
}

hx_net_tensor *hx_net_emit(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                           hx_type result) {
    hx_net_tensor *out = hx_net_computed(net, result);
    hx_net_add_op(net, type, in, input_count, &out, 1);
    return out;
}

void hx_net_drop_unused_ops(hx_netlist *net) {
    bool *is_read = hx_net_alloc(net, net->tensors.count, sizeof *is_read);
    size_t first_kept = net->ops.count;
    if (!is_read || !first_kept) return;
    for (size_t i = net->ops.count; i-- > 0;) {
        hx_net_op op = net->ops.items[i];
        bool is_used = false;
        for (size_t j = 0; j < op.out.count; j++)
            is_used |= is_read[op.out.items[j]->id] || op.out.items[j]->role == HX_NET_OUTPUT;
        for (size_t j = 0; is_used && j < op.in.count; j++) is_read[op.in.items[j]->id] = true;
        if (is_used) net->ops.items[--first_kept] = op;
    }
    net->ops.count -= first_kept;
    memmove(net->ops.items, net->ops.items + first_kept, net->ops.count * sizeof *net->ops.items);
}

static void add_param(hx_netlist *net, hx_net_param param) {
    if (hx_net_ok(net) && !HX_PUSH(&net->arena, &net->ops.items[net->ops.count - 1].params, param)) fail_memory(net);
}

static uint32_t narrow(hx_netlist *net, const char *name, int64_t value, bool is_unsigned) {
    if (value < (is_unsigned ? 0 : INT32_MIN) || value > (is_unsigned ? (int64_t)UINT32_MAX : INT32_MAX))
        hx_net_fail(net, HX_UNSUPPORTED, "QNN's parameter %s cannot hold %lld", name, (long long)value);
    return (uint32_t)value;
}

void hx_net_param_uint(hx_netlist *net, const char *name, int64_t value) {
    add_param(net, (hx_net_param){name, HX_PARAM_UINT, narrow(net, name, value, true)});
}

void hx_net_param_int(hx_netlist *net, const char *name, int64_t value) {
    add_param(net, (hx_net_param){name, HX_PARAM_INT, narrow(net, name, value, false)});
}

void hx_net_param_float(hx_netlist *net, const char *name, float value) {
    hx_net_param param = {name, HX_PARAM_FLOAT};
    memcpy(&param.bits, &value, sizeof value);
    add_param(net, param);
}

void hx_net_param_bool(hx_netlist *net, const char *name, bool value) {
    add_param(net, (hx_net_param){name, HX_PARAM_BOOL, value});
}

void hx_net_param_text(hx_netlist *net, const char *name, const char *text) {
    add_param(net, (hx_net_param){name, HX_PARAM_TEXT, (uint32_t)strlen(text) + 1, .text = text});
}

void hx_net_param_tensor(hx_netlist *net, const char *name, const hx_net_tensor *tensor) {
    add_param(net, (hx_net_param){name, HX_PARAM_TENSOR, .tensor = tensor});
}

static void add_tensor_param(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values,
                             bool is_unsigned) {
    size_t count = (size_t)hx_shape_count(&shape);
    uint32_t *data = hx_net_alloc(net, count, sizeof *data);
    if (!data) return;
    for (size_t i = 0; i < count; i++) data[i] = narrow(net, name, values[i], is_unsigned);
    hx_net_tensor fields = {.role = HX_NET_STATIC, .type = {HX_I32, shape}, .is_unsigned = is_unsigned, .data = data};
    hx_net_param_tensor(net, name, add_tensor(net, fields));
}

void hx_net_param_uints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values) {
    add_tensor_param(net, name, shape, values, true);
}

void hx_net_param_ints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values) {
    add_tensor_param(net, name, shape, values, false);
}

bool hx_net_uses_fp16(const hx_netlist *net) {
    for (size_t i = 0; i < net->tensors.count; i++)
        if (net->tensors.items[i]->type.dtype == HX_F16) return true;
    return false;
}
