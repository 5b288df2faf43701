/* Adds (pixel / 255 - mean) / std before the model's first node. It is not folded into the first convolution: zero
 * padding must stand for the mean and not for black, and weights divided by 255 would underflow in fp16. */
#include "passes/frames.h"

#include <math.h>
#include <string.h>

#include "base/host.h"
#include "data/batching.h"
#include "ir/rewrite.h"
#include "passes/ports.h"

enum { MOST_CHANNELS = 4 };

typedef struct framer {
    hx_image_options images;
    const hx_imported *imported;
    bool *is_frame; /* indexed by input: whether it takes frames */
} framer;

bool hx_is_frame_input(hx_strings frame_inputs, const char *name) {
    for (size_t i = 0; i < frame_inputs.count; i++)
        if (strcmp(frame_inputs.items[i], name) == 0) return true;
    return false;
}

hx_shape hx_shape_before_frames(const hx_shape *frame) {
    return frame->rank < 3 ? *frame : hx_with_axis_moved(*frame, frame->rank - 1, frame->rank - 3);
}

/* A channel's mean, on the scale of 0 to 255. */
static float mean_of(const hx_image_options *images, int64_t channel) {
    return images->channel_count ? images->mean[channel % images->channel_count] * UINT8_MAX : 0;
}

static float std_of(const hx_image_options *images, int64_t channel) {
    return (images->channel_count ? images->std[channel % images->channel_count] : 1) * UINT8_MAX;
}

static hx_status check_input(const framer *f, const hx_tensor_info *input, hx_error *error) {
    int64_t channels = input->rank >= 3 ? input->dims[input->rank - 3] : 0;
    hx_type type = hx_info_type(input);
    if (!hx_dtype_is_float(input->dtype) || channels < 1 || channels > MOST_CHANNELS)
        return hx_fail(
            error, HX_BAD_INPUT,
            "--frame-input takes a float input [..., channels, height, width] of up to %d channels, and '%s' is %s",
            MOST_CHANNELS, input->name, hx_type_text(&type).text);
    int given = f->images.channel_count;
    if (given != 0 && given != 1 && (given != channels || given > (int)HX_COUNT(f->images.mean)))
        return hx_fail(error, HX_BAD_INPUT, "--mean and --std are for %d channels, but input '%s' has %d", given,
                       input->name, (int)channels);
    for (size_t i = 0; i < f->imported->output_count; i++)
        if (f->imported->outputs[i].flags & HX_TENSOR_UPDATED_INPUT &&
            strcmp(f->imported->outputs[i].name, input->name) == 0)
            return hx_fail(
                error, HX_UNSUPPORTED,
                "the model writes to its input '%s', which a frame cannot take back: write x = x / 2, not x /= 2",
                input->name);
    return HX_OK;
}

static hx_value *enter_frame(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    const framer *f = user;
    size_t index = 0;
    while (index < f->imported->input_count && f->imported->method.graph->inputs[index] != old) index++;
    if (index == f->imported->input_count || !f->is_frame[index] || !hx_builder_ok(b)) return copy;
    if (!hx_build_for_port(b, old->name, "hexcast.frame_input")) return copy;
    hx_shape frame = hx_with_axis_moved(old->type.shape, hx_rank(old) - 3, hx_rank(old) - 1);
    copy->type = (hx_type){HX_U8, frame}; /* retyping is safe: no node reads it yet */
    copy->origins = NULL;
    float offsets[MOST_CHANNELS], factors[MOST_CHANNELS];
    hx_type per_channel = {HX_F32, HX_SHAPE(f->images.channel_count > 1 ? hx_dim(copy, -1) : 1)};
    for (int64_t channel = 0; channel < per_channel.shape.dims[0]; channel++) {
        offsets[channel] = -mean_of(&f->images, channel) / std_of(&f->images, channel);
        factors[channel] = 1 / std_of(&f->images, channel);
    }
    hx_value *x = hx_mul(b, hx_cast(b, copy, HX_F32), hx_add_constant(b, NULL, per_channel, factors, NULL));
    x = hx_add(b, x, hx_add_constant(b, NULL, per_channel, offsets, NULL));
    return hx_cast(b, hx_move_axis(b, x, -1, -3), old->type.dtype);
}

/* Converts the saved float sample to the nearest uint8 frame. */
static hx_status convert_sample(const framer *f, const hx_tensor_info *input, hx_blob **sample, hx_error *error) {
    hx_shape shape = hx_info_type(input).shape;
    int64_t channels = shape.dims[shape.rank - 3], area = hx_shape_span(&shape, shape.rank - 2, shape.rank);
    hx_blob *frame = hx_blob_create((*sample)->host, (size_t)hx_shape_count(&shape));
    if (!frame) return hx_fail_memory(error);
    for (int64_t i = 0; i < hx_shape_count(&shape); i++) {
        int64_t channel = i / area % channels;
        double pixel = hx_load_real(input->dtype, (*sample)->data, (size_t)i) * std_of(&f->images, channel) +
                       mean_of(&f->images, channel);
        ((uint8_t *)frame->data)[(i / area / channels * area + i % area) * channels + channel] =
            (uint8_t)nearbyint(fmin(fmax(pixel, 0), UINT8_MAX));
    }
    hx_blob_release(*sample);
    *sample = frame;
    return HX_OK;
}

hx_status hx_take_frames(hx_imported *imported, hx_strings frame_inputs, const hx_image_options *images,
                         hx_error *error) {
    if (!frame_inputs.count) return HX_OK;
    framer f = {*images, imported, HX_NEW(&imported->method.graph->ir->arena, bool, imported->input_count)};
    if (!f.is_frame) return hx_fail_memory(error);
    for (size_t i = 0; i < imported->input_count; i++) {
        f.is_frame[i] = hx_is_frame_input(frame_inputs, imported->inputs[i].name);
        if (f.is_frame[i]) HX_TRY(check_input(&f, &imported->inputs[i], error));
    }
    HX_TRY(hx_rewrite_in_place(&imported->method.graph, &(hx_rewriter){.enter = enter_frame, .user = &f}, error));
    for (size_t i = 0; i < imported->input_count; i++) {
        hx_tensor_info *input = &imported->inputs[i];
        if (!f.is_frame[i]) continue;
        if (imported->sample) HX_TRY(convert_sample(&f, input, &imported->sample[i], error));
        uint32_t flags = input->flags;
        *input = hx_type_info(&imported->method.graph->inputs[i]->type, input->name);
        input->flags = flags;
    }
    return HX_OK;
}
