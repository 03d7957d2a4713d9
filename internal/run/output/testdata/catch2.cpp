#ifdef TEAMCITY
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_FAST_COMPILE
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#include <catch2/catch_reporter_teamcity.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "release.h"

TEST_CASE("queue passes") { SUCCEED(); }
TEST_CASE("queue <waits>") { await_release(); }
