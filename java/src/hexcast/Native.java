package hexcast;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.logging.Logger;

/**
 * The C functions, which java/jni registers. A pointer is a long. Text crosses as bytes of UTF-8, since JNI's own
 * strings encode NUL and emoji differently.
 */
final class Native {
    static { System.loadLibrary("hexcast-jni"); }

    private Native() {}

    static byte[] encode(String text) { return text.getBytes(StandardCharsets.UTF_8); }

    static String decode(byte[] text) { return text == null ? null : new String(text, StandardCharsets.UTF_8); }

    /** A name or a path as a C string, or null for null. */
    static byte[] terminated(String text) {
        if (text == null) return null;
        if (text.indexOf('\0') >= 0) throw new HexcastException(Status.BAD_ARGUMENT, "a name or a path holds a NUL");
        byte[] bytes = encode(text);
        return Arrays.copyOf(bytes, bytes.length + 1);
    }

    /** Called from C. */
    static void warn(byte[] message) { Logger.getLogger("hexcast").warning(decode(message)); }

    static native long address(ByteBuffer buffer);

    /** Loads `path` if it is not null, or else `size` bytes at `address` if that is not 0, or else the descriptor. */
    static native long load(byte[] path, long address, int descriptor, long offset, long size, byte[] qnnDir,
                            byte[] soc, byte[][] plugins, byte[][] opPackages, boolean skipDataCheck,
                            boolean skipInputCheck);
    static native void destroyProgram(long program);
    static native int engine(long program);
    static native byte[] fallbackReason(long program);
    static native void setPower(long program, int mode);
    static native byte[] attachment(long program, byte[] name);
    static native ByteBuffer allocateBuffer(long program, int size);
    static native void releaseBuffer(long program, long address);
    /* Each of these gives null past the end. */
    static native byte[] methodName(long program, int method);
    static native TensorInfo input(long program, int method, int index);
    static native TensorInfo output(long program, int method, int index);
    static native TensorInfo variable(long program, int index);

    static native long createSession(long program, int threads);
    static native void destroySession(long session);
    static native void setCancelled(long session, boolean isCancelled);
    /** `table` is that of {@link Ports}. Passing `buffers` keeps them from being collected during the call. */
    static native void run(long session, int method, long[] table, int inputCount, ByteBuffer[] buffers);
    static native void resetState(long session);
    static native void setSeed(long session, long seed);
    static native void copyVariable(long session, byte[] name, ByteBuffer buffer, boolean toSession);
    static native void saveVariables(long session, byte[] path);
    static native void loadVariables(long session, byte[] path);

    static native long createTrainer(long session, int optimizer, double learningRate, double weightDecay,
                                     double momentum, double maxGradientNorm, long warmupSteps, long cosineSteps,
                                     long seed);
    static native void destroyTrainer(long trainer);
    static native TensorInfo trainerInput(long trainer, int index);
    static native double backward(long trainer, long[] table, long rows, ByteBuffer[] buffers);
    static native double step(long trainer);
    static native long stepCount(long trainer);
    static native void saveCheckpoint(long trainer, byte[] path);
    static native void loadCheckpoint(long trainer, byte[] path);

    static native long createGenerator(long session);
    static native void destroyGenerator(long generator);
    static native void resetGenerator(long generator);
    static native int sampleRate(long generator);
    /**
     * With `roles`, `text` holds a chat's messages, which end at the offsets in `ends`. Without, it is a prompt. If it
     * is null, the samples come from `callbacks`.
     */
    static native Generation generate(long generator, byte[] text, int[] roles, int[] ends, int maxTokens, int topK,
                                      double temperature, double topP, double minP, double repetitionPenalty, int seed,
                                      boolean translates, byte[] language, Callbacks callbacks);

    /** The C options' zero means "the default", and their -1 means zero. In Java those are null and 0. */
    static double option(String name, Number value, boolean mayBeZero) {
        if (value == null) return 0;
        if (value.doubleValue() > 0) return value.doubleValue();
        if (value.doubleValue() == 0 && mayBeZero) return -1;
        String least = mayBeZero ? "0 or more" : "more than 0";
        throw new HexcastException(Status.BAD_ARGUMENT, name + " is " + value + ": give " + least + ", or null");
    }
}
