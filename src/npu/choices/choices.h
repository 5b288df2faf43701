/* Selects values for the lowering choices of table.h, and records which choices a compile came to. */
#ifndef HX_NPU_CHOICES_CHOICES_H
#define HX_NPU_CHOICES_CHOICES_H

#include "base/arena.h"
#include "base/error.h"
#include "npu/choices/table.h"

#define HX_MOST_CHOICE_VALUES 6

typedef struct hx_choice_info {
    const char *name;
    const char *values[HX_MOST_CHOICE_VALUES + 1]; /* ends with NULL */
    bool costs_accuracy;
    const char *meaning;
} hx_choice_info;

const hx_choice_info *hx_choice_info_of(hx_choice choice);

/* A value for some of the choices. A zeroed selection leaves them all to their rules. */
typedef struct hx_selection {
    bool is_set[HX_CHOICE_COUNT];
    int values[HX_CHOICE_COUNT];
} hx_selection;

static inline void hx_select(hx_selection *selection, hx_choice choice, int value) {
    selection->is_set[choice] = true;
    selection->values[choice] = value;
}

/* Applies each "NAME=VALUE" in turn. The value "default" gives the choice back to its rule. */
hx_status hx_parse_selection(hx_strings texts, hx_selection *selection, hx_error *error);
/* The "NAME=VALUE" that hx_parse_selection reads. NULL when out of memory. */
const char *hx_choice_text(hx_arena *arena, hx_choice choice, int value);

/* One compile's choices. */
typedef struct hx_choices {
    hx_selection selected;
    /* Bit v is set if the rule gave value v anywhere in the model. With no bit set, the choice never came up, so
     * selecting a value would change nothing. */
    unsigned ruled[HX_CHOICE_COUNT];
} hx_choices;

/* Returns the selected value, or else `by_rule`, and records `by_rule`. Call it only where the value matters, which is
 * after a pattern has matched. `choices` may be NULL. */
int hx_choose(hx_choices *choices, hx_choice choice, int by_rule);

#endif
