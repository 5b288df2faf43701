/* The wrapper's entry point, and the ways in which it makes Qualcomm's compiler go wrong. */
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wrapper.h"

const qnn_interface *real;
static unsigned missing_culprits; /* of the graph being built, a bit for each */

static bool fault_is(const char *fault) {
    const char *chosen = getenv("WRAPPER_FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

unsigned culprits_matching(const char *setting, const qnn_op *op) {
    const char *culprits = getenv(setting);
    char text[256];
    if (op) snprintf(text, sizeof text, "%s:%s", op->name, op->type);
    unsigned found = 0;
    char pattern[200];
    int length = 0;
    for (unsigned bit = 1; culprits && sscanf(culprits, "%199s%n", pattern, &length) == 1;
         bit <<= 1, culprits += length)
        if (!op || fnmatch(pattern, text, 0) == 0) found |= bit;
    return found;
}

static qnn_result graph_create(qnn_handle context, const char *name, const qnn_config **config, qnn_handle *out_graph) {
    missing_culprits = culprits_matching("WRAPPER_CULPRITS", NULL);
    return real->graph_create(context, name, config, out_graph);
}

static qnn_result graph_add(qnn_handle graph, qnn_op op) {
    missing_culprits &= ~culprits_matching("WRAPPER_CULPRITS", &op);
    return real->graph_add(graph, op);
}

static qnn_result graph_finalize(qnn_handle graph, qnn_handle profile, qnn_handle signal) {
    record("finalize %d", (int)getpid());
    if (missing_culprits == 0 && getenv("WRAPPER_FAULT")) {
        puts("wrapper.cc:1:ERROR:met the culprit");
        if (fault_is("crash")) abort();
        if (fault_is("kill")) raise(SIGKILL);
        while (fault_is("hang")) pause();
        return 1002;
    }
    return real->graph_finalize(graph, profile, signal);
}

static qnn_result build_id(const char **out_id) {
    *out_id = getenv("WRAPPER_BUILD_ID");
    return *out_id ? 0 : real->backend_build_id(out_id);
}

EXPORTED qnn_providers_fn QnnInterface_getProviders;

static qnn_result refuse_profile(qnn_handle backend, uint32_t level, qnn_handle *out_profile) {
    (void)backend, (void)level, (void)out_profile;
    return 1;
}

qnn_result QnnInterface_getProviders(const qnn_interface ***out_providers, uint32_t *out_count) {
    static qnn_interface table;
    static const qnn_interface *providers[] = {&table};
    qnn_providers_fn *list;
    find_real("libQnnHtp.so", "QnnInterface_getProviders", (void *)&list);
    qnn_result result = list(out_providers, out_count);
    if (result) return result;
    real = **out_providers;
    table = *real;
    table.graph_create = graph_create;
    table.graph_add = graph_add;
    table.graph_finalize = graph_finalize;
    table.backend_build_id = build_id;
    if (getenv("WRAPPER_NO_PROFILES")) table.profile_create = refuse_profile;
    if (getenv("WRAPPER_HTP")) pose_as_device(&table);
    play_op_package(&table);
    plant_run_faults(&table);
    *out_providers = providers;
    *out_count = 1;
    return 0;
}
