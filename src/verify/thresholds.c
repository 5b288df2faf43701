#include "verify/thresholds.h"

#include <math.h>
#include <string.h>

#include "formats/json_tree.h"

/* How far below an output's minimum SQNR one row or column may be. With few elements, its SQNR varies by chance. */
#define SLICE_ALLOWANCE_DB 15.0

double hx_threshold_db(const hx_thresholds *thresholds, const hx_port *output) {
    double named = NAN, general = NAN;
    for (size_t i = 0; i < thresholds->count; i++) {
        const hx_threshold *threshold = &thresholds->items[i];
        if (!threshold->output)
            general = threshold->db;
        else if (hx_names_port(threshold->output, output))
            named = threshold->db;
    }
    return isnan(named) ? general : named;
}

hx_floor hx_floor_of(const hx_thresholds *thresholds, const hx_port *output, bool is_quantized) {
    double asked = hx_threshold_db(thresholds, output),
           usual = is_quantized ? HX_QUANTIZED_FLOOR_DB : HX_FLOAT_FLOOR_DB;
    return (hx_floor){isnan(asked) ? usual : asked, fmin(asked, usual) - SLICE_ALLOWANCE_DB, !isnan(asked)};
}

static hx_status fail_on_name(const hx_module *module, const char *flag, const char *name, hx_error *error) {
    hx_error_set(error, HX_BAD_ARGUMENT, "%s names %s, which is no output; there are:", flag, name);
    for (size_t m = 0; m < module->methods.count; m++)
        hx_list_ports(module->methods.items[m].outputs, hx_method_result_count(&module->methods.items[m]), error);
    return HX_BAD_ARGUMENT;
}

static hx_status check_output_name(const hx_module *module, const char *name, hx_error *error) {
    const hx_method *first = module->methods.items, *end = first + module->methods.count;
    for (const hx_method *method = first; method < end; method++)
        for (size_t i = 0; i < hx_method_result_count(method); i++)
            if (hx_names_port(name, &method->outputs[i])) return HX_OK;
    return fail_on_name(module, "--min-sqnr", name, error);
}

hx_status hx_check_thresholds(const hx_thresholds *thresholds, const hx_module *module, hx_error *error) {
    for (size_t i = 0; i < thresholds->count; i++)
        if (thresholds->items[i].output) HX_TRY(check_output_name(module, thresholds->items[i].output, error));
    return HX_OK;
}

hx_status hx_parse_thresholds(hx_arena *arena, hx_strings texts, hx_thresholds *out, hx_error *error) {
    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.items[i], *equals = strrchr(text, '='), *number = equals ? equals + 1 : text;
        hx_threshold threshold = {equals ? hx_arena_text(arena, text, equals - text) : NULL};
        if (!hx_parse_real(number, &threshold.db) || !isfinite(threshold.db))
            return hx_fail(error, HX_BAD_ARGUMENT, "--min-sqnr takes DB or OUTPUT=DB, such as 30, not '%s'", text);
        if ((equals && !threshold.output) || !HX_PUSH(arena, out, threshold)) return hx_fail_memory(error);
    }
    return HX_OK;
}

static bool names_output(const char *name, const hx_method *method, size_t output) {
    size_t length = strlen(method->name);
    bool has_method = strncmp(name, method->name, length) == 0 && name[length] == ':';
    return hx_names_port(has_method ? name + length + 1 : name, &method->outputs[output]);
}

bool hx_is_logits(const hx_logits *logits, const hx_method *method, size_t output) {
    for (size_t i = 0; i < logits->outputs.count && output < hx_method_result_count(method); i++)
        if (names_output(logits->outputs.items[i], method, output)) return true;
    return false;
}

static hx_status check_logits_name(const hx_module *module, const char *name, hx_error *error) {
    bool is_found = false;
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_method *method = &module->methods.items[m];
        for (size_t i = 0; i < hx_method_result_count(method); i++) {
            if (!names_output(name, method, i)) continue;
            const hx_value *output = method->graph->outputs[i];
            is_found = true;
            if (!hx_has_float_dtype(output) || hx_dim(output, -1) < 2)
                return hx_fail(error, HX_BAD_ARGUMENT,
                               "--logits names %s, which is %s in %s: logits are floats, with the vocabulary as their "
                               "last axis",
                               name, hx_type_text(&output->type).text, method->name);
        }
    }
    return is_found ? HX_OK : fail_on_name(module, "--logits", name, error);
}

hx_status hx_check_logits(const hx_logits *logits, const hx_module *module, hx_error *error) {
    if (logits->most_kl != 0 && !(logits->most_kl > 0 && logits->outputs.count))
        return hx_fail(error, HX_BAD_ARGUMENT, "--max-kl takes a positive number, and needs --logits OUTPUT");
    for (size_t i = 0; i < logits->outputs.count; i++)
        HX_TRY(check_logits_name(module, logits->outputs.items[i], error));
    return HX_OK;
}
