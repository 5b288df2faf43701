/* Rules know nothing of bounded axes. An adapter runs one on tensors that have some: it hands the rule arguments whose
 * padding cannot spoil the result, and gives the results their lengths. An op without an adapter is refused.
 *
 * A result's axis that an adapter leaves alone takes the length of the argument's axis for which the file declares the
 * same size. Before any adapter runs, all such axes of the arguments have been given one capacity. */
#ifndef HX_IMPORT_BOUNDED_ADAPTERS_H
#define HX_IMPORT_BOUNDED_ADAPTERS_H

#include "import/core/axes.h"
#include "import/core/elementwise.h"
#include "import/core/importer.h"
#include "import/core/lengths.h"

/* `setting` is from the adapter's row in dispatch.c. */
typedef void hx_adapter_fn(hx_call *call, const hx_rule *rule, int setting);

/* A tensor among a call's arguments, as the rule would now get it. */
typedef struct hx_tensor_arg {
    const hx_argument *argument;
    hx_tensor *tensor;
} hx_tensor_arg;

typedef struct hx_tensor_args {
    hx_tensor_arg *items;
    int count;
} hx_tensor_args;

/* Those of the named argument, which may be a list, or with NULL of all arguments. It consumes nothing. */
hx_tensor_args hx_list_tensor_args(hx_call *call, const char *name);
void hx_substitute_tensor(hx_call *call, hx_tensor_arg *arg, hx_tensor *tensor);
/* Gives the named tensor this padding along these axes. */
void hx_substitute_padding(hx_call *call, const char *name, int axes, hx_value *padding);
void hx_substitute_int(hx_call *call, const hx_argument *argument, int64_t integer);
/* The number that an argument stands for, if it depends on the data. Else NULL. */
hx_value *hx_varying_number(const hx_call *call, const hx_argument *argument);
/* The most that such a number can be. It refuses the node if that is unknown. */
int64_t hx_capacity_for(hx_call *call, const hx_value *number);

/* NULL if the call has failed, or that result is no tensor. */
hx_tensor *hx_yielded_tensor(const hx_call *call, int index);
/* Sets the length of that axis in every result. */
void hx_bound_results(hx_call *call, int axis, hx_value *length);
void hx_refuse_bounded_axis(hx_call *call, int axis);

/* The extents that tensors broadcast to. `length` is NULL where none is bounded. */
typedef struct hx_extents {
    int rank;
    hx_extent axes[HX_MAX_RANK];
} hx_extents;

/* Makes the tensors agree along each axis where one is bounded. The first that has the axis gives its capacity. */
hx_extents hx_align_broadcast(hx_call *call, hx_tensor_args args);

/* A setting that stands for an absent `dim`, where that means every axis. */
#define HX_EVERY_AXIS HX_MAX_RANK

enum hx_broadcast_kind { HX_MAPS, HX_DIVIDES };
enum hx_join_kind { HX_JOIN_ALONG_DIM, HX_JOIN_AS_ROWS, HX_JOIN_AS_COLUMNS, HX_JOIN_ON_NEW_AXIS };
enum hx_neutral { HX_NEUTRAL_ZERO, HX_NEUTRAL_ONE, HX_NEUTRAL_LOWEST, HX_NEUTRAL_HIGHEST, HX_NEUTRAL_NAN };
enum hx_access { HX_READS, HX_WRITES };

/* shapes.c */
hx_adapter_fn hx_adapt_size, hx_adapt_factory, hx_adapt_arange, hx_adapt_reshape, hx_adapt_slice, hx_adapt_select,
    hx_adapt_flip, hx_adapt_join, hx_adapt_pad;
/* reductions.c */
hx_adapter_fn hx_adapt_reduction, hx_adapt_extreme, hx_adapt_index_of_extreme, hx_adapt_mean, hx_adapt_spread,
    hx_adapt_norm, hx_adapt_softmax, hx_adapt_sort, hx_adapt_topk, hx_adapt_product;
/* indices.c */
hx_adapter_fn hx_adapt_subscript, hx_adapt_indices_along, hx_adapt_embedding;

/* Indices into an axis of this extent: wrapped by its length, checked against it, and with `padding` as padding. */
hx_tensor *hx_indices_within(hx_builder *b, hx_tensor *indices, hx_extent extent, int64_t padding);

/* dispatch.c */

/* Whether any of these arguments has an axis whose length depends on the data. */
bool hx_has_bounded(const hx_call *call, hx_argument_list list);
/* Calls the rule, by way of an adapter if any length depends on the data. */
void hx_lower_adapted(hx_call *call, const hx_rule *rule);

#endif
