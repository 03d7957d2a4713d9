// Death tests, which check how a child dies and what it prints.
#include <gtest/gtest.h>

#include <csignal>
#include <stdexcept>

static volatile int *volatile nowhere;

static void leak_exception() noexcept { std::rethrow_exception(std::make_exception_ptr(std::runtime_error("lost"))); }

TEST(Death, Abort) { EXPECT_EXIT(abort(), testing::KilledBySignal(SIGABRT), "^$"); }
TEST(Death, Fault) { EXPECT_EXIT(*nowhere = 1, testing::KilledBySignal(SIGSEGV), "^$"); }
TEST(Death, Alarm) { EXPECT_EXIT(raise(SIGALRM), testing::KilledBySignal(SIGALRM), "^$"); }
TEST(Death, Terminate) { EXPECT_DEATH(leak_exception(), "lost"); }
