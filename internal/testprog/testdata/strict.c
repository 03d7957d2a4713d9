// Runs its arguments with the rights that a strict container leaves: not as
// root, with no way to gain privileges, and without the debugging system calls.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { nobody = 65534, failed = 125 };

static void refuse(unsigned call) {
  struct sock_filter steps[] = {
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(struct seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, call},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
  };
  struct sock_fprog program = {.len = sizeof steps / sizeof steps[0], .filter = steps};
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) err(failed, "seccomp");
}

int main(int argc, char **argv) {
  if (argc == 1) errx(failed, "no command given");
  if (getuid() == 0) {
    if (setgroups(0, NULL) != 0) err(failed, "setgroups");
    if (setresgid(nobody, nobody, nobody) != 0) err(failed, "setresgid");
    if (setresuid(nobody, nobody, nobody) != 0) err(failed, "setresuid");
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) err(failed, "no_new_privs");
  refuse(SYS_ptrace);
  refuse(SYS_process_vm_readv);
  refuse(SYS_syslog);
  execvp(argv[1], &argv[1]);
  err(failed, "%s", argv[1]);
}
