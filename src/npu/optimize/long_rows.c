/* Folds the data of a long 1-D convolution into an image, as text is broken into lines. As one row or one column, it
 * would leave most of each of HTP's tiles empty. Each line is extended with the ends of its neighbours, as far as the
 * kernel reaches. The nodes that follow stay on the image, as long as they work row by row.
 */
#include <math.h>

#include "base/number.h"
#include "npu/lower/lower.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

#define SHORTEST_ROW 512
#define MOST_LINES 32
#define LEAST_FILL 0.7 /* the share of the tiles that the image must fill */

typedef struct fold_pass {
    const hx_optimize_options *options;
    bool by_rule, has_folded;
} fold_pass;

static double in_whole_tiles(int64_t length) { return (double)hx_round_up((size_t)length, HX_TILE_SIDE); }

/* The most lines that divide the length and fill the tiles, or 0. No line is shorter than `extension`. */
static int64_t choose_height(int64_t length, int64_t extension) {
    for (int64_t height = MOST_LINES; height >= HX_TILE_SIDE; height--) {
        double fill = (double)length / (in_whole_tiles(height) * in_whole_tiles(length / height));
        if (length % height == 0 && length / height >= extension && fill >= LEAST_FILL) return height;
    }
    return 0;
}

/* The `width` columns that come just before each line, or with `side` 1 just after it. Past the ends they are zeros. */
static hx_value *margin(hx_builder *b, hx_value *image, int side, int64_t width) {
    hx_value *columns = hx_slice(b, image, 2, side ? 0 : hx_dim(image, 2) - width, width, 1);
    return hx_pad(b, hx_slice(b, columns, 1, side, hx_dim(image, 1) - 1, 1), 1, !side, side, 0);
}

static hx_value *fold_convolution(hx_builder *b, const fold_pass *pass, const hx_node *node, hx_value *const *in) {
    hx_attr attr = node->attr;
    int64_t length = hx_dim(node->out[0], 2), stride = attr.window.stride[1];
    bool is_row = hx_row_count(in[0]) == length * stride && hx_dim(in[0], 2) == length * stride &&
                  hx_row_count(node->out[0]) == length && hx_dim(in[1], 1) == 1 && attr.window.pad_before[0] == 0;
    if (!is_row || length < SHORTEST_ROW) return NULL;
    int64_t before = attr.window.pad_before[1];
    int64_t after = (hx_dim(in[1], 2) - 1) * attr.window.dilation[1] + 1 - stride - before;
    int64_t height = choose_height(length, before + HX_MAX(after, 0));
    if (!height || after <= -stride || !hx_choose(pass->options->choices, HX_CHOICE_FOLD_LONG_ROWS, pass->by_rule))
        return NULL;

    hx_value *image = hx_reshape(b, in[0], HX_SHAPE(1, height, length / height * stride, hx_dim(in[0], 3)));
    hx_value *parts[3] = {0};
    int count = 0;
    if (before > 0) parts[count++] = margin(b, image, 0, before);
    parts[count++] = image;
    if (after > 0) parts[count++] = margin(b, image, 1, after);
    attr.window.stride[0] = 1;
    attr.window.pad_after[0] = attr.window.pad_before[1] = attr.window.pad_after[1] = 0;
    hx_value *operands[] = {hx_concat(b, parts, count, 2), in[1], in[node->input_count - 1]};
    return hx_emit(b, node->op, operands, node->input_count, &attr);
}

/* Builds a node whose first operand is a folded row on that operand's image. */
static hx_value *follow_image(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int count = hx_row_operand_count(node);
    int64_t length = count ? hx_row_count(node->out[0]) : 0;
    if (length < SHORTEST_ROW || hx_dim(node->out[0], -2) != length || node->input_count > HX_MOST_ROW_OPERANDS)
        return NULL;
    const hx_value *image = hx_before_reshape(in[0]);
    if (hx_rank(image) != 4 || hx_dim(image, 1) == 1 || hx_dim(image, 1) * hx_dim(image, 2) != length ||
        hx_row_count(in[0]) != length || hx_count(image) != hx_count(in[0]))
        return NULL;
    hx_value *operands[HX_MOST_ROW_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        hx_shape shape = HX_SHAPE(1, hx_dim(image, 1), hx_dim(image, 2), hx_dim(in[i], -1));
        operands[i] = i < count && hx_row_count(in[i]) == length ? hx_reshape(b, in[i], shape) : in[i];
    }
    return hx_emit_on_rows(b, node, operands);
}

static bool fold_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    fold_pass *pass = user;
    if (!hx_may_rewrite(pass->options, node)) return false;
    hx_value *image = NULL;
    if (node->op == HX_OP_CONV && hx_rank(in[0]) == 4)
        image = fold_convolution(b, pass, node, in);
    else if (pass->has_folded)
        image = follow_image(b, node, in);
    if (!image) return false;
    out[0] = hx_reshape(b, image, node->out[0]->type.shape);
    pass->has_folded = true;
    return true;
}

/* HTP folds a row better by itself, but only in a convolution that keeps a length divisible by 8. Changing layouts is
 * slow, so either all of a graph's rows are folded here, or none. */
static bool has_row_that_htp_leaves(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (node->op != HX_OP_CONV || hx_rank(node->in[0]) != 4 || hx_dim(node->in[0], 1) != 1) continue;
        int64_t length = hx_dim(node->out[0], 2);
        if (length >= SHORTEST_ROW && (length != hx_dim(node->in[0], 2) || length % HX_TILE_SIDE != 0)) return true;
    }
    return false;
}

hx_status hx_fold_long_rows(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    fold_pass pass = {options, has_row_that_htp_leaves(*graph)};
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = fold_node, .user = &pass}, error);
}
