#include "executorch/qnn_delegate.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "executorch/flat_writer.h"
#include "import/pte/flat.h"
#include "qnn/context.h"
#include "qnn/soc.h"

#define BACKEND "QnnBackend"
#define SPEC_KEY "qnn_compile_spec"
#define STATE_MARK "mutbuf_"

/* The header before the context. ExecuTorch takes contexts with equal signatures to be the same, and loads only one. */
enum { MAGIC = 0x5678ABCD, SIGNATURE_AT = 4, SIZE_AT = 12, HEADER_BYTES = 256 };

/* The slots of the tables in qc_compiler_spec.fbs, and values of its enums, which are four bytes wide. */
enum { SPEC_SOC, SPEC_BACKEND, SPEC_LIBRARY, SPEC_LOG_LEVEL, SPEC_PREPARES_ONLINE, SPEC_IS_FROM_BINARY = 8 };
enum { SPEC_SAVER_FOLDER = 10, SPEC_PACKAGES };
enum { SOC_ID, SOC_HTP };
enum { HTP_VERSION, HTP_VTCM_MB };
enum { BACKEND_TYPE, BACKEND_HTP };
enum { OPTION_POWER = 1, OPTION_HAS_FP16, OPTION_CONV_HMX = 4, OPTION_FOLDS_RELU = 6, OPTION_SHARES_WEIGHTS = 8 };
enum { HTP_BACKEND = 2, BURST_POWER = 2, LOGS_ERRORS = 1 };

/* Builds the delegate's compile options. Those that the context does not fix get ExecuTorch's defaults. */
static const hx_flat_object *new_spec(hx_flat_writer *f, const hx_npu_context *context, bool has_fp16) {
    const hx_flat_object *htp = HX_FLAT_TABLE(f, {HTP_VERSION, 4, (uint64_t)context->htp_version},
                                              {HTP_VTCM_MB, 4, (uint64_t)context->vtcm_mb});
    const hx_flat_object *soc = HX_FLAT_TABLE(f, {SOC_ID, 4, (uint64_t)context->soc_id}, {SOC_HTP, .child = htp});
    const hx_flat_object *options =
        HX_FLAT_TABLE(f, {OPTION_POWER, 4, BURST_POWER}, {OPTION_HAS_FP16, 4, has_fp16}, {OPTION_CONV_HMX, 1, true},
                      {OPTION_FOLDS_RELU, 1, true}, {OPTION_SHARES_WEIGHTS, 1, context->shares_weights});
    const hx_flat_object *backend = HX_FLAT_TABLE(f, {BACKEND_TYPE, 4, HTP_BACKEND}, {BACKEND_HTP, .child = options});
    const hx_flat_object *packages = HX_FLAT_TABLE(f, {0, .child = hx_flat_new_list(f)});
    const hx_flat_object *empty = hx_flat_new_bytes(f, "", 0);
    return HX_FLAT_TABLE(f, {SPEC_SOC, .child = soc}, {SPEC_BACKEND, .child = backend}, {SPEC_LIBRARY, .child = empty},
                         {SPEC_LOG_LEVEL, 4, LOGS_ERRORS}, {SPEC_SAVER_FOLDER, .child = empty},
                         {SPEC_PACKAGES, .child = packages});
}

/* Moves a buffer's bytes into the arena. */
static hx_span keep(hx_arena *arena, hx_buffer *buffer) {
    hx_span span = {buffer->failed ? NULL : hx_arena_copy(arena, buffer->data, buffer->size, 1), buffer->size};
    hx_buffer_free(buffer);
    return span;
}

hx_status hx_qnn_delegate_wrap(const hx_npu_context *context, bool has_fp16, hx_arena *arena, hx_pte_delegate *out,
                               hx_error *error) {
    static const char zeros[HEADER_BYTES];
    hx_buffer header = {.host = arena->host}, spec = {.host = arena->host};
    hx_buffer_append(&header, zeros, HEADER_BYTES);
    hx_put_little_endian(&header, 0, MAGIC, 4);
    hx_put_little_endian(&header, SIGNATURE_AT, hx_hash(context->data, context->size, 0), 8);
    hx_put_little_endian(&header, SIZE_AT, context->size, 8);

    hx_flat_writer flat = {arena};
    hx_buffer_append(&spec, zeros, HX_FLAT_OFFSET_WIDTH);
    hx_status status = hx_flat_lay_out(&flat, new_spec(&flat, context, has_fp16), &spec, error);
    *out =
        (hx_pte_delegate){BACKEND, keep(arena, &header), {context->data, context->size}, SPEC_KEY, keep(arena, &spec)};
    return status == HX_OK && out->header.data && out->spec.data ? HX_OK : hx_fail_memory(error);
}

