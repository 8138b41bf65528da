/* Delays a fork while any thread is in OpenSSL on coord's behalf. OpenSSL has process-wide locks,
 * and a child that inherited one while it was held would never finish a handshake. */
#ifndef OS_LINK_TLS_FORK_GATE_H
#define OS_LINK_TLS_FORK_GATE_H

/* Put these around calls into OpenSSL, and around nothing that blocks. They do not nest. */
void fork_gate_enter(void);
void fork_gate_leave(void);

#endif
