#include "compiler/padding.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sqnr.h"
#include "compiler/samples.h"
#include "formats/json_tree.h"
#include "hxp/padding_note.h"
#include "ir/random.h"
#include "verify/probes.h"

/* Results are equal if they differ by no more than rounding does. */
#define LEAST_DB 80.0
#define LEAST_DB_IN_16_BITS 50.0

typedef struct proof {
    hx_models *models;
    const hx_padding_options *options;
    size_t method;
    const hx_imported *full;
    hx_padding padding;
    uint32_t *input_axes, *output_axes; /* those of `padding` */
    double *values;
    bool is_first_trial;
    void **data; /* inputs of the full length, with no padding */
    hx_evaluator evaluator;
} proof;

static bool holds(hx_dtype dtype, double value) {
    int64_t stored;
    hx_store_real(dtype, &stored, 0, value);
    return hx_dtype_is_float(dtype) || hx_load_real(dtype, &stored, 0) == value;
}

/* Reads "[:AXIS]=VALUE", which follows an input's name. The axis is -1 if it is left out. */
static bool parse_padding(const char *text, long *out_axis, double *out_value) {
    char *rest = (char *)text;
    *out_axis = *rest == ':' && rest[1] >= '0' && rest[1] <= '9' ? strtol(rest + 1, &rest, 10) : -1;
    return *rest == '=' && hx_parse_real(rest + 1, out_value);
}

/* Applies one option to the method's input of that name, if it has one. A name may hold colons, as "input:0" does. */
static hx_status apply_option(proof *p, const char *text, bool *is_used, hx_error *error) {
    const char *equals = strrchr(text, '=');
    long axis;
    double value;
    if (!equals || !parse_padding(equals, &axis, &value))
        return hx_fail(error, HX_BAD_ARGUMENT, "--pad takes INPUT[:AXIS]=VALUE, such as input_ids=0, not '%s'", text);
    for (size_t i = 0; i < p->full->input_count; i++) {
        const hx_tensor_info *input = &p->full->inputs[i];
        size_t length = strlen(input->name);
        if (strncmp(input->name, text, length) != 0 || !parse_padding(text + length, &axis, &value)) continue;
        if (axis < 0) axis = input->rank > 1;
        if (axis >= input->rank || !input->bytes || !holds(input->dtype, value))
            return hx_fail(error, HX_BAD_ARGUMENT, "--pad %s does not suit %s, which is %s", text, input->name,
                           hx_type_text((hx_type[]){hx_info_type(input)}).text);
        if (p->padding.length && input->dims[axis] != p->padding.length)
            return hx_fail(error, HX_BAD_ARGUMENT,
                           "--pad %s: axis %ld has the length %" PRId64 ", and another padded input has %" PRId64
                           ". Pad only inputs of one length, and name the axis as in %s:2=0 if it is another",
                           text, axis, input->dims[axis], p->padding.length, input->name);
        p->padding.length = input->dims[axis];
        p->input_axes[i] = 1U << axis, p->values[i] = value;
        *is_used = true;
    }
    return HX_OK;
}

/* Imports the method at `length`, or with its sample's shapes if that is 0. Free `out` after a failure too. */
static hx_status import_at(const proof *p, int64_t length, hx_models *out, hx_error *error) {
    HX_TRY(hx_models_init(out, &p->models->host, p->options->custom_ops, error));
    hx_recipe recipe = *p->options->recipe;
    const hx_method_recipe *original = &recipe.methods.items[p->method];
    hx_method_recipe method = *original;
    memset(&method.shapes, 0, sizeof method.shapes);
    bool added = true;
    for (size_t i = 0; length && i < p->full->input_count; i++) {
        hx_tensor_info input = hx_tensor_at_length(&p->full->inputs[i], p->input_axes[i], length);
        hx_value converted = {.role = HX_INPUT, .type = hx_info_type(&input), .name = input.name};
        hx_input_shape shape = {input.name, hx_shape_before_port(&recipe.ports, &p->full->method, &converted)};
        bool is_given = p->input_axes[i] != 0;
        for (size_t s = 0; !p->input_axes[i] && s < original->shapes.count; s++)
            if (strcmp(original->shapes.items[s].input, input.name) == 0)
                shape = original->shapes.items[s], is_given = true;
        if (is_given) added &= HX_PUSH(&out->module.ir.arena, &method.shapes, shape);
    }
    recipe.methods.items = &method, recipe.methods.count = 1;
    return added ? hx_import_models(out, &recipe, NULL, error) : hx_fail_memory(error);
}

