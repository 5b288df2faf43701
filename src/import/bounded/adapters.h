/* Ordinary rules know nothing about bounded axes (see core/lengths.h). An "adapter" wraps a rule for tensors that have
 * them: it replaces the arguments' padding with values that cannot affect the result, calls the rule, and sets the
 * results' lengths. An op that has no adapter is refused.
 *
 * Axes for which the file declares the same symbolic size are given one capacity before the adapter runs. If the
 * adapter sets no length for an axis of a result, that axis takes the length of the argument's axis with the same
 * declared size. */
#ifndef HX_IMPORT_BOUNDED_ADAPTERS_H
#define HX_IMPORT_BOUNDED_ADAPTERS_H

#include "import/core/axes.h"
#include "import/core/elementwise.h"
#include "import/core/importer.h"
#include "import/core/lengths.h"

/* `setting` is from the adapter's row in dispatch.c. */
typedef void hx_adapter_fn(hx_call *call, const hx_rule *rule, int setting);

/* A tensor argument of a call, after any substitution. */
typedef struct hx_tensor_arg {
    const hx_argument *argument;
    hx_tensor *tensor;
} hx_tensor_arg;

typedef HX_ITEMS(hx_tensor_arg) hx_tensor_args;

/* Lists the tensors in the named argument, or in all arguments if `name` is NULL. It consumes nothing. */
hx_tensor_args hx_list_tensor_args(hx_call *call, const char *name);
bool hx_has_bounded(hx_call *call); /* whether any argument has a bounded axis */
void hx_substitute_tensor(hx_call *call, hx_tensor_arg *arg, hx_tensor *tensor);
/* Makes the rule see the named argument with its padding along `axes` replaced by `padding`. */
void hx_substitute_padding(hx_call *call, const char *name, int axes, hx_value *padding);
void hx_substitute_int(hx_call *call, const hx_argument *argument, int64_t integer);
/* The value of an integer argument that depends on the data. NULL for any other argument. */
hx_value *hx_varying_number(const hx_call *call, const hx_argument *argument);

/* A result that the rule has yielded. NULL if the call has failed or that result is not a tensor. */
hx_tensor *hx_yielded_tensor(const hx_call *call, int index);
/* Sets the length of `axis` in every result. Does nothing if `length` is NULL. */
void hx_bound_results(hx_call *call, int axis, hx_value *length);
void hx_refuse_bounded_axis(hx_call *call, int axis);
/* Refuses the node unless this bit mask of bounded axes is empty. */
void hx_refuse_any_of(hx_call *call, int axes);

/* The size of each axis after broadcasting: fixed, or a length that is known only at run time. */
typedef struct hx_extents {
    int rank;
    hx_extent axes[HX_MAX_RANK];
} hx_extents;

/* Gives broadcast operands the same capacity and length on each bounded axis: those of the first that has the axis. */
hx_extents hx_align_broadcast(hx_call *call, hx_tensor_args args);

/* The setting for an op that works on all axes when it is given no `dim`. */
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
/* repeats.c */
hx_adapter_fn hx_adapt_repeats;
/* signals.c */
hx_adapter_fn hx_adapt_convolution, hx_adapt_batch_norm, hx_adapt_mirror_pad, hx_adapt_upsample, hx_adapt_attention;
/* indices.c */
hx_adapter_fn hx_adapt_subscript, hx_adapt_indices_along, hx_adapt_embedding;

/* Prepares indices into a bounded axis: negative indices count from its actual length, an index past that length fails
 * the run, and the indices' own padding becomes `padding`. */
hx_tensor *hx_indices_within(hx_builder *b, hx_tensor *indices, hx_extent extent, int64_t padding);

/* capacities.c */

/* This node's --capacity, up to `most`: the last one whose pattern matches, or else the last without a pattern. */
int64_t hx_allowed_capacity(hx_call *call, int64_t most);
/* The capacity for a size that depends on the data: its proven limit, or less by --capacity or by the range of its
 * declared size. A run fails if the size is larger. Refuses the node if no limit is known. */
int64_t hx_capacity_for(hx_call *call, hx_value *number, hx_size declared);

/* assumed.c */

/* Whether the axis should stay bounded although the file declares a fixed `size` for it. That is so if the size comes
 * only from export's assumption that NMS keeps at least two boxes. */
bool hx_outlives_declared_size(const hx_tensor *tensor, int axis, int64_t size);

/* Handles arguments whose declared size assumes that NMS kept two boxes. Call it before the adapter. Returns the length
 * for the first axis of each result, or NULL if the adapter will set it. `broadcasts`: the rule is pointwise. */
hx_value *hx_settle_assumed_lengths(hx_call *call, const hx_rule *rule, bool broadcasts);

/* dispatch.c */

/* Calls the rule, through an adapter if the length of an argument or a result depends on the data. */
void hx_lower_adapted(hx_call *call, const hx_rule *rule);

#endif
