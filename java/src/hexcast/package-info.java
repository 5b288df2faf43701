/**
 * Loads, runs and trains the programs that hexcast compiles. Start from {@link hexcast.Program}.
 *
 * <p>A failure throws {@link hexcast.HexcastException}. The library's warnings go to the {@code java.util.logging}
 * logger named "hexcast", which Android passes on to Logcat.
 */
package hexcast;