/* Fills a tensor by repeating or cutting another along each axis. */
static void tile(const hx_tensor_info *to, char *to_data, const hx_tensor_info *from, const char *from_data) {
    size_t width = hx_dtype_size(to->dtype);
    for (size_t index = 0; index < to->bytes / width; index++) {
        size_t rest = index, source = 0, stride = 1;
        for (int axis = to->rank; axis-- > 0; stride *= (size_t)from->dims[axis], rest /= (size_t)to->dims[axis])
            source += rest % (size_t)to->dims[axis] % (size_t)from->dims[axis] * stride;
        memcpy(to_data + index * width, from_data + source * width, width);
    }
}

static hx_status tile_sample(const hx_imported *saved, hx_imported *full, hx_arena *arena, hx_error *error) {
    if (!saved->sample) return hx_fail(error, HX_BAD_MODEL, "the file has no sample inputs to try padding on");
    if (!(full->sample = HX_NEW(arena, hx_blob *, full->input_count))) return hx_fail_memory(error);
    for (size_t i = 0; i < full->input_count; i++) {
        const hx_tensor_info *input = &full->inputs[i];
        if (!(full->sample[i] = hx_blob_create(arena->host, input->bytes))) return hx_fail_memory(error);
        memset(full->sample[i]->data, 0, input->bytes);
        if (saved->inputs[i].bytes) tile(input, full->sample[i]->data, &saved->inputs[i], saved->sample[i]->data);
    }
    return HX_OK;
}

/* The sample saved in the file may have another length than the method. Then it is repeated or cut. */
static hx_status ensure_sample(proof *p, hx_error *error) {
    if (p->full->sample) return HX_OK;
    hx_models saved;
    hx_status status = import_at(p, 0, &saved, error);
    if (status == HX_OK)
        status = tile_sample(saved.imported, &p->models->imported[p->method], &p->models->module.ir.arena, error);
    hx_models_free(&saved);
    return status;
}

/* A sample of zeros would equal its own padding, and prove nothing. The probes vary such inputs, and fill masks. */
static hx_status choose_data(proof *p, hx_error *error) {
    hx_arena *arena = &p->models->module.ir.arena;
    const hx_graph *graph = p->full->method.graph;
    HX_TRY(ensure_sample(p, error));
    hx_sample_set sample = hx_sample_set_of((hx_samples){sizeof(hx_samples), (void *)p->full, 1, hx_read_saved_sample});
    hx_probes probes;
    HX_TRY(hx_make_probes(arena, graph, &sample, &probes, error));
    if (!(p->data = hx_buffers_for(arena, graph->inputs, graph->input_count))) return hx_fail_memory(error);
    if (!probes.realistic_count) return hx_read_sample(&sample, 0, p->data, NULL, error);
    return hx_read_sample(&probes.samples, probes.realistic_count - 1, p->data, NULL, error);
}

/* Overwrites an input with its padding, from `length` on. */
static void pad_from(const hx_padding *padding, size_t index, const hx_tensor_info *input, char *data, int64_t length) {
    if (!padding->input_axes[index]) return;
    hx_shape shape = hx_info_type(input).shape;
    int axis = __builtin_ctz(padding->input_axes[index]);
    size_t inner = (size_t)hx_shape_span(&shape, axis + 1, shape.rank), width = hx_dtype_size(input->dtype);
    for (size_t row = 0; row < (size_t)hx_shape_span(&shape, 0, axis); row++)
        hx_fill_with(input, padding->values[index],
                     data + (row * (size_t)padding->length + (size_t)length) * inner * width,
                     (size_t)(padding->length - length) * inner);
}

