/* Running and training. */
#include <stdlib.h>

#include "bridge.h"
#include "data/checkpoint.h"
#include "hexcast/files.h"

static jlong create_session(HX_JNI, jlong program, jint threads) {
    hx_session_options options = {.size = sizeof options, .threads = threads};
    hx_session *session = NULL;
    hx_error error;
    hx_jni_throw(env, hx_session_create(hx_jni_pointer(program), &options, &session, &error), &error);
    return hx_jni_handle(session);
}

static void destroy_session(HX_JNI, jlong session) { hx_session_destroy(hx_jni_pointer(session)); }
static void reset_state(HX_JNI, jlong session) { hx_session_reset_state(hx_jni_pointer(session)); }

static void set_seed(HX_JNI, jlong session, jlong seed) {
    hx_session_set_seed(hx_jni_pointer(session), (uint64_t)seed);
}

static void set_cancelled(HX_JNI, jlong session, jboolean is_cancelled) {
    hx_session_set_cancelled(hx_jni_pointer(session), is_cancelled);
}

/* A row of the table in Ports.java. */
typedef struct port {
    jlong address, size;
} port;

/* The table, and its rows as the C API takes them, in one block that starts at `rows`. Free that. */
typedef struct ports {
    port *rows;
    hx_input *inputs;
    hx_output *outputs;
    size_t count;
} ports;

/* Every row is given both as an input and as an output. */
static hx_status read_ports(JNIEnv *env, jlongArray table, ports *out, hx_error *error) {
    jsize length = (*env)->GetArrayLength(env, table);
    size_t count = (size_t)length / 2;
    *out = (ports){malloc((count + 1) * (sizeof(port) + sizeof(hx_input) + sizeof(hx_output))), .count = count};
    if (!out->rows) return hx_fail_memory(error);
    out->inputs = (hx_input *)(out->rows + count);
    out->outputs = (hx_output *)(out->inputs + count);
    (*env)->GetLongArrayRegion(env, table, 0, length, (jlong *)out->rows);
    for (size_t i = 0; i < count; i++) {
        out->inputs[i] = (hx_input){hx_jni_pointer(out->rows[i].address), (size_t)out->rows[i].size};
        out->outputs[i] = (hx_output){hx_jni_pointer(out->rows[i].address), (size_t)out->rows[i].size};
    }
    return HX_OK;
}

static void run(HX_JNI, jlong session, jint method, jlongArray table, jint input_count, jobjectArray buffers) {
    (void)buffers;
    ports all;
    hx_error error;
    hx_status status = read_ports(env, table, &all, &error);
    if (status == HX_OK)
        status = hx_session_run(hx_jni_pointer(session), method, all.inputs, input_count, all.outputs + input_count,
                                all.count - input_count, &error);
    if (status == HX_OK && !hx_jni_has_thrown(env)) {
        for (size_t i = input_count; i < all.count; i++) all.rows[i].size = all.outputs[i].length;
        (*env)->SetLongArrayRegion(env, table, 0, (jsize)(2 * all.count), (jlong *)all.rows);
    }
    free(all.rows);
    hx_jni_throw(env, status, &error);
}

static void copy_variable(HX_JNI, jlong session, jbyteArray name_bytes, jobject buffer, jboolean to_session) {
    void *data = (*env)->GetDirectBufferAddress(env, buffer);
    size_t bytes = (size_t)(*env)->GetDirectBufferCapacity(env, buffer);
    hx_arena arena = {0};
    hx_error error;
    const char *name = hx_jni_copy_bytes(env, &arena, name_bytes);
    if (name) {
        hx_status status = to_session ? hx_session_set_variable(hx_jni_pointer(session), name, data, bytes, &error)
                                      : hx_session_get_variable(hx_jni_pointer(session), name, data, bytes, &error);
        hx_jni_throw(env, status, &error);
    }
    hx_arena_free(&arena);
}

typedef enum file_action { SAVE_VARIABLES, LOAD_VARIABLES, SAVE_CHECKPOINT, LOAD_CHECKPOINT } file_action;

static hx_status act(file_action action, void *object, const char *path, hx_error *error) {
    switch (action) {
    case SAVE_VARIABLES: return hx_session_save_variables(object, path, (hx_strings){0}, error);
    case LOAD_VARIABLES: return hx_session_load_variables(object, path, error);
    case SAVE_CHECKPOINT: return hx_trainer_save_checkpoint(object, path, error);
    default: return hx_trainer_load_checkpoint(object, path, error);
    }
}

