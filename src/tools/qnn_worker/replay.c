#include "tools/qnn_worker/replay.h"

#include <string.h>

#include "qnn/context.h"

typedef struct replay {
    const hx_qnn *qnn;
    request_reader *reader;
    hx_error *error;
    qnn_handle graph; /* NULL when only validating */
    qnn_tensor *tensors;
    uint32_t tensor_count;
    HX_LIST(qnn_tensor) sent; /* the tensors of all graphs so far whose data was sent */
} replay;

/* The blocks of a 1 by 1 filter, [1, 1, inputs, outputs], cut its inputs. NULL when out of memory. */
static const uint32_t *block_dims(hx_arena *arena, const hx_wire_tensor *wire) {
    require(wire->rank == 4 && wire->offset == 0);
    const uint32_t dims[] = {1, 1, (uint32_t)((uint64_t)wire->dims[2] * wire->dims[3] / wire->scale_count), 1};
    return hx_arena_copy(arena, dims, HX_COUNT(dims), sizeof *dims);
}

static bool read_encoding(request_reader *reader, const hx_wire_tensor *wire, qnn_encoding *out) {
    const float *scales = TAKE(reader, float, wire->scale_count);
    const uint8_t *multipliers = TAKE(reader, uint8_t, wire->multiplier_count);
    *out = (qnn_encoding){wire->scale_count ? 1 : QNN_NOT_GIVEN, wire->encoding};
    if (!wire->scale_count) return true;

    qnn_scale_offset *channels = HX_NEW(&reader->arena, qnn_scale_offset, wire->scale_count);
    int32_t *offsets = HX_NEW(&reader->arena, int32_t, wire->scale_count);
    qnn_block_scales *blocks = HX_NEW(&reader->arena, qnn_block_scales, 1);
    if (!channels || !offsets || !blocks) return false;
    for (uint32_t i = 0; i < wire->scale_count; i++) {
        channels[i] = (qnn_scale_offset){scales[i], wire->offset};
        offsets[i] = wire->offset;
    }
    switch (wire->encoding) {
    case QNN_PER_TENSOR: out->tensor = channels[0]; break;
    case QNN_PER_AXIS:
        out->axis.axis = wire->axis;
        out->axis.count = wire->scale_count;
        out->axis.channels = channels;
        break;
    case QNN_NARROW_PER_TENSOR:
        out->narrow_tensor.bits = wire->bits;
        out->narrow_tensor.scale = scales[0];
        out->narrow_tensor.offset = wire->offset;
        break;
    case QNN_NARROW_PER_AXIS:
        out->narrow_axis.bits = wire->bits;
        out->narrow_axis.axis = wire->axis;
        out->narrow_axis.count = wire->scale_count;
        out->narrow_axis.scales = scales;
        out->narrow_axis.offsets = offsets;
        break;
    case QNN_PER_BLOCK:
        *blocks = (qnn_block_scales){wire->axis, channels, wire->multiplier_count / wire->scale_count,
                                     wire->bits, 0,        multipliers};
        out->block = blocks;
        break;
    case QNN_PER_FLOAT_BLOCK:
        out->float_block.bits = wire->bits;
        out->float_block.dims = block_dims(&reader->arena, wire);
        out->float_block.blocks = channels;
        return out->float_block.dims != NULL;
    default: require(false);
    }
    return true;
}

static const char *tensor_name(hx_arena *arena, const hx_wire_tensor *wire, uint32_t number) {
    if (wire->role == QNN_GRAPH_INPUT) return hx_arena_printf(arena, HX_QNN_INPUT_PREFIX "%u_x", wire->port);
    if (wire->role == QNN_GRAPH_OUTPUT) return hx_arena_printf(arena, HX_QNN_OUTPUT_PREFIX "%u", wire->port);
    return hx_arena_printf(arena, "t%u", number);
}

/* Transposes [rows, columns] to [columns, rows], in bands of rows that fit in the processor's cache. */
static inline void transpose(uint8_t *out, const uint8_t *in, size_t rows, size_t columns, size_t element_size) {
    enum { BAND = 32 };
    for (size_t band = 0; band < rows; band += BAND)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = band; row < HX_MIN(band + BAND, rows); row++)
                memcpy(out + (column * rows + row) * element_size, in + (row * columns + column) * element_size,
                       element_size);
}

