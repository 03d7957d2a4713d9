/* A library that replaces a function which the shim wraps too. */
#include <unistd.h>

int raise(int signo) { _exit(signo); }
