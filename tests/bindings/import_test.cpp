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

TEST(Import, ALoopThatChangesTheRankAndTheDtype) {
  expect_same_answers(R"(
def forward(self, x):
    y = x
    z = x
    total = 0
    for i in range(3):
        total += 10 * y.dim() + z.dim()
        z = y
        y = y.unsqueeze(0).double()
    w = x if x.size(0) > 1 else x[0].long()
    return z * 2 + 1, total, z.dim(), w.dim(), w * 1.0
)");
}

TEST(Import, EarlyReturnsOfDifferentTypes) {
  expect_same_answers(R"(
def forward(self, x):
    if x.size(0) > 1:
        assert x.size(1) < 9, "too wide"
        return torch.conv2d(x, self.w), True
    assert x.size(2) < 9, "too high"
    return x * 2, False
)");
}

TEST(Import, ATestOfAProvenRankDoesNotStandInTheWayOfAFold) {
  Report report;
  PassManager().run(script(R"(
def forward(self, x):
    y = torch.convolution(x, self.w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)
    assert y.dim() == 4, "expected an image"
    return torch.batch_norm(y, None, None, self.mean, self.variance, False, 0.1, 1e-5, False)
)"),
                    {.report = &report});
  EXPECT_EQ(report.ops_after, (std::map<std::string, int64_t>{{"conv", 1}}));
}

TEST(Import, StridesThatAreObserved) {
  expect_same_answers(R"(
def forward(self, x):
    y = torch.conv2d(x, self.w) * 2
    return y.as_strided([3, 3], [1, 5]), torch.conv2d(x, self.w, self.mean).view(-1)
)");
}

TEST(Import, ALargeRealThatFoldingMakes) {
  expect_same_answers(R"(
def forward(self, x):
    return torch.fake_quantize_per_tensor_affine(x * 1e11, float(self.count.abs().sign().sum() * 2e10), 3, 0, 255)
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
