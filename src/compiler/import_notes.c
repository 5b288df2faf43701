#include "compiler/import_notes.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "program/batch_note.h"

#define CAPACITY_NOTE "capacity"
#define FRAME_INPUT_NOTE "frame_input"
/* One for each channel: the bits of its mean and of its std, in hexadecimal, which no locale changes. */
#define NORMALIZATION_NOTE "normalization"

static bool add_notes(hx_module *module, const char *key, hx_strings texts) {
    for (size_t i = 0; i < texts.count; i++)
        if (!texts.items[i] || !HX_PUSH(&module->ir.arena, &module->notes, (hx_note){key, texts.items[i]}))
            return false;
    return true;
}

hx_status hx_write_import_notes(hx_compilation *c, hx_error *error) {
    size_t first = c->options.trainable.count ? 1 : 0; /* the training method gets its note with its loss */
    for (size_t m = first; m < c->module.methods.count; m++)
        HX_TRY(hx_write_batch_note(&c->module, &c->module.methods.items[m], error));
    hx_image_options images;
    HX_TRY(hx_options_copy(&images, sizeof images, c->options.images, error));
    const char *channels[HX_COUNT(images.mean)];
    size_t count = c->options.frame_inputs.count ? HX_MIN((size_t)images.channel_count, HX_COUNT(channels)) : 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits[2];
        memcpy(bits, (float[]){images.mean[i], images.std[i]}, sizeof bits);
        channels[i] = hx_arena_printf(&c->module.ir.arena, "%08x %08x", (unsigned)bits[0], (unsigned)bits[1]);
    }
    bool added = add_notes(&c->module, CAPACITY_NOTE, c->options.capacities) &&
                 add_notes(&c->module, FRAME_INPUT_NOTE, c->options.frame_inputs) &&
                 add_notes(&c->module, NORMALIZATION_NOTE, (hx_strings){channels, count});
    return added ? HX_OK : hx_fail_memory(error);
}

/* Without memory, `items` is NULL. */
static hx_strings notes_of(hx_arena *arena, const hx_module *module, const char *key) {
    const char **texts = HX_NEW(arena, const char *, module->notes.count);
    size_t count = 0;
    for (size_t i = 0; texts && i < module->notes.count; i++)
        if (strcmp(module->notes.items[i].key, key) == 0) texts[count++] = module->notes.items[i].text;
    return (hx_strings){texts, count};
}

hx_status hx_read_import_notes(hx_compilation *c, const hx_module *program, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    hx_strings channels = notes_of(arena, program, NORMALIZATION_NOTE);
    hx_image_options *images = HX_NEW(arena, hx_image_options, 1);
    c->options.capacities = notes_of(arena, program, CAPACITY_NOTE);
    c->options.frame_inputs = notes_of(arena, program, FRAME_INPUT_NOTE);
    if (!channels.items || !images || !c->options.capacities.items || !c->options.frame_inputs.items)
        return hx_fail_memory(error);
    if (!c->options.frame_inputs.count) return HX_OK;

    HX_TRY(hx_options_copy(images, sizeof *images, c->options.images, error));
    images->channel_count = (int)HX_MIN(channels.count, HX_COUNT(images->mean));
    for (int i = 0; i < images->channel_count; i++) {
        char *rest;
        uint32_t mean = (uint32_t)strtoul(channels.items[i], &rest, 16), std = (uint32_t)strtoul(rest, NULL, 16);
        memcpy(&images->mean[i], &mean, sizeof mean);
        memcpy(&images->std[i], &std, sizeof std);
    }
    c->options.images = images;
    return HX_OK;
}
