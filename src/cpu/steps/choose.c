#include "cpu/steps/families.h"
#include "cpu/strides.h"

#define AS_ADDRESS(family) &(family),
static const hx_cpu_family *const families[] = {HX_CPU_FAMILIES(AS_ADDRESS)};

const hx_cpu_family *hx_cpu_choose_family(const hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_OPAQUE || hx_cpu_has_empty_tensor(node)) return NULL;
    for (size_t i = 0; i < HX_COUNT(families); i++) {
        const hx_cpu_family *family = families[i];
        if (node->output_count > 1 && !family->takes_two_results) continue;
        if (family->takes(node) && (!planner || !family->suits || family->suits(planner, node))) return family;
    }
    return NULL;
}
