#include <gtest/gtest.h>

#include "release.h"

TEST(Queue, Passes) { printf("no newline"); }
TEST(Queue, Skips) { GTEST_SKIP(); }
TEST(Queue, Waits) { await_release(); }
