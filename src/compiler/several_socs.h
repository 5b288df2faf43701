/* Compiles for several chips, running each phase only as often as their differences demand. */
#ifndef HX_COMPILER_SEVERAL_SOCS_H
#define HX_COMPILER_SEVERAL_SOCS_H

#include "compiler/stages.h"

/* Takes the place of hx_run_stages. Fills c->parts in the order of the targets, and leaves the whole program's report
 * in c->report. */
hx_status hx_compile_for_several_socs(hx_compilation *c, hx_error *error);

#endif
