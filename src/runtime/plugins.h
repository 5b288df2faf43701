/* The plug-in kernels and QNN op packages that the user supplied in an hx_custom_ops. */
#ifndef HX_RUNTIME_PLUGINS_H
#define HX_RUNTIME_PLUGINS_H

#include "ir/custom_op.h"
#include "ir/module.h"

/* A zeroed struct is an empty set. */
typedef struct hx_plugins {
    hx_arena arena;
    HX_LIST(hx_op_kernel) kernels;
    HX_LIST(void *) libraries;
    HX_LIST(hx_op_package) packages;
} hx_plugins;

/* Loads the plug-in libraries and copies everything else. `given` may be NULL. Call hx_plugins_close even on
 * failure. */
hx_status hx_plugins_open(hx_plugins *plugins, const hx_host *host, const hx_custom_ops *given, hx_error *error);
void hx_plugins_close(hx_plugins *plugins);

/* The kernel for an op such as "my_ops::mul3" or "my_ops::mul3.out", or NULL. */
const hx_op_kernel *hx_find_kernel(const hx_plugins *plugins, const char *op);
/* Binds the module's custom ops to their kernels, and sets its op packages. `plugins` must outlive the module's use. */
hx_status hx_plugins_attach(const hx_plugins *plugins, hx_module *module, hx_error *error);
/* Fails if a custom op outside the NPU partitions has neither a kernel nor a body. */
hx_status hx_check_kernels(const hx_graph *graph, hx_error *error);

/* Reads "LIBRARY:PROVIDER[:CPU|HTP]" into the arena. */
hx_status hx_parse_op_package(hx_arena *arena, const char *text, hx_op_package *out, hx_error *error);

#endif
