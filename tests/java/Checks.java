import hexcast.HexcastException;
import hexcast.Status;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Objects;

/**
 * Runs one check, named as "Running.keepsState", in the folder that tests/python/test_java.py has filled with programs
 * and with PyTorch's results.
 */
final class Checks {
    private Checks() {}

    public static void main(String[] arguments) throws ReflectiveOperationException {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        String[] name = arguments[0].split("\\.");
        Class.forName(name[0]).getMethod(name[1]).invoke(null);
    }

    static byte[] bytes(String file) {
        try {
            return Files.readAllBytes(Path.of(file));
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    static float[] floats(String name) {
        ByteBuffer buffer = ByteBuffer.wrap(bytes(name + ".bin")).order(ByteOrder.nativeOrder());
        float[] values = new float[buffer.capacity() / Float.BYTES];
        buffer.asFloatBuffer().get(values);
        return values;
    }

    static ByteBuffer direct(int size) { return ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder()); }

    static void check(boolean holds, Object what) {
        if (!holds) throw new AssertionError(what);
    }

    static void equal(Object expected, Object actual) {
        check(Objects.deepEquals(expected, actual), Arrays.deepToString(new Object[] {expected, actual}));
    }

    static void near(float[] expected, float[] actual, double leastDb) {
        equal(expected.length, actual.length);
        double signal = 0, noise = 0;
        for (int i = 0; i < expected.length; i++) {
            signal += Math.pow(expected[i], 2);
            noise += Math.pow(expected[i] - actual[i], 2);
        }
        double db = 10 * Math.log10(signal / noise);
        check(db >= leastDb, db + " dB");
    }

    static <T extends RuntimeException> T fails(Class<T> type, String words, Runnable action) {
        try {
            action.run();
        } catch (RuntimeException failure) {
            if (!type.isInstance(failure) || !String.valueOf(failure.getMessage()).contains(words)) throw failure;
            return type.cast(failure);
        }
        throw new AssertionError("nothing failed with '" + words + "'");
    }

    static void fails(Status status, String words, Runnable action) {
        equal(status, fails(HexcastException.class, words, action).getStatus());
    }

    static Thread start(Runnable action) {
        Thread thread = new Thread(action);
        thread.start();
        return thread;
    }

    static void join(Thread thread) {
        try {
            thread.join();
        } catch (InterruptedException failure) {
            throw new AssertionError(failure);
        }
    }
}
