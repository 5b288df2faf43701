#include "data/batching.h"

#include <inttypes.h>
#include <string.h>

static const hx_stored_tensor *find_named(const hx_tensor_file *file, const hx_tensor_info *input) {
    const hx_stored_tensor *tensor = hx_tensor_file_find(file, input->name);
    return tensor || !input->alias ? tensor : hx_tensor_file_find(file, input->alias);
}

void hx_list_inputs(const hx_tensor_info *const *inputs, size_t input_count, hx_error *error) {
    for (size_t i = 0; i < input_count; i++) {
        hx_type type = hx_info_type(inputs[i]);
        hx_error_append(error, "%s'%s' %s", i ? ", " : "", inputs[i]->name, hx_type_text(&type).text);
    }
}

static hx_status fail_missing(const hx_tensor_file *file, const hx_tensor_info *const *inputs, size_t input_count,
                              const hx_tensor_info *missing, hx_error *error) {
    hx_error_set(error, HX_BAD_INPUT, "there is no tensor named '%s'. The model takes ", missing->name);
    hx_list_inputs(inputs, input_count, error);
    hx_error_append(error, "; the file holds ");
    hx_tensor_file_list(file, error);
    return HX_BAD_INPUT;
}

static hx_status find_tensors(const hx_tensor_file *file, const hx_tensor_info *const *inputs, size_t input_count,
                              hx_matched_tensor *tensors, hx_error *error) {
    size_t used_count = 0, named_count = 0;
    for (size_t i = 0; i < input_count; i++) {
        tensors[i] = (hx_matched_tensor){find_named(file, inputs[i])};
        named_count += tensors[i].tensor != NULL;
        used_count += !(inputs[i]->flags & HX_TENSOR_UNUSED);
    }
    bool lone_fits = file->tensors.count == 1 && used_count == 1 && named_count == 0;
    for (size_t i = 0; i < input_count; i++) {
        if (tensors[i].tensor || inputs[i]->flags & HX_TENSOR_UNUSED) continue;
        if (!lone_fits) return fail_missing(file, inputs, input_count, inputs[i], error);
        tensors[i].tensor = &file->tensors.items[0];
    }
    return HX_OK;
}

static bool is_stack_of(const hx_shape *stack, const hx_shape *item) {
    return stack->rank == item->rank + 1 &&
           memcmp(stack->dims + 1, item->dims, (size_t)item->rank * sizeof(int64_t)) == 0;
}

static bool is_equal_but_for(hx_shape shape, const hx_shape *other, int axis) {
    if (axis < 0 || axis >= other->rank) return false;
    shape.dims[axis] = other->dims[axis];
    return hx_shape_equal(&shape, other);
}

static hx_status fail_shape(const hx_tensor_info *input, const hx_shape *stored, int batch_axis, hx_error *error) {
    hx_shape wanted = hx_info_type(input).shape;
    hx_shape permuted = HX_SHAPE(stored->dims[0], stored->dims[3], stored->dims[1], stored->dims[2]);
    hx_error_set(error, HX_BAD_INPUT, "input '%s' has the shape %s, but the model takes %s. ", input->name,
                 hx_shape_text(stored).text, hx_shape_text(&wanted).text);
    if (stored->rank == 4 && is_equal_but_for(permuted, &wanted, 0))
        hx_error_append(error, "Its channels come last: transpose it by (0, 3, 1, 2)");
    else if (batch_axis > 0)
        hx_error_append(error, "Its batch is axis %d: vary only that, or stack calls along an axis added in front",
                        batch_axis);
    else if (is_stack_of(&wanted, stored))
        hx_error_append(error, "It lacks the batch axis: add one in front");
    else
        hx_error_append(error, "Give that shape, or several such along the first axis or along one added in front");
    return HX_BAD_INPUT;
}

void hx_explain_whole_calls(const hx_dataset_options *options, hx_error *error) {
    const char *reason = options->batch->reason;
    hx_error_append(error,
                    ". A short call cannot be padded, since %s. Give whole calls%s, or compile for another shape",
                    *reason ? reason : "that axis is not a batch axis", options->may_drop ? ", add --drop-last" : "");
}

void hx_repeat_to_fill(void *data, size_t filled_bytes, size_t bytes) {
    for (size_t at = filled_bytes; at < bytes; at += filled_bytes)
        memcpy((char *)data + at, data, HX_MIN(filled_bytes, bytes - at));
}

