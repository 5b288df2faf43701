/* ExecuTorch's QnnBackend: how it wraps a context, the options that go with it, and how it matches a call's arguments
 * to a graph's tensors, which it does by their names. */
#ifndef HX_EXECUTORCH_QNN_DELEGATE_H
#define HX_EXECUTORCH_QNN_DELEGATE_H

#include "import/pte/delegate.h"
#include "ir/module.h"
#include "npu/prepare/describe.h"

typedef struct hx_qnn_delegate {
    hx_npu_context context; /* it holds no reference to its blob */
    bool keeps_input_order; /* the context came from Qualcomm's own tools, whose names hold no numbers */
} hx_qnn_delegate;

hx_status hx_qnn_delegate_wrap(const hx_npu_context *context, bool has_fp16, hx_arena *arena, hx_pte_delegate *out,
                               hx_error *error);
/* HX_UNSUPPORTED for another back end's, or one that holds no context for HTP. */
hx_status hx_qnn_delegate_unwrap(const hx_pte_delegate *delegate, hx_qnn_delegate *out, hx_error *error);

/* Fills in all but the graph's `context`. */
hx_status hx_qnn_delegate_match(const hx_qnn_description *graph, bool keeps_input_order, hx_arena *arena,
                                hx_delegate_graph *out, hx_error *error);

#endif
