/* The files that a compile or a comparison reads, which none of its outputs may replace. */
#ifndef HX_COMPILER_PATHS_H
#define HX_COMPILER_PATHS_H

#include "compiler/models.h"

/* The model files, and the --weights file or NULL. When out of memory, `items` is NULL. */
hx_strings hx_weight_files(hx_arena *arena, const hx_recipe *recipe);

/* Calls hx_check_output for each of `outputs`, against the other outputs, the lists in `read`, and the libraries of the
 * custom ops. Any path may be NULL. */
hx_status hx_check_outputs(hx_arena *arena, hx_strings outputs, const hx_strings *read, size_t list_count,
                           const hx_custom_ops *custom_ops, hx_error *error);
/* Once the models are imported: checks `outputs` against the files beside them that hold their weights, and adds those
 * to `weight_files`. */
hx_status hx_add_external_files(hx_models *models, hx_strings outputs, hx_strings *weight_files, hx_error *error);

#endif
