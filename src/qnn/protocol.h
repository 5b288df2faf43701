/* What passes between hexcast and its worker, over one stream socket.
 *
 * Every message is a header and then a series of items, each padded to 8 bytes. The worker speaks first, with a
 * greeting, and then answers each request. A failed answer holds only the error's text. Both ends come from one build,
 * so items are plain structs. */
#ifndef HX_QNN_PROTOCOL_H
#define HX_QNN_PROTOCOL_H

#include "qnn/connection.h"

/* Raise this with any change to this file, or to how the worker builds graphs. It is part of every cache key. */
#define HX_WORKER_PROTOCOL 7
#define HX_WORKER_SOCKET 3 /* the socket's file descriptor in the worker */
#define HX_WIRE_ALIGNMENT 8
#define HX_WIRE_NAME 96

typedef enum hx_request {
    HX_REQUEST_REGISTER, /* uint64 lengths of a package's library and provider names, the names -> nothing */
    HX_REQUEST_VALIDATE, /* a netlist -> nothing */
    HX_REQUEST_PREPARE,  /* hx_wire_prepare, then its netlists -> hx_wire_prepared, the context binary */
    HX_REQUEST_SIMULATE, /* as PREPARE -> hx_wire_prepared, with only its cycles */
    HX_REQUEST_DESCRIBE, /* uint64 sizes of a graph name and a context binary, then both -> hx_wire_description */
    HX_REQUEST_LOAD,     /* uint64 slot and size, a context binary that replaces the slot's -> nothing */
    HX_REQUEST_BIND,     /* hx_wire_call, the graph's name, uint64 size of each port -> nothing */
    HX_REQUEST_EXECUTE   /* as BIND, then each input -> each output, then an hx_op_cost for each op if asked */
} hx_request;

typedef struct hx_wire_header {
    uint64_t kind; /* an hx_request, or an answer's hx_status */
    uint64_t bytes;
} hx_wire_header;

typedef struct hx_wire_greeting {
    uint64_t protocol;
    hx_qnn_versions versions;
} hx_wire_greeting;

typedef struct hx_wire_call {
    uint64_t slot, name_bytes, input_count, output_count, wants_costs;
} hx_wire_call;

typedef struct hx_wire_prepare {
    uint32_t graph_count, vtcm_mb, has_fp16;
    uint32_t exact_activations; /* do not fuse activations into layers: fusing costs float16 20 to 40 dB */
} hx_wire_prepare;

typedef struct hx_wire_prepared {
    uint64_t htp_version; /* as recorded in the binary, or 0 if unknown */
    uint64_t binary_bytes;
    uint64_t cycles; /* the simulator's estimate for all the graphs together, or 0 if it gives none */
} hx_wire_prepared;

/* Followed by the graph's name, and an hx_wire_port for each input and each output, in the binary's order. */
typedef struct hx_wire_description {
    uint32_t graph_count, name_bytes, input_count, output_count;
} hx_wire_description;

typedef struct hx_wire_port {
    char name[HX_WIRE_NAME];
    uint32_t port, dtype, rank, dims[HX_MAX_RANK];
} hx_wire_port;

/* Followed by the graph's name, its tensors and its ops. */
typedef struct hx_wire_netlist {
    uint32_t name_bytes, tensor_count, op_count;
} hx_wire_netlist;

/* Followed by `scale_count` floats, `multiplier_count` bytes, and the data. Unsent data reads as zeros. */
typedef struct hx_wire_tensor {
    uint32_t role, port, dtype, rank, dims[HX_MAX_RANK];
    uint32_t encoding, bits, scale_count, multiplier_count;
    int32_t axis, offset;
    uint32_t data_bytes, data_is_sent;
    uint32_t data_rows;  /* if not 0, the data is sent as the tensor's transpose, which has this many rows */
    uint32_t data_again; /* if not 0, no data follows: it is that of the request's nth tensor whose data was sent */
} hx_wire_tensor;

/* Followed by the uint32 numbers of its inputs and outputs, and then its parameters. */
typedef struct hx_wire_op {
    char name[HX_WIRE_NAME], package[HX_WIRE_NAME], type[HX_WIRE_NAME];
    uint32_t input_count, output_count, param_count;
} hx_wire_op;

typedef struct hx_wire_param {
    char name[HX_WIRE_NAME];
    uint32_t dtype; /* a scalar's dtype, or QNN_NOT_GIVEN for a tensor */
    uint32_t value; /* a scalar's bits, the tensor's number, or the size of a string, which follows */
} hx_wire_param;

#endif
