/* Lowers a node that has complex tensors by reusing the op's rule for real tensors. Most ops are linear, so the rule is
 * called once for the real parts and once for the imaginary parts. For a product, it is called for each combination of
 * one part from each factor. An op that none of the lists below names is refused. */
#include <string.h>

#include "import/aten/complex.h"
#include "import/aten/families.h"
#include "import/bounded/adapters.h"
#include "import/stages.h"

/* A product of n complex factors takes 2^n calls of the rule, so n is limited. */
enum { MOST_FACTORS = 4 };

/* Lists of rule names. FOR_PAIRS rules work on the pairs unchanged, as do those in aten/complex.c and
 * aten/fourier.c. */
static const char FOR_PAIRS[] =
    "alias positive detach clone _lazy_clone lift_fresh resolve_neg _assert_tensor_metadata";
static const char CONVERSIONS[] = "to _to_copy type_as contiguous";
static const char LINEAR[] =
    "view view_as _unsafe_view reshape reshape_as _reshape_alias flatten ravel unflatten squeeze unsqueeze atleast_1d"
    " atleast_2d atleast_3d permute transpose swapaxes swapdims t mT numpy_T movedim moveaxis expand expand_as"
    " broadcast_to slice slice_scatter narrow select select_scatter unbind split split_with_sizes chunk unsafe_split"
    " unsafe_split_with_sizes unsafe_chunk tensor_split vsplit hsplit dsplit diagonal linalg_diagonal diagonal_scatter"
    " unfold as_strided cat concat concatenate stack vstack row_stack hstack dstack column_stack repeat tile"
    " repeat_interleave flip flipud fliplr rot90 roll fft_fftshift fft_ifftshift pixel_shuffle pixel_unshuffle"
    " index _unsafe_index index_put _index_put_impl _unsafe_index_put index_select gather take take_along_dim"
    " scatter scatter_add index_copy index_add index_fill masked_fill where.self where.Scalar where.ScalarSelf"
    " where.ScalarOther tril triu diag diag_embed trace pad constant_pad_nd reflection_pad1d reflection_pad2d"
    " reflection_pad3d replication_pad1d replication_pad2d replication_pad3d im2col col2im add sub subtract rsub neg"
    " negative sum mean cumsum diff copy fill full full_like new_full scalar_tensor zeros zeros_like new_zeros zero"
    " empty empty_like empty_strided empty_permuted new_empty sym_size.int sym_stride.int sym_numel";
static const char ADJOINTS[] = "mH matrix_H adjoint";
static const char REAL_FACTORIES[] = "ones ones_like new_ones eye";
static const char PRODUCTS[] = "mul multiply matmul linalg_matmul mm bmm mv dot outer ger kron einsum tensordot inner"
                               " linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution";
static const char OF_MAGNITUDES[] = "linalg_vector_norm norm frobenius_norm count_nonzero";
/* The arguments that hold a linear op's data. A real tensor among them is treated as complex with a zero imaginary
 * part. Other arguments, such as masks and indices, are passed unchanged to both calls. */
static const char DATA[] = "self other tensors src source values value fill_value s prepend append";

typedef enum reading { AS_LINEAR, AS_PRODUCT, AS_MAGNITUDE } reading;

/* `part` is the real tensor that the rule is given in place of the complex tensor `pairs`. */
typedef struct stand_in {
    hx_tensor *part, *pairs;
} stand_in;

/* One call of the real rule. It works on a copy of the node, whose arguments refer to `operands`. */
typedef struct real_call {
    hx_call *outer;
    reading reading;
    unsigned parts; /* bit i is set if complex factor i gives its imaginary part. A linear op uses only bit 0 */
    int factor_count;
    HX_LIST(hx_operand) operands;
    HX_LIST(stand_in) stand_ins;
} real_call;

