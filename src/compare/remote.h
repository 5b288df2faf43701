/* The debugger, with the program on another machine. */
#ifndef HX_COMPARE_REMOTE_H
#define HX_COMPARE_REMOTE_H

#include "hexcast/compare.h"
#include "verify/execution.h"

/* Like hx_compare, but the program runs on `remote`. The reference runs, and partitions are prepared, locally. */
hx_status hx_compare_on(const hx_remote *remote, const hx_compare_options *options, hx_report **out_report,
                        hx_error *error);

#endif
