/* A file of class names. What is read must be read the same once it has been stored. */
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hx_arena arena = {.host = fuzz_begin(16 << 20)};
    hx_error error = {0};
    hx_strings names, again;
    if (fuzz_succeeded(hx_parse_class_names(&arena, data, size, &names, &error), &error)) {
        const char *text = hx_class_names_text(&arena, names);
        hx_status status = text ? hx_parse_class_names(&arena, text, strlen(text), &again, &error) : HX_NO_MEMORY;
        if (status != HX_NO_MEMORY && (status != HX_OK || again.count != names.count)) abort();
        for (size_t i = 0; status == HX_OK && i < names.count; i++)
            if (strcmp(names.items[i], again.items[i]) != 0) abort();
    }
    hx_arena_free(&arena);
    fuzz_end();
    return 0;
}
