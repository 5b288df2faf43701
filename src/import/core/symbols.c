#include "import/core/symbols.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 128, MAX_DEPTH = 64, MAX_ARGUMENTS = 16 };

typedef struct parser {
    const hx_symbols *symbols;
    const char *next;
    int depth;
    bool failed;
    char unbound[MAX_NAME]; /* the first symbol found that has no value */
    double assumed;         /* the value to assume for `unbound` */
} parser;

enum { NOT_LEVEL = 3, COMPARISON_LEVEL = 4, SIGN_LEVEL = 7 };

/* Tokens are tried in order, so "<=" must come before "<", and "**" before "*". */
static const struct {
    const char *token;
    int level;
    const char *functions;
} operations[HX_SYM_OPERATOR_COUNT] = {
    [HX_SYM_OR] = {"or ", 1, " Or "},
    [HX_SYM_AND] = {"and ", 2, " And "},
    [HX_SYM_EQUAL] = {"==", COMPARISON_LEVEL, " Equality "},
    [HX_SYM_UNEQUAL] = {"!=", COMPARISON_LEVEL, " Unequality "},
    [HX_SYM_AT_MOST] = {"<=", COMPARISON_LEVEL, " LessThan "},
    [HX_SYM_AT_LEAST] = {">=", COMPARISON_LEVEL, " GreaterThan "},
    [HX_SYM_LESS] = {"<", COMPARISON_LEVEL, " StrictLessThan "},
    [HX_SYM_GREATER] = {">", COMPARISON_LEVEL, " StrictGreaterThan "},
    [HX_SYM_ADD] = {"+", 5, " Add "},
    [HX_SYM_SUBTRACT] = {"-", 5, ""},
    [HX_SYM_POWER] = {"**", 8, " Pow PowByNatural FloatPow "},
    [HX_SYM_MULTIPLY] = {"*", 6, " Mul "},
    [HX_SYM_FLOOR_DIVIDE] = {"//", 6, " FloorDiv CleanDiv "},
    [HX_SYM_DIVIDE] = {"/", 6, " Rational IntTrueDiv FloatTrueDiv "},
    [HX_SYM_MODULO] = {"%", 6, " Mod PythonMod "},
    [HX_SYM_MINIMUM] = {NULL, 0, " Min min torch.sym_min "},
    [HX_SYM_MAXIMUM] = {NULL, 0, " Max max torch.sym_max "},
};

double hx_sym_apply(hx_sym_operator which, double a, double b) {
    if (isnan(a) || isnan(b)) return NAN;
    switch (which) {
    case HX_SYM_OR: return a != 0 || b != 0;
    case HX_SYM_AND: return a != 0 && b != 0;
    case HX_SYM_EQUAL: return a == b;
    case HX_SYM_UNEQUAL: return a != b;
    case HX_SYM_AT_MOST: return a <= b;
    case HX_SYM_AT_LEAST: return a >= b;
    case HX_SYM_LESS: return a < b;
    case HX_SYM_GREATER: return a > b;
    case HX_SYM_ADD: return a + b;
    case HX_SYM_SUBTRACT: return a - b;
    case HX_SYM_POWER: return pow(a, b);
    case HX_SYM_MULTIPLY: return a * b;
    case HX_SYM_FLOOR_DIVIDE: return floor(a / b);
    case HX_SYM_DIVIDE: return a / b;
    case HX_SYM_MODULO: return a - b * floor(a / b);
    case HX_SYM_MINIMUM: return fmin(a, b);
    default: return fmax(a, b);
    }
}

