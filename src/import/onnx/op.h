/* How an ONNX op is translated. A translation is a rule (core/rule.h) whose arguments are the node's inputs and
 * attributes, by name, and which calls the ATen rules:
 *
 *     static void transpose(hx_call *call) {
 *         hx_yield_aten(call, "permute", HX_ARG("self", hx_arg_tensor(call, "data")),
 *                       HX_ARG("dims", hx_arg_ints(call, "perm")));
 *     }
 *
 * An input or attribute that is left unread refuses the node by name. hx_arg_int, hx_arg_ints and the like read an
 * attribute or a constant input alike, so an attribute that a later opset made an input needs no second case. An
 * omitted input is absent. A tensor attribute reads as a tensor. A graph attribute is an HX_ARGUMENT_GRAPH, whose nodes
 * refer directly to the names of the graphs around it.
 *
 * The file declares nothing about a node's results: each has the shape and dtype that it is yielded with. The exception
 * is that hx_yield gives a float32 value the 16-bit dtype of the node's first floating-point operand. */
#ifndef HX_IMPORT_ONNX_OP_H
#define HX_IMPORT_ONNX_OP_H

#include "import/core/importer.h"

typedef struct hx_onnx_op {
    /* One or more op types, separated by spaces. Other domains are written out: "com.microsoft.Gelu". */
    const char *name;
    /* The inputs' names in order, separated by spaces. A last name that ends in "..." is a list of all the rest. */
    const char *inputs;
    /* If NULL, the inputs and attributes go to the ATen op `aten` as they are named. */
    void (*lower)(hx_call *call);
    int variant;
    const char *aten;
    bool takes_bounded; /* the translation handles operands whose length depends on the data: see core/lengths.h */
} hx_onnx_op;

/* Each family in ops/ defines `const hx_onnx_op hx_onnx_FAMILY_ops[]`, ending in {0}, and is listed in ops/families.h.
 */

/* The row that the node was translated by, and the version of the node's domain. */
static inline const hx_onnx_op *hx_onnx_op_of(const hx_call *call) { return call->state->node->onnx; }
static inline int hx_onnx_opset(const hx_call *call) { return call->state->node->opset; }
/* Reads an attribute such as Cast's `to`, and refuses a type that hexcast lacks. A 4-bit or 2-bit integer gives an
 * 8-bit dtype, and its width in *out_bits, which is otherwise 0. If `out_bits` is NULL, such a type is refused. */
hx_dtype hx_onnx_arg_dtype(hx_call *call, const char *name, hx_dtype fallback, int *out_bits);

typedef HX_ITEMS(hx_number) hx_numbers;

/* An argument for an ATen op. */
typedef struct hx_given {
    const char *name;
    enum {
        HX_GIVEN_TENSOR,
        HX_GIVEN_VALUE,
        HX_GIVEN_PAIRS,
        HX_GIVEN_NUMBER,
        HX_GIVEN_TEXT,
        HX_GIVEN_DTYPE,
        HX_GIVEN_INTS,
        HX_GIVEN_REALS,
        HX_GIVEN_NUMBERS,
        HX_GIVEN_SHAPE,
        HX_GIVEN_TENSORS,
        HX_GIVEN_VALUES
    } kind;
    union {
        hx_tensor *tensor;
        hx_value *value;
        hx_number number;
        const char *text;
        hx_dtype dtype;
        hx_ints ints;
        hx_reals reals;
        hx_numbers numbers;
        hx_shape shape;
        hx_tensors tensors;
        hx_values values;
    };
} hx_given;

#define HX_DEFINE_GIVEN(suffix, type, ...) \
    static inline hx_given hx_given_##suffix(const char *name, type x) { return (hx_given){name, __VA_ARGS__}; }
HX_DEFINE_GIVEN(tensor, hx_tensor *, HX_GIVEN_TENSOR, .tensor = x)
HX_DEFINE_GIVEN(value, hx_value *, HX_GIVEN_VALUE, .value = x)
HX_DEFINE_GIVEN(number, hx_number, HX_GIVEN_NUMBER, .number = x)
HX_DEFINE_GIVEN(int, int64_t, HX_GIVEN_NUMBER, .number = hx_int_number(x))
HX_DEFINE_GIVEN(real, double, HX_GIVEN_NUMBER, .number = hx_real_number(x))
HX_DEFINE_GIVEN(bool, bool, HX_GIVEN_NUMBER, .number = hx_bool_number(x))
HX_DEFINE_GIVEN(text, const char *, HX_GIVEN_TEXT, .text = x)
HX_DEFINE_GIVEN(ints, hx_ints, HX_GIVEN_INTS, .ints = x)
HX_DEFINE_GIVEN(reals, hx_reals, HX_GIVEN_REALS, .reals = x)
HX_DEFINE_GIVEN(numbers, hx_numbers, HX_GIVEN_NUMBERS, .numbers = x)
HX_DEFINE_GIVEN(shape, hx_shape, HX_GIVEN_SHAPE, .shape = x)
HX_DEFINE_GIVEN(tensors, hx_tensors, HX_GIVEN_TENSORS, .tensors = x)
HX_DEFINE_GIVEN(values, hx_values, HX_GIVEN_VALUES, .values = x)

