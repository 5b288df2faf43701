/* How a LINEAR with a quantized weight may round its float input. */
#ifndef HX_IR_ROUNDING_H
#define HX_IR_ROUNDING_H

/* The values of attr.linear.rounds_input. Files store these numbers. */
typedef enum hx_input_rounding {
    HX_ROUNDS_NOT = 0,
    HX_ROUNDS_TO_8_BITS = 1,
    HX_ROUNDS_TO_16_BITS = 2,
    HX_ROUNDS_EXACTLY = 3 /* the input holds only integers from -128 to 127, or NaN */
} hx_input_rounding;

#endif