/* Applies a SymPy or Python function. `name` has a space on each side, so that strstr matches only whole words. */
static double call_function(const char *name, const double *arguments, int count) {
    for (int which = 0; which < HX_SYM_OPERATOR_COUNT && count > 1; which++) {
        if (!strstr(operations[which].functions, name)) continue;
        double result = arguments[0];
        for (int i = 1; i < count; i++) result = hx_sym_apply((hx_sym_operator)which, result, arguments[i]);
        return result;
    }
    if (count != 1) return NAN;
    if (strstr(" Integer Float ToFloat Identity Symbol float torch.sym_float ", name)) return arguments[0];
    if (strstr(" floor FloorToInt math.floor ", name)) return floor(arguments[0]);
    if (strstr(" ceiling CeilToInt math.ceil ", name)) return ceil(arguments[0]);
    if (strstr(" TruncToInt TruncToFloat math.trunc int ", name)) return trunc(arguments[0]);
    if (strstr(" RoundToInt round ", name)) return nearbyint(arguments[0]);
    if (strstr(" OpaqueUnaryFn_sqrt math.sqrt torch._sym_sqrt ", name)) return sqrt(arguments[0]);
    return strstr(" Abs abs ", name) ? fabs(arguments[0]) : NAN;
}

static bool accept(parser *p, const char *token) {
    p->next += strspn(p->next, " ");
    if (strncmp(p->next, token, strlen(token)) != 0) return false;
    p->next += strlen(token);
    return true;
}

static void expect(parser *p, const char *token) { p->failed |= !accept(p, token); }

static double look_up(parser *p, const char *name) {
    for (const hx_symbols *scope = p->symbols; scope; scope = scope->outer) {
        const double *value = hx_table_get_text(&scope->values, name);
        if (value) return *value;
    }
    if (!p->unbound[0]) snprintf(p->unbound, sizeof p->unbound, "%s", name);
    return strcmp(p->unbound, name) == 0 ? p->assumed : NAN;
}

/* Appends input to `name` up to any character in `ends`, normalized the way export names its inputs. */
static void read_word(parser *p, const char *ends, char name[MAX_NAME]) {
    size_t length = strlen(name);
    for (; *p->next && !strchr(ends, *p->next) && length + 1 < MAX_NAME; p->next++)
        if (*p->next != '\'')
            name[length++] = isalnum((unsigned char)*p->next) ? (char)tolower((unsigned char)*p->next) : '_';
    name[length] = '\0';
}

/* Parses a size such as `L['xs'][0].size()[1]`. The opening "L[" has been read already. */
static double read_input_size(parser *p) {
    char name[MAX_NAME] = "", symbol[2 * MAX_NAME];
    do {
        read_word(p, "]", name);
        expect(p, "]");
        if (*p->next == '[') read_word(p, "'0123456789", name);
    } while (!p->failed && *p->next && *p->next != '.' && *p->next != ' ' && *p->next != ')');
    expect(p, ".size()[");
    char *end = NULL;
    snprintf(symbol, sizeof symbol, "%s.%ld", name, strtol(p->next, &end, 10));
    p->next = end;
    expect(p, "]");
    return look_up(p, symbol);
}

static double read_expression(parser *p, int level);

static double read_call(parser *p, const char *name) {
    double arguments[MAX_ARGUMENTS];
    int count = 0;
    do {
        p->next += strspn(p->next, " ");
        size_t keyword = strspn(p->next, "abcdefghijklmnopqrstuvwxyz_");
        if (keyword > 0 && p->next[keyword] == '=')
            p->next += strcspn(p->next, ",)"); /* skip a keyword argument, such as integer=True */
        else if (count < MAX_ARGUMENTS)
            arguments[count++] = read_expression(p, 0);
        else
            p->failed = true;
    } while (!p->failed && accept(p, ","));
    expect(p, ")");
    return call_function(name, arguments, count);
}

/* Parses a decimal number. strtod is avoided because it depends on the locale. */
static double read_number(parser *p) {
    double number = 0, divisor = 1;
    for (; isdigit((unsigned char)*p->next); p->next++) number = number * 10 + (*p->next - '0');
    if (*p->next == '.')
        for (p->next++; isdigit((unsigned char)*p->next); p->next++) {
            number = number * 10 + (*p->next - '0');
            divisor *= 10;
        }
    return number / divisor;
}

