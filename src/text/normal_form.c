/* utf8proc decomposes and composes. The sort between the two is ours, because utf8proc's takes quadratic time on a long
 * run of combining marks. */
#include "text/normal_form.h"

#include <utf8proc.h>

enum { LONGEST_DECOMPOSITION = 18, HANGUL_FINAL_BASE = 0x11A7 };

static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, size_t count, hx_buffer *scratch) {
    hx_buffer_append(hx_emptied(scratch), marks, count * sizeof *marks);
    if (scratch->failed) return;
    const int32_t *unsorted = (const void *)scratch->data;
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++) starts[combining_class(unsorted[i]) + 1]++;
    for (size_t c = 1; c < HX_COUNT(starts); c++) starts[c] += starts[c - 1];
    for (size_t i = 0; i < count; i++) marks[starts[combining_class(unsorted[i])]++] = unsorted[i];
}

static void put_in_canonical_order(int32_t *codes, size_t count, hx_buffer *scratch) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool is_sorted = true;
        end = start;
        for (int last = 0, next; end < count && (next = combining_class(codes[end])); last = next, end++)
            is_sorted &= next >= last;
        if (!is_sorted) sort_marks(codes + start, end - start, scratch);
    }
}

/* U+11A7 composes with nothing, but utf8proc drops it after a Hangul syllable. So it starts a new run. */
static void append_composed(int32_t *codes, size_t count, bool composes, hx_buffer *out) {
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && codes[end] != HANGUL_FINAL_BASE;) end++;
        utf8proc_ssize_t length = (utf8proc_ssize_t)(end - start);
        if (composes) length = utf8proc_normalize_utf32(codes + start, length, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        for (utf8proc_ssize_t i = 0; i < length; i++) hx_append_char(out, codes[start + (size_t)i]);
    }
}

/* Leaves the result in scratch[1]. */
static void normalize_run(hx_normal_form form, hx_slice text, hx_buffer scratch[2]) {
    hx_buffer *codes = hx_emptied(&scratch[0]);
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.is_compatibility ? UTF8PROC_COMPAT : 0);
    for (size_t at = 0; at < text.size;) {
        int32_t parts[LONGEST_DECOMPOSITION];
        utf8proc_ssize_t count =
            utf8proc_decompose_char(hx_read_char(text, &at), parts, HX_COUNT(parts), options, NULL);
        hx_buffer_append(codes, parts, (size_t)count * sizeof *parts);
    }
    size_t count = codes->size / sizeof(int32_t);
    put_in_canonical_order((void *)codes->data, count, &scratch[1]);
    append_composed((void *)codes->data, count, form.composes, hx_emptied(&scratch[1]));
}

/* ASCII is in every form already, so only the runs of other characters are normalized. A run includes the character
 * before it, which may combine with it. */
hx_status hx_apply_normal_form(hx_normal_form form, hx_edit *edit, hx_buffer scratch[2], hx_error *error) {
    hx_slice text = edit->marked->text;
    for (size_t at = 0; at < text.size; at++) {
        if (!(text.data[at] & 0x80)) continue;
        size_t from = at ? at - 1 : 0;
        while (at < text.size && text.data[at] & 0x80) at++;
        normalize_run(form, hx_slice_between(text, from, at), scratch);
        if (scratch[0].failed || scratch[1].failed) return hx_fail_memory(error);
        hx_slice normal = hx_buffer_slice(&scratch[1]);
        /* Whatever starts the run unchanged is left alone, so that it keeps its owner. */
        size_t same = 0;
        while (same < normal.size && from + same < at && normal.data[same] == text.data[from + same]) same++;
        if (same < normal.size || from + same < at) hx_edit_replace(edit, from + same, at, hx_slice_from(normal, same));
    }
    return HX_OK;
}
