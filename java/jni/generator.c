/* Generating and transcribing. An exception in a callback cancels the call, and stays pending for its caller. */
#include "bridge.h"
#include "hexcast/generate.h"

static jlong create(HX_JNI, jlong session) {
    hx_generator *generator = NULL;
    hx_error error;
    hx_jni_throw(env, hx_generator_create(hx_jni_pointer(session), &generator, &error), &error);
    return hx_jni_handle(generator);
}

static void destroy(HX_JNI, jlong generator) { hx_generator_destroy(hx_jni_pointer(generator)); }
static void reset(HX_JNI, jlong generator) { hx_generator_reset(hx_jni_pointer(generator)); }
static jint sample_rate(HX_JNI, jlong generator) { return hx_generator_sample_rate(hx_jni_pointer(generator)); }

typedef struct caller {
    JNIEnv *env;
    jobject callbacks;
} caller;

static bool on_text(void *user, const char *text, size_t bytes) {
    const caller *c = user;
    JNIEnv *env = c->env;
    jbyteArray array = bytes ? hx_jni_new_bytes(env, text, bytes) : NULL;
    if (array) (*env)->CallVoidMethod(env, c->callbacks, hx_jni.on_text.id, array);
    (*env)->DeleteLocalRef(env, array);
    return !hx_jni_has_thrown(env);
}

static hx_status read_samples(void *user, float *samples, size_t capacity, size_t *out_count, hx_error *error) {
    const caller *c = user;
    JNIEnv *env = c->env;
    jfloatArray array = (*env)->CallObjectMethod(env, c->callbacks, hx_jni.read.id, (jint)capacity);
    if (hx_jni_has_thrown(env) || !array) return hx_fail(error, HX_CANCELLED, "cancelled");
    jsize count = (*env)->GetArrayLength(env, array);
    (*env)->GetFloatArrayRegion(env, array, 0, count, samples);
    (*env)->DeleteLocalRef(env, array);
    *out_count = (size_t)count;
    return HX_OK;
}

static hx_chat_message *split_messages(JNIEnv *env, hx_arena *arena, const char *text, jintArray roles, jintArray ends,
                                       jsize count) {
    hx_chat_message *messages = hx_jni_allocate(env, arena, (size_t)count, sizeof *messages);
    for (jint i = 0, start = 0, role, end; messages && i < count; i++, start = end) {
        (*env)->GetIntArrayRegion(env, roles, i, 1, &role);
        (*env)->GetIntArrayRegion(env, ends, i, 1, &end);
        messages[i] = (hx_chat_message){role, text + start, (size_t)(end - start)};
    }
    return messages;
}

static jintArray new_tokens(JNIEnv *env, const int32_t *tokens, size_t count) {
    jintArray array = hx_jni_has_thrown(env) ? NULL : (*env)->NewIntArray(env, (jsize)count);
    if (array && count) (*env)->SetIntArrayRegion(env, array, 0, (jsize)count, tokens);
    return array;
}

static jobject new_generation(JNIEnv *env, const hx_generation *result) {
    jbyteArray text = hx_jni_new_bytes(env, result->text, result->text_bytes);
    jbyteArray language = hx_jni_new_text(env, result->language);
    jintArray tokens = new_tokens(env, result->tokens, result->token_count);
    jintArray prompt_tokens = new_tokens(env, result->prompt_tokens, result->prompt_token_count);
    if (hx_jni_has_thrown(env)) return NULL;
    return (*env)->NewObject(env, hx_jni.new_generation.type, hx_jni.new_generation.id, text, tokens, prompt_tokens,
                             result->stop, language, (jint)result->dropped_messages, (jint)result->prefilled,
                             (jint)result->decoded, result->prefill_ms, result->decode_ms);
}

static jobject generate(HX_JNI, jlong handle, jbyteArray text_bytes, jintArray roles, jintArray ends, jint max_tokens,
                        jint top_k, jdouble temperature, jdouble top_p, jdouble min_p, jdouble repetition_penalty,
                        jint seed, jboolean translates, jbyteArray language, jobject callbacks) {
    jsize text_size = text_bytes ? (*env)->GetArrayLength(env, text_bytes) : 0;
    jsize message_count = roles ? (*env)->GetArrayLength(env, roles) : 0;
    hx_arena arena = {0};
    const char *text = hx_jni_copy_bytes(env, &arena, text_bytes);
    const hx_chat_message *messages = roles ? split_messages(env, &arena, text, roles, ends, message_count) : NULL;
    caller c = {env, callbacks};
    hx_generate_options options = {.size = sizeof options,
                                   .max_tokens = max_tokens,
                                   .top_k = top_k,
                                   .temperature = temperature,
                                   .top_p = top_p,
                                   .min_p = min_p,
                                   .repetition_penalty = repetition_penalty,
                                   .seed = seed,
                                   .translates = translates,
                                   .language = hx_jni_copy_bytes(env, &arena, language),
                                   .on_text = on_text,
                                   .user = &c};
    jobject generation = NULL;
    if (!hx_jni_has_thrown(env)) {
        hx_generator *generator = hx_jni_pointer(handle);
        const hx_generation *result;
        hx_error error;
        hx_status status = roles  ? hx_generate_chat(generator, messages, message_count, &options, &result, &error)
                           : text ? hx_generate(generator, text, text_size, &options, &result, &error)
                                  : hx_transcribe(generator, read_samples, &c, &options, &result, &error);
        if (status == HX_OK || status == HX_CANCELLED)
            generation = new_generation(env, result);
        else
            hx_jni_throw(env, status, &error);
    }
    hx_arena_free(&arena);
    return generation;
}

const JNINativeMethod hx_jni_generator_methods[] = {
    HX_JNI_METHOD("createGenerator", "(J)J", create),
    HX_JNI_METHOD("destroyGenerator", "(J)V", destroy),
    HX_JNI_METHOD("resetGenerator", "(J)V", reset),
    HX_JNI_METHOD("sampleRate", "(J)I", sample_rate),
    HX_JNI_METHOD("generate", "(J[B[I[IIIDDDDIZ[BLhexcast/Callbacks;)Lhexcast/Generation;", generate),
    {0},
};
