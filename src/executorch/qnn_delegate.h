/* ExecuTorch's QnnBackend: how it wraps a context, the options that go with it, and how it matches a call's arguments
 * to a graph's tensors, which it does by their names. */
#ifndef HX_EXECUTORCH_QNN_DELEGATE_H
#define HX_EXECUTORCH_QNN_DELEGATE_H

#include "import/pte/delegate.h"
#include "ir/module.h"
#include "npu/prepare/describe.h"

typedef struct hx_qnn_delegate {
    hx_npu_context context; /* borrows the delegate's bytes */
    bool keeps_input_order; /* Qualcomm's own tools made it, so its input names are not numbered */
} hx_qnn_delegate;

hx_status hx_qnn_delegate_wrap(const hx_npu_context *context, bool has_fp16, hx_arena *arena, hx_pte_delegate *out,
                               hx_error *error);
/* Reads a delegate's context. HX_UNSUPPORTED if the delegate is another back end's, or has no context for HTP. */
hx_status hx_qnn_delegate_unwrap(const hx_pte_delegate *delegate, hx_qnn_delegate *out, hx_error *error);

/* Matches the delegate's arguments to a QNN graph's tensors. It fills in all of the result but its `context`. */
hx_status hx_qnn_delegate_match(const hx_qnn_description *graph, bool keeps_input_order, hx_arena *arena,
                                hx_delegate_graph *out, hx_error *error);

#endif
