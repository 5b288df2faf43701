#include "hxp/image_recipe.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define IMAGE_NOTE "image"
#define NORMALIZATION_NOTE "normalization"

enum { MOST_CHANNELS = 3 };

/* A number that is negative or too large for an int becomes -1, which check_recipe rejects. */
static int next_number(const char **text) {
    char *end;
    long number = strtol(*text, &end, 10);
    *text = end;
    return number < 0 || number > INT_MAX ? -1 : (int)number;
}

static void read_notes(const hx_module *module, bool with_normalization, hx_image_options *out) {
    const char *text = hx_module_note(module, IMAGE_NOTE);
    if (text) {
        out->fit = (hx_image_fit)next_number(&text);
        out->resize = next_number(&text);
        out->channel_order = (hx_channel_order)next_number(&text);
        out->fill = next_number(&text);
        out->interpolation = (hx_image_interpolation)next_number(&text);
    }
    for (size_t i = 0; with_normalization && i < module->notes.count && out->channel_count < MOST_CHANNELS; i++) {
        if (strcmp(module->notes.items[i].key, NORMALIZATION_NOTE) != 0) continue;
        char *rest;
        uint32_t mean = (uint32_t)strtoul(module->notes.items[i].text, &rest, 16),
                 std = (uint32_t)strtoul(rest, NULL, 16);
        memcpy(&out->mean[out->channel_count], &mean, sizeof mean);
        memcpy(&out->std[out->channel_count++], &std, sizeof std);
    }
}

static float channel_value(const float *values, int count, int channel, float otherwise) {
    return count && !isnan(values[0]) ? values[channel % count] : otherwise;
}

static void overlay_normalization(const hx_image_options *given, hx_image_options *out) {
    const hx_image_options stored = *out;
    int count = given->channel_count;
    bool is_whole = count && !isnan(given->mean[0]) && !isnan(given->std[0]);
    out->channel_count = is_whole ? count : HX_MAX(count, stored.channel_count);
    for (int i = 0; i < out->channel_count; i++) {
        out->mean[i] = channel_value(given->mean, count, i, channel_value(stored.mean, stored.channel_count, i, 0));
        out->std[i] = channel_value(given->std, count, i, channel_value(stored.std, stored.channel_count, i, 1));
    }
}

static void overlay_fit(const hx_image_options *given, hx_image_options *out) {
    hx_image_fit fit = given->fit ? given->fit : given->resize || given->crop ? HX_FIT_CROP : out->fit;
    if (fit != out->fit) out->fill = out->resize = 0; /* a new fit mode discards the old mode's settings */
    out->fit = fit;
    out->crop = given->crop;
    if (given->resize) out->resize = given->resize;
    if (given->fill) out->fill = HX_MAX(given->fill, 0);
    if (given->channel_order) out->channel_order = given->channel_order;
    if (given->interpolation) out->interpolation = given->interpolation;
}

static hx_status check_recipe(const hx_image_options *recipe, hx_error *error) {
    if ((unsigned)recipe->fit > HX_FIT_LETTERBOX || (unsigned)recipe->channel_order > HX_CHANNELS_BGR ||
        (unsigned)recipe->interpolation > HX_INTERPOLATION_BICUBIC)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "the images' fit, channel order or interpolation is not a valid enum value");
    if (recipe->resize < 0) return hx_fail(error, HX_BAD_ARGUMENT, "--resize cannot be negative");
    if ((recipe->resize || recipe->crop) && recipe->fit != HX_FIT_CROP)
        return hx_fail(error, HX_BAD_ARGUMENT, "--resize and --crop go with --fit crop");
    if (recipe->fill < 0 || recipe->fill > UINT8_MAX)
        return hx_fail(error, HX_BAD_ARGUMENT, "--fill takes a grey level from 0 to 255");
    if (recipe->fill && recipe->fit != HX_FIT_LETTERBOX)
        return hx_fail(error, HX_BAD_ARGUMENT, "--fill goes with --fit letterbox");
    for (int channel = 0; channel < recipe->channel_count; channel++)
        if (!(recipe->std[channel] > 0) || !isfinite(recipe->mean[channel]))
            return hx_fail(error, HX_BAD_ARGUMENT, "--std must be positive, and --mean finite");
    return HX_OK;
}

hx_status hx_image_recipe(const hx_module *module, const hx_image_options *given, hx_dtype dtype, hx_image_options *out,
                          hx_error *error) {
    hx_image_options copy;
    HX_TRY(hx_options_copy(&copy, sizeof copy, given, error));
    if (copy.channel_count < 0 || copy.channel_count > MOST_CHANNELS)
        return hx_fail(error, HX_BAD_ARGUMENT, "--mean and --std each take one number or three");
    *out = (hx_image_options){.size = sizeof *out};
    if (module) read_notes(module, dtype != HX_U8, out);
    overlay_normalization(&copy, out);
    overlay_fit(&copy, out);
    return check_recipe(out, error);
}

hx_status hx_write_image_recipe(hx_module *module, const hx_image_options *recipe, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    if (recipe->fit || recipe->channel_order || recipe->interpolation) {
        char *text = hx_arena_printf(arena, "%d %d %d %d %d", recipe->fit, recipe->resize, recipe->channel_order,
                                     (int)recipe->fill, recipe->interpolation);
        HX_TRY(hx_module_add_note(module, IMAGE_NOTE, text, error));
    }
    for (int i = 0; i < recipe->channel_count; i++) {
        uint32_t bits[2];
        memcpy(bits, (float[]){recipe->mean[i], recipe->std[i]}, sizeof bits);
        char *text = hx_arena_printf(arena, "%08x %08x", (unsigned)bits[0], (unsigned)bits[1]);
        HX_TRY(hx_module_add_note(module, NORMALIZATION_NOTE, text, error));
    }
    return HX_OK;
}
