#include "compiler/import_notes.h"

#include <string.h>

#include "base/host.h"
#include "hxp/batch_note.h"
#include "hxp/image_recipe.h"

#define CAPACITY_NOTE "capacity"
#define FRAME_INPUT_NOTE "frame_input"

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
    hx_image_options recipe;
    HX_TRY(hx_image_recipe(NULL, c->options.images, HX_F32, &recipe, error));
    HX_TRY(hx_write_image_recipe(&c->module, &recipe, error));
    bool added = add_notes(&c->module, CAPACITY_NOTE, c->options.capacities) &&
                 add_notes(&c->module, FRAME_INPUT_NOTE, c->options.frame_inputs);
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
    hx_image_options stored, *images = HX_NEW(arena, hx_image_options, 1);
    c->options.capacities = notes_of(arena, program, CAPACITY_NOTE);
    c->options.frame_inputs = notes_of(arena, program, FRAME_INPUT_NOTE);
    if (!images || !c->options.capacities.items || !c->options.frame_inputs.items) return hx_fail_memory(error);
    HX_TRY(hx_image_recipe(program, NULL, HX_F32, &stored, error));
    HX_TRY(hx_write_image_recipe(&c->module, &stored, error));
    if (!c->options.frame_inputs.count) return HX_OK;

    /* The normalization of frames is part of the graph, so no option changes it. */
    HX_TRY(hx_options_copy(images, sizeof *images, c->options.images, error));
    images->size = sizeof *images;
    images->channel_count = stored.channel_count;
    memcpy(images->mean, stored.mean, sizeof stored.mean);
    memcpy(images->std, stored.std, sizeof stored.std);
    c->options.images = images;
    return HX_OK;
}