/* Counts the calls in a tensor whose shape differs from the input's only along `axis`. */
static hx_status fit_along(const hx_dataset_options *options, const hx_tensor_info *input, const hx_shape *stored,
                           int axis, hx_batching *out, hx_error *error) {
    int64_t length = stored->dims[axis], per_call = input->dims[axis], rows = options->batch->rows;
    out->calls = length / per_call;
    out->rows = out->calls * rows;
    if (length % per_call == 0 || (options->drops_last && out->calls)) return HX_OK;
    if (out->packing == HX_PACKED_BATCHED && options->batch->kind == HX_BATCH_INDEPENDENT && !options->drops_last) {
        *out = (hx_batching){HX_PACKED_BATCHED, out->calls + 1, length / (per_call / rows)};
        return HX_OK;
    }
    hx_error_set(error, HX_BAD_INPUT, "input '%s' is %s, and each call takes %" PRId64 " along axis %d", input->name,
                 hx_shape_text(stored).text, per_call, axis);
    hx_explain_whole_calls(options, error);
    return HX_BAD_INPUT;
}

static hx_status fit(const hx_dataset_options *options, size_t index, hx_matched_tensor *matched, hx_error *error) {
    const hx_tensor_info *input = options->inputs[index];
    if (matched->tensor->unreadable)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' cannot be read from %s; save it as %s", input->name,
                       matched->tensor->unreadable, hx_dtype_name(input->dtype));
    const hx_shape *stored = &matched->tensor->type.shape, wanted = hx_info_type(input).shape;
    int axis = options->batch->inputs[index].axis;
    int64_t rows = options->batch->rows;
    hx_batching *out = &matched->batching;
    if (hx_shape_equal(stored, &wanted)) {
        *out = (hx_batching){HX_PACKED_EXACT, 1, rows};
        return HX_OK;
    }
    if (input->bytes == 0) return fail_shape(input, stored, axis, error);
    if (hx_shape_count(stored) == 0)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' is empty: its shape is %s", input->name,
                       hx_shape_text(stored).text);
    if (is_stack_of(stored, &wanted)) {
        *out = (hx_batching){HX_PACKED_STACKED, stored->dims[0], stored->dims[0] * rows};
        return HX_OK;
    }
    out->packing = axis < 0 ? HX_PACKED_JOINED : HX_PACKED_BATCHED;
    if (!is_equal_but_for(*stored, &wanted, HX_MAX(axis, 0)) ||
        (axis >= 0 && stored->dims[axis] % (wanted.dims[axis] / rows)))
        return fail_shape(input, stored, axis, error);
    return fit_along(options, input, stored, HX_MAX(axis, 0), out, error);
}

static bool agrees(const hx_dataset_options *options, size_t index, const hx_batching *own, const hx_batching *file) {
    if (own->packing == HX_PACKED_STACKED || own->packing == HX_PACKED_JOINED) return own->calls == file->calls;
    if (options->batch->inputs[index].axis >= 0) return own->rows == file->rows;
    /* An input without a batch axis, such as a mask, may be given once. It is then shared by all calls. */
    return file->calls == 1 || (file->packing == HX_PACKED_BATCHED && options->batch->rows > 1);
}

static void append_size(const hx_tensor_info *input, const hx_matched_tensor *matched, hx_error *error) {
    hx_shape wanted = hx_info_type(input).shape;
    hx_error_append(error, "'%s' is %s where one call takes %s", input->name,
                    hx_shape_text(&matched->tensor->type.shape).text, hx_shape_text(&wanted).text);
}

hx_status hx_batching_match(const hx_tensor_file *file, const hx_dataset_options *options,
                            hx_matched_tensor *out_tensors, hx_batching *out_batching, hx_error *error) {
    HX_TRY(find_tensors(file, options->inputs, options->input_count, out_tensors, error));
    *out_batching = (hx_batching){HX_PACKED_EXACT, 1, options->batch->rows};
    size_t leader = 0; /* the input whose packing describes the file */
    int64_t length = 0;
    for (size_t i = 0; i < options->input_count; i++) {
        if (!out_tensors[i].tensor) continue;
        HX_TRY(hx_pad_stored(options->padding, i, options->inputs[i], &out_tensors[i].tensor, &length,
                             &out_tensors[i].if_short, error));
        HX_TRY(fit(options, i, &out_tensors[i], error));
        if (out_tensors[i].batching.packing <= out_batching->packing) continue;
        *out_batching = out_tensors[i].batching;
        leader = i;
    }
    out_batching->length = length;
    for (size_t i = 0; i < options->input_count; i++) {
        if (!out_tensors[i].tensor || agrees(options, i, &out_tensors[i].batching, out_batching)) continue;
        hx_error_set(error, HX_BAD_INPUT, "the inputs hold different numbers of samples: ");
        append_size(options->inputs[leader], &out_tensors[leader], error);
        hx_error_append(error, ", and ");
        append_size(options->inputs[i], &out_tensors[i], error);
        return HX_BAD_INPUT;
    }
    return HX_OK;
}
