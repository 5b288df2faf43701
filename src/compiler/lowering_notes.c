#include "compiler/lowering_notes.h"

#include <stdlib.h>
#include <string.h>

#define LOWERING_NOTE "lowering"       /* "NAME=VALUE" */
#define OPTIMIZED_NOTE "optimized_for" /* the precision's number */

hx_status hx_store_lowering(hx_module *module, const hx_optimize_options *options, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    hx_selection selected = options->choices->selected;
    /* The rule for fusion depends on data, so the debugger could not repeat it. */
    if (module->ir.fuses_activations) hx_select(&selected, HX_CHOICE_FUSE_ACTIVATIONS, true);
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++)
        if (selected.is_set[choice])
            HX_TRY(hx_module_add_note(module, LOWERING_NOTE, hx_choice_text(arena, choice, selected.values[choice]),
                                      error));
    return hx_module_add_note(module, OPTIMIZED_NOTE, hx_arena_printf(arena, "%d", options->precision), error);
}

hx_status hx_restore_lowering(const hx_module *program, hx_optimize_options *options, hx_error *error) {
    for (const hx_note *note = program->notes.items; note < program->notes.items + program->notes.count; note++) {
        if (strcmp(note->key, LOWERING_NOTE) == 0)
            HX_TRY(hx_parse_selection((hx_strings){&note->text, 1}, &options->choices->selected, error));
        if (strcmp(note->key, OPTIMIZED_NOTE) == 0) options->precision = (hx_precision)strtol(note->text, NULL, 10);
    }
    hx_ir *ir = program->methods.items->graph->ir;
    ir->fuses_activations = hx_choose(options->choices, HX_CHOICE_FUSE_ACTIVATIONS, false);
    return HX_OK;
}
