/* The options with which a program was compiled, so that trial compiles can start from them. */
#ifndef HX_COMPARE_RECOMPILE_H
#define HX_COMPARE_RECOMPILE_H

#include "compare/comparison.h"
#include "compiler/precision_choice.h"

/* It points into itself, so do not move it. */
typedef struct hx_recompile {
    hx_precision_request request;
    bool has_calibration; /* the user gave it; otherwise trials calibrate on the samples that are compared */

    hx_recipe recipe;
    hx_method_recipe method;
    const hx_model *model;
    hx_samples calibration, inputs;
} hx_recompile;

/* `method` is the compared one, as `recipe` imported it. Fails with HX_UNSUPPORTED, and the reason, if the program
 * cannot be made again from this one model. */
hx_status hx_recompile_init(hx_recompile *r, const hx_comparison *comparison, const hx_recipe *recipe,
                            const hx_method_recipe *method, const hx_sample_set *calibration, hx_error *error);
/* The options as a config, which gives their precision even beside another --precision flag. */
json_object *hx_recompile_config(const hx_recompile *r, hx_arena *arena, const hx_compile_options *options);

#endif
