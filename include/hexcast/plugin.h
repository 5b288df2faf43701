/* Computes custom ops in C, on the CPU. A plug-in needs this header and base.h, and links nothing of hexcast's.
 *
 * A shared library exports one object, which `--plugin` and hx_custom_ops.libraries look for:
 *     static const hx_op_kernel kernels[] = {{.op = "my_ops::mul3", .run = mul3}};
 *     const hx_plugin hexcast_plugin = {HX_PLUGIN_VERSION, kernels, 1};
 * An application may instead link the kernels in, and pass such an object in hx_custom_ops.plugins. */
#ifndef HEXCAST_PLUGIN_H
#define HEXCAST_PLUGIN_H

#include <string.h>

#include "hexcast/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the layout of hx_plugin and hx_op_kernel. Later releases keep accepting earlier versions. */
#define HX_PLUGIN_VERSION 1

typedef enum hx_op_arg_kind {
    HX_ARG_NONE = 0,
    HX_ARG_TENSOR = 1,
    HX_ARG_BOOL = 2,
    HX_ARG_INT = 3,
    HX_ARG_FLOAT = 4,
    HX_ARG_STRING = 5,
    HX_ARG_DTYPE = 6,
    HX_ARG_LIST = 7
} hx_op_arg_kind;

/* One argument of a call, or one item of a list. Owned by the library: later releases may add members. */
typedef struct hx_op_arg {
    const char *name; /* in the op's schema; "" for an item */
    hx_op_arg_kind kind;
    int64_t integer; /* a bool, an int, an hx_dtype, or a tensor's place among the call's inputs */
    double real;     /* a float; also set for a bool or an int, which Python may pass for a float */
    const char *text;
    const struct hx_op_arg *const *items;
    size_t item_count;
} hx_op_arg;

/* Valid until the kernel returns. Owned by the library: later releases may add members.
 *
 * Tensors are dense, in PyTorch's shape and order, and no output overlaps another tensor. Every floating-point tensor
 * is float32, whatever the program's precision. The outputs' types are those that the export recorded. */
typedef struct hx_op_call {
    const char *op;               /* "my_ops::mul3", followed by any overload but the default: ".out" */
    const hx_op_arg *const *args; /* in the schema's order. PyTorch may leave out those that have their default */
    size_t arg_count;
    size_t input_count; /* the tensor arguments, with lists flattened */
    /* The results, with lists flattened. They are followed by one output for each input that the op writes to, which
     * starts as a copy of that input. */
    size_t output_count;
    const hx_tensor_info *const *input_info, *const *output_info;
    const void *const *inputs;
    void *const *outputs;
} hx_op_call;

/* A kernel fills every output. To fail the run, write error->message and return a status such as HX_BAD_INPUT.
 *
 * It is called on the thread that called hexcast, during compilation as well as when running. Sessions that run
 * concurrently call it concurrently. It must be a pure function of its inputs: a call whose results are unused is
 * dropped. */
typedef hx_status hx_op_kernel_fn(void *user, const hx_op_call *call, hx_error *error);

typedef struct hx_op_kernel {
    const char *op; /* "my_ops::mul3" for all its overloads, or "my_ops::mul3.out" for one */
    hx_op_kernel_fn *run;
    void *user;
    const char *writes; /* the arguments in the op's `mutates_args`, separated by commas; or NULL */
} hx_op_kernel;

typedef struct hx_plugin {
    int version; /* HX_PLUGIN_VERSION */
    const hx_op_kernel *kernels;
    size_t kernel_count;
} hx_plugin;

/* Defined by a plug-in, never by hexcast. */
HX_API extern const hx_plugin hexcast_plugin;

/* NULL if the call leaves the argument out, or passes None. */
static inline const hx_op_arg *hx_op_call_arg(const hx_op_call *call, const char *name) {
    for (size_t i = 0; i < call->arg_count; i++)
        if (call->args[i]->kind != HX_ARG_NONE && strcmp(call->args[i]->name, name) == 0) return call->args[i];
    return NULL;
}

/* The code that computes a model's custom ops. A program file names no libraries, so hexcast loads only those listed
 * here. This struct is needed only during the call that it is passed to, but each kernel's `run` and `user` must last
 * as long as the program. If two kernels implement the same op, the first is used. */
typedef struct hx_custom_ops {
    size_t size;
    const hx_plugin *const *plugins;
    size_t plugin_count;
    hx_strings libraries;   /* paths of shared libraries that export `hexcast_plugin` */
    hx_strings op_packages; /* for QNN, each "LIBRARY:PROVIDER[:CPU|HTP]" */
} hx_custom_ops;

#ifdef __cplusplus
}
#endif
#endif
