#include "verify/fusion_error.h"

#include <math.h>

enum { STEPS_PER_UNIT = 16, STEPS = 64 };
#define ERROR_UNIT 1e-4f

/* The errors at x = 0, 1/16, ..., 4, as measured on the emulator. They are the same for V73, V75 and V81, and on QAIRT
 * 2.47 and 2.51. Tanh's error is an odd function, and Gelu's an even one. Both fade beyond 4. */
static const signed char TANH_ERRORS[STEPS + 1] = {
    0,  -22, -39, -47, -40, -16, 30, 30, 6,  -16, -34, -48, -57, -61, -60, -55, -46, -34, -21, -5,  10,  25,
    39, 51,  60,  67,  72,  72,  70, 65, 57, 46,  34,  19,  4,   -11, -26, -40, -49, -56, -58, -55, -44, -24,
    6,  47,  63,  56,  49,  44,  39, 34, 30, 27,  23,  21,  18,  16,  14,  13,  11,  10,  9,   8,   7};
static const signed char GELU_ERRORS[STEPS + 1] = {
    0,   -1,  -2,  -4,  -6,  -7,  -5,  -1,  9,  24, 35, 32, 28, 22, 16, 9,  3,   -4,  -10, -15, -19, -23,
    -25, -26, -25, -24, -22, -19, -16, -13, -9, -7, -4, -3, -3, -4, -6, -9, -14, -19, -24, -28, -32, -34,
    -33, -28, -18, 0,   26,  34,  28,  23,  19, 15, 12, 10, 8,  7,  5,  4,  3,   3,   2,   2,   1};

bool hx_is_fusable_activation(const hx_node *node) {
    bool is_curve = node->op == HX_OP_TANH || node->op == HX_OP_SIGMOID || node->op == HX_OP_GELU;
    return is_curve && node->out[0]->type.dtype == HX_F32 && !hx_node_is_quantized(node) && !node->constraint.kind;
}

static float interpolate(const signed char *errors, float x) {
    float position = fabsf(x) * STEPS_PER_UNIT;
    if (!(position < STEPS)) return 0;
    int step = (int)position;
    return ERROR_UNIT * ((float)errors[step] + (position - (float)step) * (float)(errors[step + 1] - errors[step]));
}

void hx_add_fusion_error(hx_op op, const float *x, float *y, size_t count, float share) {
    float half = op == HX_OP_SIGMOID ? 0.5f : 1; /* sigmoid(x) is (1 + tanh(x / 2)) / 2 */
    for (size_t i = 0; i < count; i++)
        y[i] += share * (op == HX_OP_GELU ? interpolate(GELU_ERRORS, x[i])
                                          : copysignf(half, x[i]) * interpolate(TANH_ERRORS, half * x[i]));
}
