// hip_simple_check.hip on a stand-in runtime, where it always hangs.
#include <cstdio>

#include "stand_in_runtime.h"

static void write_answer(int *answer) { *answer = 42; }

int main() {
  int answer = 0;
  std::puts("launching write_answer");
  std::fflush(stdout);
  if (!stand_in::launch(write_answer, &answer)) return 1;
  std::printf("answer: %d\n", answer);
  return answer == 42 ? 0 : 1;
}
