/* Turns a method of an ExecuTorch program back into an exported graph, which the importer then lowers as any other.
 * The first failure sticks, and what is handed out afterwards is harmless. */
#ifndef HX_IMPORT_PTE_TRANSLATOR_H
#define HX_IMPORT_PTE_TRANSLATOR_H

#include "import/core/exported.h"
#include "import/pte/delegate.h"
#include "import/pte/kernels.h"

#define HX_PTE_NO_VALUE SIZE_MAX

typedef HX_LIST(hx_argument) hx_arguments;
typedef HX_LIST(hx_exported_node) hx_nodes;
typedef HX_LIST(hx_exported_port) hx_exported_ports;

/* Where one tensor or number lies at a time: an address, or a value that has none. */
typedef struct hx_place {
    size_t first;                /* the first value that lies there, or HX_PTE_NO_VALUE for a delegate's state */
    const hx_pte_tensor *base;   /* its tensor; NULL for a number */
    hx_declared *content;        /* what was last written there, or NULL */
    const hx_pte_tensor *layout; /* the tensor that it was written as */
    int depth;                   /* within how many branches */
    bool holds_input;
} hx_place;

/* A tensor that a run begins with: an input that is written in place, a constant, or state. */
typedef struct hx_lasting_place {
    hx_place *place;
    const hx_pte_tensor *tensor;
    hx_declared *initial;
    hx_port_kind update;
} hx_lasting_place;

typedef struct hx_pte_options {
    size_t method;                       /* an index into the program's methods */
    const hx_delegate_binder *delegates; /* if NULL, every delegate is refused */
    bool survey;                         /* as in hx_import_options */
} hx_pte_options;

typedef struct hx_translator {
    const hx_pte_method *method;
    const hx_pte_options *options;
    bool has_siblings; /* the program has other methods */
    hx_archive *archive;
    hx_arena *arena, *lasting; /* as for hx_read_exported */
    hx_status status;
    hx_error *error;

    size_t *holds;     /* for each value, the one whose tensor it has now: a move changes that */
    hx_place **places; /* for each value */
    bool *is_mentioned;
    HX_LIST(hx_lasting_place) lasting_places;
    hx_table names, delegate_states;
    uint64_t list_allowance; /* items yet to be read: shared lists can make a small file a huge graph */

    hx_pte_kernel *kernels;
    hx_arguments inputs, outputs;
    hx_exported_ports input_ports, output_ports;
    hx_nodes *nodes; /* of the graph or branch in hand */
    int depth;
    size_t position;      /* of the instruction in hand */
    const char *location; /* and its source line */
    hx_declared spare;
} hx_translator;

/* Fills an archive that is then closed as any other, even after a failure. */
hx_status hx_pte_open_archive(hx_blob *file, hx_arena *lasting, const hx_pte_options *options, hx_archive *out,
                              hx_error *error);

/* nodes.c */

static inline bool hx_translating(const hx_translator *t) { return t->status == HX_OK; }
void hx_translator_fail(hx_translator *t, hx_status code, const char *format, ...) HX_PRINTF(3);
/* Fails with the fault of the instruction in hand, unless `holds`. True while all is well. */
bool hx_translator_expect(hx_translator *t, bool holds, const char *fault);
/* These pass an allocation on, failing the translator if it is NULL. Text is then "". */
void *hx_translator_allocated(hx_translator *t, void *memory);
const char *hx_translator_text(hx_translator *t, const char *text);
#define HX_TRANSLATOR_PUSH(t, list, ...) \
    (void)(HX_PUSH((t)->arena, list, __VA_ARGS__) || hx_translator_allocated(t, NULL))

/* A new name for a tensor, or with none for a number. */
hx_declared *hx_declare(hx_translator *t, const char *name, const hx_pte_tensor *tensor);
static inline hx_argument hx_value_argument(const char *name, hx_declared *value) {
    return (hx_argument){name, HX_ARGUMENT_VALUE, .value = value};
}
static inline hx_argument_list hx_listed(hx_arguments list) { return (hx_argument_list){list.items, (int)list.count}; }
/* The name of the node for this op and the instruction in hand: "add_3". */
const char *hx_node_name(hx_translator *t, const char *op);
/* `refusal` may be NULL. */
void hx_add_node(hx_translator *t, const char *op, hx_arguments inputs, hx_arguments outputs, const char *refusal);
/* Adds a node with one argument, or two, and one result. */
hx_declared *hx_apply(hx_translator *t, const char *op, hx_argument first, const hx_argument *second,
                      const hx_pte_tensor *result);

/* memory.c */

void hx_find_places(hx_translator *t);
/* The tensor that a value holds now, or NULL if it holds none. */
const hx_pte_tensor *hx_held_tensor(const hx_translator *t, size_t value);
hx_place *hx_place_of(hx_translator *t, size_t value);
/* The row-major tensor that has the same bytes. */
const hx_pte_tensor *hx_in_memory_order(hx_translator *t, const hx_pte_tensor *tensor);
/* What lies in a place, seen as `tensor`. */
hx_declared *hx_read_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor);
void hx_write_place(hx_translator *t, hx_place *place, const hx_pte_tensor *tensor, hx_declared *content);
hx_argument hx_read_value(hx_translator *t, size_t value);
/* Declares what a node puts in a value, or in each of a list's, and adds that to its results. */
void hx_write_value(hx_translator *t, size_t value, const char *name, hx_arguments *results);
/* Before a write that changes a tensor, and does not just reuse its address. */
void hx_note_mutation(hx_translator *t, hx_place *place);
/* Gives the graph an output for each input and weight that the method has changed. */
void hx_return_updates(hx_translator *t);

/* calls.c */

void hx_translate_kernel(hx_translator *t, const hx_pte_instruction *call);
void hx_translate_delegate(hx_translator *t, const hx_pte_instruction *call);

#endif
