// Inputs of the kinds that have broken a parser, or that its limits exist for.

#include <tracefold/core/support/error.h>

#include "fuzz/targets.h"
#include "support/expect.h"

#include <gtest/gtest.h>

namespace tracefold::fuzz {
namespace {

void expect_refused(std::string_view target, const std::string& bytes, std::string_view message) {
  EXPECT_THROW(find_target(target)(bytes), Error);
  expect_error([&] { find_target(target)(bytes); }, message);
}

std::string npy(const std::string& shape) {
  const std::string header = "{'descr': '<f4', 'shape': (" + shape + ")}";
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(header.size()) + '\0' + header;
}

TEST(Findings, AnEmptyArrayWhoseStridesOverflow) {
  EXPECT_NO_THROW(find_target("numpy")(npy("0, 3")));
  expect_refused("numpy", npy("0, 9, 9223372036854775807"), "at most");
}

TEST(Findings, NumbersThatWouldOverflowAShapeRule) {
  expect_refused("graph", "graph(%x: f32[4]) { return pad(%x, amounts=[9223372036854775807, 1]) }", "out of range");
  expect_refused("graph", "graph() { return f32[4294967296, 4294967296]{} }", "does not fit the shape");
  EXPECT_NO_THROW(
      find_target("graph")("graph(%x: f32[2000000000, 2000000000, 2000000000]) { return flatten(%x) }"));
}

TEST(Findings, ADamagedProgram) {
  expect_refused("program", "\x01\x01\xff--graph(%x) { return %x }", "max_plans is -1");
  expect_refused("program", "\x01----graph(%x) { return linear(%x, f32[4, 5]#3) }", "another shape");
}

TEST(Findings, DeepNesting) { expect_refused("pt2", std::string(100'000, '['), "nest at most"); }

}  // namespace
}  // namespace tracefold::fuzz
