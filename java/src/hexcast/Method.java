package hexcast;

import java.util.List;

/** Describes one entry point of a program, such as "forward". */
public final class Method {
    final int index;
    private final String name;
    private final List<TensorInfo> inputs, outputs;

    Method(long program, int index, String name) {
        this.index = index;
        this.name = name;
        inputs = TensorInfo.list(i -> Native.input(program, index, i));
        outputs = TensorInfo.list(i -> Native.output(program, index, i));
    }

    public String getName() { return name; }

    public List<TensorInfo> getInputs() { return inputs; }

    /** The model's results, and then any inputs that it changes. */
    public List<TensorInfo> getOutputs() { return outputs; }

    @Override
    public String toString() {
        return name;
    }
}
