/* What the debugger concludes: the ranking, the fix, and both in sentences that every kind of report shows. */
#ifndef HX_COMPARE_ADVICE_H
#define HX_COMPARE_ADVICE_H

#include "compare/comparison.h"
#include "compiler/models.h"

/* Sets the report's "findings", "ranking", "fix", "fix_trial" and "uniform_precision", for a method that has been
 * measured. `place` is its index in `models` and `recipe`. `remote` is NULL for this machine. */
hx_status hx_advise(const hx_comparison *comparison, const hx_models *models, const hx_recipe *recipe, size_t place,
                    const hx_remote *remote, json_object *report, hx_error *error);

#endif
