/* A rule lowers one family of PyTorch ops to the IR. It reads its arguments by their schema names, builds values, and
 * yields the results in order. Like the builder, a call keeps its first failure and then hands out harmless values, so
 * a rule checks hx_ok only before it indexes or loops by what it has read.
 *
 * Reading an argument consumes it, and a node with an argument left over is refused: none is ever ignored. The
 * importer itself consumes None, `device`, `pin_memory`, `non_blocking`, `memory_format` and a strided `layout`.
 *
 * Rules see every floating-point tensor as b->real, which is float32 unless the node works in float64. Each result is
 * cast to the dtype that the file declares, and its shape is checked against the file's.
 *
 * Rules are functional. `add_`, `__iand__`, `add.out` and `slice_copy` are derived from `add`, `__and__` and `slice`.
 * Rules for ops that alias an argument, or write one in another way, use alias.h. */
#ifndef HX_IMPORT_CORE_RULE_H
#define HX_IMPORT_CORE_RULE_H

#include "import/core/tensor.h"

typedef struct hx_call {
    hx_builder *b;        /* b->scratch serves for working memory */
    int variant;          /* from the rule's row */
    const char *overload; /* "Tensor", "dim_IntList", "default" */
    struct hx_call_state *state;
} hx_call;

typedef struct hx_rule {
    /* "add" takes every overload of aten.add but those with a row of their own, such as "max.dim". Other namespaces
     * are written out: "torchvision::roi_align". */
    const char *name;
    void (*lower)(hx_call *call);
    int variant;
} hx_rule;

/* Each file in rules/ defines `const hx_rule hx_FAMILY_rules[]`, ending in {0}, and is listed in rules/families.h. */

static inline bool hx_ok(const hx_call *call) { return hx_builder_ok(call->b); }
/* Refuses the node. The reason follows the op's name in the message: "mode 'area' is not supported". Returns poison. */
#define hx_refuse(call, ...) hx_builder_fail((call)->b, HX_UNSUPPORTED, __VA_ARGS__)
/* Refuses the node if the condition holds. Returns from the rule if the call has failed, for this or any other reason.
 */
#define HX_REFUSE_IF(call, condition, ...)           \
    do {                                             \
        if (condition) hx_refuse(call, __VA_ARGS__); \
        if (!hx_ok(call)) return;                    \
    } while (0)
#define HX_DATA_DEPENDENT_SHAPE                                                                                       \
    "the result's shape depends on the data. Keep shapes fixed: mask with torch.where instead of selecting, or take " \
    "a fixed number of items with torch.topk"
#define HX_SELECT_LATER "Do this before selecting, or mask with torch.where instead"
/* Adds a warning about this node to the compile report. */
void hx_caution(hx_call *call, const char *format, ...) HX_PRINTF(2);
/* Zeroed, and alive until the import ends. NULL fails the call. */
void *hx_call_alloc(hx_call *call, size_t count, size_t size);

/* These two do not consume. An argument that is None counts as absent, here and below. */
bool hx_has_arg(const hx_call *call, const char *name);
/* A tensor's dtype as PyTorch has it, for limits such as finfo's: this may be float16 or bfloat16. */
hx_dtype hx_arg_torch_dtype(const hx_call *call, const char *name);
/* Consumes an argument that cannot change any result, such as `sparse_grad` or `cudnn_enable`. */
void hx_arg_irrelevant(hx_call *call, const char *names);

/* A tensor, or a number as a rank-0 float32, int64 or bool. Its absence fails the call. */
hx_value *hx_arg(hx_call *call, const char *name);
hx_value *hx_arg_as(hx_call *call, const char *name, hx_dtype dtype);
/* Rounded to one of PyTorch's dtypes, as a comparison needs it. Arithmetic leaves 16-bit floats unrounded. */
hx_value *hx_arg_rounded(hx_call *call, const char *name, hx_dtype dtype);
/* NULL if absent. */
hx_value *hx_arg_optional(hx_call *call, const char *name);

/* Numbers that must be known when compiling. Symbolic sizes are, and so is a constant tensor of one element. One that
 * depends on the data refuses the node. Files leave out arguments that have their default, hence `fallback`. */
int64_t hx_arg_int(hx_call *call, const char *name, int64_t fallback);
double hx_arg_real(hx_call *call, const char *name, double fallback);
bool hx_arg_bool(hx_call *call, const char *name, bool fallback);
const char *hx_arg_text(hx_call *call, const char *name, const char *fallback);
hx_dtype hx_arg_dtype(hx_call *call, const char *name, hx_dtype fallback);

