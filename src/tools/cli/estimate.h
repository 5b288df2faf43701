/* The time on the NPU that the compile estimated for a method, as the program's stored report gives it. */
#ifndef HX_TOOLS_CLI_ESTIMATE_H
#define HX_TOOLS_CLI_ESTIMATE_H

#include "tools/cli/model.h"

typedef struct cli_estimate {
    int64_t cycles; /* 0 if there is no estimate */
    double ms;
    const char *soc, *simulated_soc;
    HX_LIST(int64_t) partition_cycles; /* in running order */
} cli_estimate;

/* Reads the estimate of the model's selected method. `out` must be zeroed. */
hx_status cli_read_estimate(hx_arena *arena, const cli_model *model, cli_estimate *out, hx_error *error);

#endif
