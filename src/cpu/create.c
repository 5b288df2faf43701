/* Makes a plan: gives each node to a family of steps, resolves views and outputs, and lays out the arena. */
#include <string.h>

#include "cpu/plan.h"
#include "cpu/steps/families.h"
#include "cpu/strides.h"
#include "ir/constant.h"

static void plan_whole_node(hx_cpu_planner *planner, const hx_node *node) {
    for (int i = 0; i < node->input_count; i++) hx_cpu_read(planner, node->in[i]);
    for (int i = 0; i < node->output_count; i++) hx_cpu_write(planner, node->out[i]);
    if (node->op == HX_OP_SCATTER || node->op == HX_OP_SCATTER_ELEMENTS) {
        hx_cpu_allow_in_place(planner, hx_cpu_slot_of(node->out[0]), hx_cpu_slot_of(node->in[0]));
    }
    const char *kernel = hx_custom_op_of(node) ? "plugin" : node->opaque ? "opaque" : "reference";
    size_t scratch_bytes = hx_cpu_operand_table_bytes(node) + hx_reference_scratch_bytes(node);
    hx_cpu_add_entry(planner, (hx_cpu_entry){
                                  .action = HX_RUN_NODE,
                                  .step = {.kernel = kernel, .scratch_bytes = scratch_bytes},
                              });
}

static void move_to(hx_cpu_planner *planner, const hx_node *node, size_t position) {
    planner->node = node;
    planner->position = position;
    planner->temporaries.count = 0;
}

static void plan_node(hx_cpu_planner *planner, const hx_node *node) {
    move_to(planner, node, node->id + 1);
    planner->is_planned[node->id] = true;
    const hx_cpu_family *family = hx_cpu_choose_family(planner, node);
    (family ? family->plan : plan_whole_node)(planner, node);
}

static void copy_whole(hx_cpu_planner *planner, hx_cpu_slot from, hx_cpu_slot to, size_t bytes) {
    hx_cpu_add_copy(planner, HX_SHAPE((int64_t)bytes), 1, (hx_cpu_view){.slot = from, .strides = {1}},
                    (hx_cpu_view){.slot = to, .strides = {1}});
}

/* Handles a view that some step reads as dense data: aliases it if its elements are contiguous, or else copies it. */
static void settle_view(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *value = node->out[0];
    hx_cpu_slot slot = hx_cpu_slot_of(value);
    if (!planner->usages.items[slot].is_read && !hx_cpu_is_observed(planner, value)) return;
    hx_cpu_view view = hx_cpu_view_of(planner, value);
    size_t element_size = hx_dtype_size(value->type.dtype);
    if (hx_strides_are_dense(&value->type.shape, view.strides)) {
        planner->usages.items[hx_cpu_slot_of(view.base)].is_read = true;
        hx_cpu_nest(planner, slot, hx_cpu_slot_of(view.base), view.offset * element_size);
        return;
    }
    move_to(planner, node, node->id + 1);
    hx_cpu_view to = {.slot = hx_cpu_write(planner, value)};
    hx_shape_strides(&value->type.shape, to.strides);
    hx_cpu_read_view(planner, &view);
    hx_cpu_add_copy(planner, value->type.shape, element_size, view, to);
}

static void settle_views(hx_cpu_planner *planner) {
    const hx_graph *graph = planner->plan->graph;
    hx_cpu_usage *usages = planner->usages.items;
    for (size_t i = 0; i < graph->output_count; i++) usages[hx_cpu_slot_of(graph->outputs[i])].is_read = true;
    for (size_t i = 0; i < graph->variable_count; i++) {
        if (graph->variables[i].update) usages[hx_cpu_slot_of(graph->variables[i].update)].is_read = true;
    }
    /* Goes backwards, because resolving a view can mark an earlier view as read. */
    for (size_t i = graph->node_count; i-- > 0;) {
        if (!planner->is_planned[i]) settle_view(planner, graph->nodes[i]);
    }
}

static void show_if_observed(hx_cpu_planner *planner, const hx_value *value) {
    if (!hx_cpu_is_observed(planner, value)) return;
    hx_cpu_read(planner, value);
    hx_cpu_add_entry(planner, (hx_cpu_entry){.action = HX_SHOW_VALUE, .shown = value});
}

static void plan_observations(hx_cpu_planner *planner) {
    const hx_graph *graph = planner->plan->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_node *producer = graph->values[i]->producer;
        move_to(planner, producer, producer ? producer->id + 1 : 0);
        show_if_observed(planner, graph->values[i]);
    }
}

