/* Assertions, both the model's and export's. Two kinds that export adds rest on false assumptions, and are dropped. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "import/aten/families.h"

/* Export puts all assertions about one symbol within NEARBY_NODES nodes of each other. */
enum { NEARBY_NODES = 64, LONGEST_SYMBOL = 24, MOST_SYMBOLS = 6 };
#define ASSERTION_PREFIX "Runtime assertion failed for expression "

/* Copies the next symbol that starts with one of `letters`, such as "u12". Returns the text after it, or NULL. */
static const char *next_symbol(const char *text, const char *letters, char symbol[LONGEST_SYMBOL]) {
    const char *at = strpbrk(text, letters);
    while (at && !isdigit((unsigned char)at[1])) at = strpbrk(at + 1, letters);
    if (!at) return NULL;
    size_t length = 1 + strspn(at + 1, "0123456789");
    snprintf(symbol, LONGEST_SYMBOL, "%.*s", (int)length, at);
    return at + length;
}

/* The range that export assumed for a symbol while tracing. A dynamic size, such as s0, is taken to be 2 or more. */
static hx_size_range traced_range(const hx_exported *exported, const char *symbol) {
    hx_size_range range = {symbol, INT64_MIN, INT64_MAX};
    for (size_t i = 0; i < exported->ranges.count; i++)
        if (strcmp(exported->ranges.items[i].symbol, symbol) == 0) range = exported->ranges.items[i];
    if (*symbol == 's') range.lowest = HX_MAX(range.lowest, 2);
    return range;
}

/* Whether `inequality` is false at both ends of the range that export assumed for each of its symbols. `rest` is the
 * part of its text still to be searched for symbols. A symbol that is bound in `values` keeps that value. */
static bool is_always_false(const hx_exported *exported, hx_symbols *values, const char *inequality, const char *rest) {
    char symbol[LONGEST_SYMBOL];
    do rest = next_symbol(rest, "su", symbol);
    while (rest && !isnan(hx_evaluate(values, symbol)));
    if (!rest) return hx_evaluate(values, inequality) == 0;
    hx_size_range range = traced_range(exported, symbol);
    bool is_false = true;
    for (int end = 0; end < 2 && is_false; end++) {
        hx_symbol_bind(values, symbol, (double)(end ? range.highest : range.lowest));
        is_false = is_always_false(exported, values, inequality, rest);
    }
    hx_symbol_bind(values, symbol, NAN);
    return is_false;
}

/* Whether the assertion with this message involves a size that is now under 2, and would rule out `number == value` if
 * that size were 2 or more. */
static bool rules_out(hx_importer *importer, const char *message, const char *number, double value) {
    char inequality[256], symbol[LONGEST_SYMBOL];
    if (sscanf(message, ASSERTION_PREFIX "%255[^']", inequality) != 1) return false;
    char *end = strstr(inequality, " on node");
    if (end) *end = '\0';
    int count = 0;
    bool has_number = false, has_short_axis = false;
    for (const char *rest = inequality; (rest = next_symbol(rest, "su", symbol)); count++) {
        has_number |= strcmp(symbol, number) == 0;
        has_short_axis |= *symbol == 's' && hx_evaluate(&importer->symbols, symbol) < 2;
    }
    if (!has_number || !has_short_axis || count > MOST_SYMBOLS || strstr(inequality, "Mod")) return false;
    hx_symbols values = {.values.arena = &importer->builder.scratch};
    hx_symbol_bind(&values, number, value);
    bool is_ruled_out = is_always_false(&importer->archive->exported, &values, inequality, inequality);
    importer->symbols.out_of_memory |= values.out_of_memory;
    return is_ruled_out;
}

/* Export assumes that a dynamic size is 2 or more, so from `u0 + s0 <= 20` it derives the bound `u0 <= 18`. That bound
 * is wrong when s0 is 1, as in a decoder's step, and the original assertion is checked anyway. A tighter bound, such as
 * `u0 <= 10`, does not follow from the original: the model asserted it, so it is kept. */
