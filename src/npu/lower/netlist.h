/* One QNN graph as plain data: what lowering writes, the cache hashes, and the worker replays against the library.
 *
 * As with the IR's builder, the first failure sticks, and later calls do nothing and return a harmless tensor. */
#ifndef HX_NPU_LOWER_NETLIST_H
#define HX_NPU_LOWER_NETLIST_H

#include "base/arena.h"
#include "ir/type.h"

/* Stands for the IR node of an op that only converts an input or output. */
#define HX_NET_BOUNDARY SIZE_MAX

typedef enum hx_net_role { HX_NET_COMPUTED, HX_NET_INPUT, HX_NET_OUTPUT, HX_NET_STATIC } hx_net_role;

/* A quantized type becomes QNN's fixed point. Its encoding may be per channel or per block along any axis, the
 * scales of blocks being [channel][run]. Each block's scale is 1 to 16 sixteenths of the largest in its channel. */
typedef struct hx_net_tensor {
    size_t id;
    hx_net_role role;
    hx_type type;     /* of rank 1 or more */
    bool is_unsigned; /* makes HX_I32 QNN's uint32, which the IR lacks */
    const void *data; /* of a static tensor. 4-bit values are sign-extended bytes, as in the IR */
    size_t port;      /* of an input or output: its position among the body's */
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
    uint32_t bits; /* a scalar's */
    const hx_net_tensor *tensor;
    const char *text;
} hx_net_param;

typedef struct hx_net_op {
    const char *package; /* QNN's own, unless it is set after the op is added */
    const char *type;    /* such as "Conv2d" */
    size_t node;         /* the id of the IR node that it works for */
    const char *label;   /* starts its name in QNN's messages and profiles; the preparer sets it */
    HX_LIST(const hx_net_tensor *) in, out;
    HX_LIST(hx_net_param) params;
} hx_net_op;

typedef struct hx_netlist {
    hx_arena arena; /* for the caller too: rearranged weights and encodings live here */
    hx_status status;
    hx_error *error;
    size_t node;                      /* given to new ops */
    HX_LIST(hx_net_tensor *) tensors; /* one that no op uses never reaches QNN */
    HX_LIST(hx_net_op) ops;           /* in an order in which they can run */
    hx_net_tensor poison;
} hx_netlist;

/* The netlist may not move. */
void hx_net_init(hx_netlist *net, const hx_host *host, hx_error *error);
void hx_net_free(hx_netlist *net);
/* Fails the netlist, unless it has failed already, and returns poison. */
hx_net_tensor *hx_net_fail(hx_netlist *net, hx_status code, const char *format, ...) HX_PRINTF(3);
static inline bool hx_net_ok(const hx_netlist *net) { return net->status == HX_OK; }
/* Zeroed memory in the arena. NULL once the netlist has failed, which running out of memory does. */
void *hx_net_alloc(hx_netlist *net, size_t count, size_t size);

/* Encodings, data and strings are not copied. A shape of rank 0 becomes [1]. */
hx_net_tensor *hx_net_computed(hx_netlist *net, hx_type type);
hx_net_tensor *hx_net_static(hx_netlist *net, hx_type type, const void *data);
/* The body's buffers reach QNN unconverted: a port has the same dtype and element order, in any shape. */
hx_net_tensor *hx_net_input(hx_netlist *net, size_t port, hx_type type);
/* `tensor` is computed, and no output yet. Later ops may still read it. */
void hx_net_mark_output(hx_netlist *net, size_t port, hx_net_tensor *tensor);

void hx_net_add_op(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                   hx_net_tensor *const *out, int output_count);
/* For the usual case, one new result. */
hx_net_tensor *hx_net_emit(hx_netlist *net, const char *type, hx_net_tensor *const *in, int input_count,
                           hx_type result);

/* These add a parameter to the latest op. */
void hx_net_param_uint(hx_netlist *net, const char *name, int64_t value);
void hx_net_param_int(hx_netlist *net, const char *name, int64_t value);
void hx_net_param_float(hx_netlist *net, const char *name, float value);
void hx_net_param_bool(hx_netlist *net, const char *name, bool value);
void hx_net_param_text(hx_netlist *net, const char *name, const char *text);
void hx_net_param_tensor(hx_netlist *net, const char *name, const hx_net_tensor *tensor);
/* Tensors of uint32 and of int32. The values are copied. */
void hx_net_param_uints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values);
void hx_net_param_ints(hx_netlist *net, const char *name, hx_shape shape, const int64_t *values);

#endif
