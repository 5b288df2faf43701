#include "hexcast/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <samplerate.h>
#include <sndfile.h>
#include <string.h>

#include "base/host.h"

enum { BLOCK_FRAMES = 4096 };

struct hx_recording {
    hx_host host;
    SNDFILE *file;
    int channels;
    double ratio;         /* of the rate that is wanted to the file's */
    SRC_STATE *resampler; /* NULL if the two are equal */
    const char *failure;  /* why the file could not be read to its end */
    float block[];        /* BLOCK_FRAMES frames of all channels */
};

/* Reads up to a block of frames, and leaves their mono samples at the start of the block. */
static size_t read_block(hx_recording *recording, size_t most) {
    float *block = recording->block;
    sf_count_t count = sf_readf_float(recording->file, block, most < BLOCK_FRAMES ? (sf_count_t)most : BLOCK_FRAMES);
    if (sf_error(recording->file)) recording->failure = sf_error_number(sf_error(recording->file));
    for (sf_count_t frame = 0; frame < count; frame++) {
        float sum = 0;
        for (int channel = 0; channel < recording->channels; channel++)
            sum += block[frame * recording->channels + channel];
        block[frame] = sum / (float)recording->channels;
        if (!isfinite(sum)) recording->failure = "it holds NaN or infinity";
    }
    return recording->failure || count < 0 ? 0 : (size_t)count;
}

static long feed_resampler(void *user, float **out_samples) {
    hx_recording *recording = user;
    *out_samples = recording->block;
    return (long)read_block(recording, BLOCK_FRAMES);
}

static hx_status start_resampler(hx_recording *recording, int file_rate, int rate, hx_error *error) {
    recording->ratio = (double)rate / file_rate;
    if (rate == file_rate) return HX_OK;
    if (!src_is_valid_ratio(recording->ratio))
        return hx_fail(error, HX_UNSUPPORTED, "its rate of %d Hz is too far from %d Hz to resample", file_rate, rate);
    recording->resampler = src_callback_new(feed_resampler, SRC_SINC_MEDIUM_QUALITY, 1, &(int){0}, recording);
    return recording->resampler ? HX_OK : hx_fail_memory(error);
}

static hx_status open_recording(const char *path, int rate, const hx_host *host, hx_recording **out, hx_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return hx_fail(error, HX_IO_ERROR, "%s", strerror(errno));
    SF_INFO info = {0};
    SNDFILE *file = sf_open_fd(descriptor, SFM_READ, &info, true);
    if (!file)
        return hx_fail(error, HX_BAD_FILE, "it cannot be read as a recording, such as WAV, FLAC, Ogg or MP3: %s",
                       sf_strerror(NULL));
    *out = hx_alloc(host, 1, sizeof **out + sizeof(float) * BLOCK_FRAMES * (size_t)info.channels);
    if (!*out) {
        sf_close(file);
        return hx_fail_memory(error);
    }
    **out = (hx_recording){*host, file, info.channels};
    return start_resampler(*out, info.samplerate, rate, error);
}

hx_status hx_recording_open(const char *path, int rate, const hx_host *host, hx_recording **out_recording,
                            hx_error *error) {
    if (!path || !out_recording || rate <= 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "give a path, out_recording, and a rate above 0");
    *out_recording = NULL;
    hx_host copy;
    HX_TRY(hx_host_copy(&copy, host, error));
    hx_status status = open_recording(path, rate, &copy, out_recording, error);
    if (status == HX_OK) return HX_OK;
    hx_recording_close(*out_recording);
    *out_recording = NULL;
    hx_error_prefix(error, "%s", path);
    return status;
}

hx_status hx_recording_read(hx_recording *recording, float *samples, size_t capacity, size_t *out_count,
                            hx_error *error) {
    *out_count = 0;
    for (size_t count = 1; count && *out_count < capacity; *out_count += count) {
        size_t room = capacity - *out_count;
        if (recording->resampler) {
            count = (size_t)src_callback_read(recording->resampler, recording->ratio, (long)room, samples + *out_count);
            if (src_error(recording->resampler)) recording->failure = src_strerror(src_error(recording->resampler));
        } else {
            count = read_block(recording, room);
            memcpy(samples + *out_count, recording->block, count * sizeof *samples);
        }
    }
    return recording->failure ? hx_fail(error, HX_BAD_FILE, "the recording is damaged: %s", recording->failure) : HX_OK;
}

void hx_recording_close(hx_recording *recording) {
    if (!recording) return;
    src_delete(recording->resampler);
    sf_close(recording->file);
    hx_host host = recording->host;
    hx_free(&host, recording);
}
