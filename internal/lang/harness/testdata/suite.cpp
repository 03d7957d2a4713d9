#include <gtest/gtest.h>
#include <unistd.h>

// Each round of the test waits for a byte of input.
class Rounds : public testing::TestWithParam<int> {
  void SetUp() override {
    char byte;
    if (read(0, &byte, 1) != 1) _exit(1);
    usleep(2000);  // GoogleTest's clock counts milliseconds
  }
};
TEST_P(Rounds, HasANameThatIsNotShort) {}
INSTANTIATE_TEST_SUITE_P(All, Rounds, testing::Values(1, 2));
