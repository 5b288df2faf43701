/* How an image becomes a model's input. A program carries the options that it was compiled with. */
#ifndef HEXCAST_IMAGE_H
#define HEXCAST_IMAGE_H

#include "hexcast/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How an image is resized to the input's height and width. */
typedef enum hx_image_fit {
    HX_FIT_DEFAULT = 0,  /* a centre crop, but refuses an image if over half of it would be cut off */
    HX_FIT_CROP = 1,     /* torchvision's Resize and CenterCrop */
    HX_FIT_STRETCH = 2,  /* height and width are scaled independently */
    HX_FIT_LETTERBOX = 3 /* the whole image, in the centre, with bars beside it: Pillow's ImageOps.pad */
} hx_image_fit;

typedef enum hx_channel_order { HX_CHANNELS_DEFAULT = 0, HX_CHANNELS_RGB = 1, HX_CHANNELS_BGR = 2 } hx_channel_order;

/* Pillow's antialiased filters. */
typedef enum hx_image_interpolation {
    HX_INTERPOLATION_DEFAULT = 0,
    HX_INTERPOLATION_BILINEAR = 1,
    HX_INTERPOLATION_BICUBIC = 2
} hx_image_interpolation;

/* An image is resized to the input, its channels are ordered, and its values are scaled to 0..1 and normalized. A uint8
 * input gets the pixels unscaled. When these options are used with a compiled program, a member that is zero takes the
 * value stored in the program. */
typedef struct hx_image_options {
    size_t size;
    int resize;            /* scale the shorter side to this, then crop; 0: scale just enough to cover the input */
    int crop;              /* the size of the centre crop, which must equal the input's height and width */
    int channel_count;     /* how many entries of mean and std are given: 0, 1 or 3 */
    float mean[3], std[3]; /* in the input's channel order; NaN in mean[0] or std[0] means "not given" */
    int64_t fill;          /* the grey level of a letterbox's bars, up to 255; negative: black, the default */
    hx_image_fit fit;
    hx_channel_order channel_order;       /* the default is RGB */
    hx_image_interpolation interpolation; /* the default is bilinear */
} hx_image_options;

/* Gives the preprocessing that an application must apply to an image for this input. Set `out->size` first.
 * `channel_count` is 0 if the input takes raw pixels, as a frame input does, since the program then normalizes them
 * itself. */
HX_API hx_status hx_program_image_options(const hx_program *program, const hx_tensor_info *input, hx_image_options *out,
                                          hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
