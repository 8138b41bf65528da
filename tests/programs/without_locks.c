/* Runs a command as on a file system that has no fcntl locks. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(number, then, otherwise)                                                          \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, then, otherwise)

int main(int argc, char **argv) {
  struct sock_filter steps[] = {LOAD(nr),
                                IF_EQUAL(SYS_fcntl, 0, 6),
                                LOAD(args[1]),
                                IF_EQUAL(F_GETLK, 3, 0),
                                IF_EQUAL(F_SETLK, 2, 0),
                                IF_EQUAL(F_OFD_GETLK, 1, 0),
                                IF_EQUAL(F_OFD_SETLK, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
    execv(argv[1], argv + 1);
  perror("without_locks");
  return 127;
}
