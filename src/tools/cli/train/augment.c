/* Random flips and crops of a batch's images. They work on the model's input, so they serve any data on any device. */
#include <math.h>

#include "base/number.h"
#include "reference/random.h"
#include "tools/cli/train/training.h"

enum { CROP_ATTEMPTS = 10 };
#define WIDEST_RATIO (4.0 / 3)

/* The part of the image to keep, in shares of its width and height. */
typedef struct window {
    double left, top, width, height;
    bool is_flipped;
} window;

/* An output position's two neighbours in the source, as offsets, and the second one's weight. */
typedef struct cli_tap {
    size_t before, after;
    float weight;
} cli_tap;

hx_status cli_augment_open(cli_training *training, hx_error *error) {
    const hx_train_settings *settings = training->settings;
    cli_augmenter *augmenter = &training->augmenter;
    if (!settings->flip && !settings->random_crop) return HX_OK;
    if (settings->random_crop > 1)
        return hx_fail(error, HX_BAD_ARGUMENT, "--random-crop takes the least share of the area to keep, such as 0.5");
    const hx_tensor_info *input;
    for (size_t i = 0; (input = hx_trainer_input(training->trainer, i)); i++) {
        if (input->flags & HX_TENSOR_UNUSED || input->rank < 3) continue;
        if (augmenter->frame.channels || !hx_frame_of(input).channels)
            return hx_fail(error, HX_BAD_ARGUMENT,
                           "--flip and --random-crop move the pixels of one image, and '%s' would not move with them",
                           input->name);
        *augmenter = (cli_augmenter){i, hx_frame_of(input)};
    }
    hx_frame frame = augmenter->frame;
    if (!frame.channels)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--flip and --random-crop need an input of images, with 1 or 3 channels");
    augmenter->source = HX_NEW(&training->cli->arena, float, 2 * hx_frame_elements(frame));
    augmenter->taps = HX_NEW(&training->cli->arena, cli_tap, (size_t)(frame.width + frame.height));
    return augmenter->source && augmenter->taps ? HX_OK : hx_fail_memory(error);
}

/* Draws a crop's area and shape as torchvision's RandomResizedCrop does. */
static window draw_window(const hx_train_settings *settings, uint64_t key, uint64_t image) {
    enum { AREA, RATIO, LEFT, TOP, DRAWS };
    float uniform[CROP_ATTEMPTS * DRAWS + 1];
    hx_fill_uniform(uniform, HX_COUNT(uniform), (hx_random_state){key}, image);
    bool is_flipped = settings->flip && uniform[HX_COUNT(uniform) - 1] < 0.5f;
    for (size_t attempt = 0; settings->random_crop && attempt < CROP_ATTEMPTS; attempt++) {
        const float *drawn = uniform + attempt * DRAWS;
        double area = 1 - drawn[AREA] * (1 - settings->random_crop), ratio = pow(WIDEST_RATIO, 2 * drawn[RATIO] - 1);
        double width = sqrt(area * ratio), height = sqrt(area / ratio);
        if (width <= 1 && height <= 1)
            return (window){drawn[LEFT] * (1 - width), drawn[TOP] * (1 - height), width, height, is_flipped};
    }
    return (window){0, 0, 1, 1, is_flipped};
}

static void make_taps(cli_tap *taps, int64_t length, size_t stride, double start, double share, bool is_flipped) {
    for (int64_t i = 0; i < length; i++) {
        double place = fmin(fmax(start * (double)length + ((double)i + 0.5) * share - 0.5, 0), (double)(length - 1));
        taps[is_flipped ? length - 1 - i : i] =
            (cli_tap){(size_t)place * stride, (size_t)ceil(place) * stride, (float)(place - floor(place))};
    }
}

static float blend(float before, float after, float weight) { return before + (after - before) * weight; }

/* Scales the window to the whole frame, bilinearly. */
static void resample(const cli_augmenter *augmenter, window kept, float *out) {
    hx_frame frame = augmenter->frame;
    size_t step = frame.channels_last ? (size_t)frame.channels : 1;
    size_t channel_step = frame.channels_last ? 1 : (size_t)(frame.width * frame.height);
    cli_tap *columns = augmenter->taps, *rows = columns + frame.width;
    make_taps(columns, frame.width, step, kept.left, kept.width, kept.is_flipped);
    make_taps(rows, frame.height, step * (size_t)frame.width, kept.top, kept.height, false);
    for (size_t channel = 0; channel < (size_t)frame.channels; channel++) {
        const float *plane = augmenter->source + channel * channel_step;
        float *next = out + channel * channel_step;
        for (const cli_tap *y = rows; y < rows + frame.height; y++)
            for (const cli_tap *x = columns; x < columns + frame.width; x++, next += step)
                *next = blend(blend(plane[y->before + x->before], plane[y->before + x->after], x->weight),
                              blend(plane[y->after + x->before], plane[y->after + x->after], x->weight), y->weight);
    }
}

void cli_augment(cli_training *training, uint64_t key) {
    const cli_augmenter *augmenter = &training->augmenter;
    if (!augmenter->frame.channels) return;
    const hx_tensor_info *input = hx_trainer_input(training->trainer, augmenter->input);
    size_t count = hx_frame_elements(augmenter->frame), bytes = count * hx_dtype_size(input->dtype);
    float *result = augmenter->source + count;
    for (uint64_t offset = 0; offset < input->bytes; offset += bytes) {
        char *image = (char *)training->batches.buffers[augmenter->input] + offset;
        hx_convert(HX_F32, augmenter->source, input->dtype, image, count);
        resample(augmenter, draw_window(training->settings, key, offset / bytes), result);
        for (size_t i = 0; !hx_dtype_is_float(input->dtype) && i < count; i++) result[i] = nearbyintf(result[i]);
        hx_convert(input->dtype, image, HX_F32, result, count);
    }
}
