/* The calls on which a method is calibrated or checked, in order.
 *
 * Calls come in sequences, and state carries over within one. A sequence starts from the state that the program's other
 * methods would leave: see prelude.h. Every loop that replays samples goes through the functions here, so that all of
 * them see the same state. */
#ifndef HX_DATA_SAMPLE_SET_H
#define HX_DATA_SAMPLE_SET_H

#include "hexcast/compiler.h"
#include "runtime/evaluator.h"

typedef struct hx_sample_set {
    hx_samples source;
    size_t count;               /* may be lowered, to keep only the first calls */
    const size_t *picks;        /* for each call, its index in the source; NULL if that is the same */
    size_t warm_up_count;       /* the first calls, which only build up state and are not scored */
    struct hx_prelude *prelude; /* NULL: sequences start from the saved state */
} hx_sample_set;

/* All of a source's calls. */
static inline hx_sample_set hx_sample_set_of(hx_samples source) { return (hx_sample_set){source, source.count}; }

/* Which of the source's calls the set has at this index. */
size_t hx_source_index(const hx_sample_set *samples, size_t index);
/* Fills one buffer for each of the method's inputs. The first call always starts a sequence. `out_info` may be NULL. */
hx_status hx_read_sample(const hx_sample_set *samples, size_t index, void *const *inputs, hx_sample_info *out_info,
                         hx_error *error);
/* Sets the state for a call that starts a sequence. `graph` may be the method's graph from any stage of the compile. */
hx_status hx_start_sequence(const hx_sample_set *samples, size_t index, const hx_graph *graph, void *const *variables,
                            hx_error *error);
/* Sets the graph's random state, if it has one, to what a new session has at this call. So each call draws its own
 * numbers, and the graphs of all stages draw the same ones. Call it after hx_start_sequence. */
void hx_seed_call(size_t index, const hx_graph *graph, void *const *variables);
/* Reads a call into an evaluator's inputs, and starts its sequence if it is the first of one. */
hx_status hx_load_sample(const hx_sample_set *samples, size_t index, hx_evaluator *evaluator, hx_error *error);

/* The set's calls as an hx_samples, without the prelude. The result is valid as long as `samples` is. */
hx_samples hx_sample_set_calls(const hx_sample_set *samples);

/* Whether one call of the graph can affect the next: it reads some state that it also updates. */
bool hx_carries_state(const hx_graph *graph);

#endif
