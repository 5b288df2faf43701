#include <inttypes.h>

#include "hxp/padding_note.h"
#include "runtime/program.h"

const hx_padding *hx_program_padding(const hx_program *program, size_t method) {
    return hx_program_method(program, method) ? program->methods[method].padding : NULL;
}

static hx_status check_length(const hx_program *program, size_t method, int64_t length, hx_error *error) {
    const hx_padding *padding = hx_program_padding(program, method);
    if (!padding) return hx_fail(error, HX_BAD_ARGUMENT, "method %zu takes no padding: compile it with --pad", method);
    if (length >= 1 && length <= padding->length) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "the length is %" PRId64 ", and %s takes 1 to %" PRId64, length,
                   program->methods[method].info.name, padding->length);
}

hx_status hx_program_method_for_length(const hx_program *program, size_t method, int64_t length, size_t *out_method,
                                       hx_error *error) {
    const hx_padding *best = hx_program_padding(program, method);
    for (size_t m = 0; best && m < hx_program_method_count(program); m++) {
        const hx_padding *other = program->methods[m].padding;
        if (!other || other->family != best->family) continue;
        if (best->length < length ? other->length > best->length
                                  : other->length >= length && other->length < best->length)
            best = other, method = m;
    }
    *out_method = method;
    return check_length(program, method, length, error);
}

/* Checks a caller's buffer, and describes the tensor in it. */
static hx_status check_short(const hx_tensor_info *tensor, uint32_t axes, int64_t length, const void *data,
                             size_t bytes, hx_tensor_info *out, hx_error *error) {
    *out = hx_tensor_at_length(tensor, axes, length);
    return hx_check_buffer(out, data, bytes, error);
}

hx_status hx_session_run_padded(hx_session *session, size_t method, int64_t length, const hx_input *inputs,
                                size_t input_count, hx_output *outputs, size_t output_count, hx_error *error) {
    HX_TRY(hx_check_call(session, method, inputs, input_count, outputs, output_count, error));
    HX_TRY(check_length(session->program, method, length, error));
    const hx_method_info *info = &session->program->methods[method].info;
    const hx_padding *padding = session->program->methods[method].padding;
    if (length == padding->length)
        return hx_session_run(session, method, inputs, input_count, outputs, output_count, error);

    hx_tensor_info given;
    /* The outputs are checked first, so that a refused call writes none of them. */
    for (size_t i = 0; i < output_count; i++)
        if (outputs[i].data)
            HX_TRY(check_short(info->outputs[i], padding->output_axes[i], length, outputs[i].data, outputs[i].bytes,
                               &given, error));
    char *room = session->padded;
    for (size_t i = 0; i < input_count; i++) {
        const hx_tensor_info *full = info->inputs[i];
        session->padded_inputs[i] = inputs[i];
        if (!padding->input_axes[i]) continue;
        HX_TRY(check_short(full, padding->input_axes[i], length, inputs[i].data, inputs[i].bytes, &given, error));
        hx_fill_with(full, padding->values[i], room, full->bytes / hx_dtype_size(full->dtype));
        hx_copy_overlap(full, room, &given, inputs[i].data);
        session->padded_inputs[i] = (hx_input){room, full->bytes};
        room += hx_round_up(full->bytes, HX_ALIGNMENT);
    }
    /* The outputs are discarded, which leaves them in the session's spare memory, and then cut from there. */
    HX_TRY(
        hx_session_run(session, method, session->padded_inputs, input_count, session->discarded, output_count, error));
    for (size_t i = 0; i < output_count; i++) {
        const hx_tensor_info *full = info->outputs[i];
        if (!outputs[i].data) continue;
        given = hx_tensor_at_length(full, padding->output_axes[i], length);
        hx_copy_overlap(&given, outputs[i].data, full, session->bound_outputs[i]);
        outputs[i].length = given.rank ? given.dims[0] : 1;
    }
    return HX_OK;
}
