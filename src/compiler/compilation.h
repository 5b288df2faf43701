/* Starts and ends a compilation, whether it is for a program or only a trial. */
#ifndef HX_COMPILER_COMPILATION_H
#define HX_COMPILER_COMPILATION_H

#include "compiler/stages.h"

/* Checks and parses the options. `c` must be zeroed, and freed even if this fails. */
hx_status hx_compilation_start(hx_compilation *c, const hx_compile_options *options, hx_error *error);
void hx_compilation_free(hx_compilation *c);

/* Starts a trial likewise, and runs HX_PHASE_SHARED. If `recipe` is not NULL, it replaces the one that the options
 * give, and must have as many methods. */
hx_status hx_start_trial(hx_compilation *c, const hx_compile_options *options, const hx_recipe *recipe,
                         hx_error *error);
/* The simulated cycles of all the methods as they stand, or 0 if any are unknown. */
hx_status hx_count_cycles(const hx_compilation *c, double *out_cycles, hx_error *error);

#endif