static bool has_same_shape(const hx_tensor_info *a, const hx_tensor_info *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

static const char *name_of(const hx_tensor_info *output) { return output->alias ? output->alias : output->name; }

static hx_status compare_shapes(proof *p, const hx_imported *shorter, int64_t length, hx_error *error) {
    for (size_t i = 0; i < p->full->input_count; i++) {
        hx_tensor_info expected = hx_tensor_at_length(&p->full->inputs[i], p->input_axes[i], length);
        if (!has_same_shape(&expected, &shorter->inputs[i]))
            return hx_fail(error, HX_BAD_ARGUMENT, "the shape of %s follows the length too: add --pad %s=VALUE",
                           expected.name, expected.name);
    }
    for (size_t i = 0; i < p->full->output_count; i++) {
        const hx_tensor_info *full = &p->full->outputs[i], *output = &shorter->outputs[i];
        for (int axis = 0; p->is_first_trial && axis < full->rank; axis++)
            if (full->dims[axis] == p->padding.length && output->dims[axis] == length) p->output_axes[i] |= 1U << axis;
        hx_tensor_info expected = hx_tensor_at_length(full, p->output_axes[i], length);
        if (!has_same_shape(&expected, output))
            return hx_fail(error, HX_UNSUPPORTED,
                           "%s cannot be cut back: it is %s at the length %" PRId64 ", and %s at %" PRId64,
                           name_of(full), hx_type_text((hx_type[]){hx_info_type(full)}).text, p->padding.length,
                           hx_type_text((hx_type[]){hx_info_type(output)}).text, length);
    }
    p->is_first_trial = false;
    return HX_OK;
}

static hx_status compare_results(proof *p, const hx_imported *shorter, hx_evaluator *unpadded, int64_t length,
                                 hx_error *error) {
    for (size_t i = 0; i < p->full->input_count; i++) {
        const hx_tensor_info *input = &p->full->inputs[i];
        hx_copy_overlap(&shorter->inputs[i], unpadded->inputs[i], input, p->data[i]);
        memcpy(p->evaluator.inputs[i], p->data[i], input->bytes);
        pad_from(&p->padding, i, input, p->evaluator.inputs[i], length);
    }
    HX_TRY(hx_evaluator_run(unpadded, NULL, NULL, error));
    HX_TRY(hx_evaluator_run(&p->evaluator, NULL, NULL, error));
    for (size_t i = 0; i < p->full->output_count; i++) {
        const hx_tensor_info *output = &shorter->outputs[i];
        void *cut = HX_NEW(&unpadded->buffers, char, output->bytes);
        if (!cut) return hx_fail_memory(error);
        hx_copy_overlap(output, cut, &p->full->outputs[i], p->evaluator.outputs[i]);
        hx_sqnr sqnr = {0};
        hx_sqnr_add(&sqnr, output->dtype, unpadded->outputs[i], cut, output->bytes / hx_dtype_size(output->dtype));
        double least = !hx_dtype_is_float(output->dtype)   ? HX_EXACT_DB
                       : hx_dtype_size(output->dtype) == 2 ? LEAST_DB_IN_16_BITS
                                                           : LEAST_DB;
        if (hx_sqnr_db(&sqnr) < least)
            return hx_fail(error, HX_BAD_MODEL,
                           "padding from %" PRId64 " to %" PRId64 " changes %s, to an SQNR of %.1f dB. Pad the model's "
                           "mask too, with the value that hides a position, and have any pooling apply that mask",
                           length, p->padding.length, name_of(output), hx_sqnr_db(&sqnr));
    }
    return HX_OK;
}

/* Sets *out_imports to whether the export takes this length. */
static hx_status try_length(proof *p, int64_t length, bool *out_imports, hx_error *error) {
    HX_TRY(hx_progress(&p->models->host, "checking the padding", p->method, p->models->module.methods.count, error));
    hx_models shorter;
    hx_evaluator unpadded = {0};
    hx_status status = import_at(p, length, &shorter, error);
    *out_imports = status == HX_OK;
    if (status == HX_OK) status = compare_shapes(p, shorter.imported, length, error);
    if (status == HX_OK)
        status = hx_evaluator_init(&unpadded, shorter.imported->method.graph, NULL, p->options->threads, error);
    if (status == HX_OK) status = compare_results(p, shorter.imported, &unpadded, length, error);
    hx_evaluator_free(&unpadded);
    hx_models_free(&shorter);
    return status;
}

static bool is_fatal(hx_status status) { return status == HX_NO_MEMORY || status == HX_CANCELLED; }

/* Tries the longest length that needs padding, the middle one, and the least of 2, 4, 8... that the export takes. */
static hx_status try_lengths(proof *p, hx_error *error) {
    int64_t full = p->padding.length;
    bool imports = false;
    hx_status status = try_length(p, full - 1, &imports, error);
    if (!imports && !is_fatal(status))
        hx_error_append(error,
                        ". Padding is checked against shorter lengths, so export the model with that axis dynamic, "
                        "and pad every input that has it");
    HX_TRY(status);
    if (full > 4) {
        status = try_length(p, full / 2, &imports, error);
        if (imports || is_fatal(status)) HX_TRY(status);
    }
    for (int64_t length = 2; length < full / 2; length *= 2) {
        status = try_length(p, length, &imports, error);
        if (imports || is_fatal(status)) return status;
    }
    return HX_OK;
}

static hx_status check_method_suits(const proof *p, hx_error *error) {
    if (hx_draws_random_numbers(p->full->method.graph))
        return hx_fail(error, HX_UNSUPPORTED, "it draws random numbers, and padding would change them");
    if (p->full->method.graph->variable_count)
        return hx_fail(error, HX_UNSUPPORTED, "it has state or trains, and padding would reach that");
    for (size_t i = 0; i < p->full->output_count; i++)
        if (p->full->outputs[i].flags & (HX_TENSOR_BOUNDED | HX_TENSOR_UPDATED_INPUT))
            return hx_fail(error, HX_UNSUPPORTED, "%s is an updated input, or has a length that depends on the data",
                           name_of(&p->full->outputs[i]));
    return HX_OK;
}

static bool is_same_family(const proof *a, const proof *b) {
    const hx_method_recipe *methods = a->options->recipe->methods.items;
    if (strcmp(methods[a->method].model.path, methods[b->method].model.path) != 0 ||
        methods[a->method].pte_method != methods[b->method].pte_method || a->full->input_count != b->full->input_count)
        return false;
    for (size_t i = 0; i < a->full->input_count; i++) {
        hx_tensor_info resized = hx_tensor_at_length(&a->full->inputs[i], a->input_axes[i], b->padding.length);
        if (!has_same_shape(&resized, &b->full->inputs[i])) return false;
    }
    return true;
}

static hx_status prove_method(proof *p, hx_error *error) {
    HX_TRY(check_method_suits(p, error));
    if (p->padding.length == 1) return HX_OK; /* nothing is shorter */
    HX_TRY(choose_data(p, error));
    hx_status status = hx_evaluator_init(&p->evaluator, p->full->method.graph, NULL, p->options->threads, error);
    if (status == HX_OK) status = try_lengths(p, error);
    hx_evaluator_free(&p->evaluator);
    return status;
}

static hx_status start_proof(hx_models *models, const hx_padding_options *options, size_t method, bool *is_used,
                             proof *out, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    const hx_imported *full = &models->imported[method];
    *out = (proof){models,
                   options,
                   method,
                   full,
                   .input_axes = HX_NEW(arena, uint32_t, full->input_count),
                   HX_NEW(arena, uint32_t, full->output_count),
                   HX_NEW(arena, double, full->input_count),
                   true};
    if (!out->input_axes || !out->output_axes || !out->values) return hx_fail_memory(error);
    out->padding = (hx_padding){0, method, out->input_axes, out->output_axes, out->values};
    for (size_t i = 0; i < options->pads.count; i++)
        HX_TRY(apply_option(out, options->pads.items[i], &is_used[i], error));
    return HX_OK;
}

hx_status hx_prove_padding(hx_models *models, const hx_padding_options *options, hx_error *error) {
    if (!options->pads.count) return HX_OK;
    size_t count = models->module.methods.count;
    proof *proofs = HX_NEW(&models->module.ir.arena, proof, count);
    bool *is_used = HX_NEW(&models->module.ir.arena, bool, options->pads.count);
    if (!proofs || !is_used) return hx_fail_memory(error);
    for (size_t m = 0; m < count; m++) HX_TRY(start_proof(models, options, m, is_used, &proofs[m], error));
    for (size_t i = 0; i < options->pads.count; i++)
        if (!is_used[i]) return hx_fail_unknown_input(models, "--pad", options->pads.items[i], error);
    for (proof *p = proofs; p < proofs + count; p++) {
        if (!p->padding.length) continue;
        hx_status status = prove_method(p, error);
        if (status != HX_OK)
            hx_error_prefix(error, "%s cannot be padded", models->module.methods.items[p->method].name);
        HX_TRY(status);
        for (const proof *earlier = proofs; earlier < p; earlier++)
            if (is_same_family(earlier, p)) p->padding.family = earlier->padding.family;
        HX_TRY(hx_write_padding_note(&models->module, p->method, &p->padding, error));
    }
    return HX_OK;
}

typedef struct padded_samples {
    hx_sample_set others;
    const hx_imported *imported;
    const hx_padding *padding;
} padded_samples;

/* The added sample is the first one, with its second half padded. */
static hx_status read_padded(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const padded_samples *samples = user;
    bool is_added = index == samples->others.count;
    HX_TRY(hx_read_sample(&samples->others, is_added ? 0 : index, inputs, info, error));
    for (size_t i = 0; is_added && i < samples->imported->input_count; i++)
        pad_from(samples->padding, i, &samples->imported->inputs[i], inputs[i], (samples->padding->length + 1) / 2);
    return HX_OK;
}

hx_status hx_add_padded_samples(hx_models *models, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    for (size_t m = 0; m < models->module.methods.count; m++) {
        hx_sample_set *check = &models->samples[m].check;
        padded_samples samples = {*check, &models->imported[m]};
        HX_TRY(hx_method_padding(arena, &models->module, m, &samples.padding, error));
        if (!samples.padding || !check->count) continue;
        void *user = hx_arena_copy(arena, &samples, 1, sizeof samples);
        if (!user) return hx_fail_memory(error);
        *check = hx_sample_set_of((hx_samples){sizeof(hx_samples), user, check->count + 1, read_padded});
    }
    return HX_OK;
}
