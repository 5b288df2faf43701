/* A "view" of state is the state itself, a cast, slice or other movement of a view, or a view with new rows written
 * into it. State holds keys or values if matrix products read its views, as their second operands. This covers a KV
 * cache, and the keys and values that an encoder leaves for cross-attention. */
#include "npu/partition/cache_types.h"

#include "ir/cache.h"
#include "passes/caches.h"
#include "quantize/quantizer.h"

enum { SIXTEEN_BITS, EIGHT_BITS }; /* the values of HX_CHOICE_CACHE_BITS */

/* An 8-bit cache covers this many times the range that calibration saw. */
#define HEADROOM_AT_8_BITS 1.25f
/* Keys stay in 16 bits if rounding them to 8 would put more error than this into a score, through one channel of the
 * largest query. That happens in layers whose keys have a huge bias. */
#define MOST_SCORE_ERROR 0.25f

/* What all the methods together do with one state tensor. */
typedef struct cache {
    bool has_other_use; /* something but a product reads it, so its type must stay */
    bool has_float_product, has_8_bit_product, has_16_bit_product;
    hx_range range;   /* what calibration saw, judging by the encodings; it includes zero */
    float query_peak; /* likewise, of the queries that it is multiplied with; 0 for values */

    bool is_decided;
    hx_type type; /* in which products read it */
} cache;

typedef struct narrowing {
    const hx_cache_options *options;
    hx_arena arena;
    hx_table caches; /* by name */

    /* For one method, by value id. */
    cache **viewed;    /* the cache that the value is a view of, or NULL */
    hx_value **narrow; /* the view in the cache's type, in the new graph */
} narrowing;

static bool is_quantized(const cache *c) { return c->has_8_bit_product || c->has_16_bit_product; }
static bool is_rewritten(const cache *c) {
    return c && (is_quantized(c) || (c->has_float_product && !c->has_other_use));
}

static bool is_stored_narrow(const narrowing *n, const cache *c) {
    return is_rewritten(c) && !c->has_other_use && !(is_quantized(c) && c->has_float_product) &&
           !n->options->keeps_state_types;
}

static hx_range scaled(hx_range range, float by) { return (hx_range){range.lowest * by, range.highest * by}; }

/* The range of an activation's encoding, without the headroom that the quantizer gives to 16 bits. */
static hx_range calibrated_range(const hx_value *value) {
    return scaled(hx_encoded_range(value->type.quant), value->type.quant->bits == 16 ? 1 / HX_HEADROOM_AT_16_BITS : 1);
}

static bool is_write(const hx_node *node) {
    return hx_scatters_into_state(node) && node->attr.index.combine == HX_COMBINE_SET;
}

static bool gives_view(const hx_node *node) {
    if (node->op == HX_OP_CAST) return hx_is_float_or_quantized(node->out[0]);
    return is_write(node) || (hx_op_has(node->op, HX_MOVES) && node->input_count == 1 && node->op != HX_OP_PAD);
}

static void note_product(cache *c, const hx_value *left) {
    const hx_quant *quant = left->type.quant;
    c->has_float_product |= !quant;
    c->has_8_bit_product |= quant && quant->bits == 8;
    c->has_16_bit_product |= quant && quant->bits == 16;
    bool is_query = quant && quant->zero_point != 0; /* a softmax's results are never negative */
    if (is_query) c->query_peak = fmaxf(c->query_peak, hx_range_peak(calibrated_range(left)));
}

static void note_use(const narrowing *n, const hx_node *node, int operand) {
    cache *c = n->viewed[node->in[operand]->id];
    const hx_value *result = node->out[0];
    if (operand == 0 && gives_view(node)) {
        n->viewed[result->id] = c;
        bool is_first_encoding = result->type.quant && (!node->in[0]->type.quant || is_write(node));
        if (is_first_encoding) c->range = hx_range_union(c->range, calibrated_range(result));
    } else if (operand == 1 && node->op == HX_OP_MATMUL) {
        note_product(c, node->in[0]);
    } else {
        c->has_other_use = true;
    }
    c->has_other_use |= node->constraint.kind != HX_UNCONSTRAINED;
}

static cache *cache_named(narrowing *n, const char *name) {
    cache *c = hx_table_get_text(&n->caches, name);
    if (c) return c;
    c = HX_NEW(&n->arena, cache, 1);
    return c && hx_table_put_text(&n->caches, name, c) ? c : NULL;
}

