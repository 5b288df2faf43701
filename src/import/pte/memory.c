/* Undoes ExecuTorch's memory plan by tracking what each address holds. A tensor that is read where another was written
 * is a view of that other tensor. A tensor that is read before any write to its address is a constant or state. */
#include <string.h>

#include "import/pte/translator.h"

/* ExecuTorch puts the state that methods share in this arena. */
enum { SHARED_ARENA = 2 };

void hx_find_places(hx_translator *t) {
    size_t count = t->method->values.count;
    t->holds = hx_translator_allocated(t, HX_NEW(t->arena, size_t, count));
    t->places = (hx_place **)hx_translator_allocated(t, (void *)HX_NEW(t->arena, hx_place *, count));
    t->is_mentioned = hx_translator_allocated(t, HX_NEW(t->arena, bool, count));
    hx_place *places = hx_translator_allocated(t, HX_NEW(t->arena, hx_place, count));
    hx_table by_address = {.arena = t->arena};
    for (size_t i = 0; i < count && hx_translating(t); i++) {
        t->holds[i] = i;
        const hx_pte_tensor *tensor = hx_held_tensor(t, i);
        places[i] = (hx_place){i, tensor};
        t->places[i] = &places[i];
        if (!tensor || !tensor->arena || hx_type_bytes(&tensor->type) == 0) continue;
        uint64_t address = hx_hash(&tensor->offset, sizeof tensor->offset, tensor->arena);
        hx_place *earlier = hx_table_get(&by_address, address);
        if (earlier)
            t->places[i] = earlier;
        else if (!hx_table_put(&by_address, address, &places[i]))
            hx_translator_allocated(t, NULL);
    }
}

const hx_pte_tensor *hx_held_tensor(const hx_translator *t, size_t value) {
    const hx_pte_value *held = &t->method->values.items[t->holds[value]];
    return held->kind == HX_PTE_TENSOR ? held->tensor : NULL;
}

hx_place *hx_place_of(hx_translator *t, size_t value) {
    t->is_mentioned[value] = true;
    return t->places[t->holds[value]];
}

/* Names a constant or state tensor. Methods share state by name, so private state gets its method's name as a
 * prefix. */
static const char *name_weight(hx_translator *t, const hx_place *place) {
    const hx_pte_tensor *tensor = place->base;
    bool is_constant = !tensor->arena && tensor->contents.data, is_shared = tensor->arena == SHARED_ARENA;
    const char *owner = t->has_siblings && !is_constant && !is_shared ? t->method->name : "", *dot = *owner ? "." : "";
    const char *name = hx_translator_text(t, hx_arena_printf(t->lasting, "%s%s%s", owner, dot, tensor->name));
    if (!tensor->name[0] || hx_table_get_text(&t->names, name))
        name = hx_translator_text(t, hx_arena_printf(t->lasting, "%s%s%s_%llu", owner, dot,
                                                     is_constant ? "constant"
                                                     : is_shared ? "shared_state"
                                                                 : "state",
                                                     is_shared ? (unsigned long long)tensor->offset
                                                               : (unsigned long long)t->lasting_places.count));
    hx_translator_expect(t, !hx_table_get_text(&t->names, name), "reads a tensor that has another's name");
    if (!hx_table_put_text(&t->names, name, t)) hx_translator_allocated(t, NULL);
    return name;
}

/* Adds a weight to the archive. State with no saved contents starts as zeros, stored as one zero with strides of 0. */
static void store_weight(hx_translator *t, const char *name, const hx_pte_tensor *tensor) {
    static const uint64_t zero = 0;
    hx_stored *stored = hx_translator_allocated(t, HX_NEW(t->arena, hx_stored, 1));
    hx_zip_entry *storage = hx_translator_allocated(t, HX_NEW(t->arena, hx_zip_entry, 1));
    if (!stored || !storage) return;
    *stored = (hx_stored){.name = name, .type = tensor->type, .storage = storage};
    storage->contents = tensor->contents.data ? tensor->contents : (hx_span){(const uint8_t *)&zero, sizeof zero};
    storage->size = storage->contents.size;
    int64_t stride = tensor->contents.data ? 1 : 0;
    for (int i = tensor->type.shape.rank - 1; i >= 0; i--) {
        stored->layout.strides[tensor->order[i]] = stride;
        stride *= tensor->type.shape.dims[tensor->order[i]];
    }
    if (tensor->unsupported) stored->problem = "is of a kind of tensor that is not supported";
    if (tensor->is_external)
        stored->problem = "is kept in a .ptd file, which hexcast does not read. Export without external_constants";
    HX_TRANSLATOR_PUSH(t, &t->archive->weights, stored);
}

