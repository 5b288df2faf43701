/* A netlist is one QNN graph as plain data. Lowering writes it, the cache hashes it, and the worker passes it to QNN.
 *
 * As in the IR's builder, the first failure is kept. Later calls do nothing, and return a harmless poison tensor. */
#ifndef HX_NPU_LOWER_NETLIST_H
#define HX_NPU_LOWER_NETLIST_H

#include "base/arena.h"
#include "ir/type.h"

/* The `node` of an op that belongs to no IR node, because it only converts a graph input or output. */
#define HX_NET_BOUNDARY SIZE_MAX

typedef enum hx_net_role { HX_NET_COMPUTED, HX_NET_INPUT, HX_NET_OUTPUT, HX_NET_STATIC } hx_net_role;

/* A QNN tensor. A quantized type becomes QNN's fixed point, with scales per tensor, channel or block along any axis.
 * Block scales are laid out as [channel][block], and each is 1 to 16 sixteenths of the largest in its channel. */
typedef struct hx_net_tensor {
    size_t id;
    hx_net_role role;
    hx_type type;     /* always of rank 1 or more, since QNN has no scalars */
    bool is_unsigned; /* sends an HX_I32 tensor as QNN's uint32, which the IR lacks */
    const void *data; /* a static tensor's contents; each 4-bit value takes a sign-extended byte, as in the IR */
    size_t port;      /* for an input or output: its index among the body's inputs, or among its outputs */
    /* If not 0, `data` is a matrix with this many rows, and the tensor is its transpose. The worker transposes it, so
     * that netlists need no copies of weights. */
    size_t data_rows;
} hx_net_tensor;

typedef enum hx_net_param_kind {
    HX_PARAM_UINT,
    HX_PARAM_INT,
    HX_PARAM_FLOAT,
    HX_PARAM_BOOL,
    HX_PARAM_TEXT,
    HX_PARAM_TENSOR
} hx_net_param_kind;

typedef struct hx_net_param {
    const char *name;
    hx_net_param_kind kind;
    uint32_t bits; /* the value of a scalar parameter, or the size in bytes of a text */
    const hx_net_tensor *tensor;
    const char *text;
} hx_net_param;

typedef struct hx_net_op {
    const char *package; /* the op package: QNN's built-in one, unless the caller changes it afterwards */
    const char *type;    /* such as "Conv2d" */
    size_t node;         /* the id of the IR node that the op was lowered from */
    const char *label;   /* the start of the op's name in QNN's messages and profiles; set by the preparer */
    HX_LIST(const hx_net_tensor *) in, out;
    HX_LIST(hx_net_param) params;
} hx_net_op;

typedef struct hx_netlist {
    hx_arena arena; /* callers may allocate here too, as for transposed weights and new encodings */
    hx_status status;
    hx_error *error;
    size_t node;                      /* the IR node that new ops are attributed to */
    HX_LIST(hx_net_tensor *) tensors; /* a tensor that no op uses is not sent to QNN */
    HX_LIST(hx_net_op) ops;           /* in an order in which they can run */
    bool exact_activations;           /* HTP must not fuse float16 activations into the layers before them */
    hx_net_tensor poison;
} hx_netlist;

/* The netlist must stay at the same address afterwards, since its poison tensor is handed out by pointer. */
void hx_net_init(hx_netlist *net, const hx_host *host, hx_error *error);
void hx_net_free(hx_netlist *net);
bool hx_net_uses_fp16(const hx_netlist *net);
/* Records a failure, unless there is an earlier one, and returns the poison tensor. */
hx_net_tensor *hx_net_fail(hx_netlist *net, hx_status code, const char *format, ...) HX_PRINTF(3);
static inline bool hx_net_ok(const hx_netlist *net) { return net->status == HX_OK; }
/* Zeroed memory in the arena. Running out fails the netlist, and a failed netlist always returns NULL. */
void *hx_net_alloc(hx_netlist *net, size_t count, size_t size);

/* These add a tensor. Its encoding and data are not copied, so they must outlive the netlist. A scalar gets shape
 * [1]. */
hx_net_tensor *hx_net_computed(hx_netlist *net, hx_type type);
hx_net_tensor *hx_net_static(hx_netlist *net, hx_type type, const void *data);
/* Adds a graph input. Buffers reach QNN unconverted, so `type` needs the IR value's dtype, but may have any shape. */
hx_net_tensor *hx_net_input(hx_netlist *net, size_t port, hx_type type);
/* Makes a computed tensor a graph output. It must not be an output already. Later ops may still read it. */
void hx_net_mark_output(hx_netlist *net, size_t port, hx_net_tensor *tensor);

void hx_net_add_op(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                   hx_net_tensor *const *out, int output_count);
/* Adds an op with a single new result, of type `result`, and returns that result. */
hx_net_tensor *hx_net_emit(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                           hx_type result);

/* Removes the ops that no graph output depends on. */
void hx_net_drop_unused_ops(hx_netlist *net);

/* These add a parameter to the latest op. */
void hx_net_param_uint(hx_netlist *net, const char *name, int64_t value);
void hx_net_param_int(hx_netlist *net, const char *name, int64_t value);
void hx_net_param_float(hx_netlist *net, const char *name, float value);
void hx_net_param_bool(hx_netlist *net, const char *name, bool value);
void hx_net_param_text(hx_netlist *net, const char *name, const char *text);
void hx_net_param_tensor(hx_netlist *net, const char *name, const hx_net_tensor *tensor);
/* These add a parameter that is a tensor of uint32 or of int32 to the latest op. The values are copied. */
void hx_net_param_uints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values);
void hx_net_param_ints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values);

#endif
