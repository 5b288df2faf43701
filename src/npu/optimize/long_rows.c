/* Folds the data of a long 1-D convolution into an image, as text is broken into lines. As one row or one column, it
 * would leave most of each of HTP's tiles empty. Each line is extended with the ends of its neighbours, as far as the
 * kernel reaches. The pointwise nodes that follow stay on the image, since hx_cancel_layouts delays the reshape back.
 */
#include <math.h>

#include "npu/lower/lower.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"
#include "passes/passes.h"

#define SHORTEST_ROW 512
#define LEAST_FILL 0.7 /* the share of the tiles that the image must fill */

typedef struct fold_pass {
    const hx_optimize_options *options;
    bool changed;
} fold_pass;

static double in_whole_tiles(int64_t length) { return HX_TILE_SIDE * ceil((double)length / HX_TILE_SIDE); }

/* The number of lines that divides the length and fills the tiles best, or 0. Lines are at least as long as the image
 * is high, and as `extension`, which is the most that is added to each. */
static int64_t choose_height(int64_t length, int64_t extension) {
    int64_t best = 0;
    double best_fill = LEAST_FILL;
    for (int64_t height = HX_TILE_SIDE; height * HX_MAX(height, extension) <= length; height++) {
        double fill = (double)length / (in_whole_tiles(height) * in_whole_tiles(length / height));
        if (length % height != 0 || fill < best_fill) continue;
        best = height;
        best_fill = fill;
    }
    return best;
}

/* The `width` columns that come just before each line, or with `side` 1 just after it. Past the ends they are zeros. */
static hx_value *margin(hx_builder *b, hx_value *image, int side, int64_t width) {
    hx_value *columns = hx_slice(b, image, 2, side ? 0 : hx_dim(image, 2) - width, width, 1);
    return hx_pad(b, hx_slice(b, columns, 1, side, hx_dim(image, 1) - 1, 1), 1, !side, side, 0);
}

static bool fold_row(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    fold_pass *pass = user;
    if (node->op != HX_OP_CONV || hx_rank(in[0]) != 4 || !hx_may_rewrite(pass->options, node)) return false;
    hx_attr attr = node->attr;
    int64_t length = hx_dim(node->out[0], 2), stride = attr.window.stride[1];
    bool is_row = hx_row_count(in[0]) == length * stride && hx_dim(in[0], 2) == length * stride &&
                  hx_row_count(node->out[0]) == length && hx_dim(in[1], 1) == 1 && attr.window.pad_before[0] == 0;
    if (!is_row || length < SHORTEST_ROW) return false;
    int64_t before = attr.window.pad_before[1];
    int64_t after = (hx_dim(in[1], 2) - 1) * attr.window.dilation[1] + 1 - stride - before;
    int64_t height = choose_height(length, before + HX_MAX(after, 0));
    if (!height || after <= -stride || !hx_choose(pass->options->choices, HX_CHOICE_FOLD_LONG_ROWS, true)) return false;

    hx_value *image = hx_reshape(b, in[0], HX_SHAPE(1, height, length / height * stride, hx_dim(in[0], 3)));
    hx_value *parts[3] = {0};
    int count = 0;
    if (before > 0) parts[count++] = margin(b, image, 0, before);
    parts[count++] = image;
    if (after > 0) parts[count++] = margin(b, image, 1, after);
    attr.window.stride[0] = 1;
    attr.window.pad_after[0] = attr.window.pad_before[1] = attr.window.pad_after[1] = 0;
    hx_value *operands[] = {hx_concat(b, parts, count, 2), in[1], in[node->input_count - 1]};
    out[0] = hx_reshape(b, hx_emit(b, node->op, operands, node->input_count, &attr), node->out[0]->type.shape);
    pass->changed = true;
    return true;
}

hx_status hx_fold_long_rows(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    fold_pass pass = {options};
    HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.node = fold_row, .user = &pass}, error));
    return pass.changed ? hx_cancel_layouts(graph, error) : HX_OK;
}
