#include "compilation/thresholds.h"

#include <math.h>
#include <string.h>

struct hx_threshold {
    const char *output; /* NULL: every output that no other threshold names */
    double db;
};

double hx_threshold_db(const hx_compilation *c, const hx_port *output) {
    double named = NAN, general = NAN;
    for (size_t i = 0; i < c->thresholds.count; i++) {
        const struct hx_threshold *threshold = &c->thresholds.items[i];
        if (!threshold->output)
            general = threshold->db;
        else if (hx_names_port(threshold->output, output))
            named = threshold->db;
    }
    return isnan(named) ? general : named;
}

double hx_required_db(const hx_compilation *c, const hx_port *output) {
    enum { POOR_DB = 20 };
    double asked = hx_threshold_db(c, output);
    return isnan(asked) ? POOR_DB : asked;
}

static hx_status check_output_name(const hx_module *module, const char *name, hx_error *error) {
    const hx_method *first = module->methods.items, *end = first + module->methods.count;
    for (const hx_method *method = first; method < end; method++)
        for (size_t i = 0; i < hx_method_result_count(method); i++)
            if (hx_names_port(name, &method->outputs[i])) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "--min-sqnr names %s, which is no output; there are:", name);
    for (const hx_method *method = first; method < end; method++)
        hx_list_ports(method->outputs, hx_method_result_count(method), error);
    return HX_BAD_ARGUMENT;
}

hx_status hx_stage_parse_thresholds(hx_compilation *c, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    for (size_t i = 0; i < c->options.min_sqnr.count; i++) {
        const char *text = c->options.min_sqnr.items[i], *equals = strrchr(text, '='),
                   *number = equals ? equals + 1 : text;
        struct hx_threshold threshold = {equals ? hx_arena_text(arena, text, equals - text) : NULL};
        if (!hx_parse_real(number, &threshold.db) || !isfinite(threshold.db))
            return hx_fail(error, HX_BAD_ARGUMENT, "--min-sqnr takes DB or OUTPUT=DB, such as 30, not '%s'", text);
        if ((equals && !threshold.output) || !HX_PUSH(arena, &c->thresholds, threshold)) return hx_fail_memory(error);
        if (equals) HX_TRY(check_output_name(&c->module, threshold.output, error));
    }
    return HX_OK;
}