/* Computes an output directly in the caller's buffer if it fills a whole arena buffer. Otherwise adds a copy step. */
static void plan_output(hx_cpu_planner *planner, size_t index) {
    const hx_value *value = planner->plan->graph->outputs[index];
    hx_cpu_place wanted = {.home = HX_HOME_OUTPUT, .index = index, .bytes = hx_bytes(value)};
    hx_cpu_place *root = &planner->plan->places.items[hx_cpu_root(planner, hx_cpu_slot_of(value))];
    if (root->home == HX_HOME_ARENA && root->bytes == wanted.bytes) {
        *root = wanted;
    } else if (wanted.bytes > 0) {
        copy_whole(planner, hx_cpu_read(planner, value), hx_cpu_add_slot(planner, wanted), wanted.bytes);
    }
}

/* The last step to touch any part of a slot. */
typedef struct last_use {
    hx_cpu_touch touch;
    size_t position, touch_count;
    bool is_update; /* the slot holds a variable's new contents */
} last_use;

/* Returns an array indexed by slot, or NULL when out of memory. */
static last_use *find_last_uses(hx_cpu_planner *planner) {
    const hx_cpu_plan *plan = planner->plan;
    last_use *uses = HX_NEW(&planner->scratch, last_use, plan->places.count);
    planner->out_of_memory |= !uses;
    if (planner->out_of_memory) return NULL;
    for (size_t i = 0; i < planner->touches.count; i++) {
        hx_cpu_touch touch = planner->touches.items[i];
        last_use *use = &uses[hx_cpu_root(planner, touch.slot)];
        size_t position = plan->entries.items[touch.serial].position;
        if (position < use->position) continue;
        *use = (last_use){touch, position, position == use->position ? use->touch_count + 1 : 1};
    }
    for (size_t i = 0; i < plan->graph->variable_count; i++) {
        const hx_value *update = plan->graph->variables[i].update;
        if (update) uses[hx_cpu_root(planner, hx_cpu_slot_of(update))].is_update = true;
    }
    return uses;
}

/* True if the step that computes a variable's update can work in place, and no later step reads the old contents. */
static bool updates_in_place(const hx_cpu_planner *planner, const hx_variable *variable, const last_use *uses) {
    const hx_cpu_place *places = planner->plan->places.items;
    hx_cpu_slot update = hx_cpu_root(planner, hx_cpu_slot_of(variable->update));
    const last_use *old = &uses[hx_cpu_slot_of(variable->value)];
    size_t bytes = hx_bytes(variable->value);
    return places[update].home == HX_HOME_ARENA && places[update].bytes == bytes && !old->is_update &&
           old->touch_count == 1 && old->touch.may_become == update && places[old->touch.slot].bytes == bytes;
}

/* An update that cannot be made in place is copied after the last step. If its source is a variable too, as when two
 * variables swap, the source is first saved in a temporary. */
static void plan_updates(hx_cpu_planner *planner) {
    const hx_graph *graph = planner->plan->graph;
    const last_use *uses = graph->variable_count ? find_last_uses(planner) : NULL;
    for (size_t i = 0; uses && i < graph->variable_count && !planner->out_of_memory; i++) {
        const hx_value *update = graph->variables[i].update;
        if (!update || hx_bytes(update) == 0) continue;
        if (updates_in_place(planner, &graph->variables[i], uses)) {
            hx_cpu_nest(planner, hx_cpu_root(planner, hx_cpu_slot_of(update)),
                        hx_cpu_slot_of(graph->variables[i].value), 0);
            continue;
        }
        move_to(planner, NULL, graph->node_count + 1);
        hx_cpu_slot from = hx_cpu_read(planner, update);
        if (planner->plan->places.items[hx_cpu_root(planner, from)].home == HX_HOME_VARIABLE) {
            hx_cpu_slot aside = hx_cpu_temporary(planner, hx_bytes(update));
            copy_whole(planner, from, aside, hx_bytes(update));
            from = aside;
        }
        planner->position++;
        copy_whole(planner, from, hx_cpu_slot_of(graph->variables[i].value), hx_bytes(update));
    }
}

static void note_user(hx_cpu_planner *planner, const hx_node *node) {
    /* A concatenation with an empty part goes to the interpreter, so its parts cannot be written into it directly. */
    bool joins = node->op == HX_OP_CONCAT && hx_only_moves(node) && !hx_cpu_has_empty_tensor(node);
    int64_t start = 0;
    for (int i = 0; i < node->input_count; i++) {
        hx_cpu_usage *usage = &planner->usages.items[hx_cpu_slot_of(node->in[i])];
        *usage = (hx_cpu_usage){.user = node, .fits_concat = joins, .start = start};
        if (joins) start += hx_dim(node->in[i], node->attr.axis);
    }
}

