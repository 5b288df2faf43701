/* A compile's options, checked and parsed once. No stage changes them. */
#ifndef HX_COMPILER_SETTINGS_H
#define HX_COMPILER_SETTINGS_H

#include "compiler/recipe.h"
#include "npu/choices/choices.h"
#include "quantize/quantize.h"

/* One part of the program. It is compiled for the first chip, and the others are that chip's other names. */
typedef hx_socs hx_target;

typedef struct hx_compile_settings {
    hx_compile_options options; /* with the precision's default filled in */
    bool targets_npu, writes_pte;
    HX_LIST(hx_target) targets; /* empty for the CPU */
    hx_recipe recipe;
    hx_pins pins;
    hx_thresholds thresholds;
    hx_selection lowering;
    hx_logits logits;
} hx_compile_settings;

/* What is parsed goes in the module's arena. The module has the op packages that the options name. */
hx_status hx_parse_settings(const hx_compile_options *options, hx_module *module, hx_compile_settings *out,
                            hx_error *error);

#endif
