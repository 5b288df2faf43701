/* Translates a method's inputs, outputs and control flow. */
#include <string.h>

#include "import/pt2/naming.h"
#include "import/pt2/trees.h"
#include "import/pte/translator.h"

enum { MOST_NESTED_BRANCHES = 32 };

static void translate_range(hx_translator *t, size_t first, size_t end);

/* Names an input. ExecuTorch stores no input names, but a .pte that hexcast wrote has them in its tree spec. */
static const char *name_input(hx_translator *t, size_t position, const char *given) {
    bool is_named = given[0] && strncmp(given, "input_", strlen("input_")) != 0 && !hx_table_get_text(&t->names, given);
    const char *name = hx_translator_text(t, is_named ? hx_arena_printf(t->lasting, "%s", given)
                                                      : hx_arena_printf(t->lasting, "input_%zu", position));
    if (!hx_table_put_text(&t->names, name, t)) hx_translator_allocated(t, NULL);
    return name;
}

static hx_argument read_port(hx_translator *t, size_t value) {
    hx_argument port = hx_read_value(t, value);
    if (port.kind == HX_ARGUMENT_LIST)
        hx_translator_fail(t, HX_UNSUPPORTED, "%s takes or returns a list, which is not supported", t->method->name);
    return port;
}

/* Adds an input. A non-tensor input becomes a fixed value, since ExecuTorch accepts only the value it was exported
 * with. */
static void add_input(hx_translator *t, size_t position, const char *name) {
    size_t value = (size_t)t->method->inputs.items[position];
    const hx_pte_tensor *tensor = hx_held_tensor(t, value);
    HX_TRANSLATOR_PUSH(t, &t->input_ports, (hx_exported_port){tensor ? HX_PORT_USER : HX_PORT_FIXED, ""});
    if (!tensor) {
        hx_argument fixed = read_port(t, value);
        HX_TRANSLATOR_PUSH(t, &t->inputs, fixed);
        return;
    }
    hx_declared *input = hx_declare(t, name_input(t, position, name), tensor);
    hx_place *place = hx_place_of(t, value);
    hx_write_place(t, place, tensor, input);
    place->holds_input = true;
    HX_TRANSLATOR_PUSH(t, &t->inputs, hx_value_argument("", input));
    for (int axis = 0; tensor->is_dynamic && axis < input->rank; axis++)
        HX_TRANSLATOR_PUSH(t, &t->archive->exported.ranges,
                           (hx_size_range){input->sizes[axis].expression, 0, input->sizes[axis].number});
}

/* Adds an output. A method without inputs, such as get_max_seq_len, returns a setting, which is made a scalar
 * tensor. */
static void add_output(hx_translator *t, size_t value) {
    hx_argument output = read_port(t, value);
    hx_dtype dtype = output.kind == HX_ARGUMENT_INT ? HX_I64 : output.kind == HX_ARGUMENT_BOOL ? HX_BOOL : HX_F32;
    if (!t->method->inputs.count && (dtype != HX_F32 || output.kind == HX_ARGUMENT_REAL)) {
        hx_pte_tensor scalar = hx_pte_dense_tensor((hx_type){dtype});
        output.name = "s";
        output = hx_value_argument("", hx_apply(t, "aten.scalar_tensor.default", output, NULL, &scalar));
    }
    HX_TRANSLATOR_PUSH(t, &t->outputs, output);
    HX_TRANSLATOR_PUSH(t, &t->output_ports, (hx_exported_port){HX_PORT_USER, ""});
}

static void finish_graph(hx_translator *t, hx_exported_graph *graph, hx_arguments outputs) {
    graph->outputs = hx_listed(outputs);
    graph->nodes = t->nodes->items;
    graph->node_count = t->nodes->count;
    if (hx_translating(t)) hx_find_needed(graph);
}

/* Translates one branch of a torch.cond into a subgraph. Its last `result_count` instructions move its results into
 * place. The subgraph has no inputs, and refers to the outer graph's names directly. */
