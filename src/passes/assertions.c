/* Drops assertions that only repeat an index check. Export makes a model assert that a data-dependent slice position is
 * in range, but gathers and scatters check their indices anyway. Dropping them saves a decoder its CPU nodes. */
#include <math.h>

#include "passes/rules.h"

typedef struct bounds {
    double lowest, highest;
} bounds;

/* For an int64 scalar: the range that assertions demand, and the range that index checks already enforce. */
typedef struct position {
    bounds asserted, enforced;
} position;

/* Describes a value whose elements are the scalar `base` plus constants that lie within `offsets`. */
typedef struct shifted {
    const hx_value *base;
    bounds offsets;
} shifted;

static shifted as_shifted(const hx_value *x) {
    enum { MOST_STEPS = 8 };
    shifted found = {x};
    for (int step = 0; step < MOST_STEPS && x->type.dtype == HX_I64; step++) {
        while (hx_made_by(found.base, HX_OP_RESHAPE)) found.base = found.base->producer->in[0];
        const hx_node *sum = hx_made_by(found.base, HX_OP_ADD);
        int side = sum && hx_is_constant(sum->in[1]);
        /* Allow only one non-scalar constant: with two, their extremes might not fall on the same element. */
        bool is_single = found.offsets.lowest == found.offsets.highest;
        if (!sum || !hx_is_constant(sum->in[side]) || !sum->in[side]->data || hx_count(sum->in[side]) == 0 ||
            (!is_single && hx_count(sum->in[side]) > 1))
            break;
        bounds added = {INFINITY, -INFINITY};
        for (int64_t i = 0; i < hx_count(sum->in[side]); i++) {
            double number = hx_load_real(HX_I64, sum->in[side]->data, (size_t)i);
            added = (bounds){fmin(added.lowest, number), fmax(added.highest, number)};
        }
        found = (shifted){sum->in[!side], {found.offsets.lowest + added.lowest, found.offsets.highest + added.highest}};
    }
    if (found.base->type.dtype != HX_I64 || hx_count(found.base) != 1) found.base = NULL;
    return found;
}

/* If the node asserts a constant bound on a scalar, returns that scalar and stores the bound in *out. Otherwise
 * NULL. */
static const hx_value *asserted_scalar(const hx_node *node, bounds *out) {
    const hx_node *comparison = hx_is_assertion(node) ? node->in[1]->producer : NULL;
    if (!comparison || (comparison->op != HX_OP_LE && comparison->op != HX_OP_LT)) return NULL;
    double limit, gap = comparison->op == HX_OP_LT;
    bool is_upper = hx_as_scalar(comparison->in[1], &limit);
    if (!is_upper && !hx_as_scalar(comparison->in[0], &limit)) return NULL;
    shifted x = as_shifted(comparison->in[!is_upper]);
    limit -= x.offsets.lowest;
    *out = is_upper ? (bounds){-INFINITY, limit - gap} : (bounds){limit + gap, INFINITY};
    return x.base;
}

static void tighten(bounds *known, bounds more) {
    *known = (bounds){fmax(known->lowest, more.lowest), fmin(known->highest, more.highest)};
}

static shifted indices_of(const hx_node *node) {
    bool indexes = (node->op == HX_OP_GATHER || node->op == HX_OP_SCATTER) && hx_count(node->out[0]) > 0;
    return indexes ? as_shifted(node->in[1]) : (shifted){0};
}

static bool is_asserted_positive(const position *positions, shifted indices) {
    return positions[indices.base->id].asserted.lowest + indices.offsets.lowest >= 0;
}

static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const position *positions = user;
    bounds demanded;
    const hx_value *scalar = asserted_scalar(node, &demanded);
    if (scalar) {
        bounds enforced = positions[scalar->id].enforced;
        out[0] = in[0];
        return enforced.lowest >= demanded.lowest && enforced.highest <= demanded.highest;
    }
    shifted indices = indices_of(node);
    if (!indices.base || !is_asserted_positive(positions, indices)) return false;
    hx_attr attr = node->attr;
    attr.index.wraps = false;
    hx_node_spec spec = hx_spec_of(node, in);
    spec.attr = &attr;
    hx_emit_node(b, &spec, out);
    return true;
}

static void find_bounds(const hx_graph *graph, position *positions) {
    for (size_t i = 0; i < graph->value_count; i++)
        positions[i] = (position){{-INFINITY, INFINITY}, {-INFINITY, INFINITY}};
    for (size_t i = 0; i < graph->node_count; i++) {
        bounds demanded;
        const hx_value *scalar = asserted_scalar(graph->nodes[i], &demanded);
        if (scalar) tighten(&positions[scalar->id].asserted, demanded);
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        shifted indices = indices_of(node);
        if (!indices.base) continue;
        double length = (double)hx_dim(node->in[0], node->attr.index.axis);
        double least = node->attr.index.wraps && !is_asserted_positive(positions, indices) ? -length : 0;
        tighten(&positions[indices.base->id].enforced,
                (bounds){least - indices.offsets.lowest, length - 1 - indices.offsets.highest});
    }
}

hx_status hx_drop_index_assertions(hx_graph **graph, hx_error *error) {
    const hx_host *host = hx_graph_host(*graph);
    position *positions = hx_alloc(host, (*graph)->value_count, sizeof *positions);
    if (!positions) return hx_fail_memory(error);
    find_bounds(*graph, positions);
    hx_status status = hx_rewrite_in_place(graph, &(hx_rewriter){.node = rewrite_node, .user = positions}, error);
    hx_free(host, positions);
    return status;
}
