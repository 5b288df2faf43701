/* The importer's symbolic sizes. tests/python/test_import_*.py check its results, and tests/fuzz damages its files. */
#include <math.h>

#include "import/core/symbols.h"
#include "support/support.h"

static void sizes_and_guards_are_evaluated(void **state) {
    (void)state;
    static const struct {
        const char *text;
        double value;
    } known[] = {
        {"Add(Mul(Integer(-2), Symbol('s1', positive=True, integer=True)), Integer(3))", -11},
        {"FloorDiv(Add(Symbol('s1'), Integer(-8)), Integer(2))", -1},
        {"TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1'))))", 10},
        {"Max(Integer(1), Symbol('s1'), Integer(3))", 7},
        {"2 + 3*s1**2 - 4 // 3 - 1", 147},
        {"-s1 % 4", 1},
        {"2 <= L['xs'][0].size()[1] <= 4", 0},
        {"not L['xs'][0].size()[1] % 2 == 0 and max(1, s1) != 1", 1},
        {"L['Named']['a.b'].size()[0] == math.trunc(s1 / 2)", 1},
    };
    static const char *const unknown[] = {"Symbol('u0')", "Mystery(Integer(1))",   "Add(Integer(1)", "s1 s1", "",
                                          "L['",          "L['xs'][0].stride()[1]"};
    hx_arena arena = {0};
    hx_symbols symbols = {.values.arena = &arena};
    assert_false(hx_size_match(&symbols, (hx_size){"Mul(Integer(2), Symbol('s1'))"}, 15));
    assert_true(hx_size_match(&symbols, (hx_size){"Add(Mul(Integer(2), Symbol('s1')), Integer(1))"}, 15));
    assert_false(hx_size_match(&symbols, (hx_size){"Symbol('s1')"}, 8));
    hx_symbol_bind(&symbols, "xs_0.1", 5);
    hx_symbol_bind(&symbols, "named_a_b.0", 3);
    for (size_t i = 0; i < HX_COUNT(known); i++)
        if (hx_evaluate(&symbols, known[i].text) != known[i].value) fail_msg("%s", known[i].text);
    for (size_t i = 0; i < HX_COUNT(unknown); i++) assert_true(isnan(hx_evaluate(&symbols, unknown[i])));
    hx_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(sizes_and_guards_are_evaluated)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
