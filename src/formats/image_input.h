/* A model's input as images: their size and layout, and the values that their pixels become. */
#ifndef HX_FORMATS_IMAGE_INPUT_H
#define HX_FORMATS_IMAGE_INPUT_H

#include "hexcast/image.h"

/* The part of an input that one image fills. */
typedef struct hx_frame {
    int64_t width, height;
    int channels;
    bool channels_last;
} hx_frame;

/* Returns a frame with 0 channels if the input is not shaped like an image or a batch of images. */
hx_frame hx_frame_of(const hx_tensor_info *input);

static inline size_t hx_frame_elements(hx_frame frame) { return (size_t)(frame.width * frame.height * frame.channels); }

/* Scales, normalizes and quantizes one image's pixels, which are already in the input's layout. `options` is the result
 * of hx_image_recipe. `pixels` may be the start of `out`. */
void hx_pixels_to_values(const hx_tensor_info *input, const hx_image_options *options, const uint8_t *pixels,
                         void *out);

#endif
