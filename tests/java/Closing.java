import hexcast.*;
import java.nio.FloatBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CountDownLatch;

/** Lifetimes. A program's file is mapped from its loading until it is destroyed, which shows whether it has been. */
final class Closing {
    private Closing() {}

    private static boolean isMapped(String file) {
        return new String(Checks.bytes("/proc/self/maps"), StandardCharsets.UTF_8).contains(file);
    }

    private static void collect() throws InterruptedException {
        System.gc();
        Thread.sleep(10);
    }

    private static void expectText(Generator generator, TextListener listener) {
        Checks.equal(Generating.expected(),
                     generator.generate(Generating.PROMPT, Generating.greedy(), listener).getText());
    }

    public static void inAnyOrderAndTwice() {
        for (String order : List.of("012", "021", "102", "120", "201", "210")) {
            Program program = Program.load("speller.hxp");
            Session session = program.newSession(2);
            Generator generator = session.newGenerator();
            List<Resource> all = List.of(program, session, generator);
            List<Runnable> uses =
                List.of(() -> program.newSession().close(), session::resetState, () -> expectText(generator, null));
            for (int closed = 0; closed < 3; closed++) {
                Checks.check(isMapped("speller.hxp"), order);
                all.get(order.charAt(closed) - '0').close();
                all.get(order.charAt(closed) - '0').close();
                for (int i = 0; i < 3; i++) {
                    Runnable use = uses.get(order.charAt(i) - '0');
                    if (i > closed)
                        use.run();
                    else
                        Checks.fails(IllegalStateException.class, "is closed", use);
                }
            }
            Checks.check(!isMapped("speller.hxp"), order);
        }
    }

    public static void fromAnotherThreadDuringACall() throws InterruptedException {
        Program program = Program.load("speller.hxp");
        Session session = program.newSession(2);
        Generator generator = session.newGenerator();
        expectText(generator, piece -> {
            Checks.join(Checks.start(() -> List.of(generator, session, program).forEach(Resource::close)));
            Checks.check(isMapped("speller.hxp"), piece);
        });
        Checks.check(!isMapped("speller.hxp"), "it outlived the call");

        for (int round = 0; round < 20; round++) {
            Thread runner;
            try (Program classifier = Program.load("classifier.hxp"); Session running = classifier.newSession(1)) {
                Call call = running.newCall();
                CountDownLatch started = new CountDownLatch(1);
                runner = Checks.start(() -> Checks.fails(IllegalStateException.class, "is closed", () -> {
                    for (;; started.countDown()) Checks.near(Checks.floats("scores"), Running.classify(call), 100);
                }));
                started.await();
            }
            runner.join();
            Checks.check(!isMapped("classifier.hxp"), round);
        }
    }

    public static void never() throws InterruptedException {
        for (int i = 0; i < 3; i++) {
            expectText(Program.load("speller.hxp").newSession(2).newGenerator(), piece -> {
                if (piece.equals(Generating.expected().substring(0, 1))) System.gc();
            });
            Program.load("trainable.hxp").newSession(2).newTrainer();
        }
        while (isMapped("speller.hxp") || isMapped("trainable.hxp")) collect();
    }

    public static void aSharedBufferOutlivesItsProgram() throws InterruptedException {
        FloatBuffer view;
        try (Program program = Program.load("classifier.hxp")) {
            view = program.allocateShared(program.getMethod("forward").getInputs().get(0)).slice().asFloatBuffer();
        }
        for (int i = 0; i < 3; i++) collect();
        Checks.check(isMapped("classifier.hxp"), "the buffer's memory was freed");
        Checks.equal(7f, view.put(767, 7).get(767));
        view = null;
        while (isMapped("classifier.hxp")) collect();
    }
}