static void add_weight(hx_translator *t, hx_place *place) {
    const hx_pte_tensor *tensor = place->base;
    const char *name = name_weight(t, place);
    store_weight(t, name, tensor);
    place->content = hx_declare(t, name, tensor);
    place->layout = tensor;
    hx_port_kind kind = !tensor->arena && tensor->contents.data ? HX_PORT_PARAMETER : HX_PORT_BUFFER;
    HX_TRANSLATOR_PUSH(t, &t->inputs, hx_value_argument("", place->content));
    HX_TRANSLATOR_PUSH(t, &t->input_ports, (hx_exported_port){kind, name});
    HX_TRANSLATOR_PUSH(t, &t->lasting_places,
                       (hx_lasting_place){place, tensor, place->content, HX_PORT_UPDATED_WEIGHT});
}

static bool has_order(const hx_pte_tensor *tensor, const int *order) {
    return memcmp(tensor->order, order, (size_t)tensor->type.shape.rank * sizeof *order) == 0;
}

const hx_pte_tensor *hx_in_memory_order(hx_translator *t, const hx_pte_tensor *tensor) {
    hx_pte_tensor dense = hx_pte_dense_tensor(tensor->type);
    if (has_order(tensor, dense.order)) return tensor;
    dense.is_dynamic = tensor->is_dynamic;
    for (int i = 0; i < dense.type.shape.rank; i++)
        dense.type.shape.dims[i] = tensor->type.shape.dims[tensor->order[i]];
    const hx_pte_tensor *copy = hx_translator_allocated(t, hx_arena_copy(t->arena, &dense, 1, sizeof dense));
    return copy ? copy : tensor;
}

static hx_declared *move_elements(hx_translator *t, const char *op, hx_declared *x, const char *parameter,
                                  const int64_t *numbers, const hx_pte_tensor *result) {
    hx_arguments items = {0};
    for (int i = 0; i < result->type.shape.rank; i++)
        HX_TRANSLATOR_PUSH(t, &items, (hx_argument){"", HX_ARGUMENT_INT, .integer = numbers[i]});
    hx_argument list = {parameter, HX_ARGUMENT_LIST, .list = hx_listed(items)};
    return hx_apply(t, op, hx_value_argument("self", x), &list, result);
}

static hx_declared *view_as(hx_translator *t, hx_declared *x, const hx_pte_tensor *from, const hx_pte_tensor *to) {
    const hx_pte_tensor *dense_from = hx_in_memory_order(t, from), *dense_to = hx_in_memory_order(t, to);
    int64_t to_memory[HX_MAX_RANK] = {0}, from_memory[HX_MAX_RANK] = {0};
    for (int i = 0; i < from->type.shape.rank; i++) to_memory[i] = from->order[i];
    for (int i = 0; i < to->type.shape.rank; i++) from_memory[to->order[i]] = i;
    if (dense_from != from) x = move_elements(t, "aten.permute_copy.default", x, "dims", to_memory, dense_from);
    if (!hx_shape_equal(&dense_from->type.shape, &dense_to->type.shape))
        x = move_elements(t, "aten.view_copy.default", x, "size", dense_to->type.shape.dims, dense_to);
    return dense_to == to ? x : move_elements(t, "aten.permute_copy.default", x, "dims", from_memory, to);
}

hx_declared *hx_read_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor) {
    if (!place->content) add_weight(t, place);
    const hx_pte_tensor *layout = place->layout;
    if (layout->unsupported || (hx_type_equal(&layout->type, &tensor->type) && has_order(layout, tensor->order)))
        return place->content;
    bool is_view =
        layout->type.dtype == tensor->type.dtype && hx_type_bytes(&layout->type) == hx_type_bytes(&tensor->type);
    if (!hx_translator_expect(t, is_view, "reads a tensor where one of another size or dtype lies")) return &t->spare;
    return view_as(t, place->content, layout, tensor);
}

void hx_write_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor, hx_declared *content) {
    place->content = content;
    place->layout = tensor;
    place->depth = t->depth;
    place->holds_input = false;
}

static bool may_read_list(hx_translator *t, hx_pte_numbers items) {
    if (!hx_translator_expect(t, items.count <= t->list_allowance, "reads more lists than the file can hold"))
        return false;
    t->list_allowance -= items.count;
    return true;
}

