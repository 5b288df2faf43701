/* How hexcast-run reports to the hexcast that started it. With this variable set, what it would tell a person goes to
 * standard error as lines of the form `hexcast: KIND NUMBER NUMBER "TEXT"`, the text being a JSON string:
 *     progress DONE TOTAL STEP
 *     log      LEVEL 0    MESSAGE
 *     error    STATUS 0   MESSAGE
 * When those lines can no longer be written, the connection is gone, and it stops. */
#ifndef HX_DEVICE_RELAY_H
#define HX_DEVICE_RELAY_H

#define HX_RELAY_VARIABLE "HEXCAST_RELAY"
#define HX_RELAY_TAG "hexcast: "

#endif
