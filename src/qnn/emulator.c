#include "qnn/emulator.h"

#include <string.h>

#include "qnn/search.h"

enum { LOAD_LIMIT_S = 120 };

bool hx_qnn_signature_of(hx_arena *arena, const char *name, hx_value *const *in, size_t input_count,
                         hx_value *const *out, size_t output_count, hx_qnn_signature *out_signature) {
    uint64_t *bytes = HX_NEW(arena, uint64_t, input_count + output_count);
    if (!bytes) return false;
    for (size_t i = 0; i < input_count; i++) bytes[i] = hx_bytes(in[i]);
    for (size_t i = 0; i < output_count; i++) bytes[input_count + i] = hx_bytes(out[i]);
    *out_signature = (hx_qnn_signature){name, input_count, output_count, bytes};
    return true;
}

hx_status hx_worker_register(hx_worker *worker, hx_op_packages packages, hx_error *error) {
    for (const hx_op_package *package = packages.items; packages.count-- > 0; package++) {
        if (package->is_for_dsp) continue;
        uint64_t sizes[] = {strlen(package->library) + 1, strlen(package->provider) + 1};
        hx_worker_begin(worker, HX_REQUEST_REGISTER, sizeof sizes + hx_wire_size(sizes[0]) + hx_wire_size(sizes[1]),
                        LOAD_LIMIT_S, NULL);
        hx_worker_write(worker, sizes, sizeof sizes);
        hx_worker_write(worker, package->library, sizes[0]);
        hx_worker_write(worker, package->provider, sizes[1]);
        hx_status status = hx_worker_await(worker, NULL, error);
        if (status != HX_OK && !worker->pid) hx_error_prefix(error, "registering the op package %s", package->library);
        HX_TRY(status);
    }
    return HX_OK;
}

hx_status hx_emulator_load(hx_worker *worker, size_t slot, const void *binary, size_t bytes, hx_error *error) {
    uint64_t fields[] = {slot, bytes};
    hx_worker_begin(worker, HX_REQUEST_LOAD, sizeof fields + hx_wire_size(bytes), LOAD_LIMIT_S, NULL);
    hx_worker_write(worker, fields, sizeof fields);
    hx_worker_write(worker, binary, bytes);
    return hx_worker_await(worker, NULL, error);
}

static void begin_call(hx_worker *worker, hx_request request, size_t slot, const hx_qnn_signature *signature,
                       size_t input_bytes, bool wants_costs, double limit_s) {
    hx_wire_call call = {slot, strlen(signature->graph) + 1, signature->input_count, signature->output_count,
                         wants_costs};
    size_t sizes_bytes = (call.input_count + call.output_count) * sizeof *signature->bytes;
    hx_worker_begin(worker, request, sizeof call + hx_wire_size(call.name_bytes) + sizes_bytes + input_bytes, limit_s,
                    "running on the emulator");
    hx_worker_write(worker, &call, sizeof call);
    hx_worker_write(worker, signature->graph, call.name_bytes);
    hx_worker_write(worker, signature->bytes, sizes_bytes);
}

hx_status hx_emulator_bind(hx_worker *worker, size_t slot, const hx_qnn_signature *signature, hx_error *error) {
    begin_call(worker, HX_REQUEST_BIND, slot, signature, 0, false, LOAD_LIMIT_S);
    return hx_worker_await(worker, NULL, error);
}

hx_status hx_emulator_execute(hx_worker *worker, size_t slot, const hx_qnn_signature *signature, const void *const *in,
                              void *const *out, const hx_op_observer *observer, double limit_s, hx_error *error) {
    size_t input_bytes = 0;
    for (size_t i = 0; i < signature->input_count; i++) input_bytes += hx_wire_size(signature->bytes[i]);
    begin_call(worker, HX_REQUEST_EXECUTE, slot, signature, input_bytes, observer != NULL, limit_s);
    /* Limit processor time only on the emulator: with a real NPU, the worker uses none while it waits. */
    if (HX_QNN_EMULATES) hx_worker_limit_processor_time(worker);
    for (size_t i = 0; i < signature->input_count; i++) hx_worker_write(worker, in[i], signature->bytes[i]);
    size_t bytes_left = 0;
    HX_TRY(hx_worker_await(worker, &bytes_left, error));
    for (size_t i = 0; i < signature->output_count; i++) {
        size_t bytes = signature->bytes[signature->input_count + i];
        HX_TRY(hx_worker_read(worker, out[i], bytes, error));
        bytes_left -= hx_wire_size(bytes);
    }
    for (hx_op_cost cost; observer && bytes_left >= sizeof cost; bytes_left -= sizeof cost) {
        HX_TRY(hx_worker_read(worker, &cost, sizeof cost, error));
        observer->see(observer->user, &cost);
    }
    return HX_OK;
}
