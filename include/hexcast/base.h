/* What the runtime and the compiler share: statuses, errors, element types and the host's services.
 * Throughout the API, a pointer may be NULL only where its comment says so, and in the functions that destroy. */
#ifndef HEXCAST_BASE_H
#define HEXCAST_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HX_API __attribute__((visibility("default")))
#define HX_MAX_RANK 8

typedef enum hx_status {
    HX_OK = 0,
    HX_BAD_ARGUMENT = 1, /* the call or an option is wrong in itself */
    HX_NO_MEMORY = 2,
    HX_IO_ERROR = 3,
    HX_BAD_FILE = 4,      /* truncated, corrupt, or of another kind */
    HX_BAD_MODEL = 5,     /* a well-formed file whose graph makes no sense */
    HX_UNSUPPORTED = 6,   /* valid, but beyond what hexcast does */
    HX_BAD_INPUT = 7,     /* data that does not fit the program */
    HX_QNN_MISSING = 8,   /* Qualcomm's libraries were not found or would not load */
    HX_QNN_ERROR = 9,     /* Qualcomm's libraries loaded, but then refused a request or failed */
    HX_VERSION_SKEW = 10, /* made for another release or another chip */
    HX_NOT_ON_NPU = 11,   /* the NPU was required, and a node cannot run there */
    HX_CANCELLED = 12,
    HX_INTERNAL = 13 /* a fault in hexcast */
} hx_status;

/* Receives a failure's status and message. The caller owns it, and it is written only on failure. Every function
 * accepts NULL instead of an hx_error. */
typedef struct hx_error {
    hx_status code;
    char message[8192];
} hx_error;

typedef enum hx_dtype {
    HX_F32 = 0,
    HX_F16 = 1,
    HX_BF16 = 2,
    HX_F64 = 3,
    HX_BOOL = 4, /* one byte, 0 or 1 */
    HX_I8 = 5,
    HX_U8 = 6,
    HX_I16 = 7,
    HX_U16 = 8,
    HX_I32 = 9,
    HX_I64 = 10
} hx_dtype;

typedef struct hx_strings {
    const char *const *items;
    size_t count;
} hx_strings;

typedef enum hx_log_level { HX_LOG_WARNING = 1, HX_LOG_INFO = 2, HX_LOG_DEBUG = 3 } hx_log_level;

/* The allocator, log and progress callbacks that an application may supply. Any member may be NULL: hexcast then uses
 * the C heap, and logs nothing. The struct is copied. Its functions may be called from any thread that calls
 * hexcast. */
typedef struct hx_host {
    size_t size; /* sizeof(hx_host) */
    void *user;
    void *(*allocate)(void *user, size_t bytes, size_t alignment); /* give both of these, or neither */
    void (*release)(void *user, void *memory);
    void (*log)(void *user, hx_log_level level, const char *message);
    /* `total` is 0 when unknown. Returning false cancels the work. */
    bool (*progress)(void *user, const char *step, uint64_t done, uint64_t total);
} hx_host;

enum hx_tensor_flags {
    HX_TENSOR_UNUSED = 1,        /* an input that the model never reads */
    HX_TENSOR_UPDATED_INPUT = 2, /* an output holding the new value of the input of the same name */
    HX_TENSOR_TRAINABLE = 4,     /* a variable that is a parameter, not state */
    HX_TENSOR_GRADIENT = 8,      /* an output holding the gradient of the parameter of the same name */
    HX_TENSOR_BOUNDED = 16       /* an output whose length along one axis depends on the data: see hx_output */
};

/* Describes a dense, row-major tensor. Owned by the library: later releases may add members. */
typedef struct hx_tensor_info {
    const char *name;
    const char *alias; /* another name, such as "logits", or NULL */
    hx_dtype dtype;
    int rank;
    int64_t dims[HX_MAX_RANK];
    size_t bytes;
    uint32_t flags;
    int bounded_axis; /* with HX_TENSOR_BOUNDED: the axis for which `dims` gives a capacity; else 0 */
    float scale;      /* if not 0, the port is quantized: an element q stands for scale * (q - zero_point) */
    int32_t zero_point;
} hx_tensor_info;

HX_API const char *hx_version(void);
HX_API const char *hx_status_name(hx_status status); /* such as "bad_file" */
HX_API const char *hx_dtype_name(hx_dtype dtype);    /* such as "float32" */
HX_API size_t hx_dtype_size(hx_dtype dtype);

#ifdef __cplusplus
}
#endif
#endif
