/* Small graphs that between them hold every op, in each variant that takes another way to the NPU. A family is one
 * graph with an output for each case, since preparing a graph costs more than running it. Heights, widths and channels
 * all differ, so that a swapped axis cannot pass. Inputs may be any data from test_random_inputs. */
#ifndef HX_TESTS_OP_CASES_H
#define HX_TESTS_OP_CASES_H

#include "data/sample_set.h"
#include "support/support.h"

typedef struct test_op_family {
    const char *name;
    void (*add_cases)(test_context *t, hx_builder *b);
    bool is_smooth; /* float results that a small error in the operands changes little */
} test_op_family;

/* NULL past the end. */
const test_op_family *test_op_family_at(size_t index);
hx_graph *test_build_family(test_context *t, const test_op_family *family);
/* Adds inputs, a chain of random ops on tensors of about `elements`, and its end as an output. */
void test_add_random_chain(test_context *t, hx_builder *b, int steps, int64_t elements);
/* One call, with the given inputs. */
hx_sample_set test_one_sample(test_context *t, const hx_graph *graph, void *const *inputs);

#endif
