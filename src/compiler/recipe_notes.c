#include "compiler/recipe_notes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "hxp/batch_note.h"
#include "hxp/image_recipe.h"
#include "passes/frames.h"

#define CAPACITY_NOTE "capacity"       /* "[NODE=]N" */
#define FRAME_INPUT_NOTE "frame_input" /* an input's name */
#define PORT_NOTE "port"               /* "[NAME=]FORM" */
#define STATE_NOTE "state"             /* "METHOD:INPUT=OUTPUT" */
#define ENCODINGS_NOTE "encodings"     /* is empty; the model was given --encodings */
#define PTE_METHOD_NOTE "pte_method:"  /* followed by a method's name; the text is its index in the .pte, unless 0 */
#define BODIES_NOTE "bodies:"          /* followed by a method's name; the text is its bodies_hash */

/* A number in a note of one method. 0 needs no note. */
static hx_status store_number(hx_module *module, const char *prefix, const char *method, uint64_t number,
                              hx_error *error) {
    if (!number) return HX_OK;
    hx_arena *arena = &module->ir.arena;
    return hx_module_add_note(module, hx_arena_printf(arena, "%s%s", prefix, method),
                              hx_arena_printf(arena, "%016" PRIx64, number), error);
}

static uint64_t stored_number(const hx_module *program, const char *prefix, const char *method) {
    for (size_t i = 0; i < program->notes.count; i++) {
        const hx_note *note = &program->notes.items[i];
        if (strncmp(note->key, prefix, strlen(prefix)) == 0 && strcmp(note->key + strlen(prefix), method) == 0)
            return strtoull(note->text, NULL, 16);
    }
    return 0;
}

static hx_status store_method(hx_models *models, const hx_recipe *recipe, size_t index, hx_error *error) {
    hx_module *module = &models->module;
    hx_arena *arena = &module->ir.arena;
    const char *name = module->methods.items[index].name;
    for (size_t i = 0; i < models->states[index].count; i++) {
        const hx_state_pair *pair = &models->states[index].items[i];
        HX_TRY(hx_module_add_note(module, STATE_NOTE,
                                  hx_arena_printf(arena, "%s:%s=%s", name, pair->input, pair->output), error));
    }
    HX_TRY(store_number(module, PTE_METHOD_NOTE, name, recipe->methods.items[index].pte_method, error));
    return store_number(module, BODIES_NOTE, name, models->imported[index].bodies_hash, error);
}

hx_status hx_store_recipe(hx_models *models, const hx_recipe *recipe, hx_error *error) {
    hx_module *module = &models->module;
    for (size_t m = 0; m < module->methods.count; m++) HX_TRY(store_method(models, recipe, m, error));
    if (recipe->encodings_path) HX_TRY(hx_module_add_note(module, ENCODINGS_NOTE, "", error));
    /* The training method gets its batch axes later, once it has its loss. */
    for (size_t m = recipe->trainable.count ? 1 : 0; m < module->methods.count; m++)
        HX_TRY(hx_write_batch_note(module, &module->methods.items[m], error));
    HX_TRY(hx_write_image_recipe(module, &recipe->images, error));
    for (size_t i = 0; i < recipe->capacities.count; i++)
        HX_TRY(hx_module_add_note(module, CAPACITY_NOTE, recipe->capacities.items[i].text, error));
    for (size_t i = 0; i < recipe->ports.count; i++)
        HX_TRY(hx_module_add_note(module, PORT_NOTE, recipe->ports.items[i].text, error));
    for (size_t i = 0; i < recipe->frame_inputs.count; i++)
        HX_TRY(hx_module_add_note(module, FRAME_INPUT_NOTE, recipe->frame_inputs.items[i], error));
    return HX_OK;
}

