/* Finds the rule for an op, or explains why there is none. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "import/onnx/op.h"
#include "import/stages.h"

enum { MAX_NAME = 256 };

void hx_index_rules(hx_importer *importer, const hx_rule *table) {
    hx_builder *b = &importer->builder;
    for (; table->name; table++)
        for (const char *name = table->name; *name; name += strcspn(name, " "), name += *name == ' ') {
            hx_rule single = {hx_arena_text(&b->scratch, name, strcspn(name, " ")), table->lower, table->variant};
            hx_rule *rule = single.name ? hx_arena_copy(&b->scratch, &single, 1, sizeof single) : NULL;
            if (rule && hx_table_get_text(&importer->rules, rule->name))
                hx_builder_fail(b, HX_INTERNAL, "there are two rules for %s", rule->name);
            if (!rule || !hx_table_put_text(&importer->rules, rule->name, rule)) hx_builder_fail_memory(b);
        }
}

/* Finds the rule for this overload, or else for the op as a whole. `overload` is like ".Tensor", or is empty. */
static const hx_rule *find_named(const hx_importer *importer, const char *name, const char *overload) {
    char full[2 * MAX_NAME];
    snprintf(full, sizeof full, "%s%s", name, overload);
    const hx_rule *rule = hx_table_get_text(&importer->rules, full);
    return rule ? rule : hx_table_get_text(&importer->rules, name);
}

const hx_rule *hx_find_rule(const hx_importer *importer, const hx_exported_node *node, hx_derivation *out_derivation) {
    *out_derivation = HX_DEFINED;
    if (node->is_onnx) return &hx_onnx_rule;
    for (size_t i = 0; i < importer->definitions->ops.count; i++)
        if (hx_names_op(importer->definitions->ops.items[i], hx_op_name_of(node).text))
            return importer->definitions->rule;

    const char *op = node->source->op, *dot = strchr(op, '.');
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

const char *hx_explain_missing_rule(const hx_importer *importer, const hx_exported_node *node) {
    const char *op = node->source->op;
    if (hx_matches_one("aten.poisson.* aten.binomial.*", op))
        return "this distribution is not supported. Pass the draw in as an input";
    if (hx_has_unknown_size(importer, node)) return HX_DATA_DEPENDENT_SHAPE;
    if (hx_matches_one("aten.* prims.* higher_order.* torch.*", op))
        return "hexcast has no rule for this op. Saving program.run_decompositions() may replace it with ops that have "
               "one";
    return NULL;
}
