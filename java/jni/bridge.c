#include "bridge.h"

#include <string.h>

#include "base/number.h"

struct hx_jni_members hx_jni;
static JavaVM *machine;

void hx_jni_throw(JNIEnv *env, hx_status status, const hx_error *error) {
    jbyteArray message = status == HX_OK ? NULL : hx_jni_new_text(env, error->message);
    if (!message) return;
    jobject exception = (*env)->NewObject(env, hx_jni.new_exception.type, hx_jni.new_exception.id, status, message);
    if (!hx_jni_has_thrown(env)) (*env)->Throw(env, exception);
}

void *hx_jni_allocate(JNIEnv *env, hx_arena *arena, size_t count, size_t size) {
    if (hx_jni_has_thrown(env)) return NULL;
    void *memory = hx_arena_alloc(arena, count, size);
    hx_error error;
    if (!memory) hx_jni_throw(env, hx_fail_memory(&error), &error);
    return memory;
}

const char *hx_jni_copy_bytes(JNIEnv *env, hx_arena *arena, jbyteArray array) {
    if (!array || hx_jni_has_thrown(env)) return NULL;
    jsize length = (*env)->GetArrayLength(env, array);
    jbyte *copy = hx_jni_allocate(env, arena, (size_t)length, 1);
    if (copy) (*env)->GetByteArrayRegion(env, array, 0, length, copy);
    return (const char *)copy;
}

jbyteArray hx_jni_new_bytes(JNIEnv *env, const void *data, size_t bytes) {
    if (!data || hx_jni_has_thrown(env)) return NULL;
    if (bytes > INT32_MAX) {
        hx_error error;
        hx_jni_throw(env, hx_fail(&error, HX_UNSUPPORTED, "%zu bytes are too many for a Java array", bytes), &error);
        return NULL;
    }
    jbyteArray array = (*env)->NewByteArray(env, (jsize)bytes);
    if (array) (*env)->SetByteArrayRegion(env, array, 0, (jsize)bytes, data);
    return hx_jni_has_thrown(env) ? NULL : array;
}

jbyteArray hx_jni_new_text(JNIEnv *env, const char *text) {
    return text ? hx_jni_new_bytes(env, text, strlen(text)) : NULL;
}

jobject hx_jni_new_tensor_info(JNIEnv *env, const hx_tensor_info *info) {
    jlongArray shape = info && !hx_jni_has_thrown(env) ? (*env)->NewLongArray(env, info->rank) : NULL;
    if (!shape) return NULL;
    (*env)->SetLongArrayRegion(env, shape, 0, info->rank, info->dims);
    jbyteArray name = hx_jni_new_text(env, info->name), alias = hx_jni_new_text(env, info->alias);
    if (hx_jni_has_thrown(env)) return NULL;
    return (*env)->NewObject(env, hx_jni.new_tensor_info.type, hx_jni.new_tensor_info.id, name, alias, info->dtype,
                             shape, (jlong)info->bytes, info->flags, info->bounded_axis, info->scale, info->zero_point);
}

/* A log handler that throws must not fail the call that warned, so its exception is dropped. */
static void log_warning(void *user, hx_log_level level, const char *message) {
    (void)user;
    JNIEnv *env;
    if (level != HX_LOG_WARNING || (*machine)->GetEnv(machine, (void **)&env, JNI_VERSION_1_6) != JNI_OK ||
        hx_jni_has_thrown(env))
        return;
    jbyteArray text = hx_jni_new_text(env, message);
    if (text) (*env)->CallStaticVoidMethod(env, hx_jni.warn.type, hx_jni.warn.id, text);
    (*env)->ExceptionClear(env);
    (*env)->DeleteLocalRef(env, text);
}

const hx_host hx_jni_host = {.size = sizeof(hx_host), .log = log_warning};

static bool find_member(JNIEnv *env, const char *type, bool is_static, const char *name, const char *signature,
                        hx_jni_member *out) {
    jclass found = (*env)->FindClass(env, type);
    out->type = found ? (*env)->NewGlobalRef(env, found) : NULL;
    if (!out->type) return false;
    out->id = (is_static ? (*env)->GetStaticMethodID : (*env)->GetMethodID)(env, found, name, signature);
    return out->id != NULL;
}

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM *vm, void *reserved) {
    (void)reserved;
    JNIEnv *env;
    machine = vm;
    if ((*vm)->GetEnv(vm, (void **)&env, JNI_VERSION_1_6) != JNI_OK ||
        !find_member(env, "hexcast/HexcastException", false, "<init>", "(I[B)V", &hx_jni.new_exception) ||
        !find_member(env, "hexcast/TensorInfo", false, "<init>", "([B[BI[JJIIFI)V", &hx_jni.new_tensor_info) ||
        !find_member(env, "hexcast/Generation", false, "<init>", "([B[I[II[BIIIDD)V", &hx_jni.new_generation) ||
        !find_member(env, "hexcast/Native", true, "warn", "([B)V", &hx_jni.warn) ||
        !find_member(env, "hexcast/Callbacks", false, "onText", "([B)V", &hx_jni.on_text) ||
        !find_member(env, "hexcast/Callbacks", false, "read", "(I)[F", &hx_jni.read))
        return JNI_ERR;
    const JNINativeMethod *tables[] = {hx_jni_program_methods, hx_jni_session_methods, hx_jni_generator_methods};
    for (size_t i = 0; i < HX_COUNT(tables); i++)
        for (const JNINativeMethod *method = tables[i]; method->name; method++)
            if ((*env)->RegisterNatives(env, hx_jni.warn.type, method, 1) != JNI_OK) return JNI_ERR;
    return JNI_VERSION_1_6;
}
