/* Assertions: the model's own, and those that export adds. Two kinds of the latter rest on false assumptions. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "import/aten/elementwise.h"
#include "import/aten/families.h"
#include "import/bounded/lengths.h"
#include "import/importer.h"

/* Export puts the assertions about one number within this many nodes of each other. */
enum { NEARBY_NODES = 64, LONGEST_SYMBOL = 24 };

/* Copies the next symbol that starts with `letter`, such as "u12". Returns the text after it, or NULL. */
static const char *next_symbol(const char *text, char letter, char symbol[LONGEST_SYMBOL]) {
    const char *at = strchr(text, letter);
    while (at && !isdigit((unsigned char)at[1])) at = strchr(at + 1, letter);
    if (!at) return NULL;
    size_t length = 1 + strspn(at + 1, "0123456789");
    snprintf(symbol, LONGEST_SYMBOL, "%.*s", (int)length, at);
    return at + length;
}

static bool ties_to_short_axis(const hx_importer *importer, const char *message, const char *number) {
    char symbol[LONGEST_SYMBOL];
    bool has_number = false, has_short_axis = false;
    for (const char *rest = message; (rest = next_symbol(rest, 'u', symbol));)
        has_number |= strcmp(symbol, number) == 0;
    for (const char *rest = message; (rest = next_symbol(rest, 's', symbol));)
        has_short_axis |= hx_evaluate(&importer->symbols, symbol) < 2;
    return has_number && has_short_axis;
}

/* Export takes a dynamic size for 2 or more, so from `u0 + s0 <= 20` it derives `u0 <= 18`. Where s0 is 1, as in a
 * decoder's step, that is false, and the assertion that it came from is enough. */
static bool is_derived_from_long_axis(const hx_call *call, const char *message) {
    const hx_importer *importer = call->state->importer;
    char number[LONGEST_SYMBOL], other[LONGEST_SYMBOL];
    const char *rest = next_symbol(message, 'u', number);
    if (!rest || !strstr(message, "expression u") || next_symbol(rest, 's', other)) return false;
    if (strncmp(rest, " <= ", 4) != 0 && (strncmp(rest, " >= ", 4) != 0 || rest[4] == '0')) return false;
    const hx_exported_node *node = call->state->node, *end = importer->graph->nodes + importer->graph->node_count;
    for (int i = 0; i < NEARBY_NODES && ++node < end; i++)
        if (node->inputs.count == 2 && node->inputs.items[1].kind == HX_ARGUMENT_TEXT &&
            ties_to_short_axis(importer, node->inputs.items[1].text, number))
            return true;
    return false;
}

/* torchvision tells export that NMS keeps two boxes or more, which the model itself never assumes. */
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

const hx_rule hx_assertion_rules[] = {
    {"_assert_scalar", assert_true},
    {"_assert_async", assert_true},
    {"sym_constrain_range", assert_range},
    {"sym_constrain_range_for_size", assert_range},
    {0},
};