/* An argument under its name in the ATen schema. A NULL tensor, value or text is None, in a list too. */
#define HX_ARG(name, ...)             \
    _Generic((__VA_ARGS__),           \
        hx_tensor *: hx_given_tensor, \
        hx_value *: hx_given_value,   \
        hx_number: hx_given_number,   \
        int: hx_given_int,            \
        int64_t: hx_given_int,        \
        float: hx_given_real,         \
        double: hx_given_real,        \
        bool: hx_given_bool,          \
        char *: hx_given_text,        \
        const char *: hx_given_text,  \
        hx_ints: hx_given_ints,       \
        hx_reals: hx_given_reals,     \
        hx_numbers: hx_given_numbers, \
        hx_shape: hx_given_shape,     \
        hx_tensors: hx_given_tensors, \
        hx_values: hx_given_values)(name, __VA_ARGS__)
#define HX_INTS(...) ((hx_ints){(int64_t[]){__VA_ARGS__}, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))})
/* A complex argument, given as a value whose last axis has the real and the imaginary part. */
#define HX_PAIRS(name, pairs) ((hx_given){name, HX_GIVEN_PAIRS, .value = (pairs)})
/* The op's `dtype` argument, which is also its first result's. */
#define HX_DTYPE(type) ((hx_given){"dtype", HX_GIVEN_DTYPE, .dtype = (type)})
/* These two declare the first result, as a .pt2 would. Without HX_RESULT_DTYPE, a rule that asks for its result's dtype
 * gets that of its operands, promoted. HX_RESULT_SHAPE is for a rule that cannot tell, such as a slice that moves.
 * There, -1 is a size that depends on the data. */
#define HX_RESULT_DTYPE(type) ((hx_given){NULL, HX_GIVEN_DTYPE, .dtype = (type)})
#define HX_RESULT_SHAPE(...) hx_given_shape(NULL, __VA_ARGS__)

/* Calls the rule of an ATen op, such as "softmax", "max.dim" or "torchvision::nms". hx_aten returns its first result,
 * hx_aten_value that result's contents, and hx_aten_results the first `count`. After a failure they return harmless
 * scalars, or no results. hx_yield_aten yields the op's results as the rest of the node's. */
#define hx_aten(call, op, ...) hx_aten_first(call, op, HX_GIVEN_LIST(__VA_ARGS__))
#define hx_aten_value(call, op, ...) hx_tensor_read((call)->b, hx_aten(call, op, __VA_ARGS__))
#define hx_aten_results(call, count, op, ...) hx_aten_call(call, count, op, HX_GIVEN_LIST(__VA_ARGS__))
#define hx_yield_aten(call, op, ...) hx_aten_yield(call, op, HX_GIVEN_LIST(__VA_ARGS__))

typedef HX_ITEMS(const hx_given) hx_given_list;
#define HX_GIVEN_LIST(...) \
    ((hx_given_list){(const hx_given[]){__VA_ARGS__}, (int)(sizeof((hx_given[]){__VA_ARGS__}) / sizeof(hx_given))})

hx_tensors hx_aten_call(hx_call *call, int count, const char *op, hx_given_list given);
hx_tensor *hx_aten_first(hx_call *call, const char *op, hx_given_list given);
void hx_aten_yield(hx_call *call, const char *op, hx_given_list given);

/* Like hx_arg_tensor, but NULL if the argument is absent. */
static inline hx_tensor *hx_arg_optional_tensor(hx_call *call, const char *name) {
    return hx_has_arg(call, name) ? hx_arg_tensor(call, name) : NULL;
}

/* The results of an ATen op have the lengths that the op's adapter sets (see bounded/adapters.h), which are all of
 * them for a pointwise op or for indexing. A translation that takes bounded operands adds the rest, with this function:
 * it returns `result` with the lengths that `from` has on these axes. */
hx_tensor *hx_keep_lengths(hx_builder *b, hx_tensor *result, const hx_tensor *from, int axes);

/* The rule of every ONNX node. It calls the node's translation. */
extern const hx_rule hx_onnx_rule;

#endif