/* Lists are empty when absent, and a lone number is a list of one. The rule may change the items. */
typedef struct hx_ints {
    int64_t *items;
    int count;
} hx_ints;

typedef struct hx_reals {
    double *items;
    int count;
} hx_reals;

typedef struct hx_values {
    hx_value **items;
    int count;
} hx_values;

hx_ints hx_arg_ints(hx_call *call, const char *name);
hx_reals hx_arg_reals(hx_call *call, const char *name);
hx_values hx_arg_list(hx_call *call, const char *name);
/* As hx_arg_list, with NULL for each None. */
hx_values hx_arg_optional_list(hx_call *call, const char *name);
/* A list of sizes. Negative ones are passed on. */
hx_shape hx_arg_shape(hx_call *call, const char *name);
/* One number for each of `count` axes, as for a stride: a lone number is repeated. */
void hx_arg_per_axis(hx_call *call, const char *name, int count, int64_t fallback, int64_t *out);

/* Wraps a negative axis, and checks the range. As in PyTorch, rank 0 accepts 0 and -1, giving 0. */
int hx_wrap_axis(hx_call *call, int64_t axis, int rank);
int hx_arg_axis(hx_call *call, const char *name, int rank, int64_t fallback);
/* A bit for each listed axis; for all of them if the list is absent or empty. Rank 0 gives 0. */
int hx_arg_axes(hx_call *call, const char *name, int rank);

/* torch.result_type of the named arguments, in which numbers and rank-0 tensors count for less. It skips absent ones,
 * looks into lists, and consumes nothing. It may be a 16-bit float: HX_PROMOTED(call, "self", "other"). */
#define HX_PROMOTED(call, ...) hx_promoted(call, (const char *const[]){__VA_ARGS__, NULL})
hx_dtype hx_promoted(const hx_call *call, const char *const *names);

/* Results count through the op's returns, with lists flattened. */
int hx_result_count(const hx_call *call);
/* False if the model has no use for it. */
bool hx_result_is_needed(const hx_call *call, int index);
/* The dtype that the file declares, which already reflects promotion and any `dtype` argument. */
hx_dtype hx_result_dtype(const hx_call *call, int index);
/* Gives the next result. NULL, or leaving out the last ones, refuses the node only if the model goes on to use them. */
void hx_yield(hx_call *call, hx_value *value);

/* For rules that return views, write to their arguments, or work on Python numbers */

/* A Python int, float or bool. */
typedef struct hx_number {
    hx_dtype dtype;  /* HX_I64, HX_F64 or HX_BOOL */
    int64_t integer; /* unless a float */
    double real;     /* always */
    hx_value *value; /* of rank 0, in place of those two, when the number depends on the data */
} hx_number;

static inline hx_number hx_int_number(int64_t integer) { return (hx_number){HX_I64, integer, (double)integer}; }
static inline hx_number hx_real_number(double real) { return (hx_number){HX_F64, 0, real}; }
static inline hx_number hx_bool_number(bool truth) { return (hx_number){HX_BOOL, truth, truth}; }
/* What a tensor of one element holds. */
hx_number hx_number_of(hx_builder *b, hx_value *value);
hx_value *hx_number_value(hx_builder *b, hx_number number, hx_dtype dtype);

typedef struct hx_tensors {
    hx_tensor **items;
    int count;
} hx_tensors;

hx_tensor *hx_arg_tensor(hx_call *call, const char *name);
hx_tensors hx_arg_tensors(hx_call *call, const char *name);
hx_number hx_arg_number(hx_call *call, const char *name, hx_number fallback);

/* Gives a result that shares its storage with an argument. */
void hx_yield_tensor(hx_call *call, hx_tensor *tensor);
void hx_yield_number(hx_call *call, hx_number number);

/* The first result's dtype as PyTorch has it. */
hx_dtype hx_result_torch_dtype(const hx_call *call);
int hx_result_rank(const hx_call *call, int index);
/* False if a result's size along this axis depends on the data. */
bool hx_result_size(const hx_call *call, int index, int axis, int64_t *out);
/* Whether the first result has the dtype, device and strides of `tensor`, whose shape it has. */
bool hx_result_is_placed_like(const hx_call *call, const hx_tensor *tensor);

#endif
