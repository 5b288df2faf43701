/* Lays a transformer's tokens out as an image. HTP works in tiles of 8 rows by 8 columns (4 columns, in 16 bits), so a
 * sequence that is given to it as a single row of an image leaves most of each tile empty.
 *
 * A region is a connected set of nodes that work row by row on equally many tokens. Its tensors all get the shape
 * [1, height, width, channels]. Where the tokens do not fill that grid, the last ones are repeated. The copies compute
 * just what their originals do, so no tensor's range changes. A node that mixes tokens, as attention does with its keys
 * and values, reads the tokens without the copies. */
#include <math.h>

#include "npu/lower/lower.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

#define LEAST_IMAGE_SIDE 5 /* fills more than half of a tile */
#define FEWEST_TOKENS_IN_8_BITS 17
#define FEWEST_TOKENS_IN_16_BITS 257 /* HTP folds a shorter row as well by itself */

typedef struct grid {
    int64_t height, width;
} grid;

typedef struct region {
    int layers;
    bool normalizes; /* it has a norm or a softmax, so is more than a plain multilayer perceptron */
    grid image;      /* the shape in which one of its tensors is an image already, or zeros */
    grid chosen;     /* zeros if the region is left as it is */
} region;

typedef struct gridder {
    const hx_optimize_options *options;
    size_t *parents;  /* by value id: a forest, with a tree for each region */
    region *regions;  /* by the id of the tree's root */
    hx_value **tiled; /* by value id: the value in the new graph, laid out as its region's grid */
} gridder;

static size_t root_of(const gridder *g, const hx_value *value) {
    size_t id = value->id;
    while (g->parents[id] != id) id = g->parents[id] = g->parents[g->parents[id]];
    return id;
}

static int row_operands(const hx_node *node) {
    bool keeps_rows = node->op == HX_OP_RESHAPE && hx_count(node->out[0]) > 0 && hx_rank(node->out[0]) > 1 &&
                      hx_dim(node->in[0], -1) == hx_dim(node->out[0], -1);
    return keeps_rows ? 1 : hx_row_operand_count(node);
}

/* Whether each operand that is read by rows has either all the result's rows, or one row for all of them. */
static bool joins_a_region(const gridder *g, const hx_node *node) {
    int count = hx_may_rewrite(g->options, node) ? row_operands(node) : 0;
    if (count == 0 || node->out[0]->type.dtype != HX_F32 || hx_row_count(node->out[0]) == 1) return false;
    /* An activation stays with its convolution, since HTP fuses the two. */
    if (node->input_count == 1 && hx_op_has(node->op, HX_POINTWISE) && hx_made_by(node->in[0], HX_OP_CONV))
        return false;
    for (int i = 0; i < count; i++) {
        int64_t rows = hx_row_count(node->in[i]);
        if (rows != 1 && rows != hx_row_count(node->out[0])) return false;
    }
    return true;
}

static void find_regions(gridder *g, const hx_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++) g->parents[i] = i;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        for (int j = 0; joins_a_region(g, node) && j < row_operands(node); j++)
            if (hx_row_count(node->in[j]) > 1 && !hx_is_constant(node->in[j]))
                g->parents[root_of(g, node->in[j])] = root_of(g, node->out[0]);
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!joins_a_region(g, node)) continue;
        region *r = &g->regions[root_of(g, node->out[0])];
        r->layers += node->op == HX_OP_LINEAR;
        r->normalizes |= hx_op_is_norm(node->op) || node->op == HX_OP_SOFTMAX;
        for (int side = 0; side < 2 && !r->image.height; side++) {
            const hx_value *value = side ? node->out[0] : node->in[0];
            if (hx_rank(value) == 4 && hx_dim(value, 1) >= LEAST_IMAGE_SIDE && hx_dim(value, 2) >= LEAST_IMAGE_SIDE)
                r->image = (grid){hx_dim(value, 1), hx_dim(value, 2)};
        }
    }
}

/* A nearly square grid of whole tiles' width, or one a tile narrower if the tokens fill that exactly. */
static grid grid_in_8_bits(int64_t tokens) {
    int64_t width = HX_TILE_SIDE * HX_MAX(llround(sqrt((double)tokens) / HX_TILE_SIDE), 1);
    int64_t narrower = width - HX_TILE_SIDE;
    if (tokens % width != 0 && narrower > HX_TILE_SIDE && tokens % narrower == 0) width = narrower;
    return (grid){hx_ceil_div(tokens, width), width};
}

