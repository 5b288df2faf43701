/* The part of QNN's binary interface that hexcast calls, for LP64 and core API 2.
 *
 * Qualcomm's headers cannot be redistributed, so the layouts are restated here. tests/abi/check_abi.c compares them
 * with the headers of an SDK. Members that hexcast never touches are named `unused`. */
#ifndef HX_QNN_ABI_H
#define HX_QNN_ABI_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t qnn_result; /* the low 16 bits are the code */
typedef void *qnn_handle;

enum {
    QNN_CORE_MAJOR = 2,
    QNN_HTP_BACKEND = 6,
    QNN_NOT_GIVEN = 0x7fffffff,
    QNN_LOG_ERRORS = 1,
    QNN_LOG_INFO = 3,
    QNN_DSP_RESTARTED = 1007,
    QNN_CANNOT_START = 4000,
    QNN_PACKAGE_IS_REGISTERED = 4009
};

/* An element type is its class plus its width in bits, in binary-coded decimal: float32 is 0x200 | 0x32. */
enum {
    QNN_INT = 0x000,
    QNN_UINT = 0x100,
    QNN_FLOAT = 0x200,
    QNN_SIGNED_FIXED = 0x300,
    QNN_UNSIGNED_FIXED = 0x400,
    QNN_BOOL = 0x500,
    QNN_STRING = 0x600
};
#define QNN_DTYPE(class, bits) ((uint32_t)(class) | (uint32_t)(bits) / 10 << 4 | (uint32_t)(bits) % 10)
#define QNN_DTYPE_BITS(dtype) (((dtype) >> 4 & 0xf) * 10 + ((dtype) & 0xf))

enum { QNN_GRAPH_INPUT = 0, QNN_GRAPH_OUTPUT = 1, QNN_INTERNAL = 3, QNN_STATIC = 4 };
enum { QNN_PER_TENSOR = 0, QNN_PER_AXIS = 1, QNN_NARROW_PER_TENSOR = 2, QNN_NARROW_PER_AXIS = 3, QNN_PER_BLOCK = 5 };
enum { QNN_PER_FLOAT_BLOCK = 11 };

/* real = (stored + offset) * scale */
typedef struct qnn_scale_offset {
    float scale;
    int32_t offset;
} qnn_scale_offset;

typedef struct qnn_block_scales {
    int32_t axis;
    const qnn_scale_offset *channels;
    uint32_t blocks_per_channel, bits, multiplier_storage; /* a `multiplier_storage` of 0 means one byte each */
    const uint8_t *multipliers;
} qnn_block_scales;

typedef struct qnn_encoding {
    uint32_t is_defined, kind;
    union {
        qnn_scale_offset tensor;
        struct {
            int32_t axis;
            uint32_t count;
            const qnn_scale_offset *channels;
        } axis;
        struct {
            uint32_t bits;
            float scale;
            int32_t offset;
        } narrow_tensor;
        struct {
            uint32_t bits;
            int32_t axis;
            uint32_t count;
            const float *scales;
            const int32_t *offsets;
        } narrow_axis;
        const qnn_block_scales *block;
        struct {
            uint32_t bits;
            const uint32_t *dims;           /* of one block */
            const qnn_scale_offset *blocks; /* channel by channel. Each offset is a float here */
        } float_block;
    };
} qnn_encoding;

/* Version 1 of QNN's tensor struct, padded to the size of later versions. */
typedef struct qnn_tensor {
    uint32_t version;
    _Alignas(8) uint32_t id;
    const char *name;
    uint32_t role, format, dtype;
    qnn_encoding encoding;
    uint32_t rank;
    const uint32_t *dims;
    uint32_t memory_kind; /* 0: `data` points to the contents; 1: it is a registered buffer's handle */
    void *data;
    uint32_t data_bytes;
    uint64_t unused[3];
} qnn_tensor;

