import hexcast.*;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;

/** Loading, buffers, state and cancelling a run. */
final class Running {
    private Running() {}

    static float[] classify(Call call) {
        call.input("x").set(Checks.floats("image"));
        call.run();
        return call.output(0).toFloatArray();
    }

    static void expectScores(Program program, double leastDb) {
        Checks.near(Checks.floats("scores"), classify(program.newSession().newCall()), leastDb);
    }

    public static void classifiesOnTheCpu() {
        Program program = Program.load("classifier.hxp");
        Checks.equal(Program.Engine.CPU, program.getEngine());
        Checks.equal("[x: float32[1, 3, 16, 16]]", program.getMethod("forward").getInputs().toString());
        Checks.equal(Checks.bytes("labels.txt"), program.getAttachment("labels"));
        Checks.equal(null, program.getAttachment("other"));
        expectScores(program, 100);
    }

    public static void classifiesOnTheEmulator() {
        LoadOptions options = new LoadOptions();
        options.qnnDir = "nowhere";
        Program twin = Program.load("npu.hxp", options);
        Checks.check(twin.getFallbackReason().contains("nowhere"), twin.getFallbackReason());
        options.qnnDir = "qnn";
        options.soc = "SM1";
        Checks.fails(HexcastException.class, "SM1", () -> Program.load("npu.hxp", options));
        options.soc = "SM8650";
        try (Program program = Program.load("npu.hxp", options); Session session = program.newSession()) {
            Checks.equal(Program.Engine.EMULATOR, program.getEngine());
            program.setPowerMode(Program.PowerMode.BURST);
            Call call = session.newCall();
            call.input(0).bind(program.allocateShared(call.input(0).getInfo()));
            Checks.near(Checks.floats("scores"), classify(call), 40);
        }
    }

    /** Standard input is a file that holds the program at an odd offset, as an APK may. */
    public static void loadsFromAPathADescriptorAndABuffer() throws InterruptedException {
        byte[] file = Checks.bytes("classifier.hxp");
        expectScores(Program.load("mod\u00e8le \ud83d\ude00.hxp"), 100);
        expectScores(Program.load(0, 4099, file.length), 100);
        for (int offset : new int[] {0, 3}) {
            Program program = Program.load(Checks.direct(offset + file.length).put(offset, file).position(offset));
            System.gc();
            Thread.sleep(20); // the JVM frees a collected buffer on another thread
            expectScores(program, 100);
        }
        Checks.fails(Status.IO_ERROR, "\ud83d\ude00.hxp", () -> Program.load("\ud83d\ude00.hxp"));
        Checks.fails(Status.BAD_ARGUMENT, "NUL", () -> Program.load("classifier.hxp\0.txt"));
        Checks.fails(Status.BAD_FILE, "labels.txt", () -> Program.load("labels.txt"));
        Checks.fails(Status.BAD_ARGUMENT, "negative", () -> Program.load(0, 0, -1));
        Checks.fails(HexcastException.class, "", () -> Program.load(0, 4099, 1L << 40));
        Checks.fails(Status.BAD_ARGUMENT, "not direct", () -> Program.load(ByteBuffer.wrap(file)));
        Checks.fails(Status.BAD_ARGUMENT, "rewind", () -> Program.load(Checks.direct(file.length).put(file)));
        LoadOptions options = new LoadOptions();
        options.plugins.add("./absent.so");
        Checks.fails(HexcastException.class, "absent.so", () -> Program.load("classifier.hxp", options));
    }

    public static void checksBuffers() {
        Session session = Program.load("classifier.hxp").newSession();
        Call call = session.newCall("forward");
        Tensor x = call.input(0), y = call.output("output_0");
        int size = (int)x.getInfo().getByteSize(), outputSize = (int)y.getInfo().getByteSize();
        Checks.fails(Status.BAD_ARGUMENT, "[forward]", () -> session.newCall("backward"));
        Checks.fails(Status.BAD_ARGUMENT, "x: float32", () -> call.input("y"));
        Checks.fails(Status.BAD_INPUT, "no data", call::run);
        Checks.fails(Status.BAD_INPUT, "array of float", () -> x.set(new int[size / 4]));
        Checks.fails(Status.BAD_INPUT, "array of float", y::toLongArray);
        Checks.fails(Status.BAD_INPUT, "768 elements", () -> x.set(new float[767]));
        Checks.fails(Status.BAD_INPUT, size + " bytes", () -> x.bind(Checks.direct(size + 4)));
        Checks.fails(Status.BAD_ARGUMENT, "direct", () -> x.bind(ByteBuffer.allocate(size)));
        Checks.fails(Status.BAD_ARGUMENT, "byte order", () -> x.bind(ByteBuffer.allocateDirect(size)));
        Checks.fails(Status.BAD_ARGUMENT, "aligned", () -> x.bind(Checks.direct(size + 2).position(2)));
        Checks.fails(Status.BAD_ARGUMENT, "writable", () -> y.bind(readOnly(Checks.direct(outputSize))));

        ByteBuffer both = Checks.direct(8 + size + outputSize);
        both.position(8).asFloatBuffer().put(Checks.floats("image"));
        x.bind(readOnly(both.limit(8 + size)));
        y.bind(both.limit(8 + outputSize));
        Checks.fails(Status.BAD_ARGUMENT, "overlap", call::run);
        y.bind(both.clear().position(8 + size));
        call.run();
        float[] scores = new float[outputSize / 4];
        both.asFloatBuffer().get(scores);
        Checks.near(Checks.floats("scores"), scores, 100);
    }