/* Sets `viewed` for one method, and adds what the method does to each cache's notes. */
static hx_status survey(narrowing *n, const hx_graph *graph, hx_error *error) {
    n->viewed = HX_NEW(&n->arena, cache *, graph->value_count);
    if (!n->viewed) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *variable = &graph->variables[i];
        const hx_value *state = variable->value;
        if (state->role != HX_STATE || !hx_has_float_dtype(state) || hx_rank(state) < 3) continue;
        cache *c = n->viewed[state->id] = cache_named(n, state->name);
        if (!c) return hx_fail_memory(error);
        /* State that one method reads and replaces whole is a recurrence, in which rounding errors would add up. */
        c->has_other_use |= variable->update && state->use_count && !hx_cache_write(variable);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        for (int k = 0; k < graph->nodes[i]->input_count; k++)
            if (n->viewed[graph->nodes[i]->in[k]->id]) note_use(n, graph->nodes[i], k);
    for (size_t i = 0; i < graph->output_count; i++)
        if (n->viewed[graph->outputs[i]->id]) n->viewed[graph->outputs[i]->id]->has_other_use = true;
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *variable = &graph->variables[i];
        cache *source = variable->update ? n->viewed[variable->update->id] : NULL;
        if (source && source != n->viewed[variable->value->id]) source->has_other_use = true;
    }
    return HX_OK;
}

static int choose_bits(const narrowing *n, const cache *c) {
    if (c->has_8_bit_product) return 8;
    if (!is_stored_narrow(n, c)) return 16;
    float step = hx_affine_for(scaled(c->range, HEADROOM_AT_8_BITS), 8, true).scale;
    bool is_accurate = c->query_peak * step / sqrtf(12) <= MOST_SCORE_ERROR;
    hx_choices *choices = n->options->choices;
    /* As a selection it goes into the report's config, which then gives the same program. */
    if (is_accurate && n->options->keeps_accuracy && !choices->selected.is_set[HX_CHOICE_CACHE_BITS])
        hx_select(&choices->selected, HX_CHOICE_CACHE_BITS, SIXTEEN_BITS);
    int choice = hx_choose(choices, HX_CHOICE_CACHE_BITS, is_accurate ? EIGHT_BITS : SIXTEEN_BITS);
    return choice == EIGHT_BITS ? 8 : 16;
}

static const hx_quant *new_encoding(hx_ir *ir, hx_range range, int bits, bool symmetric) {
    hx_affine affine = hx_affine_for(range, bits, symmetric);
    const float *scale = hx_arena_copy(&ir->arena, &affine.scale, 1, sizeof affine.scale);
    hx_quant quant = {bits == 8 ? HX_U8 : HX_U16, bits, -1, 0, affine.zero_point, 1, scale};
    return scale ? hx_arena_copy(&ir->arena, &quant, 1, sizeof quant) : NULL;
}

/* False when out of memory. */
static bool decide_type(const narrowing *n, hx_ir *ir, cache *c, const hx_value *state) {
    if (c->is_decided) return true;
    c->is_decided = true;
    c->type = (hx_type){HX_F16, state->type.shape};
    if (!is_quantized(c)) return true;
    int bits = choose_bits(n, c);
    float headroom = bits == 16 ? HX_HEADROOM_AT_16_BITS : c->has_8_bit_product ? 1 : HEADROOM_AT_8_BITS;
    c->type.quant = new_encoding(ir, scaled(c->range, headroom), bits, c->has_16_bit_product);
    if (c->type.quant) c->type.dtype = c->type.quant->storage;
    return c->type.quant != NULL;
}

/* Converts to the cache's type, from the value as it was before any casts. */
static hx_value *convert(hx_builder *b, const cache *c, hx_value *x) {
    while (hx_made_by(x, HX_OP_CAST) && hx_is_float_or_quantized(x->producer->in[0])) x = x->producer->in[0];
    if (!c->type.quant) return hx_cast(b, x, HX_F16);
    return hx_encode(b, x->type.quant ? x : hx_cast(b, x, HX_F32), c->type.quant);
}

static hx_value *narrow_view(hx_builder *b, const narrowing *n, const hx_value *old) {
    if (old->role != HX_STATE) return n->narrow[old->id];
    const cache *c = n->viewed[old->id];
    hx_value *state = hx_new_variable(b, old);
    return is_stored_narrow(n, c) ? state : convert(b, c, state);
}

static hx_value *emit_encoded(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_quant *quant) {
    hx_value *out[HX_MAX_RESULTS] = {&b->poison};
    hx_emit_node(b, &(hx_node_spec){node->op, in, node->input_count, &node->attr, quant}, out);
    return out[0];
}

