package hexcast;

import java.util.ArrayList;
import java.util.List;

/** How a program is loaded. */
public final class LoadOptions {
    /** A folder of Qualcomm's libraries, or a QAIRT SDK's root. An Android app needs none. */
    public String qnnDir;
    /** Which part of a program for several chips to load, such as "SM8650". With null, that for this device's chip. */
    public String soc;
    /** Do not checksum weights and NPU contexts, say if the APK's signature already covers them. */
    public boolean skipDataCheck;
    /** Run even if inputs or state are outside the ranges that the program is valid for. */
    public boolean skipInputCheck;
    /** For custom ops: the paths of plug-in libraries. */
    public final List<String> plugins = new ArrayList<>();
    /** For custom ops: QNN op packages, each as "LIBRARY:PROVIDER". */
    public final List<String> opPackages = new ArrayList<>();
}
