#include "verify/made_up.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "verify/input_uses.h"
#include "verify/random.h"

/* An input of this many floats or fewer is taken for settings, such as a speed or a temperature. */
#define MOST_SETTINGS 4

/* Ones, with zeros for the last eighth of each row, as for a padded sentence. */
static double mask_at(const hx_value *input, size_t index) {
    size_t width = (size_t)hx_dim(input, -1);
    return index % width < width - width / 8;
}

static double made_up_number(const hx_value *input, const hx_input_use *use, size_t index, double unit) {
    bool is_named_mask = hx_glob_match("*mask*", input->name);
    if (hx_has_float_dtype(input) && !is_named_mask)
        return hx_count(input) <= MOST_SETTINGS ? 0.5 + 0.5 * unit : hx_noise(unit, use->is_positive);
    double position = (double)(index % (size_t)hx_dim(input, -1));
    if (use->is_position || hx_glob_match("*position*", input->name))
        return use->table_rows ? fmod(position, (double)use->table_rows) : position;
    if (use->table_rows && !is_named_mask) return floor(unit * (double)use->table_rows);
    if (use->length) return (double)use->length;
    if (!is_named_mask && input->type.dtype == HX_U8) return floor(unit * 256);
    if (!is_named_mask && input->type.dtype == HX_I8) return floor(unit * 256) - 128;
    return mask_at(input, index);
}

static hx_status fill_sample(hx_imported *imported, const hx_input_use *uses, hx_error *error) {
    const hx_graph *graph = imported->method.graph;
    imported->sample = HX_NEW(&graph->ir->arena, hx_blob *, graph->input_count);
    if (!imported->sample || !uses) return hx_fail_memory(error);
    uint64_t random = 0;
    for (size_t i = 0; i < graph->input_count; i++) {
        const hx_value *input = graph->inputs[i];
        hx_blob *blob = imported->sample[i] = hx_blob_create(hx_graph_host(graph), hx_bytes(input));
        if (!blob) return hx_fail_memory(error);
        for (size_t k = 0, count = (size_t)hx_count(input); k < count; k++)
            hx_store_real(input->type.dtype, blob->data, k,
                          made_up_number(input, &uses[input->id], k, hx_random_unit(&random)));
    }
    return HX_OK;
}

hx_status hx_make_up_sample(hx_imported *imported, hx_error *error) {
    const hx_graph *graph = imported->method.graph;
    uint64_t bytes = 0;
    for (size_t i = 0; i < graph->input_count; i++) bytes += hx_bytes(graph->inputs[i]);
    if (bytes > HX_MAX_UNPACKED_BYTES) return HX_OK;
    hx_arena scratch = {.host = hx_graph_host(graph)};
    hx_status status = fill_sample(imported, hx_find_input_uses(&scratch, graph), error);
    hx_arena_free(&scratch);
    return status;
}