static void add_value_slots(hx_cpu_planner *planner) {
    const hx_graph *graph = planner->plan->graph;
    hx_cpu_add_slot(planner, (hx_cpu_place){.home = HX_HOME_FIXED});
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        hx_cpu_home home = hx_is_constant(value) ? HX_HOME_FIXED : HX_HOME_ARENA;
        hx_cpu_add_slot(planner, (hx_cpu_place){.home = home, .data = hx_held_data(value), .bytes = hx_bytes(value)});
    }
    if (planner->out_of_memory) return;
    for (size_t i = 0; i < graph->input_count; i++) {
        hx_cpu_place *place = &planner->plan->places.items[hx_cpu_slot_of(graph->inputs[i])];
        place->home = HX_HOME_INPUT;
        place->index = i;
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        hx_cpu_place *place = &planner->plan->places.items[hx_cpu_slot_of(graph->variables[i].value)];
        place->home = HX_HOME_VARIABLE;
        place->index = i;
    }
    for (size_t i = 0; i < graph->node_count; i++) note_user(planner, graph->nodes[i]);
}

static void plan_graph(hx_cpu_planner *planner) {
    const hx_graph *graph = planner->plan->graph;
    planner->is_planned = HX_NEW(&planner->scratch, bool, graph->node_count);
    planner->out_of_memory = !planner->is_planned;
    add_value_slots(planner);
    for (size_t i = 0; i < graph->node_count && !planner->out_of_memory; i++) {
        if (!planner->is_planned[i] && !hx_cpu_is_view_node(graph->nodes[i])) plan_node(planner, graph->nodes[i]);
    }
    if (planner->out_of_memory) return;
    settle_views(planner);
    plan_observations(planner);
    move_to(planner, NULL, graph->node_count + 1);
    for (size_t i = 0; i < graph->output_count; i++) plan_output(planner, i);
    plan_updates(planner);
    if (!planner->out_of_memory) hx_cpu_pack_weights(planner);
    if (!planner->out_of_memory) hx_cpu_lay_out(planner);
}

static hx_status choose_isa(const char *name, const hx_cpu_isa **out_isa, hx_error *error) {
    for (size_t i = 0; (*out_isa = hx_cpu_isa_at(i)); i++) {
        if (!name || strcmp(name, (*out_isa)->name) == 0) return HX_OK;
    }
    hx_error_set(error, HX_UNSUPPORTED, "this processor has no kernel set called \"%s\"; it has:", name);
    for (size_t i = 0; hx_cpu_isa_at(i); i++) hx_error_append(error, " %s", hx_cpu_isa_at(i)->name);
    return HX_UNSUPPORTED;
}

static hx_status check_constants(const hx_graph *graph, hx_error *error) {
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (!hx_is_constant(value) || hx_held_data(value) || hx_bytes(value) == 0) continue;
        return hx_fail(error, HX_UNSUPPORTED,
                       "the weights are stored only for the NPU: compile with --cpu-twin to run on the CPU too");
    }
    return HX_OK;
}

hx_status hx_cpu_plan_create(const hx_graph *graph, const hx_cpu_options *options, hx_cpu_plan **out_plan,
                             hx_error *error) {
    *out_plan = NULL;
    const hx_host *host = hx_graph_host(graph);
    hx_cpu_planner planner = {.scratch = {.host = host}};
    if (options) planner.options = *options;
    HX_TRY(choose_isa(planner.options.isa, &planner.isa, error));
    HX_TRY(check_constants(graph, error));

    hx_cpu_plan *plan = planner.plan = hx_alloc(host, 1, sizeof *plan);
    if (!plan) return hx_fail_memory(error);
    *plan = (hx_cpu_plan){.arena = {.host = host}, .graph = graph, .weights = {.arena = &plan->arena}};
    hx_status status = hx_cpu_lower(graph, planner.options.observed, &plan->lowering, error);
    if (plan->lowering.graph) {
        plan->graph = plan->lowering.graph;
        planner.options.observed = plan->lowering.observed;
    }
    if (status == HX_OK) plan_graph(&planner);
    hx_arena_free(&planner.scratch);
    if (planner.out_of_memory) status = hx_fail_memory(error);
    if (status != HX_OK) {
        hx_cpu_plan_destroy(plan);
        return status;
    }
    *out_plan = plan;
    return HX_OK;
}

void hx_cpu_plan_destroy(hx_cpu_plan *plan) {
    if (!plan) return;
    const hx_host *host = plan->arena.host;
    hx_free(host, plan->weight_memory);
    hx_cpu_lowering_free(&plan->lowering);
    hx_arena_free(&plan->arena);
    hx_free(host, plan);
}
