/* Reads a Python pickle as data. Nothing is imported or run: a call is only recorded, with its callee and arguments. */
#ifndef HX_IMPORT_PT2_PICKLE_H
#define HX_IMPORT_PT2_PICKLE_H

#include "formats/decoders/zip.h"

typedef enum hx_pickled_kind {
    HX_PICKLED_OTHER, /* None, floats, bytes, and anything else that is not needed to find tensors */
    HX_PICKLED_INT,   /* booleans too */
    HX_PICKLED_TEXT,
    HX_PICKLED_NAME,     /* of a class or function, as "module.name" in `text` */
    HX_PICKLED_SEQUENCE, /* tuple, list or set */
    HX_PICKLED_DICT,
    HX_PICKLED_CALL,      /* of the function or class in `text` */
    HX_PICKLED_PERSISTENT /* a reference to something outside, described by `arguments` */
} hx_pickled_kind;

/* Objects may be shared, and may contain themselves. */
typedef struct hx_pickled {
    hx_pickled_kind kind;
    int64_t integer;
    const char *text;
    const struct hx_pickled *arguments;       /* a sequence */
    const struct hx_pickled *state;           /* the argument of the object's __setstate__, or NULL */
    HX_LIST(const struct hx_pickled *) items; /* a sequence's items, a dict's values, or items added to an object */
    HX_LIST(const struct hx_pickled *) keys;  /* parallel to `items`, or empty */
} hx_pickled;

/* Reads protocols 2 to 5. */
hx_status hx_unpickle(hx_arena *arena, hx_span bytes, const hx_pickled **out_root, hx_error *error);

#endif
