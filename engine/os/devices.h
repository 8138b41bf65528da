/* Loading the device plug-in, once for the process and only when a GPU is first asked for. */
#ifndef OS_DEVICES_H
#define OS_DEVICES_H

/* For a launched worker that was given GPUs: makes its own GPU the place where tensors from other
 * GPUs are received. The plug-in is not loaded until one arrives. */
void devices_expect(void);

#endif
