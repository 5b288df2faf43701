/* Extracts a run of nodes as a graph of its own, and builds the outer graph in which each partition is one node. */
#include "ir/rewrite.h"
#include "npu/legalize/legalize.h"
#include "npu/partition/lengths.h"

typedef struct copied_value {
    hx_value *copy;
    size_t uses;
} copied_value;

/* Copies nodes into a builder. Copies are kept in a hash table, so the cost does not grow with the whole graph. */
typedef struct copier {
    hx_builder b;
    hx_table copies;
    HX_LIST(const hx_value *) operands;
    hx_arena *operand_arena;
} copier;

static void start_copier(copier *c, hx_ir *ir, hx_arena *operand_arena, hx_error *error) {
    *c = (copier){.operand_arena = operand_arena};
    hx_builder_init(&c->b, ir, error);
    c->b.verbatim = true;
    c->copies.arena = &c->b.scratch;
}

static void remember(copier *c, const hx_value *old, hx_value *copy) {
    copied_value *entry = hx_arena_copy(&c->b.scratch, &(copied_value){copy}, 1, sizeof *entry);
    if (!entry || !hx_table_put(&c->copies, old->id, entry)) hx_builder_fail_memory(&c->b);
}

static void remember_with_origins(copier *c, const hx_value *old, hx_value *copy) {
    hx_inherit_origins(&c->b, copy, old->origins, NULL);
    remember(c, old, copy);
}

/* Returns a value's copy. A value from outside the run becomes a constant or an input of the new graph. */
static hx_value *use(copier *c, const hx_value *old) {
    if (!hx_table_get(&c->copies, old->id)) {
        if (hx_is_constant(old)) {
            remember(c, old, hx_copy_constant(&c->b, old));
        } else {
            remember(c, old, hx_add_input(&c->b, old->name ? old->name : "", old->type));
            if (!HX_PUSH(c->operand_arena, &c->operands, old)) hx_builder_fail_memory(&c->b);
        }
    }
    copied_value *entry = hx_table_get(&c->copies, old->id);
    if (!entry) return &c->b.poison;
    entry->uses++;
    return entry->copy;
}

/* Copies of the operands, followed by room for the results. NULL when the builder has failed. */
static hx_value **use_all(copier *c, const hx_value *const *operands, size_t count, size_t result_count) {
    hx_value **values = (hx_value **)hx_builder_scratch(&c->b, count + result_count, sizeof *values);
    for (size_t i = 0; values && i < count; i++) values[i] = use(c, operands[i]);
    return hx_builder_ok(&c->b) ? values : NULL;
}

/* Copies a node in the given equivalent form. False if it has no such form. */
static bool copy_node(copier *c, const hx_node *node, int form) {
    hx_value **in =
        use_all(c, (const hx_value *const *)node->in, (size_t)node->input_count, (size_t)node->output_count);
    if (!in) return true;
    hx_value **out = in + node->input_count;
    hx_build_for(&c->b, node);
    c->b.verbatim = form == 0;
    if (form == 0)
        hx_emit_like(&c->b, node, in, out);
    else if (!hx_qnn_equivalent_form(&c->b, node, in, out, form))
        return false;
    for (int k = 0; hx_builder_ok(&c->b) && k < node->output_count; k++) remember_with_origins(c, node->out[k], out[k]);
    return true;
}

static void add_outputs(copier *c, hx_node_run run, hx_body *body) {
    HX_LIST(const hx_value *) results = {0};
    for (size_t i = 0; hx_builder_ok(&c->b) && i < run.count; i++) {
        const hx_node *node = run.nodes[i];
        for (int k = 0; k < node->output_count; k++) {
            const copied_value *entry = hx_table_get(&c->copies, node->out[k]->id);
            if (entry->uses == node->out[k]->use_count) continue;
            hx_add_output(&c->b, entry->copy);
            if (!HX_PUSH(&body->arena, &results, node->out[k])) hx_builder_fail_memory(&c->b);
        }
    }
    body->results = results.items;
}

/* Checks that every input is read, and the outputs are computed and distinct. Folding a node away can break that. */
static hx_status check_ports(hx_body *body, hx_error *error) {
    const hx_graph *graph = body->graph;
    bool *is_output = HX_NEW(&body->arena, bool, graph->value_count);
    if (!is_output) return hx_fail_memory(error);
    bool sound = true;
    for (size_t i = 0; i < graph->input_count; i++) sound &= graph->inputs[i]->use_count > 0;
    for (size_t i = 0; i < graph->output_count; i++) {
        sound &= graph->outputs[i]->role == HX_COMPUTED && !is_output[graph->outputs[i]->id];
        is_output[graph->outputs[i]->id] = true;
    }
    return sound ? HX_OK : hx_fail(error, HX_UNSUPPORTED, "in the form that HTP takes, nothing is left to compute");
}