    private static ByteBuffer readOnly(ByteBuffer buffer) {
        return buffer.asReadOnlyBuffer().order(ByteOrder.nativeOrder());
    }

    public static void passesEachKindOfArray() {
        Call call = Program.load("types.hxp").newSession().newCall();
        call.input("a").set(new double[] {0.5, -2, 3});
        call.input("b").set(new byte[] {1, (byte)200, 3});
        call.input("c").set(new short[] {-300, 2, 3});
        call.input("d").set(new int[] {70000, 2, 3});
        call.input("e").set(new long[] {1L << 40, -2, 3});
        Checks.check(call.input("unused").getInfo().isUnused(), "unused");
        call.run();
        Checks.equal(new double[] {1.5, -1, 4}, call.output(0).toDoubleArray());
        Checks.equal(new byte[] {2, (byte)201, 4}, call.output(1).toByteArray());
        Checks.equal(new short[] {-299, 3, 4}, call.output(2).toShortArray());
        Checks.equal(new int[] {70001, 3, 4}, call.output(3).toIntArray());
        Tensor positive = call.output(4);
        Checks.equal(new long[] {3}, positive.getInfo().getShape());
        Checks.equal(new long[] {2}, positive.getShape());
        Checks.equal(new long[] {1L << 40, 3}, positive.toLongArray());
    }

    private static float[] add(Call call, Cancellation cancellation) {
        call.input(0).set(new float[] {1, 2});
        call.run(cancellation);
        return call.output(0).toFloatArray();
    }

    public static void drawsBySeed() {
        Session session = Program.load("noisy.hxp").newSession();
        Call call = session.newCall();
        float[] unseeded = add(call, null);
        session.setSeed(-1);
        float[] first = add(call, null), second = add(call, null);
        Checks.check(first[0] != unseeded[0] && first[0] != second[0], "each seed and each call has its own numbers");
        session.resetState();
        Checks.equal(first, add(call, null));
    }

    public static void keepsState() {
        Program program = Program.load("counter.hxp");
        Session first = program.newSession(), second = program.newSession();
        Call call = first.newCall();
        Checks.equal(new float[] {1, 2}, add(call, null));
        Checks.equal(new float[] {2, 4}, add(call, null));
        Tensor total = first.getVariable("total");
        first.saveVariables("total.safetensors");
        first.resetState();
        Checks.equal(new float[] {1, 2}, add(call, null));
        second.setVariable(total);
        Checks.equal(new float[] {3, 6}, add(second.newCall(), null));
        first.loadVariables("total.safetensors");
        Checks.equal(new float[] {3, 6}, add(call, null));
        Checks.fails(Status.BAD_ARGUMENT, "total", () -> first.getVariable("sum"));
    }

    public static void threadsTakeTurnsOnASession() {
        Session session = Program.load("counter.hxp").newSession();
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < 4; i++) {
            Call call = session.newCall();
            threads.add(Checks.start(() -> {
                for (int run = 0; run < 2000; run++) add(call, null);
            }));
        }
        threads.forEach(Checks::join);
        Checks.equal(new float[] {8000, 16000}, session.getVariable("total").toFloatArray());
    }

    public static void anotherThreadCancels() throws InterruptedException {
        Call call = Program.load("counter.hxp").newSession().newCall();
        Cancellation cancellation = new Cancellation();
        CountDownLatch started = new CountDownLatch(1);
        float[] last = {0};
        Thread runner = Checks.start(() -> Checks.fails(Status.CANCELLED, "cancelled", () -> {
            for (;; started.countDown()) last[0] = add(call, cancellation)[0];
        }));
        started.await();
        cancellation.cancel();
        runner.join();
        Checks.fails(Status.CANCELLED, "cancelled", () -> add(call, cancellation));
        Checks.equal(last[0] + 1, add(call, new Cancellation())[0]);
    }
}
