package hexcast;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.function.IntFunction;

/** Describes an input, an output or a variable: a dense, row-major tensor, as PyTorch has it. */
public final class TensorInfo {
    private static final int UNUSED = 1, UPDATED_INPUT = 2, TRAINABLE = 4, BOUNDED = 16; // hx_tensor_flags

    private final String name, alias;
    private final DataType dataType;
    private final long[] shape;
    private final long byteSize;
    private final int flags, boundedAxis, zeroPoint;
    private final float scale;

    /** Called from C. */
    TensorInfo(byte[] name, byte[] alias, int dataType, long[] shape, long byteSize, int flags, int boundedAxis,
               float scale, int zeroPoint) {
        this.name = Native.decode(name);
        this.alias = Native.decode(alias);
        this.dataType = DataType.values()[dataType];
        this.shape = shape;
        this.byteSize = byteSize;
        this.flags = flags;
        this.boundedAxis = boundedAxis;
        this.scale = scale;
        this.zeroPoint = zeroPoint;
    }

    /** Collects what `describe` gives for 0, 1 and so on, until it gives null. */
    static List<TensorInfo> list(IntFunction<TensorInfo> describe) {
        List<TensorInfo> all = new ArrayList<>();
        for (TensorInfo next; (next = describe.apply(all.size())) != null;) all.add(next);
        return Collections.unmodifiableList(all);
    }

    static int indexOf(String kind, String name, List<TensorInfo> all) {
        for (int i = 0; i < all.size(); i++)
            if (name.equals(all.get(i).name) || name.equals(all.get(i).alias)) return i;
        throw new HexcastException(Status.BAD_ARGUMENT, "there is no " + kind + " '" + name + "' among " + all);
    }

    public String getName() { return name; }

    /** Another name, such as "logits", or null. */
    public String getAlias() { return alias; }

    public DataType getDataType() { return dataType; }

    /** Along a bounded axis, this gives the capacity. */
    public long[] getShape() { return shape.clone(); }

    public long getByteSize() { return byteSize; }

    /** Whether this is an input that the model never reads. It need not be set. */
    public boolean isUnused() { return (flags & UNUSED) != 0; }

    /** Whether this is an output that holds the new value of the input of the same name. */
    public boolean isUpdatedInput() { return (flags & UPDATED_INPUT) != 0; }

    /** Whether this is a variable that is a parameter, not state. */
    public boolean isTrainable() { return (flags & TRAINABLE) != 0; }

    /** The axis of an output whose length depends on the data, or -1. */
    public int getBoundedAxis() { return (flags & BOUNDED) != 0 ? boundedAxis : -1; }

    /** If not 0, the tensor is quantized: an element q stands for {@code scale * (q - zeroPoint)}. */
    public float getScale() { return scale; }

    public int getZeroPoint() { return zeroPoint; }

    int bufferSize() {
        if (byteSize <= Integer.MAX_VALUE) return (int)byteSize;
        throw new HexcastException(Status.UNSUPPORTED, this + " is too large for a ByteBuffer, which holds 2 GB");
    }

    /** Such as "x: float32[1, 3, 224, 224]". */
    @Override
    public String toString() {
        return name + ": " + dataType.name().toLowerCase(Locale.ROOT) + Arrays.toString(shape);
    }
}