hx_status hx_body_extract(hx_ir *ir, hx_node_run run, const hx_node_placement *placements, hx_body *body,
                          hx_error *error) {
    *body = (hx_body){.arena.host = ir->arena.host};
    copier c;
    start_copier(&c, ir, &body->arena, error);
    for (size_t i = 0; i < run.count && !body->lacks_form; i++)
        body->lacks_form = !copy_node(&c, run.nodes[i], placements ? placements[run.nodes[i]->id].form : 0);
    if (body->lacks_form) hx_builder_fail(&c.b, HX_UNSUPPORTED, "the node has no other form");
    add_outputs(&c, run, body);
    body->operands = c.operands.items;
    HX_TRY(hx_builder_finish(&c.b, &body->graph));
    return check_ports(body, error);
}

void hx_body_free(hx_body *body) {
    hx_graph_destroy(body->graph);
    hx_arena_free(&body->arena);
}

/* The value's copy. If only a partition computes the value, it is computed again on the CPU. */
static hx_value *on_host(copier *c, const hx_value *old) {
    const hx_node *node = old->producer;
    if (!node || hx_table_get(&c->copies, old->id)) return use(c, old);
    hx_value *in[2] = {0};
    for (int i = 0; i < node->input_count; i++) in[i] = on_host(c, node->in[i]);
    return hx_emit(&c->b, node->op, in, node->input_count, &node->attr);
}

/* Builds the last position that any attention in the run can see, by which the runtime picks a short graph. */
static hx_value *last_position(copier *c, hx_node_run run) {
    hx_builder *b = &c->b;
    hx_value *last = NULL;
    const hx_value *latest = NULL;
    for (size_t i = 0; i < run.count; i++) {
        const hx_value *positions = hx_last_positions(run.nodes[i]);
        if (!positions || positions == latest) continue;
        latest = positions;
        hx_build_for(b, run.nodes[i]);
        hx_value *row = hx_cast(b, hx_reshape(b, on_host(c, positions), HX_SHAPE(hx_count(positions))), HX_I64);
        row = hx_along(b, HX_OP_AMAX, row, 0);
        last = last ? hx_binary(b, HX_OP_MAX, last, row) : row;
    }
    return last;
}

static const hx_opaque *describe_partition(hx_arena *arena, const hx_placement *p, const hx_partition *partition,
                                           const hx_graph *body) {
    hx_short_graph *shorts = HX_NEW(arena, hx_short_graph, partition->short_count);
    if (!shorts) return NULL;
    for (size_t i = 0; i < partition->short_count; i++) shorts[i] = partition->shorts[i].graph;
    hx_opaque fields = {HX_OPAQUE_NPU,          p->method,
                        partition->context,     body,
                        .short_graphs = shorts, .short_graph_count = partition->short_count};
    return hx_arena_copy(arena, &fields, 1, sizeof fields);
}

static void emit_partition(copier *c, const hx_placement *p, const hx_partition *partition, hx_body *body) {
    const hx_graph *graph = body->graph;
    bool adopted = hx_ir_adopt(c->b.ir, body->graph);
    body->graph = NULL;
    const hx_opaque *opaque = adopted ? describe_partition(&c->b.ir->arena, p, partition, graph) : NULL;
    if (!opaque) hx_builder_fail_memory(&c->b);
    hx_value **in = opaque ? use_all(c, body->operands, graph->input_count, 1 + graph->output_count) : NULL;
    if (!in) return;
    int operands = (int)graph->input_count;
    if (partition->short_count) in[operands++] = last_position(c, partition->run);
    hx_value **out = in + operands;
    hx_build_for(&c->b, NULL);
    int count = hx_emit_node(&c->b, &(hx_node_spec){HX_OP_OPAQUE, in, operands, .opaque = opaque}, out);
    for (int k = 0; k < count; k++) remember(c, body->results[k], out[k]);
}

static void copy_partition(copier *c, const hx_placement *p, const hx_partition *partition) {
    hx_body body;
    c->b.status = hx_body_extract(c->b.ir, partition->run, p->nodes, &body, c->b.error);
    if (hx_builder_ok(&c->b)) emit_partition(c, p, partition, &body);
    hx_body_free(&body);
}

hx_status hx_placement_assemble(const hx_placement *p, hx_graph **out_graph, hx_error *error) {
    const hx_graph *graph = p->graph;
    copier c;
    start_copier(&c, graph->ir, &c.b.scratch, error);
    for (size_t i = 0; i < graph->input_count; i++) {
        const hx_value *input = graph->inputs[i];
        remember_with_origins(&c, input, hx_add_input(&c.b, input->name, input->type));
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *old = graph->variables[i].value;
        remember_with_origins(&c, old, hx_add_variable(&c.b, old->role, old->name, old->type, old->data, old->blob));
    }
    for (size_t i = 0, next = 0; i < graph->node_count && hx_builder_ok(&c.b);) {
        if (next < p->partitions.count && p->partitions.items[next].run.nodes == p->order + i) {
            copy_partition(&c, p, &p->partitions.items[next]);
            i += p->partitions.items[next++].run.count;
        } else {
            copy_node(&c, p->order[i++], 0);
        }
    }
    for (size_t i = 0; i < graph->output_count; i++) hx_add_output(&c.b, use(&c, graph->outputs[i]));
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *variable = &graph->variables[i];
        if (variable->update) hx_set_update(&c.b, use(&c, variable->value), use(&c, variable->update));
    }
    return hx_builder_finish(&c.b, out_graph);
}
