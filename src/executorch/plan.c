/* Writes partitioned methods as ExecuTorch's instructions, with one delegate call for each partition.
 *
 * State and its update are two tensors that are swapped after every run. That needs no kernel and no copy. It also
 * keeps the state's initial contents, which a buffer inside the delegate would lose. */
#include <string.h>

#include "executorch/executorch.h"
#include "executorch/qnn_delegate.h"
#include "executorch/write.h"
#include "import/pt2/trees.h"

/* The tensors of the .pte that stand for one IR value. They share one address, and differ in shape: the first has the
 * value's own, and the others have the shapes that QNN graphs give it. */
typedef struct home {
    hx_pte_numbers values;
    const hx_value *partner; /* for state: the value that it is swapped with */
} home;

typedef struct planner {
    const hx_module *module;
    bool has_fp16;
    hx_arena *arena;
    hx_qnn_describer *describer;
    const hx_method *source;
    hx_pte_method *method;
    home *homes; /* by value id */
    hx_status status;
    hx_error *error;
} planner;

#define PUSH(p, list, ...) (void)(HX_PUSH((p)->arena, list, __VA_ARGS__) || ((p)->status = hx_fail_memory((p)->error)))

static int64_t add_value(planner *p, hx_pte_value value) {
    PUSH(p, &p->method->values, value);
    return (int64_t)p->method->values.count - 1;
}

static const hx_pte_tensor *tensor_at(const planner *p, int64_t index) { return p->method->values.items[index].tensor; }

static int64_t add_tensor(planner *p, home *h, hx_pte_tensor tensor) {
    for (int axis = 0; axis < tensor.type.shape.rank; axis++)
        if (tensor.type.shape.dims[axis] > INT32_MAX)
            p->status = hx_fail(p->error, HX_UNSUPPORTED, "a .pte cannot hold %s", hx_type_text(&tensor.type).text);
    const hx_pte_tensor *kept = hx_arena_copy(p->arena, &tensor, 1, sizeof tensor);
    if (!kept) p->status = hx_fail_memory(p->error);
    int64_t index = add_value(p, (hx_pte_value){HX_PTE_TENSOR, .tensor = kept});
    PUSH(p, &h->values, index);
    return index;
}

static void settle(planner *p, const hx_value *value) {
    hx_pte_tensor tensor = hx_pte_dense_tensor(value->type);
    if (value->role == HX_STATE) tensor.name = value->name;
    if (value->data && hx_bytes(value) > 0) tensor.contents = (hx_span){value->data, hx_bytes(value)};
    if (!hx_is_constant(value) || !tensor.contents.data) {
        tensor.arena = 1;
        tensor.offset = p->method->arena_bytes;
        p->method->arena_bytes += hx_round_up(HX_MAX(hx_bytes(value), 1), HX_ALIGNMENT);
    }
    add_tensor(p, &p->homes[value->id], tensor);
}

static int64_t value_shaped(planner *p, const hx_value *value, const hx_shape *shape) {
    home *h = &p->homes[value->id];
    if (!h->values.count) settle(p, value);
    if (p->status != HX_OK) return 0;
    for (size_t i = 0; i < h->values.count; i++)
        if (hx_shape_equal(&tensor_at(p, h->values.items[i])->type.shape, shape)) return h->values.items[i];
    hx_pte_tensor view = *tensor_at(p, h->values.items[0]);
    view.type.shape = *shape;
    view.name = "";
    if (view.arena) view.contents = (hx_span){0};
    return add_tensor(p, h, view);
}

static int64_t own_value(planner *p, const hx_value *value) { return value_shaped(p, value, &value->type.shape); }

static hx_status open_delegate(planner *p, const hx_node *node, hx_delegate_graph *out) {
    const hx_npu_context *context = &p->module->contexts.items[node->opaque->context];
    hx_pte_delegate delegate;
    hx_qnn_description description;
    HX_TRY(hx_qnn_delegate_wrap(context, p->has_fp16, p->arena, &delegate, p->error));
    if (!HX_PUSH(p->arena, &p->method->delegates, delegate)) return hx_fail_memory(p->error);
    HX_TRY(hx_qnn_describe(p->describer, context, node->opaque->name, p->arena, &description, p->error));
    return hx_qnn_delegate_match(&description, false, p->arena, out, p->error);
}

static void call_partition(planner *p, const hx_node *node) {
    const hx_source *source = hx_node_source(node);
    hx_delegate_graph graph = {0};
    p->status = hx_partition_body(node)
                    ? open_delegate(p, node, &graph)
                    : hx_fail(p->error, HX_NOT_ON_NPU, "a .pte runs on the NPU alone, but %s (%s, at %s) needs the CPU",
                              source->name, source->op, source->location);
    size_t count = (size_t)node->input_count + (size_t)node->output_count;
    hx_pte_instruction call = {HX_PTE_DELEGATE, p->method->delegates.count - 1,
                               .arguments = {HX_NEW(p->arena, int64_t, count), count}};
    if (p->status == HX_OK && !call.arguments.items) p->status = hx_fail_memory(p->error);
    for (size_t i = 0; i < count && p->status == HX_OK; i++) {
        const hx_delegate_port *port = &graph.ports[i];
        call.arguments.items[port->argument] = i < graph.input_count ? value_shaped(p, node->in[i], &port->type.shape)
                                                                     : own_value(p, node->out[i - graph.input_count]);
    }
    PUSH(p, &p->method->instructions, call);
}

