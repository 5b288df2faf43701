/* What only a device has, recorded and then played on the emulator: a chip, power votes, shared memory, restarts. */
#include <inttypes.h>
#include <stdlib.h>

#include "wrapper.h"

enum { SM8650 = 57, MOST_PORTS = 32, DESCRIPTOR = 77, VOTER = 5 };

static char *shared_block; /* the latest from rpcmem_alloc */

EXPORTED void *rpcmem_alloc(int heap, uint32_t flags, int bytes);
EXPORTED void rpcmem_free(void *memory);
EXPORTED int rpcmem_to_fd(void *memory);

void *rpcmem_alloc(int heap, uint32_t flags, int bytes) {
    record("rpcmem_alloc heap %d flags %u", heap, flags);
    return shared_block = malloc((size_t)bytes);
}

void rpcmem_free(void *memory) {
    record("rpcmem_free");
    free(memory);
}

int rpcmem_to_fd(void *memory) { return memory == shared_block ? DESCRIPTOR : -1; }

/* A handle is the address of the byte after the tensor's first, so that it is of no use as a pointer. */
static qnn_result memory_register(qnn_handle context, const qnn_memory *memories, uint32_t count, qnn_handle *out) {
    if (!context || count != 1 || memories->htp->descriptor != DESCRIPTOR) return 8000;
    record("register offset %" PRIu64, memories->htp->offset);
    *out = shared_block + memories->htp->offset + 1;
    return 0;
}

static qnn_result memory_deregister(const qnn_handle *handles, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) record("deregister offset %td", (char *)handles[i] - 1 - shared_block);
    return 0;
}

static int resolve_handles(const qnn_tensor *tensors, uint32_t count, qnn_tensor *plain) {
    int handles = 0;
    if (count > MOST_PORTS) abort();
    for (uint32_t i = 0; i < count; i++) {
        plain[i] = tensors[i];
        handles += (int)plain[i].memory_kind;
        plain[i].data = (char *)plain[i].data - plain[i].memory_kind;
        plain[i].memory_kind = 0;
    }
    return handles;
}

static qnn_result graph_execute(qnn_handle graph, const qnn_tensor *inputs, uint32_t input_count, qnn_tensor *outputs,
                                uint32_t output_count, qnn_handle profile, qnn_handle signal) {
    if (getenv("WRAPPER_RESTART")) {
        unsetenv("WRAPPER_RESTART");
        record("restart");
        return QNN_DSP_RESTARTED;
    }
    qnn_tensor in[MOST_PORTS], out[MOST_PORTS];
    record("execute handles %d",
           resolve_handles(inputs, input_count, in) + resolve_handles(outputs, output_count, out));
    return real->graph_execute(graph, in, input_count, out, output_count, profile, signal);
}

static qnn_result context_restore(qnn_handle backend, qnn_handle device, const qnn_config **config, const void *binary,
                                  uint64_t bytes, qnn_handle *out_context, qnn_handle profile) {
    const qnn_htp_context_option *option = config ? config[0]->htp_option : NULL;
    if (option && option->option == QNN_CONTEXT_SHARE_SPILL && option->spill.bytes > 0)
        record("restore %s a spill buffer", option->spill.first_context ? "joining" : "making");
    else
        record("restore");
    return real->context_restore(backend, device, NULL, binary, bytes, out_context, profile);
}

static qnn_result voter_create(uint32_t device, uint32_t core, uint32_t *out_voter) {
    *out_voter = VOTER;
    return device || core ? 13001 : 0;
}

static qnn_result voter_free(uint32_t voter) {
    record("withdraw");
    return voter == VOTER ? 0 : 13001;
}

static qnn_result vote(uint32_t voter, const qnn_power_option **options) {
    bool polls = false;
    for (size_t i = 1; options[i]; i++) polls |= options[i]->option == QNN_POWER_RPC_POLLING;
    record("vote corner %x%s", options[0]->clocks.core.target, polls ? " polling" : "");
    return voter == VOTER && options[0]->clocks.voter == VOTER ? 0 : 13001;
}

static qnn_result power_interface(const qnn_power_interface **out_interface) {
    static const qnn_power_interface power = {0, voter_create, voter_free, vote};
    *out_interface = &power;
    return 0;
}

static qnn_result platform_get(qnn_handle log, const qnn_platform **out_platform) {
    (void)log;
    static qnn_htp_chip chip = {.vtcm_mb = 8, .soc_id = SM8650};
    static const qnn_hardware hardware = {.version = 1, .chip = &chip};
    static const qnn_platform platform = {1, 1, &hardware};
    const char *version = getenv("WRAPPER_HTP");
    chip.htp_version = version ? (uint32_t)strtoul(version, NULL, 10) : 0;
    *out_platform = &platform;
    return 0;
}

static qnn_result platform_free(qnn_handle log, const qnn_platform *platform) {
    (void)log, (void)platform;
    return 0;
}

static qnn_result device_create(qnn_handle log, const qnn_config **config, qnn_handle *out_device) {
    qnn_htp_soc_option soc = {.soc_id = SM8650, .aligned_soc_id = SM8650};
    const qnn_config *own[] = {&(qnn_config){.htp_option = &soc}, NULL};
    record("open");
    return real->device_create(log, config ? config : own, out_device);
}

void pose_as_device(qnn_interface *table) {
    table->memory_register = memory_register;
    table->memory_deregister = memory_deregister;
    table->graph_execute = graph_execute;
    table->context_restore = context_restore;
    table->power_interface = power_interface;
    table->platform_get = platform_get;
    table->platform_free = platform_free;
    table->device_create = device_create;
}
