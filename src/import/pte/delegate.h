/* How the importer learns what a delegate of an ExecuTorch program does with its arguments. */
#ifndef HX_IMPORT_PTE_DELEGATE_H
#define HX_IMPORT_PTE_DELEGATE_H

#include "import/pte/program.h"

#define HX_DELEGATE_OP "higher_order.executorch_call_delegate"

/* One input or output of a delegate's NPU graph: an argument of the call, state, or an output that nothing reads. */
typedef struct hx_delegate_port {
    hx_type type;
    int argument; /* its index among the call's arguments, or -1 */
    int state;    /* for state, a number shared by the input and the output that updates it; otherwise -1 */
} hx_delegate_port;

typedef struct hx_delegate_graph {
    const char *name; /* the graph's name in its NPU context */
    size_t context;
    size_t input_count, output_count;
    hx_delegate_port *ports; /* the inputs and then the outputs, in the opaque node's order */
} hx_delegate_graph;

typedef struct hx_delegate_binder {
    void *user;
    /* Describes a delegate's graph. Returning HX_UNSUPPORTED refuses the node, with the error message as the reason. */
    hx_status (*bind)(void *user, const hx_pte_delegate *delegate, const char *method, hx_delegate_graph *out,
                      hx_error *error);
} hx_delegate_binder;

#endif