hx_status hx_restore_recipe(hx_arena *arena, const hx_module *program, hx_recipe *recipe, hx_error *error) {
    const char **frame_inputs = HX_NEW(arena, const char *, program->notes.count);
    if (!frame_inputs) return hx_fail_memory(error);
    recipe->frame_inputs.items = frame_inputs;
    recipe->reduced_precision = program->contexts.count > 0;
    for (const hx_note *note = program->notes.items; note < program->notes.items + program->notes.count; note++) {
        if (strcmp(note->key, CAPACITY_NOTE) == 0) HX_TRY(hx_parse_capacity(arena, note->text, recipe, error));
        if (strcmp(note->key, STATE_NOTE) == 0) HX_TRY(hx_parse_state(arena, note->text, true, recipe, error));
        if (strcmp(note->key, PORT_NOTE) == 0) HX_TRY(hx_parse_port(arena, note->text, &recipe->ports, error));
        if (strcmp(note->key, FRAME_INPUT_NOTE) == 0) frame_inputs[recipe->frame_inputs.count++] = note->text;
    }
    for (size_t i = 0; i < program->custom_ops.count; i++) {
        const hx_custom_op *custom = program->custom_ops.items[i];
        if (!custom->package) continue;
        const char *op =
            hx_arena_printf(arena, "%s%s", custom->call.op, strchr(custom->call.op, '.') ? "" : ".default");
        if (!op || !HX_PUSH(arena, &recipe->qnn_ops, (hx_qnn_op){op, custom->package, custom->type}))
            return hx_fail_memory(error);
    }
    return hx_image_recipe(program, NULL, HX_F32, &recipe->images, error);
}

/* Whether the value was an input of the original model. That includes inputs that --state turned into state. */
static bool was_input(const hx_recipe *recipe, const char *method, const hx_value *value) {
    for (size_t i = 0; i < recipe->states.count; i++) {
        const hx_state_pair *pair = &recipe->states.items[i];
        if (pair->method && strcmp(pair->method, method) == 0 && strcmp(pair->input, value->name) == 0) return true;
    }
    return value->role == HX_INPUT;
}

/* The compile may have narrowed a cache, so the model's own buffer may also be float32. */
static bool share_state(hx_arena *arena, const hx_value *state, hx_recipe *recipe) {
    if (state->type.quant || state->type.dtype == HX_F16) {
        hx_value wide = {.role = HX_STATE, .type = {HX_F32, state->type.shape}, .name = state->name};
        const hx_value *kept = hx_arena_copy(arena, &wide, 1, sizeof wide);
        if (!kept || !HX_PUSH(arena, &recipe->shared_state, kept)) return false;
    }
    return HX_PUSH(arena, &recipe->shared_state, state);
}

hx_status hx_restore_method(hx_arena *arena, const hx_module *program, const hx_method *method,
                            const hx_method_recipe *model, hx_recipe *recipe, hx_error *error) {
    hx_method_recipe restored = *model;
    restored.name = restored.stem = method->name;
    restored.pte_method = (size_t)stored_number(program, PTE_METHOD_NOTE, method->name);
    bool added = true;
    for (size_t i = 0; added && i < hx_guarded_count(method->graph); i++) {
        const hx_value *value = hx_guarded_value(method->graph, i);
        hx_input_shape shape = {value->name, hx_shape_before_port(&recipe->ports, method, value)};
        if (hx_is_frame_input(recipe->frame_inputs, value->name)) shape.shape = hx_shape_before_frames(&shape.shape);
        if (was_input(recipe, method->name, value))
            added = hx_rank(value) == 0 || HX_PUSH(arena, &restored.shapes, shape);
        else if (value->role == HX_STATE)
            added = share_state(arena, value, recipe);
    }
    return added && HX_PUSH(arena, &recipe->methods, restored) ? HX_OK : hx_fail_memory(error);
}

bool hx_has_same_bodies(const hx_module *program, const char *method, const hx_imported *imported) {
    return stored_number(program, BODIES_NOTE, method) == imported->bodies_hash;
}

bool hx_was_given_encodings(const hx_module *program) { return hx_module_note(program, ENCODINGS_NOTE) != NULL; }
