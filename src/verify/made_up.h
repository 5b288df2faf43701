/* Makes up a sample for a model whose file has none, from the way that the graph uses each input. */
#ifndef HX_VERIFY_MADE_UP_H
#define HX_VERIFY_MADE_UP_H

#include "import/import.h"

/* Sets imported->sample, unless the inputs are too large for that. */
hx_status hx_make_up_sample(hx_imported *imported, hx_error *error);

#endif
