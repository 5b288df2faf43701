/* JPEG, by libjpeg-turbo with its default settings, which are Pillow's too. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>
/* This needs jpeglib.h first. */
#include <jerror.h>

#include "formats/decoders/pixels.h"

/* Each scan of a progressive file costs a pass over the image, however few bytes it has. Real files have about ten. */
enum { MOST_SCANS = 500, CMYK = 4 };

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    hx_status status;
    hx_error *error;
} decoder;

static void fail(j_common_ptr jpeg) {
    decoder *d = jpeg->client_data;
    char detail[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, detail);
    d->status =
        jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? hx_fail_memory(d->error) : hx_fail_damaged_image(detail, d->error);
    longjmp(d->escape, 1);
}

/* After most warnings libjpeg invents the pixels that are missing, so those count as errors. The few listed here also
 * occur in undamaged files. */
static void take_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                       code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) fail(jpeg);
}

static void limit_scans(j_common_ptr jpeg) {
    decoder *d = jpeg->client_data;
    if (d->jpeg.input_scan_number <= MOST_SCANS) return;
    d->status = hx_fail(d->error, HX_UNSUPPORTED, "the image has over %d scans; save it again", MOST_SCANS);
    longjmp(d->escape, 1);
}

/* Files hold CMYK inverted, as Photoshop writes it. The rounding is Pillow's. */
static void convert_cmyk(const uint8_t *cmyk, uint8_t *rgb, int64_t count) {
    for (int64_t i = 0; i < count; i++, cmyk += CMYK) {
        for (int channel = 0; channel < HX_RGB; channel++) {
            int ink = (UINT8_MAX - cmyk[channel]) * cmyk[3] + 128;
            *rgb++ = (uint8_t)(cmyk[3] - (((ink >> 8) + ink) >> 8));
        }
    }
}

static hx_status read_rows(hx_arena *arena, struct jpeg_decompress_struct *jpeg, hx_pixels *out, hx_error *error) {
    jpeg_read_header(jpeg, TRUE);
    HX_TRY(hx_pixels_create(arena, jpeg->image_width, jpeg->image_height, out, error));
    bool is_cmyk = jpeg->num_components == CMYK;
    uint8_t *cmyk = is_cmyk ? hx_arena_alloc(arena, jpeg->image_width, CMYK) : NULL;
    if (is_cmyk && !cmyk) return hx_fail_memory(error);
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    for (int64_t row = 0; row < out->height; row++) {
        jpeg_read_scanlines(jpeg, &(JSAMPROW){is_cmyk ? cmyk : hx_pixels_row(out, row)}, 1);
        if (is_cmyk) convert_cmyk(cmyk, hx_pixels_row(out, row), out->width);
    }
    jpeg_finish_decompress(jpeg);
    return HX_OK;
}

static void decode(decoder *d, hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out) {
    if (setjmp(d->escape)) return;
    jpeg_create_decompress(&d->jpeg);
    d->jpeg.progress = &d->progress;
    jpeg_mem_src(&d->jpeg, file, size);
    d->status = read_rows(arena, &d->jpeg, out, d->error);
}

hx_status hx_decode_jpeg(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error) {
    decoder d = {.progress.progress_monitor = limit_scans, .error = error};
    d.jpeg.err = jpeg_std_error(&d.errors);
    d.jpeg.client_data = &d;
    d.errors.error_exit = fail;
    d.errors.emit_message = take_message;
    decode(&d, arena, file, size, out);
    jpeg_destroy_decompress(&d.jpeg);
    return d.status;
}