static double read_operand(parser *p) {
    if (accept(p, "-")) return -read_expression(p, SIGN_LEVEL);
    if (accept(p, "not ")) return hx_sym_apply(HX_SYM_EQUAL, read_expression(p, NOT_LEVEL), 0);
    if (accept(p, "L[")) return read_input_size(p);
    if (isdigit((unsigned char)*p->next)) return read_number(p);
    const char *closing = accept(p, "(") ? ")" : accept(p, "'") ? "'" : NULL;
    if (closing) {
        double value = read_expression(p, 0);
        expect(p, closing);
        return value;
    }
    int length = 0;
    while (length < MAX_NAME - 3 &&
           (isalnum((unsigned char)p->next[length]) || p->next[length] == '_' || p->next[length] == '.'))
        length++;
    p->failed |= length == 0;
    char name[MAX_NAME];
    bool is_call = p->next[length] == '(';
    snprintf(name, sizeof name, is_call ? " %.*s " : "%.*s", length, p->next);
    p->next += length + is_call;
    return is_call ? read_call(p, name) : look_up(p, name);
}

static int accept_operation(parser *p, int level) {
    const char *start = p->next;
    for (int which = 0; which < HX_SYM_OPERATOR_COUNT; which++) {
        if (!operations[which].token || !accept(p, operations[which].token)) continue;
        if (operations[which].level >= level) return which;
        break;
    }
    p->next = start;
    return -1;
}

static double read_expression(parser *p, int level) {
    p->failed |= ++p->depth > MAX_DEPTH;
    double result = p->failed ? NAN : read_operand(p), previous = result;
    bool compared = false;
    for (int which; !p->failed && (which = accept_operation(p, level)) >= 0;) {
        double right = read_expression(p, operations[which].level + (which != HX_SYM_POWER));
        bool compares = operations[which].level == COMPARISON_LEVEL;
        /* Python chains comparisons: a < b < c. */
        result = compares && compared
                     ? hx_sym_apply(HX_SYM_AND, result, hx_sym_apply((hx_sym_operator)which, previous, right))
                     : hx_sym_apply((hx_sym_operator)which, result, right);
        compared = compares;
        previous = right;
    }
    p->depth--;
    return result;
}

static double evaluate(parser *p, const char *expression, double assumed) {
    p->next = expression;
    p->assumed = assumed;
    double value = read_expression(p, 0);
    return p->failed || *p->next ? NAN : value;
}

void hx_symbols_enter(hx_symbols *symbols, hx_symbols *outer) {
    *outer = *symbols;
    *symbols = (hx_symbols){{.arena = outer->values.arena}, outer->out_of_memory, outer};
}

void hx_symbols_leave(hx_symbols *symbols, const hx_symbols *outer) {
    *symbols = (hx_symbols){outer->values, symbols->out_of_memory, outer->outer};
}

void hx_symbol_bind(hx_symbols *symbols, const char *name, double value) {
    hx_arena *arena = symbols->values.arena;
    const char *key = hx_arena_text(arena, name, strlen(name));
    double *copy = hx_arena_copy(arena, &value, 1, sizeof value);
    symbols->out_of_memory |= !key || !copy || !hx_table_put_text(&symbols->values, key, copy);
}

double hx_evaluate(const hx_symbols *symbols, const char *expression) {
    return evaluate(&(parser){symbols}, expression, NAN);
}

bool hx_size_value(const hx_symbols *symbols, hx_size size, int64_t *out) {
    double value = size.expression ? hx_evaluate(symbols, size.expression) : (double)size.number;
    if (!(fabs(value) <= (double)HX_MAX_ELEMENTS)) return false;
    *out = (int64_t)value;
    return true;
}

bool hx_size_match(hx_symbols *symbols, hx_size size, int64_t actual) {
    if (!size.expression) return size.number == actual;
    parser p = {symbols};
    double at_zero = evaluate(&p, size.expression, 0);
    if (isnan(at_zero)) return true;
    if (!p.unbound[0]) return at_zero == (double)actual;

    double slope = evaluate(&p, size.expression, 1) - at_zero, solution = ((double)actual - at_zero) / slope;
    if (!isfinite(solution) || evaluate(&p, size.expression, solution) != (double)actual) return true;
    if (solution != floor(solution)) return false;
    hx_symbol_bind(symbols, p.unbound, solution);
    return true;
}
