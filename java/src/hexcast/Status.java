package hexcast;

/** The C API's {@code hx_status}. Each ordinal is the value in C. */
public enum Status {
    OK,
    /** The call or an option is wrong in itself. */
    BAD_ARGUMENT,
    NO_MEMORY,
    IO_ERROR,
    /** A file is truncated, corrupt, or of another kind. */
    BAD_FILE,
    BAD_MODEL,
    UNSUPPORTED,
    /** Data does not fit the program. */
    BAD_INPUT,
    /** Qualcomm's libraries were not found or would not load. */
    QNN_MISSING,
    QNN_ERROR,
    /** The program was made for another release or another chip. */
    VERSION_SKEW,
    NOT_ON_NPU,
    CANCELLED,
    /** A fault in hexcast. */
    INTERNAL
}
