/* Reads intermediate tensors of a compiled method. Each wanted value becomes an extra output of the method, and of its
 * NPU partition. The changed method then runs on the real back ends. */
#ifndef HX_VERIFY_TAP_H
#define HX_VERIFY_TAP_H

#include "qnn/npu.h"
#include "verify/execution.h"

/* Call hx_tap_init, then hx_tap_want for each value, then hx_tap_open. Free it after a failure too. */
typedef struct hx_tap {
    hx_subject subject; /* the method without taps */
    hx_arena arena;
    hx_table wanted, buffers; /* both are keyed by the address of a value in that method */
    bool failed;

    hx_module module;
    hx_npu *npu;
    hx_execution execution; /* the method's own outputs come first */
} hx_tap;

void hx_tap_init(hx_tap *tap, const hx_subject *subject);
/* Asks for a value of the method's graph, or of a partition's body. */
void hx_tap_want(hx_tap *tap, const hx_value *value);
/* Builds and loads the tapped method. Then call hx_tap_run for each of the samples, in order. */
hx_status hx_tap_open(hx_tap *tap, const hx_sample_set *samples, hx_error *error);
void hx_tap_free(hx_tap *tap);

hx_status hx_tap_run(hx_tap *tap, size_t index, void *const *inputs, bool starts_sequence, hx_error *error);
/* The contents, in the last run, of a constant or of a value that was wanted. */
const void *hx_tap_data(const hx_tap *tap, const hx_value *value);

#endif