static hx_argument translate_branch(hx_translator *t, size_t first, size_t end, size_t result_count) {
    hx_exported_graph *graph = hx_translator_allocated(t, HX_NEW(t->arena, hx_exported_graph, 1));
    hx_nodes nodes = {0}, *outer = t->nodes;
    hx_arguments results = {0};
    t->nodes = &nodes;
    t->depth++;
    translate_range(t, first, end - result_count);
    for (size_t i = end - result_count; i < end; i++)
        HX_TRANSLATOR_PUSH(t, &results, hx_read_value(t, t->method->instructions.items[i].first));
    if (graph) finish_graph(t, graph, results);
    t->depth--;
    t->nodes = outer;
    return (hx_argument){"", HX_ARGUMENT_GRAPH, .graph = graph};
}

/* The number of results of a torch.cond: how many trailing moves of its two branches have the same destinations. */
static size_t count_results(const hx_pte_instruction *code, size_t first, size_t middle, size_t end) {
    size_t count = 0;
    for (; count < middle - first && count < end - middle - 1; count++) {
        const hx_pte_instruction *a = &code[middle - 1 - count], *b = &code[end - 1 - count];
        if (a->kind != HX_PTE_MOVE || b->kind != HX_PTE_MOVE || a->second != b->second) break;
    }
    return count;
}

static bool always_jumps(hx_translator *t, const hx_pte_instruction *jump) {
    if (jump->kind != HX_PTE_JUMP_UNLESS) return false;
    const hx_pte_value *condition = &t->method->values.items[t->holds[jump->first]];
    return condition->kind == HX_PTE_BOOL && !condition->integer && !hx_place_of(t, jump->first)->content;
}

/* A torch.cond is stored as: a conditional jump, the true branch, a jump to the end, and the false branch. Returns the
 * position after the false branch. */
static size_t translate_cond(hx_translator *t, size_t position, size_t limit) {
    const hx_pte_instruction *code = t->method->instructions.items;
    size_t middle = code[position].second - 1;
    if (middle <= position || middle >= limit || !always_jumps(t, &code[middle]) || code[middle].second > limit ||
        t->depth == MOST_NESTED_BRANCHES) {
        hx_translator_fail(t, HX_UNSUPPORTED, "the jump at instruction %zu of %s is no part of a torch.cond", position,
                           t->method->name);
        return limit;
    }
    size_t end = code[middle].second, count = count_results(code, position + 1, middle, end);
    hx_arguments inputs = {0}, results = {0};
    HX_TRANSLATOR_PUSH(t, &inputs, hx_read_value(t, code[position].first));
    HX_TRANSLATOR_PUSH(t, &inputs, translate_branch(t, position + 1, middle, count));
    HX_TRANSLATOR_PUSH(t, &inputs, translate_branch(t, middle + 1, end, count));
    HX_TRANSLATOR_PUSH(t, &inputs, (hx_argument){"", HX_ARGUMENT_LIST});
    t->position = position;
    const char *name = hx_node_name(t, "higher_order.cond");
    for (size_t i = end - count; i < end; i++) hx_write_value(t, code[i].second, name, &results);
    hx_add_node(t, "higher_order.cond", inputs, results, NULL);
    return end;
}

static void translate_range(hx_translator *t, size_t first, size_t end) {
    for (size_t next = first; next < end && hx_translating(t);) {
        t->position = next++;
        const hx_pte_instruction *instruction = &t->method->instructions.items[t->position];
        t->location = hx_translator_text(t, hx_arena_printf(t->lasting, "%s", instruction->location));
        switch (instruction->kind) {
        case HX_PTE_KERNEL: hx_translate_kernel(t, instruction); break;
        case HX_PTE_DELEGATE: hx_translate_delegate(t, instruction); break;
        case HX_PTE_JUMP_UNLESS: next = translate_cond(t, t->position, end); break;
        case HX_PTE_MOVE:
            if (hx_translator_expect(t, t->depth == 0, "moves a value in one branch alone"))
                t->holds[instruction->second] = t->holds[instruction->first];
            break;
        case HX_PTE_FREE: break;
        }
    }
}

/* If the method jumps backwards, replaces the whole method with one refused node and returns true. */
static bool refuse_loops(hx_translator *t) {
    for (t->position = 0; t->position < t->method->instructions.count; t->position++) {
        const hx_pte_instruction *instruction = &t->method->instructions.items[t->position];
        if (instruction->kind != HX_PTE_JUMP_UNLESS || instruction->second > t->position) continue;
        const char *op = "higher_order.while_loop";
        hx_arguments results = {0};
        for (size_t i = 0; i < t->method->outputs.count; i++)
            hx_write_value(t, (size_t)t->method->outputs.items[i], hx_node_name(t, op), &results);
        hx_add_node(t, op, (hx_arguments){0}, results,
                    "loops, which torch's map and scan become, are not supported. Write a Python loop of fixed length, "
                    "which export unrolls");
        return true;
    }
    return false;
}

