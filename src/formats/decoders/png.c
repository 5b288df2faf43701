/* PNG, by libpng. A 16-bit sample keeps its upper byte. */
#include <string.h>

#include <png.h>

#include "formats/decoders/pixels.h"

typedef struct decoder {
    hx_arena *arena;
    const uint8_t *next, *end;
    bool out_of_memory;
    hx_status status;
    hx_error *error;
} decoder;

static void fail(png_structp png, const char *detail) {
    decoder *d = png_get_error_ptr(png);
    d->status = d->out_of_memory ? hx_fail_memory(d->error) : hx_fail_damaged_image(detail, d->error);
    png_longjmp(png, 1);
}

/* libpng's warnings concern only metadata, and are ignored. A damaged chunk fails its checksum, which is an error. */
static void ignore_warning(png_structp png, const char *detail) { (void)png, (void)detail; }

static void *allocate(png_structp png, png_alloc_size_t size) {
    decoder *d = png_get_mem_ptr(png);
    void *memory = hx_alloc(d->arena->host, 1, size);
    d->out_of_memory |= !memory;
    return memory;
}

static void release(png_structp png, void *memory) { hx_free(((decoder *)png_get_mem_ptr(png))->arena->host, memory); }

static void read_bytes(png_structp png, uint8_t *out, size_t size) {
    decoder *d = png_get_io_ptr(png);
    if (size > (size_t)(d->end - d->next)) png_error(png, "the file ends too early");
    memcpy(out, d->next, size);
    d->next += size;
}

static hx_status read_rows(decoder *d, png_structp png, png_infop info, hx_pixels *out) {
    png_set_read_fn(png, d, read_bytes);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* skips chunks not needed for the pixels */
    png_read_info(png, info);
    HX_TRY(hx_pixels_create(d->arena, png_get_image_width(png, info), png_get_image_height(png, info), out, d->error));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != (size_t)out->width * HX_RGB) png_error(png, "its rows are not RGB");
    for (int pass = 0; pass < passes; pass++)
        for (int64_t row = 0; row < out->height; row++) png_read_row(png, hx_pixels_row(out, row), NULL);
    png_read_end(png, NULL);
    return HX_OK;
}

static void decode(decoder *d, png_structp png, png_infop info, hx_pixels *out) {
    if (setjmp(png_jmpbuf(png))) return;
    d->status = read_rows(d, png, info, out);
}

hx_status hx_decode_png(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error) {
    decoder d = {.arena = arena, .next = file, .end = file + size, .error = error};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &d, fail, ignore_warning, &d, allocate, release);
    png_infop info = png_create_info_struct(png);
    if (info)
        decode(&d, png, info, out);
    else
        d.status = hx_fail_memory(error);
    png_destroy_read_struct(&png, &info, NULL);
    return d.status;
}
