/* How the importer learns what a delegate of an ExecuTorch program does with its arguments. */
#ifndef HX_IMPORT_PTE_DELEGATE_H
#define HX_IMPORT_PTE_DELEGATE_H

#include "import/pte/program.h"

#define HX_DELEGATE_OP "higher_order.executorch_call_delegate"

/* One input or output of an NPU graph. It is an argument of the call, or state, or else an output that nothing reads.
 */
typedef struct hx_delegate_port {
    hx_type type;
    int argument; /* its place among the call's, or -1 */
    int state;    /* the number that an input shares with the output that replaces it, or -1 */
} hx_delegate_port;

typedef struct hx_delegate_graph {
    const char *name; /* these two as hx_opaque's */
    size_t context;
    size_t input_count, output_count;
    hx_delegate_port *ports; /* inputs and then outputs, in the order of an opaque node's */
} hx_delegate_graph;

typedef struct hx_delegate_binder {
    void *user;
    /* HX_UNSUPPORTED refuses the call, with the message as the reason. */
    hx_status (*bind)(void *user, const hx_pte_delegate *delegate, const char *method, hx_delegate_graph *out,
                      hx_error *error);
} hx_delegate_binder;

#endif
