#include "import/core/importer.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

void hx_add_warning(hx_importer *importer, const char *text) {
    if (!text || !HX_PUSH(&importer->builder.ir->arena, importer->warnings, text))
        hx_builder_fail_memory(&importer->builder);
}

hx_operand hx_resolve(const hx_importer *importer, const hx_argument *argument) {
    switch (argument->kind) {
    case HX_ARGUMENT_VALUE:
        return argument->value->bound ? *argument->value->bound : importer->operands[argument->value->id];
    case HX_ARGUMENT_INT: return (hx_operand){HX_OPERAND_NUMBER, .number = hx_int_number(argument->integer)};
    case HX_ARGUMENT_REAL: return (hx_operand){HX_OPERAND_NUMBER, .number = hx_real_number(argument->real)};
    case HX_ARGUMENT_BOOL: return (hx_operand){HX_OPERAND_NUMBER, .number = hx_bool_number(argument->integer)};
    default: return (hx_operand){HX_OPERAND_MISSING};
    }
}

void hx_caution(hx_call *call, const char *format, ...) {
    hx_error warning;
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(&warning, HX_OK, format, arguments);
    va_end(arguments);
    const hx_source *source = call->state->node->source;
    hx_importer_warn(call->state->importer, "%s (%s): %s", source->name,
                     source->location[0] ? source->location : source->op, warning.message);
}

void *hx_call_alloc(hx_call *call, size_t count, size_t size) { return hx_builder_scratch(call->b, count, size); }

bool hx_has_unknown_size(const hx_importer *importer, const hx_exported_node *node) {
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *output = &node->outputs.items[i];
        int64_t size;
        for (int axis = 0; output->kind == HX_ARGUMENT_VALUE && axis < output->value->rank; axis++)
            if (!hx_size_value(&importer->symbols, output->value->sizes[axis], &size)) return true;
    }
    return false;
}

bool hx_matches_one(const char *patterns, const char *name) {
    for (char pattern[64]; *patterns; patterns += strspn(patterns, " ")) {
        patterns += snprintf(pattern, sizeof pattern, "%.*s", (int)strcspn(patterns, " "), patterns);
        if (hx_glob_match(pattern, name)) return true;
    }
    return false;
}

const hx_rule *hx_find_in_table(const hx_rule *table, const char *name) {
    while (table->name && !hx_matches_one(table->name, name)) table++;
    return table->name ? table : NULL;
}
