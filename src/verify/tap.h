/* Sees inside a compiled method. The values wanted become extra outputs, of the method and of its NPU partitions, and
 * the result runs as any program does: so they come from the real back ends. */
#ifndef HX_VERIFY_TAP_H
#define HX_VERIFY_TAP_H

#include "qnn/npu.h"
#include "verify/execution.h"

/* Start one with hx_tap_init, say what is wanted, and open it. Free it after a failure too. */
typedef struct hx_tap {
    hx_subject subject; /* the original */
    hx_arena arena;
    hx_table wanted, buffers; /* both by the address of a value of the original method */
    bool failed;

    hx_module module;
    hx_npu *npu;
    hx_execution execution; /* the method's own outputs come first */
} hx_tap;

void hx_tap_init(hx_tap *tap, const hx_subject *subject);
/* Any value of the method's graph or of a partition's body. */
void hx_tap_want(hx_tap *tap, const hx_value *value);
/* It is then run on each of the samples, in order. */
hx_status hx_tap_open(hx_tap *tap, const hx_sample_set *samples, hx_error *error);
void hx_tap_free(hx_tap *tap);

hx_status hx_tap_run(hx_tap *tap, size_t index, void *const *inputs, bool starts_sequence, hx_error *error);
/* The contents, in the last run, of a constant or of a value that was wanted. */
const void *hx_tap_data(const hx_tap *tap, const hx_value *value);

#endif
