/* Loads and runs compiled programs.
 *
 * A program is immutable and may be shared between threads. A session holds one copy of the program's state and
 * working memory; use it from one thread at a time, and destroy it before its program.
 *
 * Option structs start with their own size and mean "default" where they are zero. NULL means all defaults:
 *     hx_session_options options = {.size = sizeof options, .threads = 2};
 */
#ifndef HEXCAST_RUNTIME_H
#define HEXCAST_RUNTIME_H

#include "hexcast/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hx_program hx_program;
typedef struct hx_session hx_session;

typedef struct hx_load_options {
    size_t size;
    const hx_host *host;
    const char *qnn_dir; /* a folder of QNN libraries, or a QAIRT SDK root */
    bool check_data;     /* has no effect: data is checked unless `skip_data_check` is set */
    const hx_custom_ops *custom_ops;
    bool skip_data_check;  /* do not checksum weights and NPU contexts, say if a signature already covers them */
    bool skip_input_check; /* run even if inputs or state are outside the ranges that the program is valid for */
    /* Of a program for several chips, the one to load. NULL: the device's own chip, or the first on the emulator. */
    const char *soc;
} hx_load_options;

HX_API hx_status hx_program_load_file(const char *path, const hx_load_options *options, hx_program **out_program,
                                      hx_error *error);
/* `data` must outlive the program. It is used in place if aligned to 8 bytes, and copied otherwise. */
HX_API hx_status hx_program_load_memory(const void *data, size_t bytes, const hx_load_options *options,
                                        hx_program **out_program, hx_error *error);
/* Maps part of an open file, such as an APK asset. The descriptor may be closed afterwards. */
HX_API hx_status hx_program_load_descriptor(int descriptor, uint64_t offset, uint64_t bytes,
                                            const hx_load_options *options, hx_program **out_program, hx_error *error);
HX_API void hx_program_destroy(hx_program *program);

typedef enum hx_engine {
    HX_ENGINE_CPU = 0, /* no part runs on an NPU */
    HX_ENGINE_EMULATOR = 1,
    HX_ENGINE_DEVICE = 2
} hx_engine;

HX_API const char *hx_engine_name(hx_engine engine); /* "cpu", "emulator" or "device" */

/* Where the program's NPU partitions run. */
HX_API hx_engine hx_program_engine(const hx_program *program);
/* Why a program compiled with `cpu_twin` has fallen back from the NPU to the CPU, or NULL if it has not. */
HX_API const char *hx_program_fallback_reason(const hx_program *program);

typedef enum hx_power_mode {
    HX_POWER_DEFAULT = 0,   /* leaves the NPU's clocks to the system */
    HX_POWER_BURST = 1,     /* the fastest, until the chip grows hot */
    HX_POWER_SUSTAINED = 2, /* fast, for long runs */
    HX_POWER_BALANCED = 3,
    HX_POWER_SAVER = 4
} hx_power_mode;

/* Requests a clock mode for the NPU, which holds until it is set again or the program is destroyed. It has no effect on
 * the CPU or the emulator. */
HX_API hx_status hx_program_set_power(hx_program *program, hx_power_mode mode, hx_error *error);

/* Allocates memory for inputs and outputs that a device's NPU can use in place; any other memory is copied on every
 * run. Without a device's NPU, this is ordinary memory. Release it before destroying the program. */
HX_API hx_status hx_program_allocate_buffer(hx_program *program, size_t bytes, void **out_buffer, hx_error *error);
HX_API void hx_program_release_buffer(hx_program *program, void *buffer);

/* Owned by the program: later releases may add members. */
typedef struct hx_method_info {
    const char *name;
    size_t input_count, output_count;
    const hx_tensor_info *const *inputs;
    const hx_tensor_info *const *outputs; /* the model's results, then any inputs that it changes */
    /* how the arguments and the results nest, as PyTorch's pytree specs in JSON */
    const char *input_tree, *output_tree;
} hx_method_info;

HX_API size_t hx_program_method_count(const hx_program *program);
HX_API const hx_method_info *hx_program_method(const hx_program *program, size_t method); /* NULL past the end */
HX_API hx_status hx_program_find_method(const hx_program *program, const char *name, size_t *out_method,
                                        hx_error *error);

/* Variables are the tensors that a session owns, shared by all methods: state and trainable parameters. */
HX_API size_t hx_program_variable_count(const hx_program *program);
HX_API const hx_tensor_info *hx_program_variable(const hx_program *program, size_t variable); /* NULL past the end */

/* A named file that the program carries, such as a tokenizer, or NULL. It is valid as long as the program is. */
HX_API const void *hx_program_attachment(const hx_program *program, const char *name, size_t *out_bytes);

typedef struct hx_session_options {
    size_t size;
    int threads; /* 0: one for each core that this process may use, other than a phone's little cores */
} hx_session_options;

HX_API hx_status hx_session_create(hx_program *program, const hx_session_options *options, hx_session **out_session,
                                   hx_error *error);
HX_API void hx_session_destroy(hx_session *session);

/* Buffers are in PyTorch's layout and dtype, aligned to their element, and `bytes` is exactly the tensor's size. */
typedef struct hx_input {
    const void *data;
    size_t bytes;
} hx_input;

/* An HX_TENSOR_BOUNDED output needs a buffer of its full capacity. After the run, the buffer starts with a dense tensor
 * that has `length` entries along the bounded axis, and the remainder of the buffer is zero. */
typedef struct hx_output {
    void *data; /* NULL discards the result */
    size_t bytes;
    int64_t length; /* set by the run: the length of the bounded axis, or else of the first */
} hx_output;

/* Runs one method, without allocating. Outputs may not overlap each other or the inputs, except that an
 * HX_TENSOR_UPDATED_INPUT output may be that input's own buffer. After a failure, reset the state. */
HX_API hx_status hx_session_run(hx_session *session, size_t method, const hx_input *inputs, size_t input_count,
                                hx_output *outputs, size_t output_count, hx_error *error);

/* While this is set, the session's runs fail with HX_CANCELLED, and so do its trainer's batches and its generator's
 * calls. Any thread or signal handler may set it at any time. A run in progress stops before its next kernel or NPU
 * partition, unless its method changes state: that run finishes, so that cancelling never leaves state half written. */
HX_API void hx_session_set_cancelled(hx_session *session, bool is_cancelled);

/* Starts the session's random numbers again, from this seed. A new session's seed is 0. Each run draws new numbers,
 * and a seed gives the same ones on every back end and with any number of threads. */
HX_API void hx_session_set_seed(hx_session *session, uint64_t seed);

/* Returns all state to its saved values, and starts the random numbers again. Trainable parameters keep theirs. */
HX_API void hx_session_reset_state(hx_session *session);
HX_API hx_status hx_session_get_variable(const hx_session *session, const char *name, void *data, size_t bytes,
                                         hx_error *error);
HX_API hx_status hx_session_set_variable(hx_session *session, const char *name, const void *data, size_t bytes,
                                         hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
