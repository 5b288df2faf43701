#include "import/pt2/pickle.h"

#include <string.h>

/* Pickle opcodes, named as in Python's pickletools. */
/* clang-format off */
enum opcode {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', BINBYTES = 'B', SHORT_BINBYTES = 'C', BINFLOAT = 'G',
    BININT = 'J', BININT1 = 'K', BININT2 = 'M', NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T',
    SHORT_BINSTRING = 'U', BINUNICODE = 'X', EMPTY_LIST = ']', APPEND = 'a', BUILD = 'b', GLOBAL = 'c', APPENDS = 'e',
    BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q', LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't', SETITEMS = 'u',
    EMPTY_TUPLE = ')', EMPTY_DICT = '}', PROTO = 0x80, NEWOBJ = 0x81, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87,
    NEWTRUE = 0x88, NEWFALSE = 0x89, LONG1 = 0x8a, LONG4 = 0x8b, SHORT_BINUNICODE = 0x8c, BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e, EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91, NEWOBJ_EX = 0x92, STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94, FRAME = 0x95, BYTEARRAY8 = 0x96
};
/* clang-format on */

/* The pickle stack machine. After its first failure, reads return zeros and every object is `spare`. */
typedef struct machine {
    hx_arena *arena;
    const uint8_t *next, *end;
    HX_LIST(hx_pickled *) stack;
    HX_LIST(size_t) marks;
    hx_table memo;
    hx_pickled spare;
    hx_status status;
} machine;

static bool require(machine *m, bool condition, hx_status otherwise) {
    if (!condition && m->status == HX_OK) m->status = otherwise;
    return m->status == HX_OK;
}

static const uint8_t *take(machine *m, uint64_t size) {
    if (!require(m, size <= (uint64_t)(m->end - m->next), HX_BAD_FILE)) return NULL;
    m->next += size;
    return m->next - size;
}

static uint64_t take_number(machine *m, size_t size) {
    const uint8_t *bytes = take(m, size);
    return bytes ? hx_little_endian(bytes, size) : 0;
}

static const char *take_text(machine *m, uint64_t size) {
    const uint8_t *bytes = take(m, size);
    const char *text = bytes ? hx_arena_text(m->arena, (const char *)bytes, size) : NULL;
    return require(m, text != NULL, HX_NO_MEMORY) ? text : "";
}

static const char *take_line(machine *m) {
    const uint8_t *newline = memchr(m->next, '\n', (size_t)(m->end - m->next));
    const char *line = take_text(m, newline ? (uint64_t)(newline - m->next) : UINT64_MAX);
    take(m, 1);
    return line;
}

static hx_pickled *push(machine *m, hx_pickled *object) {
    return require(m, object && HX_PUSH(m->arena, &m->stack, object), HX_NO_MEMORY) ? object : &m->spare;
}

static hx_pickled *push_new(machine *m, hx_pickled contents) {
    if (!contents.text) contents.text = "";
    return push(m, hx_arena_copy(m->arena, &contents, 1, sizeof contents));
}

static hx_pickled *top(machine *m) {
    return require(m, m->stack.count > 0, HX_BAD_FILE) ? m->stack.items[m->stack.count - 1] : &m->spare;
}

static hx_pickled *pop(machine *m) {
    hx_pickled *object = top(m);
    if (m->status == HX_OK) m->stack.count--;
    return object;
}

/* Removes the last mark, and returns how many objects are on the stack above it. */
static size_t pop_mark(machine *m) {
    if (!require(m, m->marks.count > 0, HX_BAD_FILE)) return 0;
    size_t mark = m->marks.items[--m->marks.count];
    return require(m, mark <= m->stack.count, HX_BAD_FILE) ? m->stack.count - mark : 0;
}

/* Moves the top `count` objects into a container. */
static void move_items(machine *m, size_t count, bool keyed, hx_pickled *container) {
    if (!require(m, count <= m->stack.count && (!keyed || count % 2 == 0), HX_BAD_FILE)) return;
    m->stack.count -= count;
    for (size_t i = 0; i < count; i++) {
        const hx_pickled *item = m->stack.items[m->stack.count + i];
        bool is_key = keyed && i % 2 == 0;
        require(m, is_key ? HX_PUSH(m->arena, &container->keys, item) : HX_PUSH(m->arena, &container->items, item),
                HX_NO_MEMORY);
    }
}

static void make_sequence(machine *m, size_t count) {
    hx_pickled sequence = {HX_PICKLED_SEQUENCE};
    move_items(m, count, false, &sequence);
    push_new(m, sequence);
}

static void extend(machine *m, size_t count, bool keyed) {
    if (!require(m, count < m->stack.count, HX_BAD_FILE)) return;
    hx_pickled *container = m->stack.items[m->stack.count - count - 1];
    move_items(m, count, keyed, container);
    require(m, container->keys.count == 0 || container->keys.count == container->items.count, HX_BAD_FILE);
}

static void push_int(machine *m, int64_t integer) { push_new(m, (hx_pickled){HX_PICKLED_INT, .integer = integer}); }

static void push_other(machine *m, uint64_t size) {
    take(m, size);
    push_new(m, (hx_pickled){HX_PICKLED_OTHER});
}

