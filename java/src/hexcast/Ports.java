package hexcast;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** The tensors of a call or a batch, and the table that describes their buffers to C. Guarded by the session's lock. */
final class Ports {
    final List<Tensor> inputs, outputs;
    /**
     * An address and a size for each input, and then for each output. A run replaces each output's size by its length.
     */
    final long[] table;
    final ByteBuffer[] buffers;

    Ports(List<TensorInfo> inputs, List<TensorInfo> outputs) {
        this.inputs = tensorsFor(inputs, false);
        this.outputs = tensorsFor(outputs, true);
        buffers = new ByteBuffer[inputs.size() + outputs.size()];
        table = new long[2 * buffers.length];
    }

    private static List<Tensor> tensorsFor(List<TensorInfo> infos, boolean areWritten) {
        List<Tensor> tensors = new ArrayList<>();
        for (TensorInfo info : infos) tensors.add(new Tensor(info, areWritten));
        return Collections.unmodifiableList(tensors);
    }

    void fillTable() {
        for (int i = 0, inputCount = inputs.size(); i < buffers.length; i++) {
            Tensor.Memory memory = (i < inputCount ? inputs.get(i) : outputs.get(i - inputCount)).memoryForCall();
            buffers[i] = memory.buffer;
            table[2 * i] = memory.address;
            table[2 * i + 1] = memory.buffer.capacity();
        }
    }

    void readLengths() {
        for (int i = 0; i < outputs.size(); i++) outputs.get(i).length = table[2 * (inputs.size() + i) + 1];
    }
}
