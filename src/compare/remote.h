/* The debugger, with the program on another machine. */
#ifndef HX_COMPARE_REMOTE_H
#define HX_COMPARE_REMOTE_H

#include "verify/execution.h"
#include "hexcast/compare.h"

/* hx_compare, which is this with no `remote`. The reference runs here, and tapped partitions are prepared here. */
hx_status hx_compare_on(const hx_remote *remote, const hx_compare_options *options, hx_report **out_report,
                        hx_error *error);

#endif
