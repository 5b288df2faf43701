/* The kernels and QNN op packages that the user has named, as an hx_custom_ops gives them. */
#ifndef HX_RUNTIME_PLUGINS_H
#define HX_RUNTIME_PLUGINS_H

#include "ir/custom_op.h"
#include "ir/module.h"

/* Zero is an empty one. */
typedef struct hx_plugins {
    hx_arena arena;
    HX_LIST(hx_op_kernel) kernels;
    HX_LIST(void *) libraries;
    HX_LIST(hx_op_package) packages;
} hx_plugins;

/* Loads the libraries, and copies the rest. `given` may be NULL. Close them after a failure too. */
hx_status hx_plugins_open(hx_plugins *plugins, const hx_host *host, const hx_custom_ops *given, hx_error *error);
void hx_plugins_close(hx_plugins *plugins);

/* For an hx_op_call's op. NULL if there is none. */
const hx_op_kernel *hx_find_kernel(const hx_plugins *plugins, const char *op);
/* Gives the module the op packages, and its custom ops the kernels that there are. The plug-ins must outlive its use.
 */
hx_status hx_plugins_attach(const hx_plugins *plugins, hx_module *module, hx_error *error);
/* Fails unless each custom op that the graph itself runs can be computed. */
hx_status hx_check_kernels(const hx_graph *graph, hx_error *error);

/* Reads "LIBRARY:PROVIDER[:CPU|HTP]" into the arena. */
hx_status hx_parse_op_package(hx_arena *arena, const char *text, hx_op_package *out, hx_error *error);

#endif
