#include "formats/image_input.h"

#include <string.h>

#include "base/number.h"
#include "formats/formats.h"

enum { LEVELS = 256, MOST_CHANNELS = 3 };

hx_frame hx_frame_of(const hx_tensor_info *input) {
    int axis = hx_channel_axis(input);
    if (axis < 0) return (hx_frame){0};
    const int64_t *dims = input->dims + input->rank - 3;
    return axis == input->rank - 1 ? (hx_frame){dims[1], dims[0], (int)dims[2], true}
                                   : (hx_frame){dims[2], dims[1], (int)dims[0], false};
}

static float normalize(int level, int channel, const hx_image_options *options) {
    float value = (float)level / UINT8_MAX;
    if (options->channel_count == 0) return value;
    int entry = channel % options->channel_count;
    return (value - options->mean[entry]) / options->std[entry];
}

static void store_number(const hx_tensor_info *input, float number, void *out) {
    hx_quant quant = {input->dtype, 8 * (int)hx_dtype_size(input->dtype), -1, 0, input->zero_point, 1, &input->scale};
    if (input->scale != 0)
        hx_quantize_data(&(hx_type){input->dtype, .quant = &quant}, &number, out);
    else
        hx_store_real(input->dtype, out, 0, number);
}

/* Goes from the last pixel to the first, so that a value never overwrites a pixel that is yet to be read. */
static inline void look_up(hx_frame frame, uint64_t table[][LEVELS], const uint8_t *pixels, char *out, size_t width) {
    size_t run = frame.channels_last ? 1 : (size_t)(frame.width * frame.height);
    for (size_t i = hx_frame_elements(frame); i > 0;)
        for (int channel = frame.channels - 1; channel >= 0; channel--)
            for (size_t first = i - run; i > first; i--)
                memcpy(out + (i - 1) * width, &table[channel][pixels[i - 1]], width);
}

void hx_pixels_to_values(const hx_tensor_info *input, const hx_image_options *options, const uint8_t *pixels,
                         void *out) {
    hx_frame frame = hx_frame_of(input);
    bool takes_pixels = hx_real_port_dtype(input) == HX_U8;
    uint64_t table[MOST_CHANNELS][LEVELS];
    for (int channel = 0; channel < frame.channels; channel++)
        for (int level = 0; level < LEVELS; level++)
            store_number(input, takes_pixels ? (float)level : normalize(level, channel, options),
                         &table[channel][level]);
    switch (hx_dtype_size(input->dtype)) {
    case 1: look_up(frame, table, pixels, out, 1); break;
    case 2: look_up(frame, table, pixels, out, 2); break;
    case 4: look_up(frame, table, pixels, out, 4); break;
    default: look_up(frame, table, pixels, out, 8); break;
    }
}
