/* The arena's layout, against a search of every byte. */
#include "cpu/occupancy.h"
#include "support/support.h"

enum { STEPS = 37, BUFFERS = 120, LARGEST = 6, BYTES = BUFFERS * LARGEST };

static size_t lowest_free(bool taken[STEPS][BYTES], size_t first, size_t last, size_t bytes) {
    size_t offset = 0;
    for (size_t byte = 0; byte < offset + bytes; byte++)
        for (size_t step = first; step <= last; step++)
            if (taken[step][byte]) offset = byte + 1;
    return offset;
}

GRAPH_TEST(each_buffer_gets_the_lowest_free_bytes) {
    hx_builder_discard(b);
    for (int64_t longest = 0; longest < STEPS; longest++) {
        bool taken[STEPS][BYTES] = {{0}};
        size_t tops[STEPS] = {0};
        hx_occupancy occupancy;
        assert_true(hx_occupancy_start(&occupancy, &t->ir.arena, STEPS));
        for (int buffer = 0; buffer < BUFFERS; buffer++) {
            size_t span = (size_t)test_random_int(t, 0, longest), bytes = (size_t)test_random_int(t, 1, LARGEST);
            size_t first = (size_t)test_random_int(t, 0, STEPS - 1 - (int64_t)span), offset;
            assert_true(hx_occupancy_take(&occupancy, first, first + span, bytes, &offset));
            assert_int_equal(offset, lowest_free(taken, first, first + span, bytes));
            for (size_t step = first; step <= first + span; step++) {
                for (size_t byte = 0; byte < bytes; byte++) taken[step][offset + byte] = true;
                tops[step] = HX_MAX(tops[step], offset + bytes);
            }
        }
        for (size_t step = 0; step < STEPS; step++) assert_int_equal(hx_occupancy_top(&occupancy, step), tops[step]);
    }
}

/* So many gaps are left that the layout gives up on some. */
GRAPH_TEST(long_lived_buffers_never_overlap) {
    enum { MANY = 3000 };
    static struct {
        size_t first, last, start, end;
    } placed[MANY];
    hx_builder_discard(b);
    hx_occupancy occupancy;
    assert_true(hx_occupancy_start(&occupancy, &t->ir.arena, MANY));
    for (size_t i = 0; i < MANY; i++) {
        size_t first = (size_t)test_random_int(t, 0, MANY - 1), bytes = (size_t)test_random_int(t, 1, LARGEST);
        size_t last = (size_t)test_random_int(t, (int64_t)first, MANY - 1), start;
        assert_true(hx_occupancy_take(&occupancy, first, last, bytes, &start));
        assert_true(start + bytes <= hx_occupancy_top(&occupancy, last));
        for (size_t k = 0; k < i; k++)
            if (first <= placed[k].last && placed[k].first <= last)
                assert_true(start >= placed[k].end || placed[k].start >= start + bytes);
        placed[i].first = first, placed[i].last = last, placed[i].start = start, placed[i].end = start + bytes;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_buffer_gets_the_lowest_free_bytes),
                                       cmocka_unit_test(long_lived_buffers_never_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
