#include "base/text.h"

#include <ctype.h>
#include <string.h>

#include "base/number.h"

int hx_edit_distance(const char *a, const char *b) {
    enum { LONGEST = 64 };
    int a_length = (int)strnlen(a, LONGEST), b_length = (int)strnlen(b, LONGEST), row[LONGEST + 1];
    for (int j = 0; j <= LONGEST; j++) row[j] = j;
    for (int i = 0; i < a_length; i++) {
        int diagonal = row[0]++;
        for (int j = 0; j < b_length; j++) {
            int replaced = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = HX_MIN(replaced, HX_MIN(row[j], diagonal) + 1);
        }
    }
    return row[b_length];
}

bool hx_glob_match(const char *pattern, const char *text) {
    const char *after_star = NULL, *star_end = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = text;
        } else if (*pattern == '?' || *pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++star_end;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
