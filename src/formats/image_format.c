#include "formats/image_format.h"

/* In a pattern, '?' stands for any byte. */
#define SIGNATURE(pattern, format) {pattern, sizeof(pattern) - 1, format}

static const struct signature {
    const char *pattern;
    size_t length;
    hx_image_format format;
} signatures[] = {
    SIGNATURE("\xFF\xD8\xFF", HX_IMAGE_JPEG),
    SIGNATURE("\x89PNG\r\n\x1A\n", HX_IMAGE_PNG),
    SIGNATURE("RIFF????WEBP", HX_IMAGE_WEBP),
    /* the zeros are the high bytes of the header's size, and rule out text */
    SIGNATURE("BM?????????????\0\0\0", HX_IMAGE_BMP),
    SIGNATURE("GIF87a", HX_IMAGE_OTHER),
    SIGNATURE("GIF89a", HX_IMAGE_OTHER),
    SIGNATURE("II*\0", HX_IMAGE_OTHER), /* TIFF, and most cameras' raw files */
    SIGNATURE("MM\0*", HX_IMAGE_OTHER),
    SIGNATURE("????ftypavif", HX_IMAGE_OTHER),
    SIGNATURE("????ftyphei", HX_IMAGE_OTHER),
    SIGNATURE("????ftypmif1", HX_IMAGE_OTHER),
    SIGNATURE("\0\0\0\x0CJXL ", HX_IMAGE_OTHER),
    SIGNATURE("\0\0\0\x0CjP  ", HX_IMAGE_OTHER),
    SIGNATURE("P5\n", HX_IMAGE_OTHER),
    SIGNATURE("P6\n", HX_IMAGE_OTHER),
};

static bool matches(const struct signature *signature, const char *start, size_t size) {
    if (size < signature->length) return false;
    for (size_t i = 0; i < signature->length; i++)
        if (signature->pattern[i] != '?' && signature->pattern[i] != start[i]) return false;
    return true;
}

hx_image_format hx_image_format_of(const void *start, size_t size) {
    for (size_t i = 0; i < HX_COUNT(signatures); i++)
        if (matches(&signatures[i], start, size)) return signatures[i].format;
    return HX_NO_IMAGE;
}