static void move(planner *p, int64_t from, int64_t to) {
    PUSH(p, &p->method->instructions, (hx_pte_instruction){HX_PTE_MOVE, (size_t)from, (size_t)to});
}

static void swap(planner *p, const hx_value *state, const hx_value *update) {
    home *ours = &p->homes[state->id], *theirs = &p->homes[update->id];
    for (size_t i = 0; i < theirs->values.count && p->status == HX_OK; i++)
        value_shaped(p, state, &tensor_at(p, theirs->values.items[i])->type.shape);
    int64_t spare = add_value(p, (hx_pte_value){HX_PTE_NONE});
    for (size_t i = 0; i < ours->values.count && p->status == HX_OK; i++) {
        int64_t old = ours->values.items[i], new = value_shaped(p, update, &tensor_at(p, old)->type.shape);
        move(p, old, spare);
        move(p, new, old);
        move(p, spare, new);
    }
    ours->partner = update;
    theirs->partner = state;
}

/* The value of an argument or result that is a plain number, string or None. NULL for a tensor. */
static const hx_json *fixed_value(const hx_json *leaf) {
    for (size_t m = 0; hx_json_is(leaf, HX_JSON_OBJECT) && m < leaf->count; m++)
        if (strcmp(leaf->items[m].key, "value") == 0) return &leaf->items[m];
    return NULL;
}

static int64_t add_fixed(planner *p, const hx_json *fixed) {
    switch (fixed->kind) {
    case HX_JSON_BOOL: return add_value(p, (hx_pte_value){HX_PTE_BOOL, .integer = fixed->integer});
    case HX_JSON_INT: return add_value(p, (hx_pte_value){HX_PTE_INT, .integer = fixed->integer});
    case HX_JSON_REAL: return add_value(p, (hx_pte_value){HX_PTE_REAL, .real = fixed->real});
    case HX_JSON_TEXT: return add_value(p, (hx_pte_value){HX_PTE_TEXT, .text = fixed->text});
    default: return add_value(p, (hx_pte_value){HX_PTE_NONE});
    }
}

/* Lists a method's arguments or results. An app passes the non-tensor ones too, so they keep their places. */
static void list_leaves(planner *p, const char *tree, hx_pte_numbers tensors, hx_pte_numbers *out) {
    hx_schema_reader reader = {p->arena, p->status, p->error};
    hx_tree_leaves leaves = hx_read_leaves(&reader, tree);
    p->status = reader.status;
    size_t next = 0;
    for (size_t i = 0; i < leaves.count; i++) {
        const hx_json *fixed = fixed_value(leaves.items[i]);
        if (fixed)
            PUSH(p, out, add_fixed(p, fixed));
        else if (next < tensors.count)
            PUSH(p, out, tensors.items[next++]);
    }
    for (; next < tensors.count; next++) PUSH(p, out, tensors.items[next]);
}

/* Lists a method's outputs in ExecuTorch's order: first the inputs that it changes, then its results. */
static void list_outputs(planner *p) {
    const hx_graph *graph = p->source->graph;
    hx_pte_numbers results = {0};
    for (size_t i = 0; i < graph->output_count; i++) {
        const hx_value *output = graph->outputs[i], *partner = p->homes[output->id].partner;
        int64_t value = own_value(p, partner ? partner : output);
        hx_pte_numbers *list = p->source->outputs[i].flags & HX_TENSOR_UPDATED_INPUT ? &p->method->outputs : &results;
        PUSH(p, list, value);
    }
    list_leaves(p, p->source->output_tree, results, &p->method->outputs);
}

static hx_status plan_method(planner *p) {
    const hx_graph *graph = p->source->graph;
    *p->method = (hx_pte_method){p->source->name, p->source->input_tree, p->source->output_tree};
    p->homes = HX_NEW(p->arena, home, graph->value_count);
    if (!p->homes) return hx_fail_memory(p->error);
    hx_pte_numbers inputs = {0};
    for (size_t i = 0; i < graph->input_count; i++) PUSH(p, &inputs, own_value(p, graph->inputs[i]));
    list_leaves(p, p->source->input_tree, inputs, &p->method->inputs);
    for (size_t i = 0; i < graph->node_count && p->status == HX_OK; i++) call_partition(p, graph->nodes[i]);
    for (size_t i = 0; i < graph->variable_count && p->status == HX_OK; i++) {
        const hx_variable *variable = &graph->variables[i];
        if (variable->update && variable->update != variable->value) swap(p, variable->value, variable->update);
    }
    list_outputs(p);
    return p->status;
}

hx_status hx_write_pte(hx_module *module, bool has_fp16, const char *qnn_dir, hx_output_file *file, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    size_t count = module->methods.count;
    hx_pte_method *methods = HX_NEW(arena, hx_pte_method, count);
    hx_qnn_describer describer = {qnn_dir};
    hx_status status = methods ? HX_OK : hx_fail_memory(error);
    for (size_t m = 0; m < count && status == HX_OK; m++)
        status = plan_method(
            &(planner){module, has_fp16, arena, &describer, &module->methods.items[m], &methods[m], .error = error});
    hx_worker_stop(&describer.worker);
    return status == HX_OK ? hx_pte_write(methods, count, arena, file, error) : status;
}
