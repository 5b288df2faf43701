/* Images become tensors as they do under torchvision's transforms and Pillow, bit for bit. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/decoders/decoders.h"
#include "formats/decoders/picture.h"
#include "formats/decoders/pixels.h"
#include "formats/image_input.h"
#include "hexcast/compiler.h"
#include "hxp/image_recipe.h"
#include "runtime/program.h"

static hx_status check_options(const hx_tensor_info *input, hx_frame f, const hx_image_options *options,
                               hx_error *error) {
    if (options->crop && (options->crop != f.width || options->crop != f.height))
        return hx_fail(error, HX_BAD_INPUT, "--crop is %d, but input '%s' is %" PRId64 " high and %" PRId64 " wide",
                       options->crop, input->name, f.height, f.width);
    int given = options->channel_count;
    if (given && hx_real_port_dtype(input) == HX_U8)
        return hx_fail(error, HX_BAD_INPUT, "input '%s' takes plain uint8 pixels, so leave out --mean and --std",
                       input->name);
    if (given != 0 && given != 1 && given != f.channels)
        return hx_fail(error, HX_BAD_INPUT, "--mean and --std are for %d channels, but input '%s' has %d", given,
                       input->name, f.channels);
    return HX_OK;
}

hx_status hx_images_plan(const hx_tensor_info *input, const hx_image_options *options, int64_t *out_batch,
                         hx_error *error) {
    hx_frame f = hx_frame_of(input);
    if (!f.channels || (input->dtype != HX_U8 && !hx_dtype_is_float(hx_real_port_dtype(input)))) {
        hx_type type = hx_info_type(input);
        return hx_fail(error, HX_BAD_INPUT,
                       "images fit a float or uint8 input of 1 or 3 channels, and '%s' is %s; "
                       "save the data as .safetensors",
                       input->name, hx_type_text(&type).text);
    }
    *out_batch = input->rank == 4 ? input->dims[0] : 1;
    return check_options(input, f, options, error);
}

/* Converts RGB pixels to grey in place, with Pillow's weights. */
static void make_grey(uint8_t *pixels, size_t count) {
    const uint8_t *rgb = pixels;
    for (size_t i = 0; i < count; i++, rgb += HX_RGB)
        pixels[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

/* Where a centre crop starts. Halves round to even, as in Python. If the picture is smaller than the crop, the start is
 * negative, and an odd amount of padding puts the extra row at the end. */
static int64_t crop_start(int64_t length, int64_t crop) {
    return length >= crop ? (int64_t)nearbyint((double)(length - crop) / 2) : -((crop - length) / 2);
}

static bool resample_rows(hx_arena *arena, hx_picture *picture, hx_image_interpolation how, int64_t height,
                          int64_t crop) {
    *picture = hx_picture_transposed(*picture);
    bool done = hx_picture_resample(arena, picture, how, height, crop_start(height, crop), crop);
    *picture = hx_picture_transposed(*picture);
    return done;
}

typedef struct extent {
    int64_t width, height;
} extent;

/* The size to which the whole picture is scaled. */
static extent scaled_extent(const hx_picture *picture, hx_frame f, const hx_image_options *options) {
    if (options->fit == HX_FIT_STRETCH) return (extent){f.width, f.height};
    if (options->fit == HX_FIT_LETTERBOX) {
        double width = nearbyint((double)picture->width / (double)picture->height * (double)f.height);
        double height = nearbyint((double)picture->height / (double)picture->width * (double)f.width);
        return (extent){(int64_t)fmax(fmin(width, (double)f.width), 1),
                        (int64_t)fmax(fmin(height, (double)f.height), 1)};
    }
    int64_t least_width = options->resize ? options->resize : f.width,
            least_height = options->resize ? options->resize : f.height;
    return (extent){HX_MAX(least_width, least_height * picture->width / picture->height),
                    HX_MAX(least_height, least_width * picture->height / picture->width)};
}

static bool resize_and_crop(hx_arena *arena, hx_picture *picture, hx_image_interpolation how, extent scaled,
                            extent crop) {
    /* The horizontal and vertical passes each round to 8 bits, so their order affects the result. This order is
     * Pillow's. */
    int64_t rows_lost = picture->height - scaled.height, columns_lost = picture->width - scaled.width;
    bool rows_first = rows_lost > 0 && rows_lost > 2 * columns_lost;
    if (rows_first && !resample_rows(arena, picture, how, scaled.height, crop.height)) return false;
    if (!hx_picture_resample(arena, picture, how, scaled.width, crop_start(scaled.width, crop.width), crop.width))
        return false;
    return rows_first || resample_rows(arena, picture, how, scaled.height, crop.height);
}

/* Afterwards the picture has the frame's size, or is smaller if it is to be letterboxed. */
static hx_status fit_picture(hx_arena *arena, hx_picture *picture, hx_frame f, const hx_image_options *options,
                             hx_error *error) {
    extent scaled = scaled_extent(picture, f, options);
    double kept = (double)f.width / (double)scaled.width * ((double)f.height / (double)scaled.height);
    if (options->fit == HX_FIT_DEFAULT && kept < 0.5)
        return hx_fail(error, HX_BAD_INPUT,
                       "the image is %" PRId64 " by %" PRId64 ", so a centre crop to %" PRId64 " by %" PRId64
                       " would drop %.0f%% of it. Say what the model expects: --fit letterbox, stretch or crop",
                       picture->width, picture->height, f.width, f.height, 100 * (1 - kept));
    extent crop = options->fit == HX_FIT_LETTERBOX ? scaled : (extent){f.width, f.height};
    return resize_and_crop(arena, picture, options->interpolation, scaled, crop) ? HX_OK : hx_fail_memory(error);
}

static void store(const hx_picture *picture, hx_frame f, const hx_image_options *options, uint8_t *out) {
    int64_t top = crop_start(f.height, picture->height), left = crop_start(f.width, picture->width);
    int64_t pixel_step = f.channels_last ? f.channels : 1, channel_step = f.channels_last ? 1 : f.width * f.height;
    memset(out, (int)options->fill, hx_frame_elements(f));
    for (int channel = 0; channel < f.channels; channel++) {
        int source = options->channel_order == HX_CHANNELS_BGR ? f.channels - 1 - channel : channel;
        for (int64_t row = 0; row < picture->height; row++) {
            uint8_t *line = out + channel * channel_step + ((top + row) * f.width + left) * pixel_step;
            for (int64_t column = 0; column < picture->width; column++)
                line[column * pixel_step] = hx_picture_pixel(picture, row, column)[source];
        }
    }
}

static hx_status convert(hx_arena *arena, const hx_blob *file, const hx_tensor_info *input,
                         const hx_image_options *options, uint8_t *out, hx_error *error) {
    hx_pixels pixels;
    HX_TRY(hx_decode_image(arena, file->data, file->size, &pixels, error));
    hx_frame f = hx_frame_of(input);
    if (f.channels == 1) make_grey(pixels.rgb, (size_t)(pixels.width * pixels.height));
    hx_picture picture = {pixels.rgb, pixels.width, pixels.height, f.channels, pixels.width * f.channels, f.channels};
    picture = hx_picture_upright(picture, file->data, file->size);
    HX_TRY(fit_picture(arena, &picture, f, options, error));
    store(&picture, f, options, out);
    return HX_OK;
}

hx_status hx_image_read_pixels(const hx_host *host, const char *path, const hx_tensor_info *input,
                               const hx_image_options *options, uint8_t *out, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(host, path, &file, error));
    hx_arena arena = {.host = host};
    hx_status status = convert(&arena, file, input, options, out, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", path);
    hx_arena_free(&arena);
    hx_blob_release(file);
    return status;
}

hx_status hx_image_load(const hx_program *program, const hx_tensor_info *input, const char *path,
                        const hx_image_options *options, void *data, size_t bytes, hx_error *error) {
    if (!program || !input || !path || !data)
        return hx_fail(error, HX_BAD_ARGUMENT, "the program, input, path or data is NULL");
    hx_image_options recipe;
    int64_t batch;
    HX_TRY(hx_image_recipe(&program->module, options, hx_real_port_dtype(input), &recipe, error));
    HX_TRY(hx_images_plan(input, &recipe, &batch, error));
    hx_tensor_info one_image = *input;
    one_image.bytes /= (size_t)batch;
    if (input->rank == 4) one_image.dims[0] = 1;
    HX_TRY(hx_check_buffer(&one_image, data, bytes, error));
    HX_TRY(hx_image_read_pixels(&program->host, path, input, &recipe, data, error));
    hx_pixels_to_values(input, &recipe, data, data);
    return HX_OK;
}
