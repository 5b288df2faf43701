package hexcast;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** A loaded .hxp file. Threads may share it. To run it, make a {@link Session}. */
public final class Program extends Resource {
    /** Where a program's NPU partitions run. CPU means that it has none, or has fallen back to its CPU twin. */
    public enum Engine { CPU, EMULATOR, DEVICE }

    /** The NPU's clocks: left to the system, the fastest until the chip grows hot, fast for long runs, and slower. */
    public enum PowerMode { DEFAULT, BURST, SUSTAINED, BALANCED, SAVER }

    private final List<Method> methods = new ArrayList<>();
    private final List<TensorInfo> variables;
    private final Engine engine;
    private final String fallbackReason;

    private Program(long program, ByteBuffer memory) {
        super(program, Native::destroyProgram, null, memory);
        acquire();
        try {
            for (byte[] name; (name = Native.methodName(program, methods.size())) != null;)
                methods.add(new Method(program, methods.size(), Native.decode(name)));
            variables = TensorInfo.list(i -> Native.variable(program, i));
            engine = Engine.values()[Native.engine(program)];
            fallbackReason = Native.decode(Native.fallbackReason(program));
        } finally {
            release();
        }
    }

    public static Program load(String path) { return load(path, new LoadOptions()); }

    public static Program load(String path, LoadOptions options) {
        return load(Objects.requireNonNull(path), null, -1, 0, 0, options);
    }

    public static Program load(int descriptor, long offset, long length) {
        return load(descriptor, offset, length, new LoadOptions());
    }

    /** Maps part of an open file, such as an APK's uncompressed asset. The descriptor may be closed afterwards. */
    public static Program load(int descriptor, long offset, long length, LoadOptions options) {
        if (offset < 0 || length < 0)
            throw new HexcastException(Status.BAD_ARGUMENT, "the offset or the length is negative");
        return load(null, null, descriptor, offset, length, options);
    }

    public static Program load(ByteBuffer buffer) { return load(buffer, new LoadOptions()); }

    /** Uses a direct buffer in place, from its position to its limit. Do not change those bytes afterwards. */
    public static Program load(ByteBuffer buffer, LoadOptions options) {
        if (!buffer.isDirect())
            throw new HexcastException(Status.BAD_ARGUMENT, "the program's buffer is not direct: use "
                                                                + "ByteBuffer.allocateDirect or FileChannel.map");
        ByteBuffer memory = buffer.slice();
        if (!memory.hasRemaining())
            throw new HexcastException(Status.BAD_ARGUMENT, "the program's buffer has no bytes left: rewind it");
        return load(null, memory, -1, 0, memory.capacity(), options);
    }

    private static Program load(String path, ByteBuffer memory, int descriptor, long offset, long length,
                                LoadOptions options) {
        long program = Native.load(Native.terminated(path), memory == null ? 0 : Native.address(memory), descriptor,
                                   offset, length, Native.terminated(options.qnnDir), Native.terminated(options.soc),
                                   terminated(options.plugins), terminated(options.opPackages), options.skipDataCheck,
                                   options.skipInputCheck);
        return new Program(program, memory);
    }

    private static byte[][] terminated(List<String> texts) {
        return texts.stream().map(Objects::requireNonNull).map(Native::terminated).toArray(byte[][] ::new);
    }

    public List<Method> getMethods() { return Collections.unmodifiableList(methods); }

    public Method getMethod(String name) {
        for (Method method : methods)
            if (name.equals(method.getName())) return method;
        throw new HexcastException(Status.BAD_ARGUMENT, "there is no method '" + name + "' among " + methods);
    }

    /** The tensors that each session owns: state, and trainable parameters. */
    public List<TensorInfo> getVariables() { return variables; }

    public Engine getEngine() { return engine; }

    /** Why a program that was compiled with a CPU twin is not on the NPU, or null. */
    public String getFallbackReason() { return fallbackReason; }

    /** A copy of a file that the program carries, such as its labels, or null if it has none of that name. */
    public byte[] getAttachment(String name) {
        long program = acquire();
        try {
            return Native.attachment(program, Native.terminated(Objects.requireNonNull(name)));
        } finally {
            release();
        }
    }

    /** Requests clocks for the NPU. It has no effect on the CPU or the emulator. */
    public void setPowerMode(PowerMode mode) {
        long program = acquire();
        try {
            Native.setPower(program, mode.ordinal());
        } finally {
            release();
        }
    }

    /**
     * Allocates a zeroed buffer for {@link Tensor#bind} that a device's NPU uses in place. Any other buffer is copied
     * on every run. A ByteBuffer cannot be closed, so this one keeps the program in memory, even after {@link #close},
     * until the buffer has been collected.
     */
    public ByteBuffer allocateShared(TensorInfo tensor) {
        long program = acquire();
        try {
            ByteBuffer buffer = Native.allocateBuffer(program, tensor.bufferSize());
            new Handle(buffer, Native.address(buffer), address -> Native.releaseBuffer(program, address), handle, null);
            return buffer.order(ByteOrder.nativeOrder());
        } finally {
            release();
        }
    }

    /** A session with one thread for each core, other than a phone's little cores. */
    public Session newSession() { return newSession(0); }

    public Session newSession(int threads) {
        long program = acquire();
        try {
            return new Session(Native.createSession(program, threads), this);
        } finally {
            release();
        }
    }
}