static void act_on_file(JNIEnv *env, file_action action, jlong object, jbyteArray path_bytes) {
    hx_arena arena = {0};
    hx_error error;
    const char *path = hx_jni_copy_bytes(env, &arena, path_bytes);
    if (path) hx_jni_throw(env, act(action, hx_jni_pointer(object), path, &error), &error);
    hx_arena_free(&arena);
}

static void save_variables(HX_JNI, jlong session, jbyteArray path) { act_on_file(env, SAVE_VARIABLES, session, path); }
static void load_variables(HX_JNI, jlong session, jbyteArray path) { act_on_file(env, LOAD_VARIABLES, session, path); }
static void save_checkpoint(HX_JNI, jlong trainer, jbyteArray path) {
    act_on_file(env, SAVE_CHECKPOINT, trainer, path);
}
static void load_checkpoint(HX_JNI, jlong trainer, jbyteArray path) {
    act_on_file(env, LOAD_CHECKPOINT, trainer, path);
}

static jlong create_trainer(HX_JNI, jlong session, jint optimizer, jdouble learning_rate, jdouble weight_decay,
                            jdouble momentum, jdouble max_gradient_norm, jlong warmup_steps, jlong cosine_steps,
                            jlong seed) {
    hx_train_options options = {sizeof options,    optimizer,    learning_rate, weight_decay,  momentum,
                                max_gradient_norm, warmup_steps, cosine_steps,  (uint64_t)seed};
    hx_trainer *trainer = NULL;
    hx_error error;
    hx_jni_throw(env, hx_trainer_create(hx_jni_pointer(session), &options, &trainer, &error), &error);
    return hx_jni_handle(trainer);
}

static void destroy_trainer(HX_JNI, jlong trainer) { hx_trainer_destroy(hx_jni_pointer(trainer)); }
static jlong step_count(HX_JNI, jlong trainer) { return hx_trainer_step_count(hx_jni_pointer(trainer)); }

static jobject trainer_input(HX_JNI, jlong trainer, jint index) {
    return hx_jni_new_tensor_info(env, hx_trainer_input(hx_jni_pointer(trainer), index));
}

static jdouble backward(HX_JNI, jlong trainer, jlongArray table, jlong rows, jobjectArray buffers) {
    (void)buffers;
    ports all;
    double loss = 0;
    hx_error error;
    hx_status status = read_ports(env, table, &all, &error);
    if (status == HX_OK)
        status = hx_trainer_backward(hx_jni_pointer(trainer), all.inputs, all.count, rows, &loss, &error);
    free(all.rows);
    hx_jni_throw(env, status, &error);
    return loss;
}

static jdouble step(HX_JNI, jlong trainer) {
    double norm = 0;
    hx_error error;
    hx_jni_throw(env, hx_trainer_step(hx_jni_pointer(trainer), &norm, &error), &error);
    return norm;
}

const JNINativeMethod hx_jni_session_methods[] = {
    HX_JNI_METHOD("createSession", "(JI)J", create_session),
    HX_JNI_METHOD("destroySession", "(J)V", destroy_session),
    HX_JNI_METHOD("setCancelled", "(JZ)V", set_cancelled),
    HX_JNI_METHOD("run", "(JI[JI[" HX_JNI_BUFFER ")V", run),
    HX_JNI_METHOD("resetState", "(J)V", reset_state),
    HX_JNI_METHOD("setSeed", "(JJ)V", set_seed),
    HX_JNI_METHOD("copyVariable", "(J[B" HX_JNI_BUFFER "Z)V", copy_variable),
    HX_JNI_METHOD("saveVariables", "(J[B)V", save_variables),
    HX_JNI_METHOD("loadVariables", "(J[B)V", load_variables),
    HX_JNI_METHOD("createTrainer", "(JIDDDDJJJ)J", create_trainer),
    HX_JNI_METHOD("destroyTrainer", "(J)V", destroy_trainer),
    HX_JNI_METHOD("trainerInput", "(JI)" HX_JNI_TENSOR_INFO, trainer_input),
    HX_JNI_METHOD("backward", "(J[JJ[" HX_JNI_BUFFER ")D", backward),
    HX_JNI_METHOD("step", "(J)D", step),
    HX_JNI_METHOD("stepCount", "(J)J", step_count),
    HX_JNI_METHOD("saveCheckpoint", "(J[B)V", save_checkpoint),
    HX_JNI_METHOD("loadCheckpoint", "(J[B)V", load_checkpoint),
    {0},
};
