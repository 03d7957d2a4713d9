#include <gtest/gtest.h>
#include <unistd.h>

TEST(Ring, Passes) {}
TEST(Ring, Stalls) {
  for (;;) pause();
}
