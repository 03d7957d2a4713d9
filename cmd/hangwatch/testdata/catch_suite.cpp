#define CATCH_CONFIG_DISABLE_MATCHERS
#include <unistd.h>

#include <catch2/catch.hpp>

TEST_CASE("ring stalls") {
  for (;;) pause();
}
