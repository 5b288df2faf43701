/* Kernels for test_plugins.py, which defines the same ops in PyTorch. */
#include <stdio.h>
#include <stdlib.h>

#include "hexcast/plugin.h"

#ifndef VERSION
#define VERSION HX_PLUGIN_VERSION
#endif
#ifndef WRITES
#define WRITES "total, counts"
#endif

/* Leaves a mark whenever the library is loaded. */
__attribute__((constructor)) static void mark(void) {
    const char *path = getenv("PLUGIN_MARK");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) fclose(file);
}

static size_t count_of(const hx_tensor_info *tensor) { return tensor->bytes / (tensor->dtype == HX_I64 ? 8 : 4); }

static void append(hx_error *out, const char *text) {
    strncat(out->message, text, sizeof out->message - strlen(out->message) - 1);
}

static void describe_arg(const hx_op_call *call, const hx_op_arg *arg, hx_error *out) {
    char text[200] = "None";
    const hx_tensor_info *tensor = arg->kind == HX_ARG_TENSOR ? call->input_info[arg->integer] : NULL;
    if (tensor)
        snprintf(text, sizeof text, "%s#%d:%d/%zu", tensor->name, (int)arg->integer, tensor->dtype, tensor->bytes);
    if (arg->kind == HX_ARG_BOOL) snprintf(text, sizeof text, "%s", arg->integer ? "True" : "False");
    if (arg->kind == HX_ARG_INT) snprintf(text, sizeof text, "%lld", (long long)arg->integer);
    if (arg->kind == HX_ARG_FLOAT) snprintf(text, sizeof text, "%.17g", arg->real);
    if (arg->kind == HX_ARG_STRING) snprintf(text, sizeof text, "'%s'", arg->text);
    if (arg->kind == HX_ARG_DTYPE) snprintf(text, sizeof text, "dtype%d", (int)arg->integer);
    append(out, arg->kind == HX_ARG_LIST ? "[" : text);
    for (size_t i = 0; i < arg->item_count; i++) {
        append(out, i ? "," : "");
        describe_arg(call, arg->items[i], out);
    }
    append(out, arg->kind == HX_ARG_LIST ? "]" : "");
}

/* Fails, with the call as its message. */
static hx_status echo(void *user, const hx_op_call *call, hx_error *error) {
    append(error, user);
    for (size_t i = 0; i < call->arg_count; i++) {
        append(error, " ");
        append(error, call->args[i]->name);
        append(error, "=");
        describe_arg(call, call->args[i], error);
    }
    return HX_BAD_INPUT;
}

/* Signs as int64, then x, 2x and 3x. */
static hx_status fan(void *user, const hx_op_call *call, hx_error *error) {
    (void)user, (void)error;
    const float *x = call->inputs[0];
    for (size_t i = 0; i < count_of(call->input_info[0]); i++) {
        ((int64_t *)call->outputs[0])[i] = x[i] > 0;
        for (size_t k = 1; k < call->output_count; k++) ((float *)call->outputs[k])[i] = (float)k * x[i];
    }
    return HX_OK;
}

static hx_status tally(void *user, const hx_op_call *call, hx_error *error) {
    (void)user, (void)error;
    for (size_t i = 0; i < count_of(call->input_info[0]); i++) {
        ((float *)call->outputs[0])[i] += ((const float *)call->inputs[1])[i];
        ((int64_t *)call->outputs[1])[i]++;
    }
    return HX_OK;
}

static hx_status ramp(void *user, const hx_op_call *call, hx_error *error) {
    (void)user, (void)error;
    for (size_t i = 0; i < count_of(call->output_info[0]); i++) ((float *)call->outputs[0])[i] = (float)i;
    return HX_OK;
}

static const hx_op_kernel kernels[] = {{.op = "plugged::echo", .run = echo, .user = "called with"},
                                       {.op = "plugged::fan.default", .run = fan},
                                       {.op = "plugged::tally", .run = tally, .writes = WRITES},
                                       {.op = "plugged::ramp", .run = ramp}};

const hx_plugin hexcast_plugin = {VERSION, kernels, sizeof kernels / sizeof kernels[0]};
