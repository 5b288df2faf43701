package hexcast;

/** The optimizer and its schedule. An option that is null has torch.optim's default. */
public final class TrainOptions {
    public enum Optimizer { ADAMW, SGD }

    public Optimizer optimizer = Optimizer.ADAMW;
    public Double learningRate;
    public Double weightDecay;
    /** For AdamW, its first beta. */
    public Double momentum;
    /** Gradients are scaled down to this total norm. */
    public Double maxGradientNorm;
    /** The learning rate rises linearly over this many steps. */
    public long warmupSteps;
    /** If not 0, the rate then falls along half a cosine, and reaches zero at this step. */
    public long cosineSteps;
    /** The seed for dropout and other random numbers. */
    public long seed;

    long createTrainer(long session) {
        return Native.createTrainer(
            session, optimizer.ordinal(), Native.option("learningRate", learningRate, false),
            Native.option("weightDecay", weightDecay, true), Native.option("momentum", momentum, true),
            Native.option("maxGradientNorm", maxGradientNorm, false), warmupSteps, cosineSteps, seed);
    }
}
