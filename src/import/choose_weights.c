/* Applies the options that pick out weights by name: which are trained, which are state, and which are replaced. */

#include "base/text.h"
#include "import/stages.h"

static hx_status choose_trainable(const hx_exported *exported, hx_weights *weights, const char *pattern,
                                  hx_error *error) {
    hx_error unmatched;
    hx_error_set(&unmatched, HX_BAD_ARGUMENT, "--train '%s' matches no floating-point parameter; there are", pattern);
    bool matched = false;
    for (int i = 0, listed = 0; i < exported->graph.inputs.count; i++) {
        const hx_exported_port *port = &exported->inputs[i];
        hx_weight *weight = port->kind == HX_PORT_PARAMETER ? hx_table_get_text(&weights->by_name, port->target) : NULL;
        if (!weight || weight->stored->problem || !hx_dtype_is_float(weight->stored->type.dtype)) continue;
        hx_error_append(&unmatched, "%s %s", listed++ ? "," : "", port->target);
        if (port->alias) hx_error_append(&unmatched, " (%s)", port->alias);
        if (hx_glob_match(pattern, port->target) || (port->alias && hx_glob_match(pattern, port->alias)))
            matched = weight->is_trainable = weight->needed = true;
    }
    return matched ? HX_OK : hx_fail(error, HX_BAD_ARGUMENT, "%s", unmatched.message);
}

static hx_status choose_replacement(hx_weights *weights, const hx_stored_tensor *tensor, hx_error *error) {
    hx_weight *weight = hx_table_get_text(&weights->by_name, tensor->name);
    if (!weight)
        return hx_fail(error, HX_BAD_INPUT, "--weights holds '%s', and the model has no weight of that name",
                       tensor->name);
    weight->replacement = tensor;
    return hx_stored_check_like(tensor, &weight->stored->type, error);
}

/* Makes a weight state if another method has state of the same name. If the shape or dtype differs, the names match by
 * chance and nothing is shared. The exception is a 16-bit cache that the other method has widened to float32. */
static void choose_state(hx_weights *weights, const hx_value *state) {
    hx_weight *weight = hx_table_get_text(&weights->by_name, state->name);
    if (!weight || !hx_shape_equal(&weight->stored->type.shape, &state->type.shape)) return;
    hx_dtype dtype = weight->stored->type.dtype;
    bool is_widened = state->type.dtype == HX_F32 && (dtype == HX_F16 || dtype == HX_BF16);
    if (dtype != state->type.dtype && !is_widened) return;
    weight->is_widened = is_widened;
    weight->name = state->name;
    hx_make_state(weight);
}

hx_status hx_choose_weights(const hx_exported *exported, hx_weights *weights, const hx_import_options *options,
                            hx_error *error) {
    for (size_t i = 0; i < options->trainable.count; i++)
        HX_TRY(choose_trainable(exported, weights, options->trainable.items[i], error));
    for (size_t i = 0; options->weights && i < options->weights->tensors.count; i++)
        HX_TRY(choose_replacement(weights, &options->weights->tensors.items[i], error));
    for (size_t i = 0; i < options->shared_state.count; i++) choose_state(weights, options->shared_state.items[i]);
    return HX_OK;
}
