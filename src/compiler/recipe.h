/* How model files become a program's methods. `compile` and `inspect` parse a recipe from their options. A program
 * stores its recipe, so that `compare` can import the model in the same way. */
#ifndef HX_COMPILER_RECIPE_H
#define HX_COMPILER_RECIPE_H

#include "executorch/executorch.h"
#include "passes/ports.h"
#include "passes/states.h"

typedef struct hx_method_recipe {
    const char *name;
    const char *stem; /* the name that options know it by: `forward` for forward_0 and forward_1 */
    hx_model model;
    size_t pte_method;
    hx_import_mode mode;
    HX_LIST(hx_input_shape) shapes;
} hx_method_recipe;

typedef struct hx_recipe {
    HX_LIST(hx_method_recipe) methods;
    HX_LIST(hx_capacity) capacities;
    hx_state_pairs states;
    hx_port_options ports;
    hx_strings frame_inputs, trainable, op_bodies;
    hx_image_options images;
    hx_qnn_ops qnn_ops;
    const char *weights_path, *encodings_path;
    hx_shared_state shared_state; /* buffers that are state even if no imported method writes them */
    hx_adoption adoption;
    bool keeps_float16_caches, reduced_precision;
    bool survey; /* for `inspect`: list unsupported nodes instead of failing */
} hx_recipe;

/* Lists the methods that the models and the --shape options make. Everything is allocated in the arena. */
hx_status hx_plan_methods(hx_arena *arena, const hx_model *const *models, size_t model_count, hx_strings shapes,
                          bool trains, hx_recipe *recipe, hx_error *error);
/* Each of these adds one option's value to the recipe. */
hx_status hx_parse_capacity(hx_arena *arena, const char *text, hx_recipe *recipe, hx_error *error);
hx_status hx_parse_qnn_op(hx_arena *arena, const char *text, hx_recipe *recipe, hx_error *error);
/* With `names_method`, the text is known to start with "METHOD:", so that "forward:0" is not taken for an input. */
hx_status hx_parse_state(hx_arena *arena, const char *text, bool names_method, hx_recipe *recipe, hx_error *error);

#endif