typedef struct qnn_param {
    uint32_t is_tensor;
    const char *name;
    union {
        struct {
            uint32_t dtype;
            union {
                uint64_t bits;
                const char *text;
            };
        } scalar;
        qnn_tensor tensor;
    };
} qnn_param;

typedef struct qnn_op {
    uint32_t version;
    const char *name, *package, *type;
    uint32_t param_count;
    qnn_param *params;
    uint32_t input_count;
    qnn_tensor *inputs;
    uint32_t output_count;
    qnn_tensor *outputs;
} qnn_op;

/* One configuration entry. With `option` 0, it points to an HTP-specific option. Lists of entries end in NULL. */
typedef struct qnn_config {
    uint32_t option;
    const void *htp_option;
    uint64_t unused[2];
} qnn_config;

/* QAIRT 2.36 reads the SoC id right after `option`, and 2.51 reads it aligned to 8 bytes. Each release ignores the
 * other position, so both are filled. */
typedef struct qnn_htp_soc_option {
    uint32_t option; /* always 0 */
    uint32_t soc_id, aligned_soc_id;
    uint32_t unused[13];
} qnn_htp_soc_option;

enum { QNN_GRAPH_OPTIMIZATION = 1, QNN_GRAPH_PRECISION = 2, QNN_GRAPH_VTCM_MB = 3, QNN_GRAPH_HVX_THREADS = 6 };
enum { QNN_GRAPH_FUSE_ACTIVATIONS = 15 }; /* newer than the headers of QAIRT 2.36 */
enum { QNN_OPTIMIZATION_LEVEL = 3, QNN_PRECISION_HALF = 1 };

typedef struct qnn_htp_graph_option {
    uint32_t option;
    _Alignas(8) uint32_t value; /* for QNN_GRAPH_OPTIMIZATION: which option `setting` is for */
    float setting;
    uint64_t unused[5];
} qnn_htp_graph_option;

enum { QNN_CONTEXT_SHARE_WEIGHTS = 1, QNN_CONTEXT_SHARE_SPILL = 2 };

typedef struct qnn_htp_context_option {
    uint32_t option;
    union {
        bool enabled;
        struct {
            qnn_handle first_context;
            uint64_t bytes;
        } spill;
    };
} qnn_htp_context_option;

typedef struct qnn_htp_chip {
    uint32_t kind; /* 0 means an NPU that is part of the SoC */
    size_t vtcm_mb;
    uint32_t soc_id, unused, htp_version;
} qnn_htp_chip;

typedef struct qnn_hardware {
    uint32_t version;
    _Alignas(8) uint32_t id;
    uint32_t unused[5];
    const qnn_htp_chip *chip;
} qnn_hardware;

typedef struct qnn_platform {
    uint32_t version;
    _Alignas(8) uint32_t device_count;
    const qnn_hardware *devices;
} qnn_platform;

enum { QNN_POWER_CLOCKS = 1, QNN_POWER_RPC_LATENCY = 2, QNN_POWER_RPC_POLLING = 3 };
enum { QNN_CLOCKS_FOLLOW_LOAD = 0x1, QNN_CLOCKS_SAVE_POWER = 0x4, QNN_CLOCKS_PERFORM = 0x10 };
enum { QNN_CORNER_SVS = 0x40, QNN_CORNER_NOMINAL_PLUS = 0x70, QNN_CORNER_TURBO = 0x80, QNN_CORNER_HIGHEST = 0xa0 };

typedef struct qnn_voltage_vote {
    uint32_t is_set, lowest, target, highest;
} qnn_voltage_vote;

typedef struct qnn_power_option {
    uint32_t option;
    union {
        struct {
            uint32_t voter, sets_scaling, scales, policy, sets_wake_latency, wake_latency_us, unused[2];
            qnn_voltage_vote bus, core;
        } clocks;
        uint32_t microseconds;
    };
} qnn_power_option;

