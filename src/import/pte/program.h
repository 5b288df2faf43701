/* An ExecuTorch program (.pte) as plain structs. The reader checks that every index is in range and that every span
 * lies within the file.
 *
 * A method is a list of instructions over a table of values. Tensors have fixed addresses in a few arenas, and
 * addresses are reused. A view is simply another tensor at the same address. */
#ifndef HX_IMPORT_PTE_PROGRAM_H
#define HX_IMPORT_PTE_PROGRAM_H

#include "formats/decoders/zip.h"
#include "ir/type.h"

typedef struct hx_pte_tensor {
    hx_type type;            /* for a dynamic tensor, the shape is its upper bound */
    const char *unsupported; /* why the tensor cannot be imported, or NULL. If set, `type` is a dummy */
    int order[HX_MAX_RANK];  /* its axes as they lie in memory, outermost first */
    bool is_dynamic;
    bool is_external; /* its contents are in a .ptd file */
    const char *name; /* often "" */
    uint32_t arena;   /* 0 if it has no address */
    uint64_t offset;
    hx_span contents; /* a constant's data, or the initial data of state. `data` is NULL if there is none */
} hx_pte_tensor;

/* The values of these two enums are the union tags that .pte files store. */
typedef enum hx_pte_value_kind {
    HX_PTE_NONE = 1,
    HX_PTE_INT,
    HX_PTE_BOOL,
    HX_PTE_REAL,
    HX_PTE_TENSOR,
    HX_PTE_TEXT,
    HX_PTE_INTS,
    HX_PTE_REALS,
    HX_PTE_BOOLS,
    HX_PTE_TENSORS,
    HX_PTE_OPTIONAL_TENSORS
} hx_pte_value_kind;

typedef enum hx_pte_instruction_kind {
    HX_PTE_KERNEL = 1,
    HX_PTE_DELEGATE,
    HX_PTE_MOVE,
    HX_PTE_JUMP_UNLESS,
    HX_PTE_FREE
} hx_pte_instruction_kind;

typedef HX_LIST(int64_t) hx_pte_numbers;

typedef struct hx_pte_value {
    hx_pte_value_kind kind;
    union {
        int64_t integer; /* an int, a bool, or the bits of a double */
        double real;
        const char *text;
        const hx_pte_tensor *tensor;
        hx_pte_numbers items; /* bools, bits of doubles, or indices of values (-1 for an absent tensor) */
    };
} hx_pte_value;

typedef struct hx_pte_instruction {
    hx_pte_instruction_kind kind;
    size_t first;  /* the kernel or delegate, or the value that is moved, tested or freed */
    size_t second; /* the value that is moved to, or the instruction that is jumped to */
    hx_pte_numbers arguments;
    const char *location; /* the model's source line */
} hx_pte_instruction;

typedef struct hx_pte_delegate {
    const char *backend; /* "QnnBackend" */
    hx_span header;      /* used only when writing a .pte: the bytes to put before `data` */
    hx_span data;
    const char *spec_key; /* `spec_key` and `spec` are the delegate's last compile spec */
    hx_span spec;
} hx_pte_delegate;

typedef struct hx_pte_method {
    const char *name;
    const char *input_tree, *output_tree;
    HX_LIST(hx_pte_value) values;
    hx_pte_numbers inputs, outputs;
    HX_LIST(const char *) kernels; /* "aten::add.out" */
    HX_LIST(hx_pte_delegate) delegates;
    HX_LIST(hx_pte_instruction) instructions;
    uint64_t arena_bytes; /* used only when writing a .pte: the size of its single arena */
} hx_pte_method;

typedef HX_LIST(const char *) hx_pte_names;

bool hx_is_pte_file(const void *data, size_t size);
hx_status hx_pte_read_names(hx_blob *file, hx_arena *arena, hx_pte_names *out, hx_error *error);
hx_status hx_pte_read_method(hx_blob *file, size_t index, hx_arena *arena, hx_pte_method *out, hx_error *error);

/* Convert between dtypes and ExecuTorch's codes for them. hx_pte_dtype returns false for an unsupported code. */
bool hx_pte_dtype(int64_t code, hx_dtype *out);
int hx_pte_dtype_code(hx_dtype dtype);
/* A row-major tensor with no address. */
hx_pte_tensor hx_pte_dense_tensor(hx_type type);

#endif
