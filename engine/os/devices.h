/* Loading the device plug-in, once for the process and only when a GPU is first asked for. */
#ifndef OS_DEVICES_H
#define OS_DEVICES_H

/* For a launched worker: if it was given GPUs, tensors that others send from theirs arrive on its
 * own. Nothing is loaded until one does. */
void devices_expect(void);

#endif