typedef struct qnn_power_interface {
    uint32_t kind; /* always 0 */
    qnn_result (*voter_create)(uint32_t device, uint32_t core, uint32_t *out_voter);
    qnn_result (*voter_free)(uint32_t voter);
    qnn_result (*vote)(uint32_t voter, const qnn_power_option **options);
} qnn_power_interface;

enum { QNN_MEMORY_OF_HTP = 2, QNN_HTP_SHARED_BUFFER = 1 };

typedef struct qnn_htp_memory {
    uint32_t kind;
    uint64_t buffer_bytes;
    int32_t descriptor;
    uint64_t offset;
} qnn_htp_memory;

typedef struct qnn_memory {
    uint32_t rank;
    const uint32_t *dims;
    const char *unused;
    uint32_t dtype, kind;
    const qnn_htp_memory *htp;
    uint64_t unused_end;
} qnn_memory;

enum { QNN_PROFILE_BASIC = 1, QNN_PROFILE_EACH_OP = 2, QNN_IN_CYCLES = 3 };
enum { QNN_EVENT_OF_OP = 404, QNN_EVENT_SIMULATED_CYCLES = 2006 };

typedef struct qnn_event {
    uint32_t kind, unit;
    uint64_t value;
    const char *name;
} qnn_event;

typedef struct qnn_version {
    uint32_t major, minor, patch;
} qnn_version;

typedef void qnn_log_fn(const char *format, uint32_t level, uint64_t time, va_list arguments);
typedef void qnn_unused_fn(void);

typedef struct qnn_interface {
    uint32_t backend_id;
    const char *name;
    qnn_version core_version, backend_version;
    qnn_unused_fn *unused_0;
    qnn_result (*backend_create)(qnn_handle log, const qnn_config **config, qnn_handle *out_backend);
    qnn_unused_fn *unused_2[2];
    qnn_result (*backend_build_id)(const char **out_id);
    qnn_result (*package_register)(qnn_handle backend, const char *library, const char *provider, const char *target);
    qnn_unused_fn *unused_6;
    qnn_result (*backend_validate)(qnn_handle backend, qnn_op op);
    qnn_result (*backend_free)(qnn_handle backend);
    qnn_result (*context_create)(qnn_handle backend, qnn_handle device, const qnn_config **config,
                                 qnn_handle *out_context);
    qnn_unused_fn *unused_10;
    qnn_result (*context_binary_size)(qnn_handle context, uint64_t *out_bytes);
    qnn_result (*context_binary)(qnn_handle context, void *buffer, uint64_t capacity, uint64_t *out_bytes);
    qnn_result (*context_restore)(qnn_handle backend, qnn_handle device, const qnn_config **config, const void *binary,
                                  uint64_t bytes, qnn_handle *out_context, qnn_handle profile);
    qnn_result (*context_free)(qnn_handle context, qnn_handle profile);
    qnn_result (*graph_create)(qnn_handle context, const char *name, const qnn_config **config, qnn_handle *out_graph);
    qnn_unused_fn *unused_16[2];
    qnn_result (*graph_add)(qnn_handle graph, qnn_op op);
    qnn_result (*graph_finalize)(qnn_handle graph, qnn_handle profile, qnn_handle signal);
    qnn_result (*graph_retrieve)(qnn_handle context, const char *name, qnn_handle *out_graph);
    qnn_result (*graph_execute)(qnn_handle graph, const qnn_tensor *inputs, uint32_t input_count, qnn_tensor *outputs,
                                uint32_t output_count, qnn_handle profile, qnn_handle signal);
    qnn_unused_fn *unused_22[2];
    qnn_result (*tensor_create)(qnn_handle graph, qnn_tensor *tensor);
    qnn_result (*log_create)(qnn_log_fn *callback, uint32_t level, qnn_handle *out_log);
    qnn_unused_fn *unused_26;
    qnn_result (*log_free)(qnn_handle log);
    qnn_result (*profile_create)(qnn_handle backend, uint32_t level, qnn_handle *out_profile);
    qnn_unused_fn *unused_29;
    qnn_result (*profile_events)(qnn_handle profile, const uint64_t **out_events, uint32_t *out_count);
    qnn_result (*event_children)(uint64_t event, const uint64_t **out_events, uint32_t *out_count);
    qnn_result (*event_read)(uint64_t event, qnn_event *out_event);
    qnn_unused_fn *unused_33;
    qnn_result (*profile_free)(qnn_handle profile);
    qnn_result (*memory_register)(qnn_handle context, const qnn_memory *memories, uint32_t count,
                                  qnn_handle *out_handles);
    qnn_result (*memory_deregister)(const qnn_handle *handles, uint32_t count);
    qnn_result (*platform_get)(qnn_handle log, const qnn_platform **out_platform);
    qnn_result (*platform_free)(qnn_handle log, const qnn_platform *platform);
    qnn_result (*power_interface)(const qnn_power_interface **out_interface);
    qnn_result (*device_create)(qnn_handle log, const qnn_config **config, qnn_handle *out_device);
    qnn_unused_fn *unused_41[2];
    qnn_result (*device_free)(qnn_handle device);
} qnn_interface;

