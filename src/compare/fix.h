/* Finds options that mend a program whose outputs miss their floors, and tries them before they are offered. */
#ifndef HX_COMPARE_FIX_H
#define HX_COMPARE_FIX_H

#include "compare/ranking.h"
#include "compare/recompile.h"

typedef struct hx_fix {
    bool is_found;
    hx_compile_options options;
    size_t output;       /* the one that misses its floor by most */
    double expected_db;  /* its SQNR with the fix */
    bool is_enough;      /* every output met its floor in the trial */
    bool was_calibrated; /* the trial quantized the model */
    hx_plan_cost before, after;

    bool is_spread;
    hx_precision uniform;   /* if the error is spread, the precision that is enough throughout; 0 if none is */
    double recalibrated_db; /* the SQNR after calibrating on the compared samples, if that is far better; else NAN */
} hx_fix;

/* How many dB the output is short of passing. It is negative if the output passes. */
double hx_shortfall_db(const hx_score *score);
/* The output that is nearest to missing its floor, or that misses it by most. */
size_t hx_worst_output(const hx_comparison *comparison);

/* Also completes the ranking of a model that the quantizer has rewritten, which is all that it does if every output
 * passes. `remote` is NULL for this machine. */
hx_status hx_find_fix(const hx_recompile *r, hx_ranking *ranking, const hx_remote *remote, hx_fix *out,
                      hx_error *error);

#endif
