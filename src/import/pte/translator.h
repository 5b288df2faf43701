/* Turns a method of an ExecuTorch program back into an exported graph, which is then imported like a .pt2's. After the
 * first failure, the functions here return harmless placeholders, so callers check the status once. */
#ifndef HX_IMPORT_PTE_TRANSLATOR_H
#define HX_IMPORT_PTE_TRANSLATOR_H

#include "import/core/exported.h"
#include "import/pte/delegate.h"
#include "import/pte/kernels.h"

#define HX_PTE_NO_VALUE SIZE_MAX

typedef HX_LIST(hx_argument) hx_arguments;
typedef HX_LIST(hx_exported_node) hx_nodes;
typedef HX_LIST(hx_exported_port) hx_exported_ports;

/* A location that holds one tensor or number at a time: an arena address, or a value that has no address. */
typedef struct hx_place {
    size_t first;                /* the first value stored there, or HX_PTE_NO_VALUE for a delegate's state */
    const hx_pte_tensor *base;   /* the tensor of `first`; NULL for a number */
    hx_declared *content;        /* what was last written there, or NULL */
    const hx_pte_tensor *layout; /* the shape and dim order that `content` was written with */
    int depth;                   /* how many torch.cond branches enclosed that write */
    bool holds_input;
} hx_place;

/* A tensor whose contents exist before a run: a constant, state, or an input that the method writes to. */
typedef struct hx_lasting_place {
    hx_place *place;
    const hx_pte_tensor *tensor;
    hx_declared *initial;
    hx_port_kind update;
} hx_lasting_place;

typedef struct hx_pte_options {
    size_t method;                       /* an index into the program's methods */
    const hx_delegate_binder *delegates; /* if NULL, every delegate is refused */
    bool survey;                         /* list unsupported nodes instead of failing */
} hx_pte_options;

typedef struct hx_translator {
    const hx_pte_method *method;
    const hx_pte_options *options;
    bool has_siblings; /* the program has other methods */
    hx_archive *archive;
    hx_arena *arena, *lasting; /* `arena` is for scratch, and `lasting` for what outlives the import */
    hx_status status;
    hx_error *error;

    size_t *holds;     /* for each value, the value whose tensor it now refers to. A move changes this */
    hx_place **places; /* for each value */
    bool *is_mentioned;
    HX_LIST(hx_lasting_place) lasting_places;
    hx_table names, delegate_states;
    uint64_t list_allowance; /* how many more list items may be read, since sharing can make a small file huge */

    hx_pte_kernel *kernels;
    hx_arguments inputs, outputs;
    hx_exported_ports input_ports, output_ports;
    hx_nodes *nodes; /* of the graph or branch being translated */
    int depth;
    size_t position;      /* the index of the current instruction */
    const char *location; /* the source line of the current instruction */
    hx_declared spare;
} hx_translator;

/* Translates one method into an archive. Close the archive with hx_archive_close, even if this fails. */
hx_status hx_pte_open_archive(hx_blob *file, hx_arena *lasting, const hx_pte_options *options, hx_archive *out,
                              hx_error *error);

/* nodes.c */

static inline bool hx_translating(const hx_translator *t) { return t->status == HX_OK; }
void hx_translator_fail(hx_translator *t, hx_status code, const char *format, ...) HX_PRINTF(3);
/* Unless `holds`, fails with "instruction N of METHOD <fault>". Returns true if nothing has failed so far. */
bool hx_translator_expect(hx_translator *t, bool holds, const char *fault);
/* These return their argument, and fail the translator if it is NULL. hx_translator_text then returns "". */
void *hx_translator_allocated(hx_translator *t, void *memory);
const char *hx_translator_text(hx_translator *t, const char *text);
#define HX_TRANSLATOR_PUSH(t, list, ...) \
    (void)(HX_PUSH((t)->arena, list, __VA_ARGS__) || hx_translator_allocated(t, NULL))

/* Declares a new name in the graph, for a tensor, or for a number if `tensor` is NULL. */
hx_declared *hx_declare(hx_translator *t, const char *name, const hx_pte_tensor *tensor);
static inline hx_argument hx_value_argument(const char *name, hx_declared *value) {
    return (hx_argument){name, HX_ARGUMENT_VALUE, .value = value};
}
static inline hx_argument_list hx_listed(hx_arguments list) { return (hx_argument_list){list.items, (int)list.count}; }
/* A node name made from the op and the current instruction's index, such as "add_3". */
const char *hx_node_name(hx_translator *t, const char *op);
/* Appends a node. `refusal` is NULL, or the reason why the node cannot be compiled. */
void hx_add_node(hx_translator *t, const char *op, hx_arguments inputs, hx_arguments outputs, const char *refusal);
/* Adds a node with one argument, or two, and one result. */
hx_declared *hx_apply(hx_translator *t, const char *op, hx_argument first, const hx_argument *second,
                      const hx_pte_tensor *result);

/* memory.c */

void hx_find_places(hx_translator *t);
/* The tensor that a value holds now, or NULL if it holds none. */
const hx_pte_tensor *hx_held_tensor(const hx_translator *t, size_t value);
hx_place *hx_place_of(hx_translator *t, size_t value);
/* The tensor with its axes put in memory order, so that it is row-major over the same bytes. */
const hx_pte_tensor *hx_in_memory_order(hx_translator *t, const hx_pte_tensor *tensor);
/* The current contents of a place, reshaped or permuted to match `tensor`. */
hx_declared *hx_read_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor);
void hx_write_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor, hx_declared *content);
hx_argument hx_read_value(hx_translator *t, size_t value);
/* Declares a node's result in `value`, or one in each item if `value` is a list, and appends them to `results`. */
void hx_write_value(hx_translator *t, size_t value, const char *name, hx_arguments *results);
/* Call this before an op modifies a tensor in place, but not when the address is merely reused for a new tensor. */
void hx_note_mutation(hx_translator *t, hx_place *place);
/* Gives the graph an output for each input and weight that the method has changed. */
void hx_return_updates(hx_translator *t);

/* calls.c */

void hx_translate_kernel(hx_translator *t, const hx_pte_instruction *call);
void hx_translate_delegate(hx_translator *t, const hx_pte_instruction *call);

#endif
