/* Holds a fork back while any thread is in OpenSSL on coord's behalf. OpenSSL has locks for the
 * whole process, and a child that inherited one of them taken would never finish a handshake. */
#ifndef OS_LINK_TLS_FORK_GATE_H
#define OS_LINK_TLS_FORK_GATE_H

/* Around calls into OpenSSL, and nothing that waits. They do not nest. */
void fork_gate_enter(void);
void fork_gate_leave(void);

#endif