static hx_argument name_operand(real_call *c, const hx_argument *original, hx_operand operand) {
    hx_builder *b = c->outer->b;
    hx_declared *name = hx_builder_scratch(b, 1, sizeof *name);
    if (!name || !HX_PUSH(&b->scratch, &c->operands, operand)) {
        hx_builder_fail_memory(b);
        return (hx_argument){original->name, HX_ARGUMENT_NONE};
    }
    name->id = c->operands.count - 1;
    return (hx_argument){original->name, HX_ARGUMENT_VALUE, .value = name};
}

static hx_tensor *stand_in_for(real_call *c, hx_tensor *pairs, bool is_imaginary) {
    hx_builder *b = c->outer->b;
    hx_complex z = hx_split_pairs(b, hx_tensor_read(b, pairs));
    hx_value *value = c->reading == AS_MAGNITUDE ? hx_magnitude(c->outer, z) : is_imaginary ? z.imag : z.real;
    hx_tensor *part = hx_tensor_create(b, value, pairs->dtype);
    if (!part || !HX_PUSH(&b->scratch, &c->stand_ins, (stand_in){part, pairs})) hx_builder_fail_memory(b);
    if (!part || !hx_builder_ok(b)) return pairs;
    part->is_placed = pairs->is_placed;
    part->layout.offset = pairs->layout.offset < 0 ? -1 : pairs->layout.offset / 2;
    for (int axis = 0; axis < part->shape.rank; axis++) part->layout.strides[axis] = pairs->layout.strides[axis] / 2;
    return part;
}

static hx_argument real_argument(real_call *c, const hx_argument *argument, const char *name) {
    hx_builder *b = c->outer->b;
    if (argument->kind == HX_ARGUMENT_LIST) {
        hx_argument *items = hx_builder_scratch(b, (size_t)argument->list.count, sizeof *items);
        for (int i = 0; items && i < argument->list.count; i++)
            items[i] = real_argument(c, &argument->list.items[i], name);
        return (hx_argument){argument->name, HX_ARGUMENT_LIST, .list = {items, items ? argument->list.count : 0}};
    }
    bool is_complex = hx_is_complex_argument(argument), is_data = hx_matches_one(DATA, name), is_imaginary = c->parts;
    if (c->reading == AS_PRODUCT && strcmp(name, "bias") == 0) {
        /* Add the bias only once: its real part in the first call, and its imaginary part in the second. */
        if (c->parts > is_complex) return (hx_argument){argument->name, HX_ARGUMENT_NONE};
    } else if (c->reading == AS_PRODUCT && is_complex && strcmp(name, "out") != 0) {
        is_imaginary = c->factor_count < MOST_FACTORS && c->parts >> c->factor_count & 1;
        c->factor_count++;
    } else if (is_complex && !is_data && strcmp(name, "out") != 0) {
        hx_refuse(c->outer, "its argument '%s' cannot be complex", name);
    }
    if (argument->kind == HX_ARGUMENT_COMPLEX)
        return (hx_argument){argument->name, HX_ARGUMENT_REAL, .real = argument->parts[is_imaginary]};

    hx_operand operand = hx_resolve(c->outer->state->importer, argument);
    if (is_complex && operand.kind == HX_OPERAND_TENSOR) {
        operand.tensor = stand_in_for(c, operand.tensor, is_imaginary);
    } else if (c->reading == AS_LINEAR && is_data && is_imaginary && operand.kind == HX_OPERAND_TENSOR) {
        operand.tensor = hx_tensor_create(b, hx_full(b, b->real, operand.tensor->shape, 0), b->real);
    } else if (c->reading == AS_LINEAR && is_data && is_imaginary && operand.kind == HX_OPERAND_NUMBER) {
        return (hx_argument){argument->name, HX_ARGUMENT_REAL, .real = 0};
    }
    return argument->kind == HX_ARGUMENT_VALUE ? name_operand(c, argument, operand) : *argument;
}

