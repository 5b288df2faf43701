/* A rule lowers a PyTorch op to the IR. It reads arguments by their schema names, builds values, and yields the results
 * in order. A call remembers its first failure and then hands out harmless values, so a rule needs to check hx_ok only
 * before it uses what it has read as an index or a loop count.
 *
 * Reading an argument "consumes" it. A node with an unconsumed argument is refused, so none is ignored by accident. The
 * importer itself consumes None, `device`, `pin_memory`, `non_blocking`, `memory_format` and a strided `layout`.
 *
 * Rules see every floating-point tensor as b->real, which is float32 unless the node works in float64. Each result is
 * cast to the dtype that the file declares, and its shape is checked against the declared shape.
 *
 * Write a rule only for the functional op: the importer derives `add_` and `add.out` from `add`, `__iand__` from
 * `__and__`, and `slice_copy` from `slice`. A rule that returns a view uses the functions at the end of this file. */
#ifndef HX_IMPORT_CORE_RULE_H
#define HX_IMPORT_CORE_RULE_H

#include "import/core/tensor.h"

typedef struct hx_call {
    hx_builder *b;        /* b->scratch serves for working memory */
    int variant;          /* from the rule's row in its table: it lets one function serve several ops */
    const char *overload; /* "Tensor", "dim_IntList", "default" */
    struct hx_call_state *state;
} hx_call;

typedef struct hx_rule {
    /* One or more op names, separated by spaces. "max" covers every overload of aten.max, except an overload that is
     * listed itself, such as "max.dim". Other namespaces are written out: "torchvision::roi_align". */
    const char *name;
    void (*lower)(hx_call *call);
    int variant;
} hx_rule;

/* Each family in aten/ defines `const hx_rule hx_FAMILY_rules[]`, ending in {0}, and is listed in aten/families.h. */

static inline bool hx_ok(const hx_call *call) { return hx_builder_ok(call->b); }
/* Refuses the node and returns a harmless dummy value. The user sees the op's name, then the reason given here. */
#define hx_refuse(call, ...) hx_builder_fail((call)->b, HX_UNSUPPORTED, __VA_ARGS__)
/* Refuses the node if the condition holds, and then returns from the rule if the call has failed for any reason. */
#define HX_REFUSE_IF(call, condition, ...)                                                 \
    do {                                                                                   \
        if (((condition) && (hx_refuse(call, __VA_ARGS__), true)) || !hx_ok(call)) return; \
    } while (0)
#define HX_DATA_DEPENDENT_SHAPE                                                                                       \
    "the result's shape depends on the data. Keep shapes fixed: mask with torch.where instead of selecting, or take " \
    "a fixed number of items with torch.topk"
#define HX_SELECT_LATER "Do this before selecting, or mask with torch.where instead"
/* Adds a warning about this node to the compile report. */
void hx_caution(hx_call *call, const char *format, ...) HX_PRINTF(2);
/* Allocates zeroed memory that lasts until the import ends. Out of memory, it fails the call and returns NULL. */
void *hx_call_alloc(hx_call *call, size_t count, size_t size);

/* hx_has_arg and hx_arg_torch_dtype do not consume. Throughout this file, an argument that is None counts as absent. */
bool hx_has_arg(const hx_call *call, const char *name);
/* An argument's dtype in PyTorch. It may be float16 or bfloat16, although rules compute those in float32. */
hx_dtype hx_arg_torch_dtype(const hx_call *call, const char *name);
/* Consumes arguments that cannot change any result, such as `sparse_grad`. `names` are separated by spaces. */
void hx_arg_irrelevant(hx_call *call, const char *names);

/* Reads a tensor, or a number as a rank-0 float32, int64 or bool. Fails the call if the argument is absent. */
hx_value *hx_arg(hx_call *call, const char *name);
hx_value *hx_arg_as(hx_call *call, const char *name, hx_dtype dtype);
/* Reads an argument rounded to `dtype`, even a 16-bit float. Comparisons need this; arithmetic skips the rounding. */
hx_value *hx_arg_rounded(hx_call *call, const char *name, hx_dtype dtype);
/* Like hx_arg, but returns NULL if the argument is absent. */
hx_value *hx_arg_optional(hx_call *call, const char *name);

/* These read a value that must be known at compile time: a literal, a symbolic size, or a constant tensor of one
 * element. Anything else refuses the node. Files omit arguments that have their default, so pass it as `fallback`. */
int64_t hx_arg_int(hx_call *call, const char *name, int64_t fallback);
double hx_arg_real(hx_call *call, const char *name, double fallback);
bool hx_arg_bool(hx_call *call, const char *name, bool fallback);
const char *hx_arg_text(hx_call *call, const char *name, const char *fallback);
hx_dtype hx_arg_dtype(hx_call *call, const char *name, hx_dtype fallback);

