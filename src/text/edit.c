#include "text/edit.h"

static void copy_up_to(hx_edit *edit, size_t end) {
    hx_marked_text *marked = edit->marked;
    for (; edit->next_mark < marked->mark_count && marked->marks[edit->next_mark] <= end; edit->next_mark++)
        marked->marks[edit->next_mark] += edit->out->size - edit->done;
    hx_append_slice(edit->out, hx_slice_between(marked->text, edit->done, end));
}

void hx_edit_replace(hx_edit *edit, size_t from, size_t to, hx_slice replacement) {
    hx_marked_text *marked = edit->marked;
    copy_up_to(edit, from);
    size_t place = edit->out->size;
    hx_append_slice(edit->out, replacement);
    for (; edit->next_mark < marked->mark_count && marked->marks[edit->next_mark] < to; edit->next_mark++) {
        if (edit->next_mark % 2) place = edit->out->size;
        marked->marks[edit->next_mark] = place;
    }
    edit->done = to;
    if (edit->out->size == 0 && to > 0) marked->starts_input = false;
}

hx_status hx_edit_finish(hx_edit *edit, hx_error *error) {
    copy_up_to(edit, edit->marked->text.size);
    edit->marked->text = hx_buffer_slice(edit->out);
    return edit->out->failed ? hx_fail_memory(error) : HX_OK;
}

void hx_edit_repair(hx_edit *edit) {
    hx_slice bytes = edit->marked->text;
    for (size_t at = 0, size; (at += hx_find_ill_formed(hx_slice_from(bytes, at), &size)) < bytes.size; at += size)
        hx_edit_replace(edit, at, at + size, HX_REPLACEMENT_CHARACTER);
}
