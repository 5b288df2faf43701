/* Steps that quantize, dequantize and requantize. */
#include "cpu/steps/int/common.h"
#include "cpu/strides.h"

enum {
    UNIT = 256,       /* elements in one unit of work */
    PIECE = 2048,     /* elements converted at a time, so that intermediate floats stay in cache */
    TABLE_BYTES = 256 /* the size of the table that the look_up kernel reads */
};

/* A coding of size 0 means float32. `and_back` fuses a quantize with the dequantize that follows it, so the integers
 * exist only in scratch. */
typedef struct cast_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    hx_coding from, to;
    bool and_back;
    int64_t count;
} cast_step;

static void run_cast(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const cast_step *step = state;
    const hx_integer_kernels *kernels = step->kernels;
    void *in = hx_cpu_address(worker, step->in), *out = hx_cpu_address(worker, step->out);
    int64_t last = HX_MIN(end * UNIT, step->count);
    for (int64_t at = first * UNIT; at < last; at += PIECE) {
        int64_t count = HX_MIN(last - at, PIECE);
        float *reals = !step->from.size ? (float *)in + at : step->to.size ? worker->scratch : (float *)out + at;
        if (step->from.size) kernels->dequantize(reals, (char *)in + at * step->from.size, count, &step->from);
        void *stored = step->and_back ? worker->scratch : (char *)out + at * step->to.size;
        if (step->to.size) kernels->quantize(stored, reals, count, &step->to);
        if (step->and_back) kernels->dequantize((float *)out + at, stored, count, &step->to);
    }
}

/* Quantizes an NCHW image and moves its channels last, in one step. A few pixels of each plane are quantized into a
 * 256-byte buffer. The look_up kernel then interleaves them, using that buffer as its table and fixed `indices`. */
typedef struct image_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    hx_coding to;
    int64_t channels, pixels, unit_pixels;
    uint8_t indices[TABLE_BYTES];
} image_step;

static void run_image(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const image_step *step = state;
    uint8_t *planes = worker->scratch;
    int64_t units = hx_ceil_div(step->pixels, step->unit_pixels), pixel_bytes = step->channels * step->to.size;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t image = unit / units * step->pixels, pixel = unit % units * step->unit_pixels;
        int64_t count = HX_MIN(step->pixels - pixel, step->unit_pixels);
        const float *in = (const float *)hx_cpu_address(worker, step->in) + image * step->channels + pixel;
        for (int64_t c = 0; c < step->channels; c++) {
            step->kernels->quantize(planes + c * step->unit_pixels * step->to.size, in + c * step->pixels, count,
                                    &step->to);
        }
        uint8_t *out = (uint8_t *)hx_cpu_address(worker, step->out) + (image + pixel) * pixel_bytes;
        step->kernels->look_up(&(hx_byte_rows){out, step->indices, .rows = 1, .columns = count * pixel_bytes}, planes);
    }
}

static bool moves_few_channels_last(const hx_node *node) {
    int rank = hx_rank(node->in[0]);
    if (rank < 3 || hx_dim(node->in[0], 1) > 4 || !hx_only_moves(node)) return false;
    for (int axis = 1; axis < rank - 1; axis++) {
        if (node->attr.permute.axes[axis] != axis + 1) return false;
    }
    return node->attr.permute.axes[0] == 0;
}

static void plan_image(hx_cpu_planner *planner, const hx_value *in, const hx_node *permute) {
    hx_cpu_absorb(planner, permute);
    image_step step = {hx_integer_kernels_of(planner),
                       hx_cpu_read(planner, in),
                       hx_cpu_write(planner, permute->out[0]),
                       hx_coding_of(permute->out[0]),
                       hx_dim(in, 1),
                       hx_shape_span(&in->type.shape, 2, hx_rank(in))};
    int64_t size = step.to.size;
    step.unit_pixels = TABLE_BYTES / 4 / size;
    for (int64_t i = 0; i < step.unit_pixels * step.channels * size; i++) {
        int64_t channel = i / size % step.channels, pixel = i / size / step.channels;
        step.indices[i] = (uint8_t)((channel * step.unit_pixels + pixel) * size + i % size);
    }
    HX_ADD_STEP(planner, "quantize_image", run_image, &step,
                .units = hx_dim(in, 0) * hx_ceil_div(step.pixels, step.unit_pixels), .cycles = (double)hx_count(in) / 2,
                .scratch_bytes = TABLE_BYTES);
}

static bool takes_cast(const hx_node *node) {
    if (node->op != HX_OP_CAST) return false;
    const hx_value *in = node->in[0], *out = node->out[0];
    int from = hx_coding_of(in).size, to = hx_coding_of(out).size;
    return (from || to) && (from || in->type.dtype == HX_F32) && (to || out->type.dtype == HX_F32);
}

static void plan_cast(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    cast_step step = {hx_integer_kernels_of(planner), .from = hx_coding_of(in), .to = hx_coding_of(out),
                      .count = hx_count(out)};
    const hx_node *user = step.from.size ? NULL : hx_cpu_only_user(planner, out);
    if (user && user->op == HX_OP_PERMUTE && moves_few_channels_last(user)) {
        plan_image(planner, in, user);
        return;
    }
    if (user && user->op == HX_OP_CAST && user->out[0]->type.dtype == HX_F32) {
        hx_cpu_absorb(planner, user);
        out = user->out[0];
        step.and_back = true;
    }
    step.in = hx_cpu_read(planner, in);
    step.out = hx_cpu_write(planner, out);
    if (hx_bytes(in) == hx_bytes(out)) hx_cpu_allow_in_place(planner, step.out, step.in);
    const char *name = step.and_back ? "round" : step.to.size ? "quantize" : "dequantize";
    HX_ADD_STEP(planner, name, run_cast, &step, .units = hx_ceil_div(step.count, UNIT),
                .cycles = (double)step.count / 3, .scratch_bytes = sizeof(float[PIECE]));
}

const hx_cpu_family hx_integer_casts = {takes_cast, plan_cast};
