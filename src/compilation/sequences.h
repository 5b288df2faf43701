/* Samples for methods that share a cache. A decoder's step means little on an empty one. So where another method, its
 * lead, writes more of that cache in a call, each sequence starts from the state that one of the lead's leaves. */
#ifndef HX_COMPILATION_SEQUENCES_H
#define HX_COMPILATION_SEQUENCES_H

#include "compilation/compilation.h"
#include "hexcast/runtime.h"
#include "runtime/evaluator.h"

/* Gives leads to the methods' samples, once those are open. */
hx_status hx_stage_link_sequences(hx_compilation *c, hx_error *error);

/* These are for a sample that starts a sequence, just after the state was reset. Without a lead they do nothing.
 * The first runs the lead in float32, and hands its state to the variables of any form of the method's graph. */
hx_status hx_lead_into_variables(const hx_samples *samples, size_t index, const hx_graph *graph, void *const *variables,
                                 hx_error *error);
/* The second runs the program's own lead. */
hx_status hx_lead_into_session(const hx_samples *samples, size_t index, hx_session *session, hx_error *error);

/* Resets an evaluator, and leads into its variables. */
hx_status hx_start_sequence(hx_evaluator *evaluator, const hx_samples *samples, size_t index, hx_error *error);

#endif
