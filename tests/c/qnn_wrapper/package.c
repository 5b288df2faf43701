/* Plays the op package of examples/custom_op, which only Qualcomm's tools could build. It records how the package is
 * registered and how each of its ops is given, and computes them by QNN's own ops, from the parameters received. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "wrapper.h"

#define PACKAGE "MyOps"
#define PROVIDER "MyOpsInterfaceProvider"

enum { REFUSED = 3110, NOT_FOUND = 4005, NO_PROVIDER = 4006, HALF_THREE = 0x4200 };

static bool is_registered[2]; /* for the CPU, and for the DSP */
static qnn_interface inner;

static qnn_result package_register(qnn_handle backend, const char *library, const char *provider, const char *target) {
    bool is_for_dsp = strcmp(target, "HTP") == 0;
    record("package %s %s %s", library, provider, target);
    if (!backend || (!is_for_dsp && access(library, R_OK) != 0)) return NOT_FOUND;
    if (strcmp(provider, PROVIDER) != 0) return NO_PROVIDER;
    if (is_registered[is_for_dsp]) return QNN_PACKAGE_IS_REGISTERED;
    is_registered[is_for_dsp] = true;
    return 0;
}

static qnn_result backend_free(qnn_handle backend) {
    memset(is_registered, 0, sizeof is_registered);
    return inner.backend_free(backend);
}

static qnn_result backend_validate(qnn_handle backend, qnn_op op) {
    if (strcmp(op.package, "qti.aisw") == 0) return inner.backend_validate(backend, op);
    if (!is_registered[0] || strcmp(op.package, PACKAGE) != 0) return NOT_FOUND;
    return strcmp(op.type, "Mul3") == 0 || strcmp(op.type, "ClipAndReduce") == 0 ? 0 : REFUSED;
}

static float float_of(const qnn_param *param) {
    float number;
    memcpy(&number, &param->scalar.bits, sizeof number);
    return number;
}

static void print_param(FILE *line, const qnn_param *param) {
    uint32_t dtype = param->is_tensor ? param->tensor.dtype : param->scalar.dtype;
    fprintf(line, " %s:%x=", param->name, dtype);
    if (param->is_tensor)
        for (uint32_t i = 0; dtype == QNN_DTYPE(QNN_INT, 32) && i < param->tensor.dims[0]; i++)
            fprintf(line, "%s%d", i ? "," : "", ((const int32_t *)param->tensor.data)[i]);
    else if (dtype == QNN_DTYPE(QNN_STRING, 8))
        fputs(param->scalar.text, line);
    else if (dtype == QNN_DTYPE(QNN_FLOAT, 32))
        fprintf(line, "%g", float_of(param));
    else
        fprintf(line, "%d", (int32_t)param->scalar.bits);
}

static void print_tensors(FILE *line, const qnn_tensor *tensors, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        fprintf(line, " %x", tensors[i].dtype);
        for (uint32_t axis = 0; axis < tensors[i].rank; axis++)
            fprintf(line, "%c%u", axis ? 'x' : ':', tensors[i].dims[axis]);
    }
}

static void record_op(const qnn_op *op) {
    char text[1024] = "";
    FILE *line = fmemopen(text, sizeof text - 1, "w");
    if (!line) return;
    print_tensors(line, op->inputs, op->input_count);
    fputs(" ->", line);
    print_tensors(line, op->outputs, op->output_count);
    for (uint32_t i = 0; i < op->param_count; i++) print_param(line, &op->params[i]);
    fclose(line);
    record("op %s::%s%s", op->package, op->type, text);
}

/* Turns a copy of a tensor into a static one of its own. QNN copies the data. */
static qnn_result create_static(qnn_handle graph, const qnn_op *op, qnn_tensor *tensor, void *data,
                                const uint32_t *count) {
    char name[128];
    snprintf(name, sizeof name, "%s.static", op->name);
    *tensor = (qnn_tensor){1, 0, name, QNN_STATIC, 0, tensor->dtype, tensor->encoding, 1, count, .data = data};
    tensor->data_bytes = *count * QNN_DTYPE_BITS(tensor->dtype) / 8;
    qnn_result result = inner.tensor_create(graph, tensor);
    tensor->name = op->name;
    return result;
}

static qnn_result add_mul3(qnn_handle graph, qnn_op op) {
    qnn_tensor operands[] = {op.inputs[0], op.inputs[0]};
    uint16_t three = operands[1].dtype == QNN_DTYPE(QNN_FLOAT, 16) ? HALF_THREE : 3;
    uint32_t count = 1;
    operands[1].encoding.tensor = (qnn_scale_offset){1, 0};
    qnn_result result = create_static(graph, &op, &operands[1], &three, &count);
    if (result) return result;
    return inner.graph_add(
        graph, (qnn_op){1, op.name, "qti.aisw", "ElementWiseMultiply", 0, NULL, 2, operands, 1, op.outputs});
}

static qnn_param float_param(const char *name, float number) {
    qnn_param param = {.name = name, .scalar.dtype = QNN_DTYPE(QNN_FLOAT, 32)};
    memcpy(&param.scalar.bits, &number, sizeof number);
    return param;
}

/* The parameters are low, high, axes and mode. */
static qnn_result add_clip_and_reduce(qnn_handle graph, qnn_op op) {
    if (op.param_count != 4 || op.output_count != 2) return REFUSED;
    qnn_param bounds[] = {float_param("min_value", (float)(int32_t)op.params[0].scalar.bits),
                          float_param("max_value", float_of(&op.params[1]))};
    qnn_result result =
        inner.graph_add(graph, (qnn_op){1, op.name, "qti.aisw", "ReluMinMax", 2, bounds, 1, op.inputs, 1, op.outputs});
    qnn_param how[] = {op.params[2], {.name = "keep_dims", .scalar = {QNN_DTYPE(QNN_BOOL, 8), {true}}}};
    how[0].tensor.dtype = QNN_DTYPE(QNN_UINT, 32);
    if (!result) result = create_static(graph, &op, &how[0].tensor, op.params[2].tensor.data, op.params[2].tensor.dims);
    if (result) return result;
    char name[128];
    snprintf(name, sizeof name, "%s.reduce", op.name);
    const char *type = strcmp(op.params[3].scalar.text, "max") == 0 ? "ReduceMax" : "ReduceMean";
    return inner.graph_add(graph, (qnn_op){1, name, "qti.aisw", type, 2, how, 1, op.inputs, 1, op.outputs + 1});
}

static qnn_result graph_add(qnn_handle graph, qnn_op op) {
    if (strcmp(op.package, PACKAGE) != 0) return inner.graph_add(graph, op);
    if (!is_registered[0]) return NOT_FOUND;
    record_op(&op);
    return strcmp(op.type, "Mul3") == 0 ? add_mul3(graph, op) : add_clip_and_reduce(graph, op);
}

void play_op_package(qnn_interface *table) {
    inner = *table;
    table->package_register = package_register;
    table->backend_free = backend_free;
    table->backend_validate = backend_validate;
    table->graph_add = graph_add;
}
