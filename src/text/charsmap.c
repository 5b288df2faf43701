#include "text/charsmap.h"

#include <utf8proc.h>

#define HAS_LEAF 0x100U
#define LABEL_BITS 0x800000FFU
#define VALUE_BITS 0x7FFFFFFFU

/* The tokenizers library looks a grapheme up whole only if it has fewer bytes than this. */
enum { LONG_GRAPHEME = 6 };

/* Returns the number of bytes, or 0 if the text is not base64. */
static size_t decode_base64(const char *text, uint8_t *out) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = 0;
    for (uint32_t bits = 0, bit_count = 0; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit) return 0;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if ((bit_count += 6) >= 8) out[size++] = (uint8_t)(bits >> (bit_count -= 8));
    }
    return size;
}

/* The data is the trie's size in bytes, the trie, and the replacements. */
hx_status hx_read_charsmap(hx_arena *arena, const char *base64, hx_charsmap *out, hx_error *error) {
    uint32_t *words = HX_NEW(arena, uint32_t, strlen(base64) * 3 / 16 + 2);
    if (!words) return hx_fail_memory(error);
    hx_slice data = {(const char *)words, decode_base64(base64, (uint8_t *)words)};
    if (data.size >= sizeof *words && words[0] <= data.size - sizeof *words) {
        *out = (hx_charsmap){words + 1, words[0] / sizeof *words, hx_slice_from(data, sizeof *words + words[0])};
        if (hx_is_utf8(out->replacements)) return HX_OK;
    }
    return hx_fail(error, HX_BAD_FILE, "the normalizer's precompiled_charsmap is corrupt");
}

static uint32_t unit_at(const hx_charsmap *map, size_t index) {
    return index < map->unit_count ? map->units[index] : 0;
}
static size_t offset_to_children(uint32_t unit) { return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0); }

/* The replacement for the shortest key that starts the text, or NULL. */
static const char *look_up(const hx_charsmap *map, hx_slice text) {
    size_t node = offset_to_children(unit_at(map, 0));
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        uint32_t unit = unit_at(map, node ^= byte);
        if ((unit & LABEL_BITS) != byte) break;
        node ^= offset_to_children(unit);
        if (!(unit & HAS_LEAF)) continue;
        size_t offset = unit_at(map, node) & VALUE_BITS;
        bool starts_char = offset < map->replacements.size && (map->replacements.data[offset] & 0xC0) != 0x80;
        return starts_char ? map->replacements.data + offset : NULL;
    }
    return NULL;
}

static bool replace(const hx_charsmap *map, hx_edit *edit, size_t from, size_t to) {
    const char *replacement = look_up(map, hx_slice_between(edit->marked->text, from, to));
    if (replacement) hx_edit_replace(edit, from, to, (hx_slice){replacement, strlen(replacement)});
    return replacement;
}

static size_t end_of_grapheme(hx_slice text, size_t at) {
    int32_t state = 0, code = hx_read_char(text, &at);
    for (size_t next = at; at < text.size; at = next) {
        int32_t previous = code;
        code = hx_read_char(text, &next);
        if ((previous | code) < 0x80 && code != '\n') break;
        if (utf8proc_grapheme_break_stateful(previous, code, &state)) break;
    }
    return at;
}

void hx_apply_charsmap(const hx_charsmap *map, hx_edit *edit) {
    hx_slice text = edit->marked->text;
    bool starts_input = edit->marked->starts_input; /* which the tokenizers library keeps through any deletion here */
    for (size_t at = 0, end; at < text.size; at = end) {
        end = end_of_grapheme(text, at);
        if (end - at < LONG_GRAPHEME && (replace(map, edit, at, end) || hx_char_after(text, at) == end)) continue;
        for (size_t next; at < end; at = next) replace(map, edit, at, next = hx_char_after(text, at));
    }
    edit->marked->starts_input = starts_input;
}