/* A counted array. */
#define HX_ITEMS(type) \
    struct {           \
        type *items;   \
        int count;     \
    }

/* An absent list reads as empty, and a single number as a list of one. The rule may modify the items. */
typedef HX_ITEMS(int64_t) hx_ints;
typedef HX_ITEMS(double) hx_reals;
typedef HX_ITEMS(hx_value *) hx_values;

hx_ints hx_arg_ints(hx_call *call, const char *name);
hx_reals hx_arg_reals(hx_call *call, const char *name);
hx_values hx_arg_list(hx_call *call, const char *name);
/* As hx_arg_list, with NULL for each None. */
hx_values hx_arg_optional_list(hx_call *call, const char *name);
/* Reads a list of sizes. Negative sizes, such as the -1 in a reshape, are returned unchanged. */
hx_shape hx_arg_shape(hx_call *call, const char *name);
/* Reads one number for each of `count` axes, as for a stride. A single number applies to every axis. */
void hx_arg_per_axis(hx_call *call, const char *name, int count, int64_t fallback, int64_t *out);

/* Converts a negative axis to a positive one and checks its range. As in PyTorch, a scalar accepts 0 and -1. */
int hx_wrap_axis(hx_call *call, int64_t axis, int rank);
int hx_arg_axis(hx_call *call, const char *name, int rank, int64_t fallback);
/* Reads a list of axes as a bit mask. An absent or empty list means all axes. A scalar gives 0. */
int hx_arg_axes(hx_call *call, const char *name, int rank);

/* torch.result_type of the named arguments, as in HX_PROMOTED(call, "self", "other"). It skips absent arguments, looks
 * inside lists, and consumes nothing. The result may be a 16-bit float. */
#define HX_PROMOTED(call, ...) hx_promoted(call, (const char *const[]){__VA_ARGS__, NULL})
hx_dtype hx_promoted(const hx_call *call, const char *const *names);
/* HX_PROMOTED of the operands of any pointwise op. */
hx_dtype hx_promoted_pointwise(const hx_call *call);

/* The number of results. Each tensor of a returned list counts as one. */
int hx_result_count(const hx_call *call);
/* False if the model never uses this result. */
bool hx_result_is_needed(const hx_call *call, int index);
/* The dtype that the file declares, which already reflects promotion and any `dtype` argument. */
hx_dtype hx_result_dtype(const hx_call *call, int index);
/* Gives the next result. A result that is NULL or never given refuses the node only if the model uses it. */
void hx_yield(hx_call *call, hx_value *value);

/* For rules that return views, write to their arguments, or work on Python numbers */

/* A Python int, float or bool. */
typedef struct hx_number {
    hx_dtype dtype;       /* HX_I64, HX_F64 or HX_BOOL */
    int64_t integer;      /* not set for a float */
    double real;          /* set for every dtype */
    hx_value *value;      /* a scalar that replaces `integer` and `real` if the number depends on the data */
    hx_value *in_float32; /* optional: a float64 `value` computed again in float32, which the NPU can do */
} hx_number;

static inline hx_number hx_int_number(int64_t integer) { return (hx_number){HX_I64, integer, (double)integer}; }
static inline hx_number hx_real_number(double real) { return (hx_number){HX_F64, 0, real}; }
static inline hx_number hx_bool_number(bool truth) { return (hx_number){HX_BOOL, truth, truth}; }
/* The number in a tensor of one element, as `.item()` gives it. */
hx_number hx_number_of(hx_builder *b, hx_value *value);
hx_value *hx_number_value(hx_builder *b, hx_number number, hx_dtype dtype);

typedef HX_ITEMS(hx_tensor *) hx_tensors;

hx_tensor *hx_arg_tensor(hx_call *call, const char *name);
hx_tensors hx_arg_tensors(hx_call *call, const char *name);
hx_number hx_arg_number(hx_call *call, const char *name, hx_number fallback);

/* Gives a result that shares its storage with an argument. */
void hx_yield_tensor(hx_call *call, hx_tensor *tensor);
void hx_yield_number(hx_call *call, hx_number number);

/* The first result's dtype as PyTorch has it. */
hx_dtype hx_result_torch_dtype(const hx_call *call);
int hx_result_rank(const hx_call *call, int index);
/* Reads a result's declared size along an axis. Returns false if that size depends on the data. */
bool hx_result_size(const hx_call *call, int index, int axis, int64_t *out);
/* Whether the first result is declared with the dtype, device and strides of `tensor`. Their shapes must be equal. */
bool hx_result_is_placed_like(const hx_call *call, const hx_tensor *tensor);

#endif
