#include "npu/prepare/request.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "qnn/op_cost.h"

/* The validator reads small static tensors, such as shapes and axes, but never weights. Larger data is not sent. */
enum { LARGEST_VALIDATED_DATA = 256, LARGEST_REPEATED_DATA = 16384 };

static void *allocate(hx_request_body *body, size_t count, size_t size) {
    void *memory = body->status == HX_OK ? hx_arena_alloc(&body->arena, count, size) : NULL;
    if (!memory && body->status == HX_OK) body->status = hx_fail_memory(body->error);
    return memory;
}

static void add_item(hx_request_body *body, const void *data, size_t bytes) {
    if (body->status == HX_OK && bytes > 0 && !HX_PUSH(&body->arena, &body->items, (hx_request_item){data, bytes}))
        body->status = hx_fail_memory(body->error);
}

void hx_request_add_copy(hx_request_body *body, const void *data, size_t bytes) {
    void *copy = allocate(body, bytes, 1);
    if (copy) add_item(body, memcpy(copy, data, bytes), bytes);
}

static uint32_t dtype_code(const hx_net_tensor *tensor) {
    hx_dtype dtype = tensor->type.dtype;
    bool is_unsigned = tensor->is_unsigned || dtype == HX_U8 || dtype == HX_U16;
    uint32_t class = is_unsigned ? QNN_UINT : QNN_INT;
    if (tensor->type.quant) class = is_unsigned ? QNN_UNSIGNED_FIXED : QNN_SIGNED_FIXED;
    if (hx_dtype_is_float(dtype)) class = QNN_FLOAT;
    if (dtype == HX_BOOL) class = QNN_BOOL;
    return QNN_DTYPE(class, 8 * hx_dtype_size(dtype));
}

/* Whether each block's scale is about 1 to 16 times 1/16 of its channel's largest. If so, and if `steps` is not NULL,
 * writes that step for each channel and the multiplier for each block. */
static bool has_stepped_scales(const hx_type *type, float *steps, uint8_t *multipliers) {
    return hx_split_block_scales(type->quant, (size_t)type->shape.dims[type->quant->axis], 1e-3f, steps, multipliers);
}

static void add_stepped_scales(hx_request_body *body, const hx_type *type, size_t channel_count) {
    float *steps = allocate(body, channel_count, sizeof *steps);
    uint8_t *multipliers = allocate(body, type->quant->scale_count, 1);
    if (!steps || !multipliers) return;
    if (!has_stepped_scales(type, steps, multipliers))
        body->status = hx_fail(body->error, HX_UNSUPPORTED, "HTP takes such block scales only in a 1 by 1 filter");
    add_item(body, steps, channel_count * sizeof *steps);
    add_item(body, multipliers, type->quant->scale_count);
}

static void describe_encoding(const hx_type *type, hx_wire_tensor *wire) {
    const hx_quant *quant = type->quant;
    bool is_narrow = (size_t)quant->bits < 8 * hx_dtype_size(quant->storage);
    wire->bits = (uint32_t)quant->bits;
    wire->axis = quant->axis;
    wire->offset = -quant->zero_point;
    wire->scale_count = (uint32_t)quant->scale_count;
    if (quant->block && type->shape.rank == 4 && (quant->bits != 4 || !has_stepped_scales(type, NULL, NULL))) {
        wire->encoding = QNN_PER_FLOAT_BLOCK;
    } else if (quant->block) {
        wire->encoding = QNN_PER_BLOCK;
        wire->scale_count = (uint32_t)type->shape.dims[quant->axis];
        wire->multiplier_count = (uint32_t)quant->scale_count;
    } else if (quant->axis >= 0) {
        wire->encoding = is_narrow ? QNN_NARROW_PER_AXIS : QNN_PER_AXIS;
    } else {
        wire->encoding = is_narrow ? QNN_NARROW_PER_TENSOR : QNN_PER_TENSOR;
    }
}

typedef struct sent_data {
    const void *data;
    uint32_t bytes, number;
} sent_data;

