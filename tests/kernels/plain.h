// What the tests of kernels against plain loops share. Sizes in them are odd, so that each kernel meets its edges.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <vector>

namespace tracefold::kernels {

/// Runs a test for each instruction set that the CPU has.
class Kernel : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override;
  void TearDown() override;
};

/// Seeded.
double draw(double low, double high);

/// Random elements, with gaps after each row and slack after the last.
template <class T>
class Table {
 public:
  Table(int64_t rows, int64_t columns, double low = -2, double high = 2)
      : rows_(rows), columns_(columns), elements_(((rows + 1) * stride()) + 256) {
    for (T& element : elements_) element = static_cast<T>(draw(low, high));
    at_first_.assign(elements_.begin(), elements_.end());
  }

  int64_t stride() const { return columns_ + 3; }
  Rows<T> all() { return {elements_.data(), stride()}; }
  T* operator[](int64_t row) { return all()[row]; }
  double operator()(int64_t row, int64_t column) const { return elements_.at((row * stride()) + column); }

  /// Also that nothing beside the rows was written.
  void expect(const std::function<double(int64_t, int64_t)>& formula, double tolerance = 1e-5) const {
    for (int64_t i = 0; i < std::ssize(elements_); ++i) {
      const int64_t row = i / stride();
      const int64_t column = i % stride();
      const double wanted = row < rows_ && column < columns_ ? formula(row, column) : at_first_[i];
      const double room = std::is_integral_v<T> ? tolerance : tolerance * (1 + std::abs(wanted));
      if (std::isnan(wanted) && std::isnan((*this)(row, column))) continue;
      ASSERT_NEAR((*this)(row, column), wanted, room) << "in row " << row << ", column " << column;
    }
  }

 private:
  int64_t rows_;
  int64_t columns_;
  std::vector<T> elements_;
  std::vector<T> at_first_;
};
using Floats = Table<float>;

double sum_over(int64_t count, const std::function<double(int64_t)>& term);
double activated(const Activation& activation, double x);
double finished(const Epilogue& epilogue, double x, int64_t row, int64_t column);

/// `element` takes a row and a column.
template <class T>
std::vector<T> in_panels(int64_t depth, int64_t columns, int64_t panel, const auto& element) {
  std::vector<T> packed;
  for (int64_t first = 0; first < columns; first += panel) {
    const int64_t end = std::min(first + panel, round_up(columns, lanes()));
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = first; j < end; ++j) packed.push_back(j < columns ? static_cast<T>(element(k, j)) : T());
    }
  }
  return packed;
}

/// The input pixel that a tap of an output pixel meets, in a square image with a square window; or -1.
int64_t pixel_under(const Sweep& sweep, int64_t side, int64_t output, int64_t tap);
int64_t output_side(const Sweep& sweep, int64_t side);

}  // namespace tracefold::kernels
