/* The layout of a .pte file: the slots of the tables in ExecuTorch's schema/program.fbs, and the header before them. */
#ifndef HX_IMPORT_PTE_SLOTS_H
#define HX_IMPORT_PTE_SLOTS_H

#define PTE_IDENTIFIER "ET12"
#define PTE_HEADER_MAGIC "eh00"

/* Byte offsets in the file. The header, from PTE_HEADER_MAGIC_AT on, is present only if the file has segments. */
enum {
    PTE_IDENTIFIER_AT = 4,
    PTE_HEADER_MAGIC_AT = 8,
    PTE_HEADER_LENGTH_AT = 12,
    PTE_PROGRAM_BYTES_AT = 16,
    PTE_SEGMENT_BASE_AT = 24,
    PTE_SEGMENT_BYTES_AT = 32,
    PTE_HEADER_END = 40
};

enum {
    PTE_PROGRAM_PLANS = 1,
    PTE_PROGRAM_INLINE_CONSTANTS,
    PTE_PROGRAM_INLINE_DELEGATES,
    PTE_PROGRAM_SEGMENTS,
    PTE_PROGRAM_CONSTANTS,
    PTE_PROGRAM_INITIAL_STATES
};
enum { PTE_SEGMENT_OFFSET, PTE_SEGMENT_SIZE };
enum { PTE_PARTS_SEGMENT, PTE_PARTS_OFFSETS };
enum {
    PTE_PLAN_NAME,
    PTE_PLAN_TREES,
    PTE_PLAN_VALUES,
    PTE_PLAN_INPUTS,
    PTE_PLAN_OUTPUTS,
    PTE_PLAN_CHAINS,
    PTE_PLAN_OPERATORS,
    PTE_PLAN_DELEGATES,
    PTE_PLAN_ARENA_SIZES
};
enum { PTE_TREES_INPUT, PTE_TREES_OUTPUT };
enum { PTE_CHAIN_INPUTS, PTE_CHAIN_OUTPUTS, PTE_CHAIN_INSTRUCTIONS, PTE_CHAIN_STACKS };
enum { PTE_FRAME_FILE, PTE_FRAME_LINE, PTE_FRAME_CODE = 3 };
enum { PTE_OPERATOR_NAME, PTE_OPERATOR_OVERLOAD };
enum { PTE_DELEGATE_ID, PTE_DELEGATE_DATA, PTE_DELEGATE_SPECS };
enum { PTE_DATA_IS_IN_SEGMENT, PTE_DATA_INDEX };
enum { PTE_SPEC_KEY, PTE_SPEC_VALUE };
enum {
    PTE_TENSOR_DTYPE,
    PTE_TENSOR_STORAGE_OFFSET,
    PTE_TENSOR_SIZES,
    PTE_TENSOR_ORDER,
    PTE_TENSOR_DATA = 5,
    PTE_TENSOR_ALLOCATION,
    PTE_TENSOR_DYNAMISM = 8,
    PTE_TENSOR_EXTRAS
};
enum { PTE_ALLOCATION_ARENA, PTE_ALLOCATION_LOW, PTE_ALLOCATION_HIGH };
enum { PTE_EXTRAS_STATE_SEGMENT, PTE_EXTRAS_NAME, PTE_EXTRAS_IS_EXTERNAL };

/* A value or an instruction is a union: a tag and a table. An instruction's table holds an index, and then either its
 * arguments or a second index. Every table that is not listed in this file has just one field. */
enum { PTE_UNION_TAG, PTE_UNION_TABLE };
enum { PTE_CALL_FIRST, PTE_CALL_SECOND };
enum { PTE_LONE_FIELD };

#endif
