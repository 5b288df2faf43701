/* Reads a recording as a stream of mono float samples at a chosen rate. libsndfile decodes it (WAV, FLAC, Ogg, MP3 and
 * more), its channels are averaged, and libsamplerate resamples it. Memory does not grow with its length.
 * These functions are in the compiler's library. */
#ifndef HEXCAST_RECORDING_H
#define HEXCAST_RECORDING_H

#include "hexcast/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hx_recording hx_recording;

/* `rate` is in samples a second. `host` may be NULL. */
HX_API hx_status hx_recording_open(const char *path, int rate, const hx_host *host, hx_recording **out_recording,
                                   hx_error *error);
/* Reads the next `capacity` samples. `*out_count` is less than that only at the end. */
HX_API hx_status hx_recording_read(hx_recording *recording, float *samples, size_t capacity, size_t *out_count,
                                   hx_error *error);
HX_API void hx_recording_close(hx_recording *recording);

#ifdef __cplusplus
}
#endif
#endif
