/* Unicode's normalization forms. */
#ifndef HX_TEXT_NORMAL_FORM_H
#define HX_TEXT_NORMAL_FORM_H

#include "text/edit.h"

typedef struct hx_normal_form {
    bool is_compatibility, composes; /* NFKC has both, and NFD neither */
} hx_normal_form;

/* `scratch` is working memory. */
hx_status hx_apply_normal_form(hx_normal_form form, hx_edit *edit, hx_buffer scratch[2], hx_error *error);

#endif
