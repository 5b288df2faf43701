#include "npu/partition/capacity.h"

#include "npu/partition/cut.h"

/* The DSP has 32-bit addresses, of which a process can use about this many. */
#define DSP_ADDRESS_BYTES 3.5e9

static hx_status check_fit(const char *what, double bytes, hx_error *error) {
    if (bytes <= DSP_ADDRESS_BYTES) return HX_OK;
    return hx_fail(error, HX_UNSUPPORTED,
                   "the program does not fit the NPU: %s %.1f GB, and a process on the DSP can map about %.1f GB. Use "
                   "narrower weights (--precision w8a16 or w4a16), a shorter cache, or --skip-node to keep layers on "
                   "the CPU",
                   what, bytes / 1e9, DSP_ADDRESS_BYTES / 1e9);
}

/* `is_counted` is by value id, and starts as false. */
static double least_weight_bytes(const hx_graph *graph, const hx_skips *skips, int float_bits, bool *is_counted) {
    double bytes = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        bool is_lookup = graph->nodes[i]->op == HX_OP_GATHER; /* which may become a host op */
        const hx_value *weight = is_lookup ? NULL : hx_weight_of(graph->nodes[i]);
        if (!weight || is_counted[weight->id] || hx_is_kept_off_npu(skips, graph->nodes[i])) continue;
        is_counted[weight->id] = true;
        bytes += (double)hx_count(weight) * (weight->type.quant ? weight->type.quant->bits : float_bits) / 8;
    }
    return bytes;
}

hx_status hx_check_weights_fit(const hx_partitioner *p, int weight_bits, hx_error *error) {
    double bytes = 0;
    for (size_t m = 0; m < p->module->methods.count; m++) {
        const hx_graph *graph = p->module->methods.items[m].graph;
        bool *is_counted = hx_alloc_zeroed(hx_graph_host(graph), graph->value_count + 1, sizeof *is_counted);
        if (!is_counted) return hx_fail_memory(error);
        double own = least_weight_bytes(graph, &p->options.skips, weight_bits, is_counted);
        hx_free(hx_graph_host(graph), is_counted);
        bytes = hx_may_share_weights(p) ? HX_MAX(bytes, own) : bytes + own;
    }
    return check_fit("its weights take at least", bytes, error);
}

hx_status hx_check_program_fits(const hx_module *module, hx_error *error) {
    double bytes = 0, most_state_bytes = 0;
    for (size_t i = 0; i < module->contexts.count; i++) bytes += (double)module->contexts.items[i].size;
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_graph *graph = module->methods.items[m].graph;
        double state_bytes = 0;
        for (size_t i = 0; i < graph->variable_count; i++) state_bytes += (double)hx_bytes(graph->variables[i].value);
        most_state_bytes = HX_MAX(most_state_bytes, state_bytes);
    }
    return module->contexts.count ? check_fit("its contexts and state take", bytes + most_state_bytes, error) : HX_OK;
}