/* Calls the real rule. Returns its results, or NULL on failure. */
static hx_operand *call_real_rule(real_call *c, const hx_rule *rule) {
    hx_call *outer = c->outer;
    hx_exported_node node = *outer->state->node;
    struct hx_call_state state = *outer->state;
    state.node = &node;
    state.results = hx_call_alloc(outer, (size_t)node.outputs.count + 1, sizeof *state.results);
    node.inputs.items = hx_call_alloc(outer, (size_t)node.inputs.count, sizeof *node.inputs.items);
    for (int i = 0; hx_ok(outer) && i < node.inputs.count; i++) {
        const hx_argument *argument = &outer->state->node->inputs.items[i];
        node.inputs.items[i] = real_argument(c, argument, argument->name);
    }
    if (!hx_ok(outer)) return NULL;
    hx_operand *operands = state.importer->operands;
    state.importer->operands = c->operands.items;
    rule->lower(&(hx_call){outer->b, outer->variant, outer->overload, &state});
    state.importer->operands = operands;
    return hx_ok(outer) ? state.results : NULL;
}

/* If the rule returned `view` as a view of one part, builds the same view of the complex tensor. Otherwise NULL. */
static hx_tensor *view_of_pairs(const real_call *c, const hx_tensor *view) {
    for (size_t i = 0; i < c->stand_ins.count; i++)
        if (c->stand_ins.items[i].part == view) return c->stand_ins.items[i].pairs;
    hx_builder *b = c->outer->b;
    hx_tensor *base = view->base ? view_of_pairs(c, view->base) : NULL;
    if (base && view->shape.rank == HX_MAX_RANK) hx_refuse(c->outer, "a complex tensor may have up to 7 axes");
    if (!base || !hx_builder_ok(b)) return base;
    hx_attr attr = view->attr;
    hx_shape shape = view->shape;
    shape.dims[shape.rank++] = 2;
    switch (view->step) {
    case HX_OP_RESHAPE: return hx_view_reshape(b, base, shape);
    case HX_OP_EXPAND: return hx_view_expand(b, base, shape);
    case HX_OP_GATHER: return hx_view_gather(b, base, view->axis, view->indices, view->may_repeat);
    case HX_OP_SLICE:
        return hx_view_slice(b, base, view->axis, attr.slice.start[0], attr.slice.length[0], attr.slice.step[0]);
    case HX_OP_PERMUTE:
        attr.permute.axes[view->shape.rank] = view->shape.rank;
        return hx_view_permute(b, base, attr.permute.axes);
    default: return hx_view_detach(b, base);
    }
}

static hx_value *value_of(hx_call *call, hx_operand result) {
    return result.kind == HX_OPERAND_TENSOR ? hx_tensor_read(call->b, result.tensor)
                                            : hx_refuse(call, "it gives no tensor");
}

/* An in-place node may list no result, but its rule still yields the value to write. */
static int results_of(const hx_call *call) { return HX_MAX(hx_result_count(call), 1); }

/* Lowers a node with a single call of the rule. That is enough if the result is real, or has no imaginary part. */
static void lower_once(hx_call *call, const hx_rule *rule, reading how) {
    hx_operand *results = call_real_rule(&(real_call){call, how}, rule);
    for (int i = 0; results && i < results_of(call); i++) {
        if (results[i].kind != HX_OPERAND_TENSOR)
            hx_yield_operand(call, results[i]);
        else if (hx_result_is_complex(call))
            hx_yield_complex(call, (hx_complex){value_of(call, results[i])});
        else
            hx_yield(call, value_of(call, results[i]));
    }
}