/* Builds the narrow twin of a node that gives a view. The node itself is kept too, but is dropped if nothing reads it.
 */
static void build_view(hx_builder *b, const narrowing *n, const hx_node *node, hx_value *const *in) {
    const cache *c = n->viewed[node->out[0]->id];
    hx_value *view = narrow_view(b, n, node->in[0]);
    if (is_write(node))
        view = emit_encoded(b, node, (hx_value *[]){view, in[1], convert(b, c, in[2])}, c->type.quant);
    else if (node->op != HX_OP_CAST)
        view = emit_encoded(b, node, &view, c->type.quant);
    n->narrow[node->out[0]->id] = view;
}

static bool is_cache_product(const narrowing *n, const hx_node *node) {
    if (!node || node->op != HX_OP_MATMUL) return false;
    const cache *c = n->viewed[node->in[1]->id];
    return is_rewritten(c) && is_quantized(c) == (node->in[0]->type.quant != NULL);
}

/* A product with the old values is added to one with the new rows. If calibration never had a filled cache, it saw only
 * zeros in that product. So the product's encoding is widened to cover the sum's. */
static hx_value *widen_to_sum(hx_builder *b, const hx_value *product, const hx_value *sum) {
    hx_range range = hx_range_union(hx_encoded_range(product->type.quant), hx_encoded_range(sum->type.quant));
    const hx_quant *quant = new_encoding(b->ir, range, product->type.quant->bits, false);
    return quant ? emit_encoded(b, product->producer, product->producer->in, quant) : hx_builder_fail_memory(b);
}

static bool narrow_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const narrowing *n = user;
    const hx_value *result = node->out[0];
    if (is_rewritten(n->viewed[result->id])) {
        build_view(b, n, node, in);
    } else if (is_cache_product(n, node)) {
        hx_value *view = narrow_view(b, n, node->in[1]);
        /* An equal cast stands at the graph's start. If that were reused, a cut would pass the whole cache across. */
        b->verbatim = true;
        if (!view->type.quant) view = hx_cast(b, view, HX_F32);
        b->verbatim = false;
        hx_emit_like(b, node, (hx_value *[]){in[0], view}, out);
        return true;
    } else if (node->op == HX_OP_ADD && result->type.quant && in[0]->type.quant &&
               is_cache_product(n, node->in[0]->producer)) {
        hx_emit_like(b, node, (hx_value *[]){widen_to_sum(b, in[0], result), in[1]}, out);
        return true;
    }
    return false;
}

static hx_value *narrow_update(hx_builder *b, const hx_variable *old, void *user) {
    const narrowing *n = user;
    if (hx_cache_write(old)) return n->narrow[old->update->id];
    return convert(b, n->viewed[old->value->id], hx_mapped(b, old->update));
}

static hx_status narrow_method(narrowing *n, hx_graph **slot, hx_error *error) {
    const hx_graph *graph = *slot;
    HX_TRY(survey(n, graph, error));
    const hx_type **types = HX_NEW(&n->arena, const hx_type *, graph->variable_count);
    n->narrow = HX_NEW(&n->arena, hx_value *, graph->value_count);
    if (!types || !n->narrow) return hx_fail_memory(error);
    bool changes = false;
    for (size_t i = 0; i < graph->variable_count; i++) {
        cache *c = n->viewed[graph->variables[i].value->id];
        if (!is_rewritten(c)) continue;
        if (!decide_type(n, graph->ir, c, graph->variables[i].value)) return hx_fail_memory(error);
        if (is_stored_narrow(n, c)) types[i] = &c->type;
        changes |= types[i] || is_quantized(c);
    }
    return changes ? hx_retype_state(slot, &(hx_retyper){types, narrow_node, narrow_update, n}, error) : HX_OK;
}

hx_status hx_narrow_caches(hx_module *module, const hx_cache_options *options, hx_error *error) {
    narrowing n = {options, {.host = module->ir.arena.host}};
    n.caches.arena = &n.arena;
    hx_status status = HX_OK;
    for (size_t m = 0; m < module->methods.count && status == HX_OK; m++)
        status = survey(&n, module->methods.items[m].graph, error);
    for (size_t m = 0; m < module->methods.count && status == HX_OK; m++)
        status = narrow_method(&n, &module->methods.items[m].graph, error);
    hx_arena_free(&n.arena);
    return status;
}
