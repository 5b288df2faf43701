/* From an op's name to its rule, or to the reason that it has none. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "import/aten/families.h"
#include "import/importer.h"

enum { MAX_NAME = 256 };

void hx_index_rules(hx_importer *importer) {
#define HX_AS_TABLE(family) hx_##family##_rules,
    static const hx_rule *const families[] = {HX_RULE_FAMILIES(HX_AS_TABLE)};
    hx_builder *b = &importer->builder;
    importer->rules = (hx_table){.arena = &b->scratch};
    for (size_t i = 0; i < HX_COUNT(families); i++)
        for (const hx_rule *rule = families[i]; rule->name; rule++) {
            if (hx_table_get_text(&importer->rules, rule->name))
                hx_builder_fail(b, HX_INTERNAL, "there are two rules for %s", rule->name);
            if (!hx_table_put_text(&importer->rules, rule->name, (void *)rule)) hx_builder_fail_memory(b);
        }
}

/* `overload` has its dot, or is empty. */
static const hx_rule *find_named(const hx_importer *importer, const char *name, const char *overload) {
    char full[2 * MAX_NAME];
    snprintf(full, sizeof full, "%s%s", name, overload);
    const hx_rule *rule = hx_table_get_text(&importer->rules, full);
    return rule ? rule : hx_table_get_text(&importer->rules, name);
}

const hx_rule *hx_find_rule(const hx_importer *importer, const char *op, hx_derivation *out_derivation) {
    const char *dot = strchr(op, '.');
    if (!dot || strlen(op) + 2 > MAX_NAME) return NULL;
    int length = (int)strcspn(dot + 1, ".");
    const char *overload = dot + 1 + length;
    char name[MAX_NAME];
    if (strncmp(op, "aten.", 5) == 0)
        snprintf(name, sizeof name, "%.*s", length, dot + 1);
    else
        snprintf(name, sizeof name, "%.*s::%.*s", (int)(dot - op), op, length, dot + 1);

    *out_derivation = HX_AS_WRITTEN;
    const hx_rule *rule = find_named(importer, name, overload);
    if (rule) return rule;
    if (hx_op_is_in_place(op)) {
        *out_derivation = HX_IN_PLACE;
        if (hx_glob_match("__i*", name))
            memmove(name + 2, name + 3, strlen(name) - 2);
        else
            name[strlen(name) - 1] = '\0';
    } else if (hx_glob_match("*_copy", name)) {
        *out_derivation = HX_COPYING;
        name[strlen(name) - strlen("_copy")] = '\0';
    }
    return find_named(importer, name, overload);
}

bool hx_has_unknown_size(const hx_importer *importer, const hx_exported_node *node) {
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *output = &node->outputs.items[i];
        int64_t size;
        for (int axis = 0; output->kind == HX_ARGUMENT_VALUE && axis < output->value->rank; axis++)
            if (!hx_size_value(&importer->symbols, output->value->sizes[axis], &size)) return true;
    }
    return false;
}

static bool matches_any(const char *const *patterns, const char *op) {
    while (*patterns && !hx_glob_match(*patterns, op)) patterns++;
    return *patterns != NULL;
}

/* NULL for a custom op. */
static const char *explain_missing_rule(const hx_importer *importer, const hx_exported_node *node) {
    static const char *const loops[] = {"higher_order.while_loop*", "higher_order.*scan", "higher_order.map*", NULL};
    static const char *const random[] = {"aten.rand*",
                                         "aten.bernoulli*",
                                         "aten.normal*",
                                         "aten.uniform*",
                                         "aten.multinomial*",
                                         "aten.exponential*",
                                         "aten.geometric*",
                                         "aten.poisson*",
                                         "aten.cauchy*",
                                         "aten.log_normal*",
                                         NULL};
    static const char *const own[] = {"aten.*", "prims.*", "higher_order.*", "torch.*", NULL};
    const char *op = node->source->op;
    if (matches_any(loops, op))
        return "loops in the graph are not supported. Write a Python loop of fixed length, which export unrolls, or "
               "export one step and call it from your own loop";
    if (matches_any(random, op))
        return "random numbers are not supported. Call model.eval() before export, or pass the noise in as an input";
    if (hx_has_unknown_size(importer, node)) return HX_DATA_DEPENDENT_SHAPE;
    if (matches_any(own, op))
        return "hexcast has no rule for this op. Saving program.run_decompositions() may replace it with ops that have "
               "one";
    return NULL;
}

void hx_refuse_without_rule(hx_importer *importer, const hx_exported_node *node) {
    const char *reason = explain_missing_rule(importer, node);
    if (reason)
        hx_builder_fail(&importer->builder, HX_UNSUPPORTED, "%s", reason);
    else
        hx_refuse_undefined(importer, node);
}
