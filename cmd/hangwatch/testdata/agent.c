// A stand-in for the ROCm debug agent: on SIGQUIT it prints one running wave.
#include <signal.h>
#include <unistd.h>

static void print_waves(int unused) {
  static const char text[] =
      "--------------------------------------------------------\n"
      "wave_1: pc=0x1040 (kernel_code_entry=0x1000 <endless_kernel>, kernargs=0x9000) (running)\n\n"
      "Disassembly for function endless_kernel:\n"
      " => 0x1040 <+64>:    s_branch -1\n\n"
      "End of disassembly.\n";
  (void)unused;
  if (write(2, text, sizeof text - 1) < 0) _exit(1);
}

__attribute__((constructor)) static void listen_for_quit(void) { signal(SIGQUIT, print_waves); }
