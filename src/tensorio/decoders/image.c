/* Images become tensors as under torchvision's Resize, CenterCrop, ToTensor and Normalize. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include <stb_image.h>

#include "tensorio/batching.h"
#include "tensorio/decoders/decoders.h"
#include "tensorio/decoders/picture.h"

enum { MAX_PIXELS = 1 << 28, RGB = 3 };

/* The part of an input that one image fills. */
typedef struct frame {
    int64_t width, height;
    int channels;
    bool channels_last;
} frame;

static bool is_channel_count(int64_t length) { return length == 1 || length == RGB; }

/* It has no channels if the input is no image. */
static frame frame_of(const hx_tensor_info *input) {
    if (input->rank < 3 || input->rank > 4 || input->bytes == 0) return (frame){0};
    const int64_t *dims = input->dims + input->rank - 3;
    if (is_channel_count(dims[0])) return (frame){dims[2], dims[1], (int)dims[0], false};
    if (is_channel_count(dims[2])) return (frame){dims[1], dims[0], (int)dims[2], true};
    return (frame){0};
}

static hx_status check_options(const hx_tensor_info *input, frame f, const hx_image_options *options, hx_error *error) {
    if (options->resize < 0) return hx_fail(error, HX_BAD_ARGUMENT, "--resize cannot be negative");
    if (options->crop && (options->crop != f.width || options->crop != f.height))
        return hx_fail(error, HX_BAD_INPUT, "--crop is %d, but input '%s' is %" PRId64 " high and %" PRId64 " wide",
                       options->crop, input->name, f.height, f.width);
    int given = options->channel_count;
    if (given && input->dtype == HX_U8)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' takes plain uint8 pixels, so leave out --mean and --std",
                       input->name);
    if (given != 0 && given != 1 && given != f.channels)
        return hx_fail(error, HX_BAD_INPUT, "--mean and --std are for %d channels, but input '%s' has %d", given,
                       input->name, f.channels);
    for (int channel = 0; channel < given; channel++)
        if (!(options->std[channel] > 0)) return hx_fail(error, HX_BAD_ARGUMENT, "--std must be positive");
    return HX_OK;
}

hx_status hx_images_plan(const hx_tensor_info *input, const hx_image_options *options, int64_t *out_batch,
                         hx_error *error) {
    frame f = frame_of(input);
    if (!f.channels || (input->dtype != HX_U8 && !hx_dtype_is_float(input->dtype))) {
        hx_type type = hx_info_type(input);
        return hx_fail(error, HX_BAD_INPUT,
                       "images fit a float or uint8 input of 1 or 3 channels, and '%s' is %s; "
                       "save the data as .safetensors",
                       input->name, hx_type_text(&type).text);
    }
    *out_batch = input->rank == 4 ? input->dims[0] : 1;
    return check_options(input, f, options, error);
}

/* In place, with Pillow's weights. */
static void make_grey(uint8_t *pixels, size_t count) {
    const uint8_t *rgb = pixels;
    for (size_t i = 0; i < count; i++, rgb += RGB)
        pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

/* Halves round to even, as in Python. Where the picture is too small, the odd row of padding goes last. */
static int64_t crop_start(int64_t length, int64_t crop) {
    return length >= crop ? (int64_t)nearbyint((double)(length - crop) / 2) : -((crop - length) / 2);
}

static bool resample_rows(hx_arena *arena, hx_picture *picture, int64_t height, int64_t crop) {
    *picture = hx_picture_transposed(*picture);
    bool done = hx_picture_resample(arena, picture, height, crop_start(height, crop), crop);
    *picture = hx_picture_transposed(*picture);
    return done;
}

static bool resize_and_crop(hx_arena *arena, hx_picture *picture, frame f, int resize) {
    int64_t least_width = resize ? resize : f.width, least_height = resize ? resize : f.height;
    int64_t width = HX_MAX(least_width, least_height * picture->width / picture->height);
    int64_t height = HX_MAX(least_height, least_width * picture->height / picture->width);
    /* Each pass rounds, so the order shows in the result. This is Pillow's. */
    int64_t rows_lost = picture->height - height, columns_lost = picture->width - width;
    bool rows_first = rows_lost > 0 && rows_lost > 2 * columns_lost;
    if (rows_first && !resample_rows(arena, picture, height, f.height)) return false;
    if (!hx_picture_resample(arena, picture, width, crop_start(width, f.width), f.width)) return false;
    return rows_first || resample_rows(arena, picture, height, f.height);
}

static float normalize(uint8_t sample, int channel, const hx_image_options *options) {
    float value = (float)sample / UINT8_MAX;
    if (options->channel_count == 0) return value;
    int entry = channel % options->channel_count;
    return (value - options->mean[entry]) / options->std[entry];
}

static void store(const hx_picture *picture, frame f, const hx_image_options *options, hx_dtype dtype, void *out) {
    int64_t area = f.width * f.height;
    for (int channel = 0; channel < f.channels; channel++) {
        for (int64_t i = 0; i < area; i++) {
            uint8_t sample = hx_picture_pixel(picture, i / f.width, i % f.width)[channel];
            size_t index = (size_t)(f.channels_last ? i * f.channels + channel : channel * area + i);
            hx_store_real(dtype, out, index, dtype == HX_U8 ? (float)sample : normalize(sample, channel, options));
        }
    }
}

hx_status hx_image_read(const hx_blob *file, const hx_tensor_info *input, const hx_image_options *options, void *out,
                        hx_error *error) {
    int width, height, size = (int)HX_MIN(file->size, INT_MAX);
    if (size == 0 || !stbi_info_from_memory(file->data, size, &width, &height, NULL))
        return hx_fail(error, HX_BAD_FILE, "this is no JPEG, PNG or BMP image; mend or remove it");
    if ((int64_t)width * height > MAX_PIXELS)
        return hx_fail(error, HX_UNSUPPORTED, "the image is %d by %d, over the limit of %d pixels", width, height,
                       MAX_PIXELS);
    uint8_t *pixels = stbi_load_from_memory(file->data, size, &width, &height, NULL, RGB);
    if (!pixels || width < 1 || height < 1) {
        stbi_image_free(pixels);
        return hx_fail(error, HX_BAD_FILE, "the image is truncated or corrupt; mend or remove it");
    }

    frame f = frame_of(input);
    if (f.channels == 1) make_grey(pixels, (size_t)width * (size_t)height);
    hx_picture picture = {pixels, width, height, f.channels, (ptrdiff_t)width * f.channels, f.channels};
    picture = hx_picture_upright(picture, file->data, file->size);
    hx_arena arena = {.host = file->host};
    bool done = resize_and_crop(&arena, &picture, f, options->resize);
    if (done) store(&picture, f, options, input->dtype, out);
    hx_arena_free(&arena);
    stbi_image_free(pixels);
    return done ? HX_OK : hx_fail_memory(error);
}