typedef qnn_result qnn_providers_fn(const qnn_interface ***out_providers, uint32_t *out_count);

/* What libQnnSystem reads from a context binary. */

typedef struct qnn_htp_graph_facts {
    uint32_t version;
    uint64_t spill_bytes;
} qnn_htp_graph_facts;

typedef struct qnn_htp_context_facts {
    uint32_t version, htp_version;
} qnn_htp_context_facts;

typedef struct qnn_graph_info {
    uint32_t version;
    const char *name;
    uint32_t input_count;
    const qnn_tensor *inputs;
    uint32_t output_count;
    const qnn_tensor *outputs;
    uint64_t unused[2];
    uint32_t facts_bytes; /* `facts_bytes` and `facts` exist from version 3 */
    const qnn_htp_graph_facts *facts;
    uint64_t unused_end;
} qnn_graph_info;

typedef struct qnn_binary_info {
    uint32_t version;
    union {
        struct {
            uint64_t unused[14];
            uint32_t graph_count;
            const qnn_graph_info *graphs;
        } before_3;
        struct {
            uint64_t unused[11];
            uint32_t graph_count;
            const qnn_graph_info *graphs;
            const qnn_platform *platform;
            uint32_t facts_bytes;
            const qnn_htp_context_facts *facts;
        } from_3;
    };
} qnn_binary_info;

typedef struct qnn_system_interface {
    uint32_t backend_id;
    const char *name;
    qnn_version version;
    qnn_result (*reader_create)(qnn_handle *out_reader);
    qnn_result (*read_binary)(qnn_handle reader, const void *binary, uint64_t bytes, const qnn_binary_info **out_info,
                              uint64_t *out_info_bytes);
    qnn_unused_fn *unused_2;
    qnn_result (*reader_free)(qnn_handle reader);
} qnn_system_interface;

typedef qnn_result qnn_system_providers_fn(const qnn_system_interface ***out_providers, uint32_t *out_count);

_Static_assert(sizeof(qnn_encoding) == 40, "QNN's layout");
_Static_assert(sizeof(qnn_tensor) == 144 && offsetof(qnn_tensor, data) == 104, "QNN's layout");
_Static_assert(sizeof(qnn_param) == 160 && sizeof(qnn_op) == 80, "QNN's layout");
_Static_assert(sizeof(qnn_htp_graph_option) == 56 && sizeof(qnn_htp_context_option) == 24, "QNN's layout");
_Static_assert(sizeof(qnn_graph_info) == 88 && sizeof(qnn_power_option) == 68 && sizeof(qnn_memory) == 48,
               "QNN's layout");
_Static_assert(offsetof(qnn_interface, device_free) == 40 + 43 * 8, "QNN's layout");

#endif