static void lower_linear(hx_call *call, const hx_rule *rule, bool conjugates) {
    if (hx_has_arg(call, "reduce")) hx_refuse(call, "its argument 'reduce' is not supported for complex tensors");
    real_call first = {call, AS_LINEAR, 0};
    hx_operand *real = call_real_rule(&first, rule), *imag = NULL;
    for (int i = 0; real && hx_ok(call) && i < results_of(call); i++) {
        hx_tensor *view = real[i].kind == HX_OPERAND_TENSOR ? view_of_pairs(&first, real[i].tensor) : NULL;
        if (view) {
            hx_yield_tensor(call, conjugates ? hx_view_conjugate(call->b, view) : view);
            continue;
        }
        if (!imag) imag = call_real_rule(&(real_call){call, AS_LINEAR, 1}, rule);
        if (imag) hx_yield_complex(call, (hx_complex){value_of(call, real[i]), value_of(call, imag[i])});
    }
}

static void lower_product(hx_call *call, const hx_rule *rule) {
    hx_value *sums[2] = {NULL, NULL};
    for (unsigned parts = 0, end = 1; parts < end; parts++) {
        real_call c = {call, AS_PRODUCT, parts};
        hx_operand *term = call_real_rule(&c, rule);
        if (c.factor_count > MOST_FACTORS) hx_refuse(call, "it has more than %d complex factors", MOST_FACTORS);
        if (c.factor_count == 0) hx_refuse(call, "a complex bias needs a complex input or weight");
        if (!term || !hx_ok(call)) return;
        end = 1U << c.factor_count;
        int power = __builtin_popcount(parts); /* the term is multiplied by i to this power */
        hx_value **sum = &sums[power % 2], *value = value_of(call, *term);
        *sum = *sum ? hx_binary(call->b, power % 4 < 2 ? HX_OP_ADD : HX_OP_SUB, *sum, value) : value;
    }
    hx_yield_complex(call, (hx_complex){sums[0], sums[1]});
}

static bool takes_pairs(const hx_call *call, const char *name) {
    if (hx_matches_one(CONVERSIONS, name)) return hx_arg_is_complex(call, "self") && hx_result_is_complex(call);
    /* Subgraphs and custom ops' definitions hold complex tensors as pairs too, so they need no splitting. */
    return strncmp(call->state->node->source->op, "aten.", 5) != 0 || !*name || hx_matches_one(FOR_PAIRS, name) ||
           hx_find_in_table(hx_complex_rules, name) || hx_find_in_table(hx_fourier_rules, name);
}

static bool has_complex(hx_argument_list list) {
    return hx_is_complex_argument(&(hx_argument){"", HX_ARGUMENT_LIST, .list = list});
}

void hx_lower_by_rule(hx_call *call, const hx_rule *rule) {
    const char *name = rule->name;
    if (!has_complex(call->state->node->inputs) && !has_complex(call->state->node->outputs)) {
        hx_lower_adapted(call, rule);
        return;
    }
    HX_REFUSE_IF(call, hx_has_bounded(call),
                 "complex tensors cannot have a length that depends on the data. " HX_SELECT_LATER);
    if (takes_pairs(call, name)) {
        rule->lower(call);
        return;
    }
    const hx_rule *own = hx_find_in_table(hx_complex_arithmetic, name);
    bool is_linear =
        hx_matches_one(LINEAR, name) || hx_matches_one(ADJOINTS, name) || hx_matches_one(CONVERSIONS, name);
    if (own) {
        call->variant = own->variant;
        own->lower(call);
    } else if (is_linear && hx_result_is_complex(call)) {
        lower_linear(call, rule, hx_matches_one(ADJOINTS, name));
    } else if (is_linear || hx_matches_one(REAL_FACTORIES, name)) {
        lower_once(call, rule, hx_result_dtype(call, 0) == HX_BOOL ? AS_MAGNITUDE : AS_LINEAR);
    } else if (hx_matches_one(OF_MAGNITUDES, name)) {
        lower_once(call, rule, AS_MAGNITUDE);
    } else if (hx_matches_one(PRODUCTS, name)) {
        lower_product(call, rule);
    } else {
        hx_refuse(call, "this op is not supported for complex tensors. Write it in their .real and .imag");
    }
}
