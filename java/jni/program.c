/* Loading and describing programs. */
#include <string.h>

#include "bridge.h"

static jlong address(HX_JNI, jobject buffer) { return hx_jni_handle((*env)->GetDirectBufferAddress(env, buffer)); }

static hx_strings copy_strings(JNIEnv *env, hx_arena *arena, jobjectArray array) {
    jsize count = hx_jni_has_thrown(env) ? 0 : (*env)->GetArrayLength(env, array);
    const char **items = hx_jni_allocate(env, arena, (size_t)count, sizeof *items);
    for (jsize i = 0; i < count && !hx_jni_has_thrown(env); i++) {
        jbyteArray item = (*env)->GetObjectArrayElement(env, array, i);
        items[i] = hx_jni_copy_bytes(env, arena, item);
        (*env)->DeleteLocalRef(env, item);
    }
    return (hx_strings){items, (size_t)count};
}

static jlong load(HX_JNI, jbyteArray path_bytes, jlong memory, jint descriptor, jlong offset, jlong size,
                  jbyteArray qnn_dir, jbyteArray soc, jobjectArray plugins, jobjectArray op_packages,
                  jboolean skip_data_check, jboolean skip_input_check) {
    hx_arena arena = {0};
    const char *path = hx_jni_copy_bytes(env, &arena, path_bytes);
    hx_custom_ops custom_ops = {.size = sizeof custom_ops,
                                .libraries = copy_strings(env, &arena, plugins),
                                .op_packages = copy_strings(env, &arena, op_packages)};
    hx_load_options options = {.size = sizeof options,
                               .host = &hx_jni_host,
                               .qnn_dir = hx_jni_copy_bytes(env, &arena, qnn_dir),
                               .soc = hx_jni_copy_bytes(env, &arena, soc),
                               .custom_ops = &custom_ops,
                               .skip_data_check = skip_data_check,
                               .skip_input_check = skip_input_check};
    hx_program *program = NULL;
    hx_error error;
    if (!hx_jni_has_thrown(env)) {
        hx_status status = path     ? hx_program_load_file(path, &options, &program, &error)
                           : memory ? hx_program_load_memory(hx_jni_pointer(memory), size, &options, &program, &error)
                                    : hx_program_load_descriptor(descriptor, offset, size, &options, &program, &error);
        hx_jni_throw(env, status, &error);
    }
    hx_arena_free(&arena);
    return hx_jni_handle(program);
}

static void destroy(HX_JNI, jlong program) { hx_program_destroy(hx_jni_pointer(program)); }
static jint engine(HX_JNI, jlong program) { return hx_program_engine(hx_jni_pointer(program)); }

static jbyteArray fallback_reason(HX_JNI, jlong program) {
    return hx_jni_new_text(env, hx_program_fallback_reason(hx_jni_pointer(program)));
}

static void set_power(HX_JNI, jlong program, jint mode) {
    hx_error error;
    hx_jni_throw(env, hx_program_set_power(hx_jni_pointer(program), mode, &error), &error);
}

static jbyteArray attachment(HX_JNI, jlong program, jbyteArray name_bytes) {
    hx_arena arena = {0};
    size_t bytes = 0;
    const char *name = hx_jni_copy_bytes(env, &arena, name_bytes);
    const void *data = name ? hx_program_attachment(hx_jni_pointer(program), name, &bytes) : NULL;
    hx_arena_free(&arena);
    return hx_jni_new_bytes(env, data, bytes);
}

static jobject allocate_buffer(HX_JNI, jlong program, jint size) {
    void *data;
    hx_error error;
    hx_jni_throw(env, hx_program_allocate_buffer(hx_jni_pointer(program), size, &data, &error), &error);
    if (!data) return NULL;
    jobject buffer = (*env)->NewDirectByteBuffer(env, memset(data, 0, size), size);
    if (!buffer) hx_program_release_buffer(hx_jni_pointer(program), data);
    return buffer;
}

static void release_buffer(HX_JNI, jlong program, jlong data) {
    hx_program_release_buffer(hx_jni_pointer(program), hx_jni_pointer(data));
}

static jbyteArray method_name(HX_JNI, jlong program, jint method) {
    const hx_method_info *info = hx_program_method(hx_jni_pointer(program), method);
    return hx_jni_new_text(env, info ? info->name : NULL);
}

static jobject input(HX_JNI, jlong program, jint method, jint index) {
    const hx_method_info *info = hx_program_method(hx_jni_pointer(program), method);
    return hx_jni_new_tensor_info(env, (size_t)index < info->input_count ? info->inputs[index] : NULL);
}

static jobject output(HX_JNI, jlong program, jint method, jint index) {
    const hx_method_info *info = hx_program_method(hx_jni_pointer(program), method);
    return hx_jni_new_tensor_info(env, (size_t)index < info->output_count ? info->outputs[index] : NULL);
}

static jobject variable(HX_JNI, jlong program, jint index) {
    return hx_jni_new_tensor_info(env, hx_program_variable(hx_jni_pointer(program), index));
}

const JNINativeMethod hx_jni_program_methods[] = {
    HX_JNI_METHOD("address", "(" HX_JNI_BUFFER ")J", address),
    HX_JNI_METHOD("load", "([BJIJJ[B[B[[B[[BZZ)J", load),
    HX_JNI_METHOD("destroyProgram", "(J)V", destroy),
    HX_JNI_METHOD("engine", "(J)I", engine),
    HX_JNI_METHOD("fallbackReason", "(J)[B", fallback_reason),
    HX_JNI_METHOD("setPower", "(JI)V", set_power),
    HX_JNI_METHOD("attachment", "(J[B)[B", attachment),
    HX_JNI_METHOD("allocateBuffer", "(JI)" HX_JNI_BUFFER, allocate_buffer),
    HX_JNI_METHOD("releaseBuffer", "(JJ)V", release_buffer),
    HX_JNI_METHOD("methodName", "(JI)[B", method_name),
    HX_JNI_METHOD("input", "(JII)" HX_JNI_TENSOR_INFO, input),
    HX_JNI_METHOD("output", "(JII)" HX_JNI_TENSOR_INFO, output),
    HX_JNI_METHOD("variable", "(JI)" HX_JNI_TENSOR_INFO, variable),
    {0},
};
