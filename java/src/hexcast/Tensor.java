package hexcast;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * The data of an input, an output or a variable. It lies in a direct buffer: the tensor's own, or one that was given
 * to {@link #bind}. The methods that take and give arrays copy to and from that buffer.
 */
public final class Tensor {
    /** A checked buffer, whose capacity is the tensor's size, and its address. */
    static final class Memory {
        final ByteBuffer buffer;
        final long address;

        Memory(ByteBuffer buffer) {
            this.buffer = buffer;
            address = Native.address(buffer);
        }
    }

    private final TensorInfo info;
    private final boolean isWritten; // by the library
    private volatile Memory memory;
    /** The length that the last run gave the bounded axis, if there is one. */
    long length;

    Tensor(TensorInfo info, boolean isWritten) {
        this.info = info;
        this.isWritten = isWritten;
    }

    private Memory ownOrBoundMemory() {
        if (memory == null) memory = new Memory(ByteBuffer.allocateDirect(info.bufferSize()));
        return memory;
    }

    Memory memoryForCall() {
        if (memory == null && !isWritten && !info.isUnused() && info.getByteSize() > 0)
            throw refusal(Status.BAD_INPUT, "has no data: call set, bind or getBuffer first");
        return ownOrBoundMemory();
    }

    private HexcastException refusal(Status status, String reason) {
        return new HexcastException(status, info + " " + reason);
    }

    public TensorInfo getInfo() { return info; }

    /** The shape of the data. Along a bounded axis, this gives the length that the last run found. */
    public long[] getShape() {
        long[] shape = info.getShape();
        if (info.getBoundedAxis() >= 0) shape[info.getBoundedAxis()] = length;
        return shape;
    }

    /** A new view of the whole buffer, in native byte order. Writing to it changes the tensor. */
    public ByteBuffer getBuffer() { return ownOrBoundMemory().buffer.duplicate().order(ByteOrder.nativeOrder()); }

    /**
     * Uses a direct buffer in place from now on. Its bytes from position to limit must be exactly the tensor's, aligned
     * to an element and in native byte order. hexcast never changes the position or the limit.
     */
    public void bind(ByteBuffer buffer) {
        int elementSize = info.getDataType().getByteSize();
        if (!buffer.isDirect()) throw refusal(Status.BAD_ARGUMENT, "needs a direct buffer: use allocateDirect");
        if (elementSize > 1 && buffer.order() != ByteOrder.nativeOrder())
            throw refusal(Status.BAD_ARGUMENT, "needs native byte order: call order(ByteOrder.nativeOrder()) first");
        if (isWritten && buffer.isReadOnly()) throw refusal(Status.BAD_ARGUMENT, "needs a buffer that is writable");
        Memory given = new Memory(buffer.slice());
        if (given.buffer.capacity() != info.getByteSize())
            throw refusal(Status.BAD_INPUT, "takes " + info.getByteSize() + " bytes, but the buffer has " +
                                                given.buffer.capacity() + " from its position to its limit");
        if (given.address % elementSize != 0)
            throw refusal(Status.BAD_ARGUMENT, "needs a buffer whose position is aligned to " + elementSize + " bytes");
        memory = given;
    }

    private void checkElement(Class<?> element) {
        Class<?> wanted = info.getDataType().arrayElement;
        if (element != wanted) throw refusal(Status.BAD_INPUT, "goes with an array of " + wanted + ", not " + element);
    }

    private ByteBuffer bufferFor(Class<?> element, int count) {
        checkElement(element);
        long wanted = info.getByteSize() / info.getDataType().getByteSize();
        if (count != wanted) throw refusal(Status.BAD_INPUT, "has " + wanted + " elements, but the array has " + count);
        return getBuffer();
    }

    public void set(float[] values) { bufferFor(float.class, values.length).asFloatBuffer().put(values); }

    public void set(double[] values) { bufferFor(double.class, values.length).asDoubleBuffer().put(values); }

    public void set(byte[] values) { bufferFor(byte.class, values.length).put(values); }

    public void set(short[] values) { bufferFor(short.class, values.length).asShortBuffer().put(values); }

    public void set(int[] values) { bufferFor(int.class, values.length).asIntBuffer().put(values); }

    public void set(long[] values) { bufferFor(long.class, values.length).asLongBuffer().put(values); }

    /** The number of elements in {@link #getShape}. */
    private int countOf(Class<?> element) {
        checkElement(element);
        long count = 1;
        for (long size : getShape()) count *= size;
        return (int)Math.min(count, info.bufferSize());
    }

    public float[] toFloatArray() {
        float[] values = new float[countOf(float.class)];
        getBuffer().asFloatBuffer().get(values);
        return values;
    }

    public double[] toDoubleArray() {
        double[] values = new double[countOf(double.class)];
        getBuffer().asDoubleBuffer().get(values);
        return values;
    }

    public byte[] toByteArray() {
        byte[] values = new byte[countOf(byte.class)];
        getBuffer().get(values);
        return values;
    }

    public short[] toShortArray() {
        short[] values = new short[countOf(short.class)];
        getBuffer().asShortBuffer().get(values);
        return values;
    }

    public int[] toIntArray() {
        int[] values = new int[countOf(int.class)];
        getBuffer().asIntBuffer().get(values);
        return values;
    }

    public long[] toLongArray() {
        long[] values = new long[countOf(long.class)];
        getBuffer().asLongBuffer().get(values);
        return values;
    }
}
