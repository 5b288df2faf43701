/* The small models that `doctor --device` tries. They are built here as IR, with seeded weights, so they need no file.
 */
#ifndef HX_DEVICE_TRIAL_MODELS_H
#define HX_DEVICE_TRIAL_MODELS_H

#include "ir/builder.h"
#include "ir/module.h"

typedef struct hx_trial_model {
    const char *name;
    hx_value *(*build)(hx_builder *b, hx_value *x);
    hx_shape inputs[2]; /* one for each method; a second method has the first's weights */
    bool is_float;      /* else it is 8-bit, which every chip runs */
} hx_trial_model;

enum { HX_TIMED_MODEL_COUNT = 4 };

extern const hx_trial_model hx_doubling_model, hx_two_method_model, hx_timed_models[HX_TIMED_MODEL_COUNT];

/* Adds the model's methods to an empty module. Each has the float32 input "x" and the output "output_0". */
hx_status hx_build_trial_model(const hx_trial_model *model, hx_module *module, hx_error *error);
/* Fills an input with seeded numbers, for which no layer saturates much. */
void hx_make_trial_input(float *input, size_t count);

#endif
