/* Evaluates expressions over the symbols of a dynamic export, such as s0. PyTorch writes sizes as SymPy calls and
 * guards as Python expressions, and both are read here. */
#ifndef HX_IMPORT_CORE_SYMBOLS_H
#define HX_IMPORT_CORE_SYMBOLS_H

#include "import/core/exported.h"

/* The operators up to and including HX_SYM_GREATER give a bool. */
typedef enum hx_sym_operator {
    HX_SYM_OR,
    HX_SYM_AND,
    HX_SYM_EQUAL,
    HX_SYM_UNEQUAL,
    HX_SYM_AT_MOST,
    HX_SYM_AT_LEAST,
    HX_SYM_LESS,
    HX_SYM_GREATER,
    HX_SYM_ADD,
    HX_SYM_SUBTRACT,
    HX_SYM_POWER,
    HX_SYM_MULTIPLY,
    HX_SYM_FLOOR_DIVIDE,
    HX_SYM_DIVIDE,
    HX_SYM_MODULO,
    HX_SYM_MINIMUM,
    HX_SYM_MAXIMUM,
    HX_SYM_OPERATOR_COUNT
} hx_sym_operator;

/* Applies an operator with Python's semantics. NAN stands for an unknown value. */
double hx_sym_apply(hx_sym_operator which, double a, double b);

/* The values of symbols, by name. Initialize it with `{.values.arena = arena}`. */
typedef struct hx_symbols {
    hx_table values;
    bool out_of_memory;
    const struct hx_symbols *outer; /* or NULL */
} hx_symbols;

/* Symbols that are bound between these two calls are forgotten afterwards. `outer` holds the earlier ones meanwhile. */
void hx_symbols_enter(hx_symbols *symbols, hx_symbols *outer);
void hx_symbols_leave(hx_symbols *symbols, const hx_symbols *outer);

/* Gives a symbol a value; `name` is copied. In a guard, `L['xs'][0].size()[1]` refers to the symbol "xs_0.1". */
void hx_symbol_bind(hx_symbols *symbols, const char *name, double value);
/* Returns NAN if the expression has a symbol without a value, or syntax that this parser does not support. */
double hx_evaluate(const hx_symbols *symbols, const char *expression);

/* Evaluates a size. Returns false if its value is unknown. */
bool hx_size_value(const hx_symbols *symbols, hx_size size, int64_t *out);
/* Returns false if the size cannot equal `actual`. If it is linear in one unbound symbol, solves for and binds that. */
bool hx_size_match(hx_symbols *symbols, hx_size size, int64_t actual);

#endif
