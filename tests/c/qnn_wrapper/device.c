/* What only a device has, recorded and then played on the emulator: a chip, power votes, shared memory, restarts. */
#include <inttypes.h>
#include <stdlib.h>

#include "wrapper.h"

enum { SM8650 = 57, MOST_PORTS = 128, MOST_BLOCKS = 64, MOST_REGISTRATIONS = 512, PAGE_BYTES = 4096, VOTER = 5 };

static char *blocks[MOST_BLOCKS]; /* from rpcmem_alloc, by descriptor */

/* A handle is the address of one of these. */
static struct registration {
    qnn_handle context; /* NULL if the entry is free */
    char *data;
    uint64_t offset;
} registrations[MOST_REGISTRATIONS];

EXPORTED void *rpcmem_alloc(int heap, uint32_t flags, int bytes);
EXPORTED void rpcmem_free(void *memory);
EXPORTED int rpcmem_to_fd(void *memory);

void *rpcmem_alloc(int heap, uint32_t flags, int bytes) {
    record("rpcmem_alloc heap %d flags %u", heap, flags);
    int descriptor = rpcmem_to_fd(NULL);
    if (descriptor < 0 || getenv("WRAPPER_NO_RPCMEM")) return NULL;
    return blocks[descriptor] = aligned_alloc(PAGE_BYTES, ((size_t)bytes / PAGE_BYTES + 1) * PAGE_BYTES);
}

void rpcmem_free(void *memory) {
    record("rpcmem_free");
    blocks[rpcmem_to_fd(memory)] = NULL;
    free(memory);
}

int rpcmem_to_fd(void *memory) {
    for (int i = 0; i < MOST_BLOCKS; i++)
        if (blocks[i] == memory) return i;
    return -1;
}

static qnn_result memory_register(qnn_handle context, const qnn_memory *memories, uint32_t count, qnn_handle *out) {
    const qnn_htp_memory *place = memories->htp;
    if (!context || count != 1 || place->descriptor < 0) return 8000;
    struct registration added = {context, blocks[place->descriptor] + place->offset, place->offset}, *vacant = NULL;
    for (struct registration *known = registrations; known < registrations + MOST_REGISTRATIONS; known++) {
        if (known->context == context && known->data == added.data) return 8002;
        if (!known->context) vacant = known;
    }
    if (!vacant) return 8003;
    record("register offset %" PRIu64, place->offset);
    *vacant = added;
    *out = vacant;
    return 0;
}

static qnn_result memory_deregister(const qnn_handle *handles, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        struct registration *known = handles[i];
        record("deregister offset %" PRIu64, known->offset);
        known->context = NULL;
    }
    return 0;
}

static int resolve_handles(const qnn_tensor *tensors, uint32_t count, qnn_tensor *plain) {
    int handles = 0;
    if (count > MOST_PORTS) abort();
    for (uint32_t i = 0; i < count; i++) {
        plain[i] = tensors[i];
        handles += (int)plain[i].memory_kind;
        if (plain[i].memory_kind) plain[i].data = ((struct registration *)plain[i].data)->data;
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
    if (getenv("WRAPPER_NO_VOTES")) return 13004;
    for (size_t i = 0; options[i]; i++)
        if (options[i]->option == QNN_POWER_RPC_POLLING && getenv("WRAPPER_NO_POLLING")) return 13002;
    for (; *options; options++) {
        const qnn_power_option *option = *options;
        if (voter != VOTER || (option->option == QNN_POWER_CLOCKS && option->clocks.voter != VOTER)) return 13001;
        if (option->option == QNN_POWER_CLOCKS) record("vote corner %x", option->clocks.core.target);
        if (option->option == QNN_POWER_RPC_POLLING) record("polling %s", option->microseconds ? "on" : "off");
    }
    return 0;
}

static qnn_result power_interface(const qnn_power_interface **out_interface) {
    static const qnn_power_interface power = {0, voter_create, voter_free, vote};
    *out_interface = &power;
    return 0;
}

static uint32_t setting(const char *name, uint32_t otherwise) {
    const char *text = getenv(name);
    return text ? (uint32_t)strtoul(text, NULL, 10) : otherwise;
}

static qnn_result platform_get(qnn_handle log, const qnn_platform **out_platform) {
    (void)log;
    static qnn_htp_chip chip;
    static const qnn_hardware hardware = {.version = 1, .chip = &chip};
    static const qnn_platform platform = {1, 1, &hardware};
    chip = (qnn_htp_chip){.vtcm_mb = setting("WRAPPER_VTCM", 8),
                          .soc_id = setting("WRAPPER_SOC", SM8650),
                          .htp_version = setting("WRAPPER_HTP", 0)};
    *out_platform = &platform;
    return 0;
}

static qnn_result platform_free(qnn_handle log, const qnn_platform *platform) {
    (void)log, (void)platform;
    return 0;
}

static qnn_result device_create(qnn_handle log, const qnn_config **config, qnn_handle *out_device) {
    uint32_t id = setting("WRAPPER_SOC", SM8650);
    qnn_htp_soc_option soc = {.soc_id = id, .aligned_soc_id = id};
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