/* Graphs that share weights have the same static tensors, whose data is then sent only once. */
static void refer_to_earlier_data(hx_request_body *body, const void *data, hx_wire_tensor *wire) {
    const uint32_t form[] = {wire->data_rows, wire->bits, wire->dtype};
    uint64_t key = hx_hash(data, wire->data_bytes, hx_hash(form, sizeof form, 0));
    body->weights.arena = &body->arena;
    sent_data *sent = hx_table_get(&body->weights, key);
    if (sent && sent->bytes == wire->data_bytes && (sent->data == data || memcmp(sent->data, data, sent->bytes) == 0)) {
        wire->data_is_sent = false;
        wire->data_again = sent->number;
        return;
    }
    sent = allocate(body, 1, sizeof *sent);
    if (!sent) return;
    *sent = (sent_data){data, wire->data_bytes, body->data_count + 1};
    if (!hx_table_put(&body->weights, key, sent)) body->status = hx_fail_memory(body->error);
}

static void add_tensor(hx_request_body *body, const hx_net_tensor *tensor, bool for_validator) {
    static const uint32_t roles[] = {[HX_NET_COMPUTED] = QNN_INTERNAL,
                                     [HX_NET_INPUT] = QNN_GRAPH_INPUT,
                                     [HX_NET_OUTPUT] = QNN_GRAPH_OUTPUT,
                                     [HX_NET_STATIC] = QNN_STATIC};
    const hx_type *type = &tensor->type;
    hx_wire_tensor wire = {.role = roles[tensor->role],
                           .port = (uint32_t)tensor->port,
                           .dtype = dtype_code(tensor),
                           .rank = (uint32_t)type->shape.rank,
                           .encoding = QNN_NOT_GIVEN};
    for (int axis = 0; axis < type->shape.rank; axis++) wire.dims[axis] = (uint32_t)type->shape.dims[axis];
    if (type->quant) describe_encoding(type, &wire);
    if (tensor->role == HX_NET_STATIC) {
        wire.data_bytes = (uint32_t)hx_type_bytes(type);
        wire.data_is_sent = !for_validator || wire.data_bytes <= LARGEST_VALIDATED_DATA;
        wire.data_rows = (uint32_t)tensor->data_rows;
        if (wire.data_is_sent && wire.data_bytes > LARGEST_REPEATED_DATA)
            refer_to_earlier_data(body, tensor->data, &wire);
        body->data_count += wire.data_is_sent;
    }
    hx_request_add_copy(body, &wire, sizeof wire);
    if (wire.encoding == QNN_PER_BLOCK)
        add_stepped_scales(body, type, wire.scale_count);
    else if (type->quant)
        add_item(body, type->quant->scales, wire.scale_count * sizeof(float));
    if (wire.data_is_sent) add_item(body, tensor->data, wire.data_bytes);
}

/* An op's slots number its inputs, then its outputs, then its parameters. A scalar parameter's slot has no tensor. */
static size_t slot_count(const hx_net_op *op) { return op->in.count + op->out.count + op->params.count; }

static const hx_net_tensor *slot_tensor(const hx_net_op *op, size_t slot) {
    if (slot < op->in.count) return op->in.items[slot];
    slot -= op->in.count;
    return slot < op->out.count ? op->out.items[slot] : op->params.items[slot - op->out.count].tensor;
}

/* Serializes one op. For each of the op's slots, `numbers` holds the index of its tensor in the request. */
static void add_op(hx_request_body *body, const hx_net_op *op, const char *label, size_t index,
                   const uint32_t *numbers) {
    static const uint32_t dtypes[] = {
        [HX_PARAM_UINT] = QNN_DTYPE(QNN_UINT, 32),   [HX_PARAM_INT] = QNN_DTYPE(QNN_INT, 32),
        [HX_PARAM_FLOAT] = QNN_DTYPE(QNN_FLOAT, 32), [HX_PARAM_BOOL] = QNN_DTYPE(QNN_BOOL, 8),
        [HX_PARAM_TEXT] = QNN_DTYPE(QNN_STRING, 8),  [HX_PARAM_TENSOR] = QNN_NOT_GIVEN};
    hx_wire_op wire = {.input_count = (uint32_t)op->in.count,
                       .output_count = (uint32_t)op->out.count,
                       .param_count = (uint32_t)op->params.count};
    snprintf(wire.name, sizeof wire.name, "%.*s.%zu", HX_LONGEST_OP_LABEL, label, index);
    snprintf(wire.package, sizeof wire.package, "%s", op->package);
    snprintf(wire.type, sizeof wire.type, "%s", op->type);
    hx_request_add_copy(body, &wire, sizeof wire);
    size_t operand_count = op->in.count + op->out.count;
    add_item(body, numbers, operand_count * sizeof *numbers);
    for (size_t i = 0; i < op->params.count; i++) {
        const hx_net_param *param = &op->params.items[i];
        hx_wire_param sent = {.dtype = dtypes[param->kind],
                              .value = param->tensor ? numbers[operand_count + i] : param->bits};
        snprintf(sent.name, sizeof sent.name, "%s", param->name);
        hx_request_add_copy(body, &sent, sizeof sent);
        if (param->text) add_item(body, param->text, param->bits);
    }
}