/* False when out of memory. Weights have one or two bytes each. */
static bool transpose_in_place(const hx_wire_tensor *wire, uint8_t *data) {
    uint8_t *copy = hx_alloc(NULL, wire->data_bytes, 1);
    if (!copy) return false;
    memcpy(copy, data, wire->data_bytes);
    size_t count = 1;
    for (uint32_t axis = 0; axis < wire->rank; axis++) count *= wire->dims[axis];
    if (count == wire->data_bytes)
        transpose(data, copy, wire->data_rows, count / wire->data_rows, 1);
    else
        transpose(data, copy, wire->data_rows, wire->data_bytes / 2 / wire->data_rows, 2);
    hx_free(NULL, copy);
    return true;
}

/* Sets a static tensor's data, in the form that QNN wants. False when out of memory. */
static bool read_data(replay *r, const hx_wire_tensor *wire, qnn_tensor *tensor) {
    tensor->data_bytes = wire->data_bytes;
    if (wire->data_again) {
        require(wire->data_again <= r->sent.count &&
                r->sent.items[wire->data_again - 1].data_bytes == wire->data_bytes);
        tensor->data = r->sent.items[wire->data_again - 1].data;
        return true;
    }
    if (!wire->data_is_sent) return (tensor->data = HX_NEW(&r->reader->arena, uint8_t, wire->data_bytes)) != NULL;
    uint8_t *data = TAKE(r->reader, uint8_t, wire->data_bytes);
    tensor->data = data;
    /* QNN wants a 4-bit value in the low half of its byte, with the rest clear. */
    if (wire->bits == 4)
        for (uint32_t i = 0; i < wire->data_bytes; i++) data[i] &= 0xf;
    return (!wire->data_rows || transpose_in_place(wire, data)) && HX_PUSH(&r->reader->arena, &r->sent, *tensor);
}

static hx_status read_tensor(replay *r, uint32_t number) {
    hx_arena *arena = &r->reader->arena;
    const hx_wire_tensor *wire = TAKE(r->reader, hx_wire_tensor, 1);
    qnn_tensor *tensor = &r->tensors[number];
    *tensor =
        (qnn_tensor){.version = 1, .role = wire->role, .dtype = wire->dtype, .rank = wire->rank, .dims = wire->dims};
    tensor->name = tensor_name(arena, wire, number);
    if (!tensor->name || !read_encoding(r->reader, wire, &tensor->encoding)) return hx_fail_memory(r->error);

    if (wire->role == QNN_STATIC && !read_data(r, wire, tensor)) return hx_fail_memory(r->error);
    if (!r->graph) return HX_OK;
    return hx_qnn_check(r->qnn->api->tensor_create(r->graph, tensor), "create a tensor", r->error);
}

static qnn_tensor numbered_tensor(const replay *r, uint32_t number) {
    require(number < r->tensor_count);
    return r->tensors[number];
}

static hx_status read_op(replay *r) {
    hx_arena *arena = &r->reader->arena;
    const hx_wire_op *wire = TAKE(r->reader, hx_wire_op, 1);
    uint32_t operand_count = wire->input_count + wire->output_count;
    const uint32_t *numbers = TAKE(r->reader, uint32_t, operand_count);
    qnn_tensor *operands = HX_NEW(arena, qnn_tensor, operand_count);
    qnn_param *params = HX_NEW(arena, qnn_param, wire->param_count);
    const char *action = hx_arena_printf(arena, "%s %s", r->graph ? "add" : "validate", wire->type);
    if (!operands || !params || !action) return hx_fail_memory(r->error);

    for (uint32_t i = 0; i < operand_count; i++) operands[i] = numbered_tensor(r, numbers[i]);
    for (uint32_t i = 0; i < wire->param_count; i++) {
        const hx_wire_param *param = TAKE(r->reader, hx_wire_param, 1);
        params[i].name = param->name;
        params[i].is_tensor = param->dtype == QNN_NOT_GIVEN;
        if (params[i].is_tensor) {
            params[i].tensor = numbered_tensor(r, param->value);
        } else {
            params[i].scalar.dtype = param->dtype;
            params[i].scalar.bits = param->value;
            if (param->dtype == QNN_DTYPE(QNN_STRING, 8)) params[i].scalar.text = TAKE(r->reader, char, param->value);
        }
    }
    qnn_op op = {.version = 1,
                 .name = wire->name,
                 .package = wire->package,
                 .type = wire->type,
                 .param_count = wire->param_count,
                 .params = params,
                 .input_count = wire->input_count,
                 .inputs = operands,
                 .output_count = wire->output_count,
                 .outputs = operands + wire->input_count};
    const qnn_interface *api = r->qnn->api;
    return hx_qnn_check(r->graph ? api->graph_add(r->graph, op) : api->backend_validate(r->qnn->backend, op), action,
                        r->error);
}

