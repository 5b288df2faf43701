package hexcast;

/** The type of a tensor's elements. Each ordinal is the value of {@code hx_dtype}. */
public enum DataType {
    FLOAT32(4, float.class),
    /** In an array, each element is its bits. */
    FLOAT16(2, short.class),
    /** In an array, each element is its bits. */
    BFLOAT16(2, short.class),
    FLOAT64(8, double.class),
    /** One byte, 0 or 1. */
    BOOL(1, byte.class),
    INT8(1, byte.class),
    UINT8(1, byte.class),
    INT16(2, short.class),
    UINT16(2, short.class),
    INT32(4, int.class),
    INT64(8, long.class);

    private final int byteSize;
    final Class<?> arrayElement;

    DataType(int byteSize, Class<?> arrayElement) {
        this.byteSize = byteSize;
        this.arrayElement = arrayElement;
    }

    public int getByteSize() { return byteSize; }
}