void hx_request_add_op(hx_request_body *body, const hx_net_op *op) {
    hx_wire_netlist *header = allocate(body, 1, sizeof *header);
    uint32_t *numbers = allocate(body, slot_count(op), sizeof *numbers);
    if (!header || !numbers) return;
    header->op_count = 1;
    add_item(body, header, sizeof *header);
    for (size_t slot = 0; slot < slot_count(op); slot++) {
        if (!slot_tensor(op, slot)) continue;
        hx_net_tensor tensor = *slot_tensor(op, slot);
        numbers[slot] = header->tensor_count++;
        tensor.port = slot;
        add_tensor(body, &tensor, true);
    }
    add_op(body, op, "op", 0, numbers);
}

/* Adds the tensors that some op uses, writes each one's index to `numbers`, and returns their count. Graph inputs and
 * outputs come first and in order, since ExecuTorch takes outputs in the order in which QNN created them. */
static uint32_t add_tensors(hx_request_body *body, const hx_netlist *net, uint32_t *numbers) {
    size_t total = net->tensors.count;
    const hx_net_tensor **places = allocate(body, 3 * total, sizeof *places);
    if (!places) return 0;
    for (size_t i = 0; i < net->ops.count; i++) {
        for (size_t slot = 0; slot < slot_count(&net->ops.items[i]); slot++) {
            const hx_net_tensor *tensor = slot_tensor(&net->ops.items[i], slot);
            if (!tensor) continue;
            bool is_port = tensor->role == HX_NET_INPUT || tensor->role == HX_NET_OUTPUT;
            size_t group = !is_port ? 2 : tensor->role == HX_NET_OUTPUT;
            places[group * total + (is_port ? tensor->port : tensor->id)] = tensor;
        }
    }
    uint32_t count = 0;
    for (size_t i = 0; i < 3 * total; i++) {
        if (!places[i]) continue;
        numbers[places[i]->id] = count++;
        add_tensor(body, places[i], false);
    }
    return count;
}

void hx_request_add_graph(hx_request_body *body, const char *name, const hx_netlist *net) {
    hx_wire_netlist *header = allocate(body, 1, sizeof *header);
    uint32_t *tensor_numbers = allocate(body, net->tensors.count, sizeof *tensor_numbers);
    if (!header || !tensor_numbers) return;
    *header = (hx_wire_netlist){.name_bytes = (uint32_t)strlen(name) + 1, .op_count = (uint32_t)net->ops.count};
    add_item(body, header, sizeof *header);
    add_item(body, name, header->name_bytes);
    header->tensor_count = add_tensors(body, net, tensor_numbers);
    for (size_t i = 0; i < net->ops.count; i++) {
        const hx_net_op *op = &net->ops.items[i];
        uint32_t *numbers = allocate(body, slot_count(op), sizeof *numbers);
        if (!numbers) return;
        for (size_t slot = 0; slot < slot_count(op); slot++)
            if (slot_tensor(op, slot)) numbers[slot] = tensor_numbers[slot_tensor(op, slot)->id];
        add_op(body, op, op->label && *op->label ? op->label : "op", i, numbers);
    }
}

uint64_t hx_request_hash(const hx_request_body *body, uint64_t seed) {
    for (size_t i = 0; i < body->items.count; i++)
        seed = hx_hash(body->items.items[i].data, body->items.items[i].bytes, seed);
    return seed;
}

void hx_request_send(const hx_request_body *body, hx_worker *worker, hx_request kind, double limit_s,
                     const char *step) {
    size_t bytes = 0;
    for (size_t i = 0; i < body->items.count; i++) bytes += hx_wire_size(body->items.items[i].bytes);
    hx_worker_begin(worker, kind, bytes, limit_s, step);
    for (size_t i = 0; i < body->items.count; i++)
        hx_worker_write(worker, body->items.items[i].data, body->items.items[i].bytes);
    hx_worker_flush(worker);
}