static void push_signed(machine *m, uint64_t size) {
    if (size > 8) {
        push_other(m, size);
        return;
    }
    uint64_t sign = size ? (uint64_t)1 << (8 * size - 1) : 0;
    push_int(m, (int64_t)((take_number(m, size) ^ sign) - sign));
}

static void push_text(machine *m, uint64_t size) {
    push_new(m, (hx_pickled){HX_PICKLED_TEXT, .text = take_text(m, size)});
}

static void push_name(machine *m, bool from_stack) {
    const char *first = from_stack ? pop(m)->text : take_line(m), *second = from_stack ? pop(m)->text : take_line(m);
    const char *name =
        hx_arena_printf(m->arena, "%.200s.%.200s", from_stack ? second : first, from_stack ? first : second);
    if (require(m, name != NULL, HX_NO_MEMORY)) push_new(m, (hx_pickled){HX_PICKLED_NAME, .text = name});
}

static void push_call(machine *m, bool with_keywords) {
    if (with_keywords) pop(m);
    const hx_pickled *arguments = pop(m), *callee = pop(m);
    push_new(m, (hx_pickled){HX_PICKLED_CALL, .text = callee->text, .arguments = arguments});
}

static void give_state(machine *m) {
    const hx_pickled *state = pop(m);
    top(m)->state = state;
}

static void remember(machine *m, uint64_t key) { require(m, hx_table_put(&m->memo, key, top(m)), HX_NO_MEMORY); }

static void recall(machine *m, uint64_t key) {
    hx_pickled *object = hx_table_get(&m->memo, key);
    if (require(m, object != NULL, HX_BAD_FILE)) push(m, object);
}

static void step(machine *m, uint64_t opcode) {
    switch (opcode) {
    case PROTO: take(m, 1); break;
    case FRAME: take(m, 8); break;
    case MARK: require(m, HX_PUSH(m->arena, &m->marks, m->stack.count), HX_NO_MEMORY); break;
    case POP: pop(m); break;
    case POP_MARK: m->stack.count -= pop_mark(m); break;

    case NONE: push_other(m, 0); break;
    case BINFLOAT: push_other(m, 8); break;
    case SHORT_BINBYTES: push_other(m, take_number(m, 1)); break;
    case BINBYTES: push_other(m, take_number(m, 4)); break;
    case BINBYTES8:
    case BYTEARRAY8: push_other(m, take_number(m, 8)); break;
    case NEWTRUE:
    case NEWFALSE: push_int(m, opcode == NEWTRUE); break;
    case BININT1: push_int(m, (int64_t)take_number(m, 1)); break;
    case BININT2: push_int(m, (int64_t)take_number(m, 2)); break;
    case BININT: push_signed(m, 4); break;
    case LONG1: push_signed(m, take_number(m, 1)); break;
    case LONG4: push_signed(m, take_number(m, 4)); break;
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE: push_text(m, take_number(m, 1)); break;
    case BINSTRING:
    case BINUNICODE: push_text(m, take_number(m, 4)); break;
    case BINUNICODE8: push_text(m, take_number(m, 8)); break;

    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_SET: make_sequence(m, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: make_sequence(m, opcode - TUPLE1 + 1); break;
    case TUPLE:
    case FROZENSET: make_sequence(m, pop_mark(m)); break;
    case EMPTY_DICT: push_new(m, (hx_pickled){HX_PICKLED_DICT}); break;
    case APPEND: extend(m, 1, false); break;
    case APPENDS:
    case ADDITEMS: extend(m, pop_mark(m), false); break;
    case SETITEM: extend(m, 2, true); break;
    case SETITEMS: extend(m, pop_mark(m), true); break;

    case GLOBAL:
    case STACK_GLOBAL: push_name(m, opcode == STACK_GLOBAL); break;
    case REDUCE:
    case NEWOBJ:
    case NEWOBJ_EX: push_call(m, opcode == NEWOBJ_EX); break;
    case BUILD: give_state(m); break;
    case BINPERSID: push_new(m, (hx_pickled){HX_PICKLED_PERSISTENT, .arguments = pop(m)}); break;

    case BINPUT: remember(m, take_number(m, 1)); break;
    case LONG_BINPUT: remember(m, take_number(m, 4)); break;
    case MEMOIZE: remember(m, m->memo.count); break;
    case BINGET: recall(m, take_number(m, 1)); break;
    case LONG_BINGET: recall(m, take_number(m, 4)); break;
    default: require(m, false, HX_BAD_FILE);
    }
}

hx_status hx_unpickle(hx_arena *arena, hx_span bytes, const hx_pickled **out_root, hx_error *error) {
    machine m = {
        .arena = arena, .next = bytes.data, .end = bytes.data + bytes.size, .memo.arena = arena, .spare.text = ""};
    for (uint64_t opcode = take_number(&m, 1); m.status == HX_OK && opcode != STOP; opcode = take_number(&m, 1))
        step(&m, opcode);
    const hx_pickled *root = pop(&m);
    if (m.status == HX_NO_MEMORY) return hx_fail_memory(error);
    if (m.status != HX_OK)
        return hx_fail(error, HX_BAD_FILE, "a pickle is malformed at byte %zu", (size_t)(m.next - bytes.data));
    *out_root = root;
    return HX_OK;
}
