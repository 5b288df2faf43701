/* Recordings of several formats, rates and channel counts, against the tone that they were made from. */
#include <math.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sqnr.h"
#include "hexcast/recording.h"
#include "support/support.h"

enum { RATE = 16000, TONE_HZ = 440, EDGE = 2000 };

static char path[] = "/tmp/hexcast-recording-XXXXXX";

static double tone(double hertz, size_t index, int rate) { return 0.25 * sin(2 * M_PI * hertz * (double)index / rate); }

/* One second whose channels average to the tone. If the rate allows, it also has a tone that 16 kHz cannot hold. */
static bool write_recording(int format, int rate, int channels) {
    SNDFILE *file = sf_open(path, SFM_WRITE, &(SF_INFO){.samplerate = rate, .channels = channels, .format = format});
    for (size_t i = 0; file && i < (size_t)rate; i++) {
        double frame[6] = {0}, high = rate > 2 * 11000 ? tone(11000, i, rate) : 0;
        for (int c = 0; c < channels; c++) frame[c] = tone(TONE_HZ, i, rate) * (2 * c + 1) / channels + high;
        assert_int_equal(sf_writef_double(file, frame, 1), 1);
    }
    return file && sf_close(file) == 0;
}

static void check_recording(size_t chunk, double least_db) {
    static float samples[2 * RATE], expected[RATE];
    hx_recording *recording;
    assert_int_equal(hx_recording_open(path, RATE, NULL, &recording, NULL), HX_OK);
    size_t total = 0;
    for (size_t count = chunk; count == chunk; total += count)
        assert_int_equal(hx_recording_read(recording, samples + total, chunk, &count, NULL), HX_OK);
    hx_recording_close(recording);
    assert_in_range(total, RATE - 1, RATE + 1);
    for (size_t i = 0; i < RATE; i++) expected[i] = (float)tone(TONE_HZ, i, RATE);
    hx_sqnr sqnr = {0};
    hx_sqnr_add(&sqnr, HX_F32, expected + EDGE, samples + EDGE, RATE - 2 * EDGE);
    if (hx_sqnr_db(&sqnr) < least_db) fail_msg("%.1f dB", hx_sqnr_db(&sqnr));
}

static void any_rate_and_channel_count_give_the_tone(void **state) {
    (void)state;
    static const int cases[][3] = {{16000, 1, 777}, {16000, 6, 9000}, {8000, 2, 1}, {44100, 2, 777}, {96000, 1, 9000}};
    for (size_t i = 0; i < HX_COUNT(cases); i++) {
        assert_true(write_recording(SF_FORMAT_WAV | SF_FORMAT_PCM_24, cases[i][0], cases[i][1]));
        check_recording((size_t)cases[i][2], 80);
    }
}

static void compressed_formats_give_the_tone(void **state) {
    (void)state;
    if (!write_recording(SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 48000, 2)) skip(); /* libsndfile has no codecs */
    check_recording(4000, 70);
    assert_true(write_recording(SF_FORMAT_OGG | SF_FORMAT_VORBIS, 22050, 1));
    check_recording(4000, 20);
}

static void bad_files_are_refused(void **state) {
    (void)state;
    hx_recording *recording;
    hx_error error;
    assert_int_equal(hx_recording_open("missing.wav", RATE, NULL, &recording, &error), HX_IO_ERROR);
    assert_int_equal(hx_write_file(path, "RIFF", 4, NULL), HX_OK);
    assert_int_equal(hx_recording_open(path, RATE, NULL, &recording, &error), HX_BAD_FILE);
    assert_non_null(strstr(error.message, path));
    assert_true(write_recording(SF_FORMAT_WAV | SF_FORMAT_FLOAT, 10, 1));
    assert_int_equal(hx_recording_open(path, RATE, NULL, &recording, &error), HX_UNSUPPORTED);

    SNDFILE *file = sf_open(path, SFM_WRITE, &(SF_INFO){0, RATE, 1, SF_FORMAT_WAV | SF_FORMAT_FLOAT});
    float sample = NAN;
    sf_writef_float(file, &sample, 1);
    sf_close(file);
    assert_int_equal(hx_recording_open(path, RATE, NULL, &recording, &error), HX_OK);
    assert_int_equal(hx_recording_read(recording, &sample, 1, &(size_t){0}, &error), HX_BAD_FILE);
    hx_recording_close(recording);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_rate_and_channel_count_give_the_tone),
        cmocka_unit_test(compressed_formats_give_the_tone),
        cmocka_unit_test(bad_files_are_refused),
    };
    close(mkstemp(path));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failed;
}