static hx_status read_spec(hx_span bytes, hx_qnn_delegate *out, hx_error *error) {
    hx_flat_reader reader;
    hx_flat_table spec = hx_flat_open(&reader, bytes), backend = hx_flat_child(spec, SPEC_BACKEND);
    hx_flat_table chip = hx_flat_child(spec, SPEC_SOC), htp = hx_flat_child(chip, SOC_HTP);
    hx_soc soc, wanted = {NULL, (int)hx_flat_number(chip, SOC_ID, 4), (int)hx_flat_number(htp, HTP_VERSION, 4),
                          (int)hx_flat_number(htp, HTP_VTCM_MB, 4)};
    bool is_for_htp = hx_flat_number(backend, BACKEND_TYPE, 4) == HTP_BACKEND;
    bool prepares_online = hx_flat_number(spec, SPEC_PREPARES_ONLINE, 1);
    bool shares_weights = hx_flat_number(hx_flat_child(backend, BACKEND_HTP), OPTION_SHARES_WEIGHTS, 1);
    out->keeps_input_order = hx_flat_number(spec, SPEC_IS_FROM_BINARY, 1);
    if (!reader.damaged && !is_for_htp)
        return hx_fail(error, HX_UNSUPPORTED, "this " BACKEND " delegate is for the GPU or LPAI, and not for HTP");
    if (!reader.damaged && prepares_online)
        return hx_fail(error, HX_UNSUPPORTED,
                       "this " BACKEND " delegate holds no prepared context. Export with online_prepare=False");
    if (reader.damaged || hx_soc_resolve(&wanted, &soc, NULL) != HX_OK)
        return hx_fail(error, HX_BAD_FILE, "its compile spec is corrupt");
    out->context = (hx_npu_context){.soc = soc.name,
                                    .soc_id = soc.id,
                                    .htp_version = soc.htp_version,
                                    .vtcm_mb = soc.vtcm_mb,
                                    .qairt_version = "unknown",
                                    .shares_weights = shares_weights};
    return HX_OK;
}

hx_status hx_qnn_delegate_unwrap(const hx_pte_delegate *delegate, hx_qnn_delegate *out, hx_error *error) {
    if (strcmp(delegate->backend, BACKEND) != 0)
        return hx_fail(error, HX_UNSUPPORTED,
                       "the delegate %s is not supported, only " BACKEND ". Compile the model's .pt2 instead, or "
                       "export the .pte without that partitioner",
                       delegate->backend);
    if (strcmp(delegate->spec_key, SPEC_KEY) != 0) return hx_fail(error, HX_BAD_FILE, "it has no " SPEC_KEY);
    HX_TRY(read_spec(delegate->spec, out, error));
    hx_span data = delegate->data;
    if (data.size >= HEADER_BYTES && hx_little_endian(data.data, 4) == MAGIC) {
        uint64_t size = hx_little_endian(data.data + SIZE_AT, 8);
        data = (hx_span){data.data + HEADER_BYTES, size <= data.size - HEADER_BYTES ? (size_t)size : 0, data.blob};
    }
    if (data.size == 0) return hx_fail(error, HX_BAD_FILE, "its context is truncated");
    out->context.data = data.data;
    out->context.size = data.size;
    out->context.blob = data.blob;
    return HX_OK;
}

/* The number that follows `mark` in the name, or -1 if there is none. */
static int number_after(const char *name, const char *mark) {
    const char *at = strstr(name, mark);
    return at ? (int)HX_MIN(strtoul(at + strlen(mark), NULL, 10), INT_MAX) : -1;
}

/* An input's place among the arguments: inputs go by the number in "input_3_x", and state is left out. */
static int place_input(const hx_qnn_description *graph, size_t index, bool keeps_order) {
    int place = 0, number = keeps_order ? 0 : number_after(graph->tensors[index].name, "_");
    for (size_t i = 0; i < graph->input_count; i++) {
        int other = keeps_order ? 0 : number_after(graph->tensors[i].name, "_");
        place += !strstr(graph->tensors[i].name, STATE_MARK) && (other < number || (other == number && i < index));
    }
    return place;
}

/* Whether the delegate returns an output of this name. It treats any other as a debugging output. */
static bool is_returned(const char *name, bool is_from_binary) {
    const char *prefix = strstr(name, HX_QNN_OUTPUT_PREFIX);
    return prefix == name || (!prefix && is_from_binary);
}

hx_status hx_qnn_delegate_match(const hx_qnn_description *graph, bool keeps_input_order, hx_arena *arena,
                                hx_delegate_graph *out, hx_error *error) {
    size_t count = graph->input_count + graph->output_count;
    *out = (hx_delegate_graph){graph->name, 0, graph->input_count, graph->output_count,
                               HX_NEW(arena, hx_delegate_port, count)};
    if (!out->ports) return hx_fail_memory(error);
    int argument_count = 0;
    for (size_t i = 0; i < count; i++) {
        const hx_qnn_described_tensor *tensor = &graph->tensors[i];
        bool is_input = i < graph->input_count;
        hx_delegate_port port = {tensor->type, -1, number_after(tensor->name, STATE_MARK)};
        if (port.state < 0 && (is_input || is_returned(tensor->name, keeps_input_order))) {
            port.argument = is_input ? place_input(graph, i, keeps_input_order) : argument_count;
            argument_count++;
        }
        out->ports[(is_input ? 0 : graph->input_count) + tensor->port] = port;
    }
    return HX_OK;
}
