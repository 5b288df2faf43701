/* What the JNI functions share. java/src/hexcast/Native.java declares them, and the Java side guarantees that each
 * pointer is alive and that a session has one caller at a time.
 *
 * While an exception is pending, JNI allows almost no call. So these helpers then do nothing and give NULL, and a
 * function can chain several of them and check once. */
#ifndef HX_JAVA_BRIDGE_H
#define HX_JAVA_BRIDGE_H

#include <jni.h>

#include "base/arena.h"
#include "hexcast/runtime.h"

/* The start of every native method's parameters. */
#define HX_JNI JNIEnv *env __attribute__((unused)), jclass native __attribute__((unused))

/* Rows of a table of native methods, which ends with a zeroed row. */
#define HX_JNI_METHOD(name, signature, function) {name, signature, (void *)(function)}
#define HX_JNI_BUFFER "Ljava/nio/ByteBuffer;"
#define HX_JNI_TENSOR_INFO "Lhexcast/TensorInfo;"

extern const JNINativeMethod hx_jni_program_methods[], hx_jni_session_methods[], hx_jni_generator_methods[];

/* A Java method or constructor that C calls. java/android/proguard.txt keeps each from being renamed. */
typedef struct hx_jni_member {
    jclass type;
    jmethodID id;
} hx_jni_member;

/* Set when the library is loaded. */
extern struct hx_jni_members {
    hx_jni_member new_exception, new_tensor_info, new_generation, warn, on_text, read;
} hx_jni;

/* Passes the library's warnings to Java's log. */
extern const hx_host hx_jni_host;

static inline void *hx_jni_pointer(jlong handle) { return (void *)(intptr_t)handle; }
static inline jlong hx_jni_handle(const void *pointer) { return (jlong)(intptr_t)pointer; }
static inline bool hx_jni_has_thrown(JNIEnv *env) { return (*env)->ExceptionCheck(env); }

/* Throws a HexcastException unless the status is HX_OK. */
void hx_jni_throw(JNIEnv *env, hx_status status, const hx_error *error);

/* Zeroed memory in the arena. On failure it throws, and gives NULL. */
void *hx_jni_allocate(JNIEnv *env, hx_arena *arena, size_t count, size_t size);
/* Copies a byte array into the arena. NULL gives NULL. */
const char *hx_jni_copy_bytes(JNIEnv *env, hx_arena *arena, jbyteArray array);

jbyteArray hx_jni_new_bytes(JNIEnv *env, const void *data, size_t bytes); /* NULL gives NULL */
jbyteArray hx_jni_new_text(JNIEnv *env, const char *text);                /* likewise */
jobject hx_jni_new_tensor_info(JNIEnv *env, const hx_tensor_info *info);  /* likewise */

#endif
