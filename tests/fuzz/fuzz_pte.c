/* A .pte file, which is imported, simplified and run. A delegate is unwrapped, and then refused: QNN reads the rest. */
#include "executorch/qnn_delegate.h"
#include "support/running.h"

static hx_status unwrap(void *user, const hx_pte_delegate *delegate, const char *method, hx_delegate_graph *out,
                        hx_error *error) {
    (void)user, (void)method, (void)out;
    hx_qnn_delegate unwrapped;
    HX_TRY(hx_qnn_delegate_unwrap(delegate, &unwrapped, error));
    int last = ((const uint8_t *)unwrapped.context.data)[unwrapped.context.size - 1];
    return hx_fail(error, HX_UNSUPPORTED, "a context for %s ends in %d", unwrapped.context.soc, last);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const hx_delegate_binder binder = {.bind = unwrap};
    fuzz_run_model(data, size, "model", &(hx_import_options){.delegates = &binder});
    return 0;
}
