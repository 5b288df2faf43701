#include "generate/speech.h"

#include <math.h>
#include <string.h>

#include "base/number.h"

/* A pause is looked for in steps of a fiftieth of a second, as the 16 such frames in a row that have least energy. */
enum { FRAMES_PER_SECOND = 50, PAUSE_FRAMES = 16 };

/* Whisper makes words up when it is given silence. A window that stays under this level, -80 dB, is not transcribed. */
#define SILENCE 1e-4f

typedef struct transcription {
    hx_token_loop *loop;
    const hx_token_job *job;
    const hx_language *language;
    size_t token_count;
    float *samples; /* one more than a window, which shows whether the recording goes on */
    size_t sample_count;
} transcription;

size_t hx_speech_prompt(const hx_generation_settings *settings, const hx_language *language, bool translates,
                        int32_t out_tokens[HX_MOST_SPEECH_PROMPT]) {
    size_t count = 0;
    out_tokens[count++] = settings->start_token;
    if (language) {
        out_tokens[count++] = language->token;
        out_tokens[count++] = translates ? settings->speech.translate_token : settings->speech.transcribe_token;
    }
    out_tokens[count++] = settings->speech.no_timestamps_token;
    return count;
}

/* The middle of the quietest stretch in the window's last third. Of equally quiet ones, the last. */
static size_t find_pause(const float *samples, size_t window, int rate) {
    size_t frame = (size_t)rate / FRAMES_PER_SECOND, span = PAUSE_FRAMES * frame, best = window;
    double energies[PAUSE_FRAMES] = {0}, least = INFINITY;
    for (size_t first = window - window / 3, count = 0; first + frame <= window; first += frame) {
        double energy = 0, sum = 0;
        for (size_t i = first; i < first + frame; i++) energy += (double)samples[i] * samples[i];
        energies[count++ % PAUSE_FRAMES] = energy;
        for (size_t i = 0; i < PAUSE_FRAMES; i++) sum += energies[i];
        if (count < PAUSE_FRAMES || sum > least) continue;
        least = sum;
        best = first + frame - span / 2;
    }
    return best;
}

static bool is_silent(const float *samples, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (fabsf(samples[i]) >= SILENCE) return false;
    return true;
}

/* The language is the one whose token is likeliest to follow the start token. */
static hx_status detect_language(transcription *t, hx_error *error) {
    const hx_generation_settings *settings = t->loop->settings;
    hx_logit_row logits = t->loop->stepper.logits;
    HX_TRY(hx_stepper_feed(&t->loop->stepper, (hx_token_list){&settings->start_token, 1}, error));
    for (size_t i = 0; i < settings->speech.language_count; i++) {
        const hx_language *language = &settings->speech.languages[i];
        if (language->token < 0 || (size_t)language->token >= logits.count) continue;
        if (!t->language || logits.values[language->token] > logits.values[t->language->token]) t->language = language;
    }
    return HX_OK;
}

static hx_status pass_on(void *user, int32_t id, hx_error *error) {
    transcription *t = user;
    if (hx_has_token(t->loop->settings->stop_tokens, id)) return HX_OK;
    t->token_count++;
    return t->job->on_token(t->job->user, id, error);
}

static hx_status transcribe_window(transcription *t, size_t length, hx_generation *result, hx_error *error) {
    const hx_generation_settings *settings = t->loop->settings;
    hx_token_job job = {t->job->options, .on_token = pass_on, .user = t};
    if (job.options.max_tokens) job.options.max_tokens -= (int)t->token_count;

    double start_ms = hx_now_ms();
    HX_TRY(hx_stepper_encode_speech(&t->loop->stepper, t->samples, length, error));
    if (!t->language && settings->speech.language_count) HX_TRY(detect_language(t, error));
    result->language = t->language ? t->language->code : NULL;
    result->prefill_ms += hx_now_ms() - start_ms;

    int32_t prompt[HX_MOST_SPEECH_PROMPT];
    size_t count = hx_speech_prompt(settings, t->language, job.options.translates, prompt);
    hx_stop earlier = result->stop;
    HX_TRY(hx_token_loop_continue(t->loop, &job, (hx_token_list){prompt, count}, result, error));
    if (result->stop == HX_STOP_END) result->stop = earlier;
    return HX_OK;
}

/* Samples past full scale, as resampling a loud recording gives, are clipped. */
static hx_status fill_window(transcription *t, size_t capacity, hx_error *error) {
    float *fresh = t->samples + t->sample_count;
    size_t count = 0, room = capacity - t->sample_count;
    HX_TRY(t->job->read(t->job->read_user, fresh, room, &count, error));
    if (count > room) return hx_fail(error, HX_BAD_ARGUMENT, "the recording gave more samples than were asked for");
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(fresh[i])) return hx_fail(error, HX_BAD_INPUT, "the recording has a sample that is not finite");
        fresh[i] = HX_MIN(HX_MAX(fresh[i], -1.0f), 1.0f);
    }
    t->sample_count += count;
    return HX_OK;
}

static hx_status transcribe_windows(transcription *t, size_t window, hx_generation *result, hx_error *error) {
    size_t most_tokens = t->job->options.max_tokens ? (size_t)t->job->options.max_tokens : SIZE_MAX;
    for (bool goes_on = true; goes_on;) {
        HX_TRY(hx_stepper_check_cancelled(&t->loop->stepper, error));
        HX_TRY(fill_window(t, window + 1, error));
        goes_on = t->sample_count > window;
        size_t length =
            goes_on ? find_pause(t->samples, window, t->loop->settings->speech.sample_rate) : t->sample_count;
        if (!is_silent(t->samples, length)) HX_TRY(transcribe_window(t, length, result, error));
        if (t->token_count == most_tokens) break;
        t->sample_count -= length;
        memmove(t->samples, t->samples + length, t->sample_count * sizeof *t->samples);
    }
    return HX_OK;
}

hx_status hx_token_loop_transcribe(hx_token_loop *loop, const hx_token_job *job, hx_generation *result,
                                   hx_error *error) {
    size_t window = loop->stepper.encode.length;
    transcription t = {loop, job, hx_find_language(&loop->settings->speech, job->options.language),
                       .samples = hx_alloc(loop->host, window + 1, sizeof(float))};
    if (!t.samples) return hx_fail_memory(error);
    hx_sampler_seed(&loop->sampler, job->options.seed);
    hx_status status = transcribe_windows(&t, window, result, error);
    hx_free(loop->host, t.samples);
    return status;
}
