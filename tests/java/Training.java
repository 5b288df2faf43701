import hexcast.*;

/** Training, and the files that it writes. */
final class Training {
    private static final int STEPS = 12;

    private Training() {}

    private static Trainer trainerOf(Session session) {
        TrainOptions options = new TrainOptions();
        options.learningRate = 0.01;
        options.weightDecay = 0.0;
        Trainer trainer = session.newTrainer(options);
        trainer.input("x").set(Checks.floats("batch"));
        trainer.input("target").set(new long[] {0, 1, 2, 3});
        return trainer;
    }

    private static float[] train(Trainer trainer, int steps) {
        float[] losses = new float[steps];
        for (int i = 0; i < steps; i++, trainer.step()) losses[i] = (float)trainer.backward();
        return losses;
    }

    private static float[] weightOf(Session session) { return session.getVariable("head.weight").toFloatArray(); }

    public static void followsPyTorch() {
        Session session = Program.load("trainable.hxp").newSession();
        Trainer trainer = trainerOf(session);
        Cancellation cancelled = new Cancellation();
        cancelled.cancel();
        Checks.fails(Status.CANCELLED, "cancelled", () -> trainer.backward(0, cancelled));
        Checks.fails(Status.BAD_ARGUMENT, "4 rows", () -> trainer.backward(5, null));
        Checks.near(Checks.floats("losses"), train(trainer, STEPS), 80);
        Checks.near(Checks.floats("trained"), weightOf(session), 80);
        Checks.fails(HexcastException.class, "--train", () -> Program.load("counter.hxp").newSession().newTrainer());
    }

    public static void resumesExactly() {
        Program program = Program.load("trainable.hxp");
        Session first = program.newSession(), second = program.newSession();
        Trainer trainer = trainerOf(first), resumed = trainerOf(second);
        train(trainer, STEPS / 2);
        trainer.saveCheckpoint("half.checkpoint");
        resumed.loadCheckpoint("half.checkpoint");
        Checks.equal(train(trainer, STEPS / 2), train(resumed, STEPS / 2));
        Checks.equal((long)STEPS, resumed.getStepCount());
        Checks.equal(weightOf(first), weightOf(second));

        first.saveVariables("weights.safetensors");
        TrainOptions sgd = new TrainOptions();
        sgd.optimizer = TrainOptions.Optimizer.SGD;
        Checks.fails(Status.BAD_INPUT, "optimizer", () -> second.newTrainer(sgd).loadCheckpoint("half.checkpoint"));
        Checks.fails(Status.BAD_INPUT, "not a checkpoint", () -> resumed.loadCheckpoint("weights.safetensors"));
        Checks.fails(Status.BAD_INPUT, "other tensors", () -> second.loadVariables("half.checkpoint"));
        Checks.equal(weightOf(first), weightOf(second));
        Trainer other = Program.load("other.hxp").newSession().newTrainer();
        Checks.fails(Status.BAD_INPUT, "another model", () -> other.loadCheckpoint("half.checkpoint"));
        trainer.backward();
        Checks.fails(Status.BAD_ARGUMENT, "take the step", () -> trainer.saveCheckpoint("half.checkpoint"));
    }
}