/* The smallest grid of whole tiles that is one to four times as high as it is wide. */
static grid grid_in_16_bits(int64_t tokens) {
    enum { TILE_WIDTH = HX_TILE_SIDE / 2 };
    int64_t side = HX_TILE_SIDE * hx_ceil_div((int64_t)sqrt((double)tokens), HX_TILE_SIDE);
    grid best = {0};
    for (int64_t height = side; height <= 2 * side; height += HX_TILE_SIDE) {
        grid next = {height, TILE_WIDTH * hx_ceil_div(tokens, TILE_WIDTH * height)};
        if (!best.height || next.height * next.width < best.height * best.width) best = next;
    }
    return best;
}

static grid choose_grid(const hx_optimize_options *options, const region *r, int64_t tokens) {
    if (r->layers < 2 || !r->normalizes || tokens < FEWEST_TOKENS_IN_8_BITS) return (grid){0};
    bool has_8_bits = options->precision == HX_PRECISION_W8A8, is_image = r->image.height * r->image.width == tokens;
    if (r->image.height && !is_image) return (grid){0}; /* a batch of images */
    bool by_rule = is_image || has_8_bits || tokens >= FEWEST_TOKENS_IN_16_BITS;
    if (!hx_choose(options->choices, HX_CHOICE_TOKEN_GRID, by_rule)) return (grid){0};
    return is_image ? r->image : has_8_bits ? grid_in_8_bits(tokens) : grid_in_16_bits(tokens);
}

static hx_value *as_one_row(hx_builder *b, hx_value *x) {
    return hx_reshape(b, x, HX_SHAPE(1, 1, hx_row_count(x), hx_dim(x, -1)));
}

static hx_value *to_grid(hx_builder *b, hx_value *x, grid shape) {
    int64_t tokens = hx_row_count(x);
    if (tokens == 1) return hx_rank(x) > 4 ? as_one_row(b, x) : x;
    x = as_one_row(b, x);
    for (int64_t missing; hx_builder_ok(b) && (missing = shape.height * shape.width - hx_dim(x, 2)) > 0;) {
        int64_t copies = HX_MIN(missing, tokens);
        x = hx_concat(b, (hx_value *[]){x, hx_slice(b, x, 2, tokens - copies, copies, 1)}, 2, 2);
    }
    return hx_reshape(b, x, HX_SHAPE(1, shape.height, shape.width, hx_dim(x, -1)));
}

/* Builds the node on the grid, and also its result in the old shape, which is dropped later unless something reads
 * it. */
static bool lay_out(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const gridder *g = user;
    if (!joins_a_region(g, node)) return false;
    const hx_value *old = node->out[0];
    grid shape = g->regions[root_of(g, old)].chosen;
    hx_value **tiled = shape.height ? (hx_value **)hx_builder_scratch(b, node->input_count, sizeof *tiled) : NULL;
    if (!tiled) return false;
    for (int i = 0; i < node->input_count; i++) {
        tiled[i] = i < row_operands(node) ? g->tiled[node->in[i]->id] : in[i];
        if (!tiled[i]) tiled[i] = to_grid(b, in[i], shape);
    }
    hx_value *result = g->tiled[old->id] = node->op == HX_OP_RESHAPE ? tiled[0] : hx_emit_on_rows(b, node, tiled);
    hx_inherit_origins(b, result, old->origins, &(hx_origin_step){HX_STEP_RESHAPE, old->type.shape});
    out[0] = hx_reshape(b, hx_slice(b, as_one_row(b, result), 2, 0, hx_row_count(old), 1), old->type.shape);
    return true;
}

static hx_status lay_out_regions(hx_graph **graph, gridder *g, hx_error *error) {
    if (!g->parents || !g->regions || !g->tiled) return hx_fail_memory(error);
    find_regions(g, *graph);
    for (size_t i = 0; i < (*graph)->value_count; i++)
        g->regions[i].chosen = choose_grid(g->options, &g->regions[i], hx_row_count((*graph)->values[i]));
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = lay_out, .user = g, .own_origins = true}, error);
}

hx_status hx_lay_out_tokens(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    /* Decoders and training steps are left alone: their caches and gradients would leave the grid at every layer. */
    if ((*graph)->variable_count) return HX_OK;
    hx_arena arena = {.host = hx_graph_host(*graph)};
    size_t count = (*graph)->value_count;
    gridder g = {options, HX_NEW(&arena, size_t, count), HX_NEW(&arena, region, count),
                 HX_NEW(&arena, hx_value *, count)};
    hx_status status = lay_out_regions(graph, &g, error);
    hx_arena_free(&arena);
    return status;
}
