/* What rules need beyond rule.h to take part in aliasing, and to work on Python numbers. */
#ifndef HX_IMPORT_ALIAS_H
#define HX_IMPORT_ALIAS_H

#include "import/rule.h"
#include "import/tensor.h"

/* A Python int, float or bool. */
typedef struct hx_number {
    hx_dtype dtype;  /* HX_I64, HX_F64 or HX_BOOL */
    int64_t integer; /* unless a float */
    double real;     /* always */
    hx_value *value; /* of rank 0, in place of those two, when the number depends on the data */
} hx_number;

static inline hx_number hx_int_number(int64_t integer) { return (hx_number){HX_I64, integer, (double)integer}; }
static inline hx_number hx_real_number(double real) { return (hx_number){HX_F64, 0, real}; }
static inline hx_number hx_bool_number(bool truth) { return (hx_number){HX_BOOL, truth, truth}; }
/* What a tensor of one element holds. */
hx_number hx_number_of(hx_builder *b, hx_value *value);
hx_value *hx_number_value(hx_builder *b, hx_number number, hx_dtype dtype);

typedef struct hx_tensors {
    hx_tensor **items;
    int count;
} hx_tensors;

hx_tensor *hx_arg_tensor(hx_call *call, const char *name);
hx_tensors hx_arg_tensors(hx_call *call, const char *name);
hx_number hx_arg_number(hx_call *call, const char *name, hx_number fallback);

/* Gives a result that shares its storage with an argument. */
void hx_yield_tensor(hx_call *call, hx_tensor *tensor);
void hx_yield_number(hx_call *call, hx_number number);

/* The first result's dtype as PyTorch has it. */
hx_dtype hx_result_torch_dtype(const hx_call *call);
int hx_result_rank(const hx_call *call, int index);
/* False if a result's size along this axis depends on the data. */
bool hx_result_size(const hx_call *call, int index, int axis, int64_t *out);
/* Whether the first result has the dtype, device and strides of `tensor`, whose shape it has. */
bool hx_result_is_placed_like(const hx_call *call, const hx_tensor *tensor);

#endif
