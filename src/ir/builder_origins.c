/* The builder's bookkeeping of sources and origins. */
#include "ir/builder.h"

static void *keep(hx_builder *b, const void *item, size_t size) {
    void *copy = hx_arena_copy(&b->ir->arena, item, 1, size);
    if (!copy) hx_builder_fail_memory(b);
    return copy;
}

void hx_set_source(hx_builder *b, const hx_source *source) {
    b->sources = source ? keep(b, &(hx_sources){source}, sizeof(hx_sources)) : NULL;
    b->constraint = (hx_constraint){0};
}

static bool lists_source(const hx_sources *list, const hx_source *source) {
    for (; list; list = list->next)
        if (list->source == source) return true;
    return false;
}

void hx_merge_sources(hx_builder *b, const hx_node *node) {
    if (!node->sources) return;
    b->constraint = node->constraint;
    /* New entries are inserted after the head, so the rest of the node's list is shared and repeated merges stay
     * cheap. */
    hx_sources head = *node->sources;
    for (const hx_sources *absorbed = b->sources; absorbed; absorbed = absorbed->next) {
        bool repeats = absorbed->source == head.source || (head.next && head.next->source == absorbed->source);
        if (!repeats) head.next = keep(b, &(hx_sources){absorbed->source, head.next}, sizeof head);
    }
    b->sources = keep(b, &head, sizeof head);
}

void hx_absorb_sources(hx_builder *b, const hx_node *node) {
    if (!b->sources) {
        hx_build_for(b, node);
        return;
    }
    hx_sources head = *b->sources;
    for (const hx_sources *absorbed = node->sources; absorbed; absorbed = absorbed->next)
        if (!lists_source(&head, absorbed->source))
            head.next = keep(b, &(hx_sources){absorbed->source, head.next}, sizeof head);
    b->sources = keep(b, &head, sizeof head);
}

static const hx_origin_step *prepend_step(hx_builder *b, hx_origin_step step, const hx_origin_step *rest) {
    bool overridden = step.kind == HX_STEP_RESHAPE && rest && rest->kind == HX_STEP_RESHAPE;
    step.next = rest;
    return overridden ? rest : keep(b, &step, sizeof step);
}

static bool only_rearranges(const hx_value *value) {
    return hx_made_by(value, HX_OP_RESHAPE) || hx_made_by(value, HX_OP_PERMUTE);
}

static void attach(hx_builder *b, hx_value *value, hx_origin origin) {
    for (; only_rearranges(value); value = value->producer->in[0]) {
        hx_origin_step step = {HX_STEP_RESHAPE, value->type.shape};
        if (value->producer->op == HX_OP_PERMUTE) {
            step.kind = HX_STEP_PERMUTE;
            for (int i = 0; i < hx_rank(value); i++) step.axes[i] = value->producer->attr.permute.axes[i];
        }
        origin.steps = prepend_step(b, step, origin.steps);
    }
    origin.next = value->origins;
    const hx_origin *kept = keep(b, &origin, sizeof origin);
    if (hx_builder_ok(b)) value->origins = kept;
}

void hx_add_origin(hx_builder *b, hx_value *value, const hx_source *source, int output) {
    if (hx_builder_ok(b) && !hx_is_constant(value)) attach(b, value, (hx_origin){source, output});
}

void hx_inherit_origins(hx_builder *b, hx_value *value, const hx_origin *origins, const hx_origin_step *step) {
    if (!hx_builder_ok(b) || hx_is_constant(value) || value->origins == origins) return;
    if (!step && !value->origins && !only_rearranges(value)) {
        value->origins = origins;
        return;
    }
    for (; origins; origins = origins->next) {
        hx_origin origin = *origins;
        if (step) origin.steps = prepend_step(b, *step, origin.steps);
        attach(b, value, origin);
    }
}

void hx_build_for(hx_builder *b, const hx_node *node) {
    b->sources = node ? node->sources : NULL;
    b->constraint = node ? node->constraint : (hx_constraint){0};
}

void hx_constrain(hx_builder *b, const hx_node *node, hx_constraint_kind kind, const char *reason) {
    b->sources = node->sources;
    b->constraint = (hx_constraint){kind, reason ? reason : "the runtime does this around the NPU"};
}
