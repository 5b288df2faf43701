/* `run --top`: the likeliest classes of each row. */
#ifndef HX_TOOLS_CLI_TOP_CLASSES_H
#define HX_TOOLS_CLI_TOP_CLASSES_H

#include "tools/cli/model.h"

typedef struct cli_ranked_class {
    int64_t index;
    double score, softmax;
} cli_ranked_class;

typedef struct cli_top_classes {
    size_t output;
    int64_t classes;
    size_t count;           /* classes to show for each row; 0 without --top */
    bool are_probabilities; /* the model ends in a softmax or a sigmoid, so its scores need no softmax */
    bool all_add_up_to_one; /* every row so far is a distribution, which tells the same */
    bool is_bounded;        /* the number of rows in a call depends on the data */
    hx_strings names;
    cli_ranked_class *row;          /* room to rank one row */
    HX_LIST(cli_ranked_class) kept; /* `count` for each row so far */
    HX_LIST(size_t) lengths;        /* if `is_bounded`, each call's number of rows */
} cli_top_classes;

/* Finds the scores among the method's outputs, and the classes' names. Does nothing without --top. */
hx_status cli_top_classes_open(cli_context *cli, const cli_model *model, cli_top_classes *top, hx_error *error);
/* Ranks the call that was just made. `rows` is as in hx_sample_info. */
hx_status cli_top_classes_add(cli_context *cli, const cli_model *model, int64_t rows, cli_top_classes *top,
                              hx_error *error);
/* Writes a line for each row or, under --json, the member "top". */
void cli_top_classes_write(cli_context *cli, const cli_top_classes *top, const hx_data_source *sources,
                           size_t source_count);

#endif
