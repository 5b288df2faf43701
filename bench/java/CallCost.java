import hexcast.Call;
import hexcast.Cancellation;
import hexcast.Program;
import hexcast.Tensor;
import java.util.Arrays;
import java.util.Locale;

/** Times a program's first method on zeros, on one thread, as call_cost.c does from C. */
final class CallCost {
    private static final int ROUNDS = 41, CALLS = 10_000, WARM_UP_CALLS = 4_000_000;

    private CallCost() {}

    private static void time(String title, Runnable call) {
        double[] microseconds = new double[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            long start = System.nanoTime();
            for (int i = 0; i < CALLS; i++) call.run();
            microseconds[round] = (System.nanoTime() - start) / 1e3 / CALLS;
        }
        Arrays.sort(microseconds);
        System.out.printf(Locale.ROOT, "%s: %.2f%n", title, microseconds[ROUNDS / 2]);
    }

    public static void main(String[] arguments) {
        Call call = Program.load(arguments[0]).newSession(1).newCall(0);
        call.getInputs().forEach(Tensor::getBuffer);
        Cancellation cancellation = new Cancellation();
        for (int i = 0; i < WARM_UP_CALLS; i++) call.run();
        time("Java", call::run);
        time("Java, with a Cancellation", () -> call.run(cancellation));
    }
}
