#include "npu/prepare/describe.h"

#include <string.h>

#include "qnn/search.h"

#define TIME_LIMIT_S 120

/* Maps a QNN dtype to one of hexcast's. Only the element size has to match, since callers pass the bytes on
 * unchanged. */
static bool find_dtype(uint32_t code, hx_dtype *out) {
    uint32_t class = code & ~0xffu;
    bool is_unsigned = class == QNN_UINT || class == QNN_UNSIGNED_FIXED, is_float = class == QNN_FLOAT;
    switch (QNN_DTYPE_BITS(code)) {
    case 8: *out = class == QNN_BOOL ? HX_BOOL : is_unsigned ? HX_U8 : HX_I8; return true;
    case 16: *out = is_float ? HX_F16 : is_unsigned ? HX_U16 : HX_I16; return true;
    case 32: *out = is_float ? HX_F32 : HX_I32; return true;
    case 64: *out = HX_I64; return !is_float;
    default: return false;
    }
}

static hx_status read_tensor(hx_worker *worker, size_t port_count, hx_arena *arena, hx_qnn_described_tensor *out,
                             hx_error *error) {
    hx_wire_port wire;
    HX_TRY(hx_worker_read(worker, &wire, sizeof wire, error));
    *out = (hx_qnn_described_tensor){hx_arena_text(arena, wire.name, strnlen(wire.name, sizeof wire.name)),
                                     .port = wire.port};
    if (!out->name) return hx_fail_memory(error);
    out->type.shape.rank = (int)HX_MIN(wire.rank, HX_MAX_RANK);
    for (int axis = 0; axis < out->type.shape.rank; axis++) out->type.shape.dims[axis] = wire.dims[axis];
    if (wire.port < port_count && wire.rank <= HX_MAX_RANK && find_dtype(wire.dtype, &out->type.dtype) &&
        hx_shape_is_valid(&out->type.shape))
        return HX_OK;
    return hx_fail(error, HX_UNSUPPORTED, "the NPU tensor '%s' is of a type that is not supported", out->name);
}

static hx_status read_answer(hx_worker *worker, hx_arena *arena, hx_qnn_description *out, hx_error *error) {
    hx_wire_description wire;
    HX_TRY(hx_worker_await(worker, NULL, error));
    HX_TRY(hx_worker_read(worker, &wire, sizeof wire, error));
    size_t count = (size_t)wire.input_count + wire.output_count;
    char *name = HX_NEW(arena, char, (size_t)wire.name_bytes + 1);
    *out = (hx_qnn_description){name, wire.graph_count, wire.input_count, wire.output_count,
                                HX_NEW(arena, hx_qnn_described_tensor, count)};
    if (!name || !out->tensors) return hx_fail_memory(error);
    HX_TRY(hx_worker_read(worker, name, wire.name_bytes, error));
    for (size_t i = 0; i < count; i++)
        HX_TRY(read_tensor(worker, i < wire.input_count ? wire.input_count : wire.output_count, arena, &out->tensors[i],
                           error));
    return HX_OK;
}

hx_status hx_qnn_describe(hx_qnn_describer *describer, const hx_npu_context *context, const char *graph,
                          hx_arena *arena, hx_qnn_description *out, hx_error *error) {
    hx_worker *worker = &describer->worker;
    if (!worker->pid) {
        hx_qnn_location location;
        HX_TRY(hx_qnn_find_libraries(describer->qnn_dir, &location, error));
        HX_TRY(hx_worker_start(worker, arena->host, location.folder, context->soc_id, error));
    }
    uint64_t sizes[] = {strlen(graph) + 1, context->size};
    hx_worker_begin(worker, HX_REQUEST_DESCRIBE, sizeof sizes + hx_wire_size(sizes[0]) + hx_wire_size(sizes[1]),
                    TIME_LIMIT_S, NULL);
    hx_worker_write(worker, sizes, sizeof sizes);
    hx_worker_write(worker, graph, sizes[0]);
    hx_worker_write(worker, context->data, context->size);
    hx_status status = read_answer(worker, arena, out, error);
    if (status != HX_OK) hx_worker_stop(worker); /* part of the reply may be unread, so the worker cannot be reused */
    return status;
}