static hx_status read_tensors_and_ops(replay *r, const hx_wire_netlist *wire) {
    r->tensor_count = wire->tensor_count;
    r->tensors = HX_NEW(&r->reader->arena, qnn_tensor, wire->tensor_count);
    if (!r->tensors) return hx_fail_memory(r->error);
    for (uint32_t i = 0; i < wire->tensor_count; i++) HX_TRY(read_tensor(r, i));
    for (uint32_t i = 0; i < wire->op_count; i++) HX_TRY(read_op(r));
    return HX_OK;
}

hx_status replay_validate(const hx_qnn *qnn, request_reader *reader, hx_error *error) {
    const hx_wire_netlist *wire = TAKE(reader, hx_wire_netlist, 1);
    take_bytes(reader, wire->name_bytes);
    return read_tensors_and_ops(&(replay){qnn, reader, error}, wire);
}

static hx_status prepare_graph(replay *r, qnn_handle context, const hx_wire_prepare *settings, uint64_t *cycles) {
    const hx_wire_netlist *wire = TAKE(r->reader, hx_wire_netlist, 1);
    const char *name = TAKE(r->reader, char, wire->name_bytes);
    const qnn_htp_graph_option options[] = {
        {.option = QNN_GRAPH_OPTIMIZATION, .value = QNN_OPTIMIZATION_LEVEL, .setting = 3},
        {.option = QNN_GRAPH_VTCM_MB, .value = settings->vtcm_mb},
        /* Zero means all that the chip has. If it is left unset, a device uses four. */
        {.option = QNN_GRAPH_HVX_THREADS, .value = 0},
        {.option = QNN_GRAPH_PRECISION, .value = QNN_PRECISION_HALF},
        {.option = QNN_GRAPH_FUSE_ACTIVATIONS, .value = false},
    };
    const qnn_config *config[] = {&(qnn_config){.htp_option = &options[0]},
                                  &(qnn_config){.htp_option = &options[1]},
                                  &(qnn_config){.htp_option = &options[2]},
                                  settings->has_fp16 ? &(qnn_config){.htp_option = &options[3]} : NULL,
                                  settings->exact_activations ? &(qnn_config){.htp_option = &options[4]} : NULL,
                                  NULL};
    const qnn_interface *api = r->qnn->api;
    HX_TRY(hx_qnn_check(api->graph_create(context, name, config, &r->graph), "create a graph", r->error));
    HX_TRY(read_tensors_and_ops(r, wire));
    return hx_qnn_check(hx_qnn_finalize(r->qnn, r->graph, cycles), "prepare the graph", r->error);
}

static hx_status prepare_and_save(replay *r, qnn_handle context, const hx_wire_prepare *settings, void **out_binary,
                                  hx_wire_prepared *out) {
    for (uint32_t i = 0; i < settings->graph_count; i++) HX_TRY(prepare_graph(r, context, settings, &out->cycles));
    if (!out_binary) return HX_OK;
    uint64_t capacity = 0;
    HX_TRY(hx_qnn_check(r->qnn->api->context_binary_size(context, &capacity), "measure the context", r->error));
    *out_binary = HX_NEW(&r->reader->arena, char, capacity);
    if (!*out_binary) return hx_fail_memory(r->error);
    return hx_qnn_check(r->qnn->api->context_binary(context, *out_binary, capacity, &out->binary_bytes),
                        "save the context", r->error);
}

hx_status replay_prepare(const hx_qnn *qnn, request_reader *reader, void **out_binary, hx_wire_prepared *out,
                         hx_error *error) {
    const hx_wire_prepare *settings = TAKE(reader, hx_wire_prepare, 1);
    qnn_htp_context_option sharing = {.option = QNN_CONTEXT_SHARE_WEIGHTS, .enabled = true};
    const qnn_config *config[] = {&(qnn_config){.htp_option = &sharing}, NULL};
    qnn_handle context = NULL;
    HX_TRY(hx_qnn_check(
        qnn->api->context_create(qnn->backend, qnn->device, settings->graph_count > 1 ? config : NULL, &context),
        "create a context", error));
    hx_status status = prepare_and_save(&(replay){qnn, reader, error}, context, settings, out_binary, out);
    qnn->api->context_free(context, NULL);
    return status;
}
