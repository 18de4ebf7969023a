#include "support/modules.h"

#include <gtest/gtest.h>

namespace tracefold {
namespace {

TEST(Import, NestedResults) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w)
    return {"pair": (y, [y.relu(), x]), "other": (y * 2, [self.mean])}, y.size(2), None
)");
}

TEST(Import, AWriteThroughALiveView) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w)
    before = y * 2
    y[:, :2].zero_()
    return before, torch.conv2d(y * 2, self.w, padding=1)
)");
}

TEST(Import, AWriteToTheInput) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w, padding=1)
    x.add_(y)
    return (y + x).relu_()
)");
}

TEST(Import, ABufferThatCountsCalls) {
  expect_same_answers(R"(
def forward(self, x):
    self.count.add_(1)
    self.mean = self.mean + 1
    return torch.conv2d(x, self.w, self.mean) * self.count
)");
}

TEST(Import, ShapesThatDependOnData) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w).permute(0, 2, 3, 1)
    rows = y[x[:, 0, 1:-1, 1:-1] > 0]
    return torch.linear(rows, self.w[:, :, 0, 0]), torch.nonzero(x > 1)
)");
}

TEST(Import, BranchesAndLoops) {
  expect_same_answers(R"(
def forward(self, x):
    for i in range(x.size(0)):
        if bool(x.sum() > 0) or i == 1:
            x = torch.conv2d(x, self.w, padding=1).relu() * 2
        else:
            x = -x
    return x
)");
}

TEST(Import, StridesThatAreObserved) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w) * 2
    return y.as_strided([3, 3], [1, 5]), torch.conv2d(x, self.w, self.mean).view(-1)
)");
}

TEST(Import, RoundingThatReachesAFloor) {
  expect_same_answers(R"(
def forward(self, x):
    whole = torch.full_like(x, 41.0)
    return torch.conv2d(torch.floor(whole / 41.0), self.w)
)");
}

}  // namespace
}  // namespace tracefold
