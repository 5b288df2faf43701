/* The inside of programs and sessions, for the parts of hexcast that build on the runtime. */
#ifndef HX_RUNTIME_PROGRAM_H
#define HX_RUNTIME_PROGRAM_H

#include "cpu/cpu.h"
#include "hexcast/padding.h"
#include "ir/random.h"
#include "qnn/npu.h"
#include "runtime/plugins.h"

/* In hx_loaded_method.variables, stands for the random state, which is not among the program's variables. */
#define HX_RANDOM_SLOT SIZE_MAX

typedef struct hx_loaded_method {
    hx_method_info info;
    const hx_graph *graph; /* the graph that runs: the module's graph, or `twin` */
    hx_graph *twin;        /* the graph with its partitions inlined, if the NPU is unavailable */
    hx_cpu_plan *plan;
    size_t *variables;         /* for each variable of the graph, its index among the program's variables */
    const hx_guard *guards;    /* NULL if runs are not checked */
    const hx_padding *padding; /* or NULL */
} hx_loaded_method;

typedef struct hx_program_variable_slot {
    hx_tensor_info info;
    const hx_value *value; /* the variable's value in the first method that has the variable */
} hx_program_variable_slot;

struct hx_program {
    hx_host host;
    hx_arena arena;
    hx_module module;
    hx_plugins plugins;
    hx_engine npu_engine; /* what runs the NPU's partitions here */
    hx_npu *npu;
    const char *fallback_reason;
    hx_loaded_method *methods;
    HX_LIST(hx_program_variable_slot) variables;
};

typedef void hx_profile_fn(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms);

struct hx_session {
    hx_program *program;
    hx_arena buffers;
    hx_cpu_pool *pool;
    void *arena;
    char *spare;      /* holds outputs that the caller discards, or whose buffer is also an input */
    void **variables; /* a buffer for each variable of the program */
    hx_random_state random;
    /* The arrays passed to the CPU back end. Each is long enough for any method. */
    const void **bound_inputs;
    void **bound_outputs, **bound_variables;
    int64_t *lengths;  /* of the bounded outputs */
    bool *is_in_range; /* [method][program variable]: passed its range check, and not written since */
    /* For hx_session_run_padded: room for the padded inputs, and the arrays that it runs the method with. */
    char *padded;
    hx_input *padded_inputs;
    hx_output *discarded;

    _Atomic bool is_cancelled;
    hx_profile_fn *profile; /* optional: called with the time of each step */
    void *profile_user;
};

/* Like hx_program_load_file, with the NPU's engine given as for hx_npu_load_on. */
hx_status hx_program_load_on(hx_engine npu_engine, const char *path, const hx_load_options *options,
                             hx_program **out_program, hx_error *error);

/* The public description of a method. Everything is allocated in `arena`, or belongs to the method. */
hx_status hx_describe_method(hx_arena *arena, const hx_method *method, hx_method_info *out, hx_error *error);

/* Fails unless the session has this method, and the method has this many inputs and outputs. */
hx_status hx_check_call(const hx_session *session, size_t method_index, const hx_input *inputs, size_t input_count,
                        const hx_output *outputs, size_t output_count, hx_error *error);
/* Call it after writing a variable, so that the next run checks its range again. */
void hx_session_note_write(hx_session *session, size_t variable);
/* Fails with HX_CANCELLED while hx_session_set_cancelled holds. */
hx_status hx_check_cancelled(const hx_session *session, hx_error *error);
/* Fails unless a caller's buffer has the tensor's size, and is aligned to its elements. */
hx_status hx_check_buffer(const hx_tensor_info *tensor, const void *data, size_t bytes, hx_error *error);

hx_status hx_module_find_method(const hx_module *module, const char *name, size_t *out_method, hx_error *error);
hx_status hx_program_find_variable(const hx_program *program, const char *name, size_t *out_variable, hx_error *error);

#endif