static void describe_kernels(hx_translator *t) {
    size_t count = t->method->kernels.count;
    t->kernels = hx_translator_allocated(t, HX_NEW(t->arena, hx_pte_kernel, count));
    for (size_t i = 0; i < count && hx_translating(t); i++)
        if (!hx_pte_describe_kernel(t->method->kernels.items[i], t->lasting, &t->kernels[i]))
            hx_translator_allocated(t, NULL);
}

static uint64_t count_list_items(const hx_pte_method *method) {
    uint64_t count = 0;
    for (size_t i = 0; i < method->values.count; i++)
        if (method->values.items[i].kind >= HX_PTE_INTS) count += method->values.items[i].items.count;
    return count;
}

/* Copies a tree spec if it is in PyTorch's notation and has this many leaves. Otherwise, as for ExecuTorch's own
 * notation, returns "". */
static const char *usable_tree(hx_translator *t, const char *tree, size_t leaf_count) {
    hx_schema_reader reader = {t->arena};
    hx_tree_leaves leaves = hx_read_leaves(&reader, tree);
    if (reader.status == HX_NO_MEMORY) hx_translator_allocated(t, NULL);
    if (reader.status != HX_OK || leaves.count != leaf_count) return "";
    return hx_translator_text(t, hx_arena_printf(t->lasting, "%s", tree));
}

static void add_inputs(hx_translator *t) {
    hx_exported *exported = &t->archive->exported;
    exported->input_tree = usable_tree(t, t->method->input_tree, t->method->inputs.count);
    hx_schema_reader reader = {t->arena, t->status, t->error};
    hx_tree_leaves leaves = hx_read_leaves(&reader, exported->input_tree);
    t->status = reader.status;
    for (size_t i = 0; i < t->method->inputs.count && hx_translating(t); i++)
        add_input(t, i, i < leaves.count ? hx_json_text(hx_json_member(leaves.items[i], "name")) : "");
}

static void translate(hx_translator *t) {
    enum { MOST_READINGS = 4 };
    hx_exported *exported = &t->archive->exported;
    t->list_allowance = MOST_READINGS * count_list_items(t->method);
    hx_find_places(t);
    describe_kernels(t);
    add_inputs(t);
    if (hx_translating(t) && !refuse_loops(t)) translate_range(t, 0, t->method->instructions.count);
    t->position = t->method->instructions.count;
    for (size_t i = 0; i < t->method->outputs.count && hx_translating(t); i++)
        add_output(t, (size_t)t->method->outputs.items[i]);
    hx_return_updates(t);

    exported->graph.inputs = hx_listed(t->inputs);
    exported->inputs = t->input_ports.items;
    exported->outputs = t->output_ports.items;
    finish_graph(t, &exported->graph, t->outputs);
    exported->output_tree = usable_tree(t, t->method->output_tree, t->method->outputs.count);
    hx_schema_reader reader = {t->arena, t->status, t->error};
    if (!hx_translating(t)) return;
    hx_name_outputs(&reader, t->lasting, NULL, exported);
    hx_annotate_trees(&reader, t->lasting, NULL, NULL, exported);
    t->status = reader.status;
}

hx_status hx_pte_open_archive(hx_blob *file, hx_arena *lasting, const hx_pte_options *options, hx_archive *out,
                              hx_error *error) {
    *out = (hx_archive){.unpacked.arena.host = lasting->host};
    hx_arena *arena = &out->unpacked.arena;
    hx_pte_names names;
    hx_pte_method method;
    HX_TRY(hx_pte_read_names(file, arena, &names, error));
    HX_TRY(hx_pte_read_method(file, options->method, arena, &method, error));
    hx_nodes nodes = {0};
    hx_translator t = {.method = &method,
                       .options = options,
                       .has_siblings = names.count > 1,
                       .archive = out,
                       .arena = arena,
                       .lasting = lasting,
                       .error = error,
                       .names.arena = arena,
                       .delegate_states.arena = arena,
                       .nodes = &nodes,
                       .location = "",
                       .spare.name = ""};
    translate(&t);
    return t.status;
}