static bool is_list(const hx_translator *t, size_t value) {
    return t->method->values.items[t->holds[value]].kind >= HX_PTE_INTS;
}

static hx_argument read_item(hx_translator *t, hx_pte_value_kind list, int64_t item) {
    /* `item` holds the bits of a double, and `integer` shares its storage with `real`. */
    if (list == HX_PTE_REALS) return (hx_argument){"", HX_ARGUMENT_REAL, .integer = item};
    if (list == HX_PTE_BOOLS) return (hx_argument){"", HX_ARGUMENT_BOOL, .integer = item != 0};
    if (item < 0 || !hx_translator_expect(t, !is_list(t, (size_t)item), "reads a list of lists"))
        return (hx_argument){"", HX_ARGUMENT_NONE};
    return hx_read_value(t, (size_t)item);
}

hx_argument hx_read_value(hx_translator *t, size_t value) {
    const hx_pte_value *held = &t->method->values.items[t->holds[value]];
    hx_place *place = hx_place_of(t, value);
    if (held->kind == HX_PTE_TENSOR) return hx_value_argument("", hx_read_place(t, place, held->tensor));
    if (place->content) return hx_value_argument("", place->content);
    switch (held->kind) {
    case HX_PTE_NONE: return (hx_argument){"", HX_ARGUMENT_NONE};
    case HX_PTE_INT: return (hx_argument){"", HX_ARGUMENT_INT, .integer = held->integer};
    case HX_PTE_BOOL: return (hx_argument){"", HX_ARGUMENT_BOOL, .integer = held->integer};
    case HX_PTE_REAL: return (hx_argument){"", HX_ARGUMENT_REAL, .real = held->real};
    case HX_PTE_TEXT: return (hx_argument){"", HX_ARGUMENT_TEXT, .text = held->text};
    default: break;
    }
    hx_arguments items = {0};
    for (size_t i = 0, count = may_read_list(t, held->items) ? held->items.count : 0; i < count; i++)
        HX_TRANSLATOR_PUSH(t, &items, read_item(t, held->kind, held->items.items[i]));
    return (hx_argument){"", HX_ARGUMENT_LIST, .list = hx_listed(items)};
}

static void write_item(hx_translator *t, size_t value, const char *name, hx_arguments *results) {
    if (!hx_translator_expect(t, !is_list(t, value), "writes a list that is not of tensors")) return;
    const hx_pte_tensor *tensor = hx_held_tensor(t, value);
    hx_declared *content = hx_declare(t, name, tensor);
    hx_write_place(t, hx_place_of(t, value), tensor, content);
    HX_TRANSLATOR_PUSH(t, results, hx_value_argument("", content));
}

void hx_write_value(hx_translator *t, size_t value, const char *name, hx_arguments *results) {
    const hx_pte_value *held = &t->method->values.items[t->holds[value]];
    if (held->kind != HX_PTE_TENSORS)
        write_item(t, value, name, results);
    else if (may_read_list(t, held->items))
        for (size_t i = 0; i < held->items.count; i++) write_item(t, (size_t)held->items.items[i], name, results);
}

void hx_note_mutation(hx_translator *t, hx_place *place) {
    if (place->depth < t->depth)
        hx_translator_fail(t, HX_UNSUPPORTED,
                           "a branch of a torch.cond in %s writes to a tensor from outside it. Return the new value "
                           "from both branches instead",
                           t->method->name);
    if (place->holds_input)
        HX_TRANSLATOR_PUSH(t, &t->lasting_places,
                           (hx_lasting_place){place, place->layout, place->content, HX_PORT_UPDATED_INPUT});
}

void hx_return_updates(hx_translator *t) {
    for (size_t i = 0, count = t->lasting_places.count; i < count && hx_translating(t); i++) {
        hx_lasting_place lasting = t->lasting_places.items[i];
        size_t value = lasting.place->first;
        /* A move instruction may have pointed the state's value at the tensor with its update. If so, read that. */
        bool was_moved = value != HX_PTE_NO_VALUE && t->holds[value] != value && hx_held_tensor(t, value);
        hx_place *place = was_moved ? hx_place_of(t, value) : lasting.place;
        if (!place->content || place->content == lasting.initial) continue;
        HX_TRANSLATOR_PUSH(t, &t->outputs, hx_value_argument("", hx_read_place(t, place, lasting.tensor)));
        HX_TRANSLATOR_PUSH(t, &t->output_ports, (hx_exported_port){lasting.update, lasting.initial->name});
    }
}
