/* The symbols of a dynamic export, and expressions over them: sizes, which PyTorch writes as SymPy calls, and guards,
 * which it writes in Python. */
#ifndef HX_IMPORT_CORE_SYMBOLS_H
#define HX_IMPORT_CORE_SYMBOLS_H

#include "import/core/exported.h"

/* Those up to HX_SYM_GREATER give a bool. */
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

/* As Python computes it. NAN stands for an unknown value. */
double hx_sym_apply(hx_sym_operator which, double a, double b);

/* Start one with `{.values.arena = arena}`. */
typedef struct hx_symbols {
    hx_table values;
    bool out_of_memory;
} hx_symbols;

/* `name` is copied. A guard's `L['xs'][0].size()[1]` is the symbol "xs_0.1". */
void hx_symbol_bind(hx_symbols *symbols, const char *name, double value);
/* NAN if the expression has a symbol without a value, or is beyond this reader. */
double hx_evaluate(const hx_symbols *symbols, const char *expression);

/* False if it is unknown. */
bool hx_size_value(const hx_symbols *symbols, hx_size size, int64_t *out);
/* False if the size cannot be `actual`. Where it is linear in a symbol without a value, gives the symbol one. */
bool hx_size_match(hx_symbols *symbols, hx_size size, int64_t actual);

#endif
