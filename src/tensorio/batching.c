#include "tensorio/batching.h"

#include <string.h>

hx_type hx_info_type(const hx_tensor_info *info) {
    hx_type type = {.dtype = info->dtype, .shape.rank = info->rank};
    memcpy(type.shape.dims, info->dims, sizeof type.shape.dims);
    return type;
}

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
                              const hx_stored_tensor **tensors, hx_error *error) {
    size_t used_count = 0, named_count = 0;
    for (size_t i = 0; i < input_count; i++) {
        tensors[i] = find_named(file, inputs[i]);
        named_count += tensors[i] != NULL;
        used_count += !(inputs[i]->flags & HX_TENSOR_UNUSED);
    }
    bool lone_fits = file->tensors.count == 1 && used_count == 1 && named_count == 0;
    for (size_t i = 0; i < input_count; i++) {
        if (tensors[i] || inputs[i]->flags & HX_TENSOR_UNUSED) continue;
        if (!lone_fits) return fail_missing(file, inputs, input_count, inputs[i], error);
        tensors[i] = &file->tensors.items[0];
    }
    return HX_OK;
}

/* Whether `stored`, less its first axis, is `wanted` from the given axis on. */
static bool rows_match(const hx_shape *stored, const hx_shape *wanted, int axis) {
    if (stored->rank == 0 || stored->rank - 1 != wanted->rank - axis) return false;
    return memcmp(stored->dims + 1, wanted->dims + axis, (size_t)(stored->rank - 1) * sizeof(int64_t)) == 0;
}

static const char *shape_advice(const hx_shape *stored, const hx_shape *wanted) {
    if (stored->rank == 4 && wanted->rank == 4) {
        hx_shape permuted = HX_SHAPE(stored->dims[0], stored->dims[3], stored->dims[1], stored->dims[2]);
        if (rows_match(&permuted, wanted, 1)) return "Its channels come last: transpose it by (0, 3, 1, 2)";
    }
    if (rows_match(wanted, stored, 0)) return "It lacks the batch axis: add one in front";
    return "Give that shape, or several such along the first axis or along one added in front";
}

static hx_status fit(const hx_stored_tensor *tensor, const hx_tensor_info *input, hx_batching *out, hx_error *error) {
    if (tensor->unreadable)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' cannot be read from %s; save it as %s", input->name,
                       tensor->unreadable, hx_dtype_name(input->dtype));
    const hx_shape *stored = &tensor->type.shape, wanted = hx_info_type(input).shape;
    if (hx_shape_equal(stored, &wanted)) {
        *out = (hx_batching){HX_PACKED_EXACT, .calls = 1};
    } else if (input->bytes > 0 && rows_match(stored, &wanted, 0)) {
        *out = (hx_batching){HX_PACKED_STACKED, .calls = stored->dims[0]};
    } else if (input->bytes > 0 && rows_match(stored, &wanted, 1)) {
        int64_t rows = stored->dims[0], batch = wanted.dims[0];
        *out = (hx_batching){HX_PACKED_JOINED, hx_ceil_div(rows, batch), rows % batch ? batch : 0, rows % batch};
    } else {
        return hx_fail(error, HX_BAD_INPUT, "input '%s' has the shape %s, but the model takes %s. %s", input->name,
                       hx_shape_text(stored).text, hx_shape_text(&wanted).text, shape_advice(stored, &wanted));
    }
    if (out->calls > 0) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "input '%s' is empty: its shape is %s", input->name,
                   hx_shape_text(stored).text);
}

/* One value for each call goes with any batch. Otherwise short last calls must be short alike. */
static bool agree(const hx_batching *a, const hx_batching *b) {
    if (a->calls != b->calls) return false;
    if (a->packing == HX_PACKED_STACKED || b->packing == HX_PACKED_STACKED) return true;
    return a->batch == b->batch && a->last_rows == b->last_rows;
}

hx_status hx_batching_match(const hx_tensor_file *file, const hx_tensor_info *const *inputs, size_t input_count,
                            const hx_stored_tensor **out_tensors, hx_batching *out_batching, hx_error *error) {
    HX_TRY(find_tensors(file, inputs, input_count, out_tensors, error));
    *out_batching = (hx_batching){HX_PACKED_EXACT, .calls = 1};
    size_t leader = SIZE_MAX; /* the input whose packing the results follow */
    for (size_t i = 0; i < input_count; i++) {
        if (!out_tensors[i]) continue;
        hx_batching batching;
        HX_TRY(fit(out_tensors[i], inputs[i], &batching, error));
        if (leader != SIZE_MAX && !agree(out_batching, &batching)) {
            hx_shape first = hx_info_type(inputs[leader]).shape, second = hx_info_type(inputs[i]).shape;
            return hx_fail(error, HX_BAD_INPUT,
                           "the inputs hold different numbers of samples: '%s' is %s where one call takes %s, and "
                           "'%s' is %s where one call takes %s",
                           inputs[leader]->name, hx_shape_text(&out_tensors[leader]->type.shape).text,
                           hx_shape_text(&first).text, inputs[i]->name, hx_shape_text(&out_tensors[i]->type.shape).text,
                           hx_shape_text(&second).text);
        }
        if (leader == SIZE_MAX ||
            (out_batching->packing == HX_PACKED_STACKED && batching.packing == HX_PACKED_JOINED)) {
            leader = i;
            *out_batching = batching;
        }
    }
    return HX_OK;
}