static bool is_derived_from_long_axis(const hx_call *call, const char *message) {
    hx_importer *importer = call->state->importer;
    char number[LONGEST_SYMBOL], *end;
    const char *rest = strstr(message, "expression u") ? next_symbol(message, "u", number) : NULL;
    if (!rest || (strncmp(rest, " <= ", 4) != 0 && strncmp(rest, " >= ", 4) != 0)) return false;
    double bound = (double)strtoll(rest + 4, &end, 10), beyond = rest[1] == '<' ? bound + 1 : bound - 1;
    if (strncmp(end, " on node", 8) != 0 || beyond == -1) return false;
    size_t first = call->state->position + 1;
    for (size_t i = first; i < HX_MIN(importer->graph->node_count, first + NEARBY_NODES); i++) {
        hx_argument_list inputs = importer->graph->nodes[i].inputs;
        if (inputs.count == 2 && inputs.items[1].kind == HX_ARGUMENT_TEXT &&
            rules_out(importer, inputs.items[1].text, number, beyond))
            return true;
    }
    return false;
}

/* Recognises `2 <= count of an NMS`. torchvision adds this for export's sake, and real images can break it. */
static bool is_said_of_every_nms(const hx_value *holds) {
    const hx_node *comparison = hx_made_by(holds, HX_OP_LE);
    double least;
    return comparison && hx_as_scalar(comparison->in[0], &least) && least == 2 &&
           hx_made_by(comparison->in[1], HX_OP_NMS);
}

static void assert_true(hx_call *call) {
    hx_value *holds = hx_arg_as(call, "self", HX_BOOL);
    const char *message = hx_arg_text(call, "assert_msg", "");
    if (!is_said_of_every_nms(holds) && !is_derived_from_long_axis(call, message)) hx_assert(call->b, holds, message);
}

static void assert_range(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *size = hx_arg_as(call, "size", HX_I64);
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        const char *name = is_upper ? "max" : "min";
        if (!hx_has_arg(call, name)) continue;
        hx_value *bound = hx_arg_as(call, name, HX_I64);
        hx_value *holds = is_upper ? hx_at_most(b, size, bound) : hx_at_most(b, bound, size);
        if (!is_said_of_every_nms(holds)) hx_assert(b, holds, "a size is out of range");
    }
}

/* `info` is zero for each matrix that could be inverted. */
static void assert_invertible(hx_builder *b, hx_value *info) {
    hx_assert(b, hx_reduce_truth(b, HX_OP_AMIN, hx_is(b, info, 0), hx_all_axes(info)), "a matrix is singular");
}

/* The arguments are (token, op, op's arguments...). Only the singularity check of a decomposed linalg op is
 * supported. */
static void with_effects(hx_call *call) {
    hx_builder *b = call->b;
    hx_argument_list all = hx_consume_all(call);
    const char *op = all.count > 2 && all.items[1].kind == HX_ARGUMENT_TEXT ? all.items[1].text : "its op";
    bool is_check = strcmp(op, "torch.ops.aten._linalg_check_errors.default") == 0;
    hx_value *info = is_check ? hx_operand_value(b, hx_resolve(call->state->importer, &all.items[2])) : NULL;
    if (info)
        assert_invertible(b, info);
    else
        hx_refuse(call, "%s has side effects, which are not supported", op);
    hx_yield(call, hx_full(b, HX_F32, HX_SHAPE(0), 0)); /* the next token */
}

/* _assert_tensor_metadata needs no work: the walk already checks every tensor against the file's declaration. */
static void assert_metadata(hx_call *call) { hx_consume_all(call); }

const hx_rule hx_assertion_rules[] = {
    {"higher_order::with_effects", with_effects},
    {"_assert_tensor_metadata", assert_metadata},
    {"_assert_scalar _assert_async", assert_true},
    {"sym_constrain_range sym_constrain_range_for_size", assert_range},
    {0},
};
