#pragma once

#include <tracefold/runtime/plan/arena.h>
#include <tracefold/runtime/plan/plan.h>
#include <tracefold/runtime/plan/tasks.h>
#include <tracefold/runtime/plan/value_table.h>

#include <map>

namespace tracefold::runtime {

/// The rows of a [batch, row, channel] result that no step has written, since they cannot affect the program's.
/// They stand for zeros. See plan/holes.h.
struct Holes {
  Matrix matrix;
  int64_t batch = 1;
  View flags;                    ///< A byte for each row, which is 1 if it is written.
  const Expr* needed = nullptr;  ///< The hint that they follow.
};

/// Makes the plan for a call while the call goes on. What only running can tell, such as the shape of an ATen op's
/// result, is known in time for the steps after it, and nothing is guessed. Until then the steps wait, since each
/// would push the binder's own code and data out of the cache.
class Binder {
 public:
  /// `most_kept_bytes` limits the constants that are computed from shapes, and kept with the plan.
  Binder(const ValueTable& values, Frame& frame, size_t most_kept_bytes);
  /// Takes over a call that its plan has stopped matching. Binding starts again, but the steps that have run do
  /// not.
  void resume(const Plan& plan, Mismatch mismatch);

  // ---- Values ----

  const Binding& operator[](const Value& value) const {
    return value.is_constant() ? values_->constant(value) : slots_[(*values_)[value].slot];
  }
  /// Null unless it is a dense tensor on the CPU.
  const View* view(const Value& value) const { return std::get_if<View>(&(*this)[value]); }
  /// Null unless it has floats, or bytes on a grid, and at least one.
  const View* floats(const Value& value) const;
  /// Null unless it is the same at every call of the plan, and no dense tensor.
  const c10::IValue* known(const Value& value) const { return std::get_if<c10::IValue>(&(*this)[value]); }
  /// Nothing unless it is a list of integers that are the same at every call of the plan.
  std::optional<Dims> known_integers(const Value& list) const;
  std::optional<Dims> known_integers(std::span<Value* const> values) const;
  bool is_constant(const Value& value) const;
  /// Whether the caller gets it, and so in the usual layout.
  bool is_returned(const Value& value) const { return (*values_)[value].is_returned; }
  /// The grid on which a step may write it. Floats, unless only a quantize reads it.
  kernels::Encoding encoding_for(const Value& value) const { return (*values_)[value].encoding; }

  void bind(const Value& value, Binding binding);
  void bind(const Value& value, View view) { bind(value, Binding(std::in_place_type<View>, std::move(view))); }
  void bind_inputs(const Values& inputs);

  // ---- Memory ----

  /// In the arena. It lasts until the end of this expression's steps, and after that while values are bound to it.
  View allocate(const Dims& sizes, const Dims& order, c10::ScalarType dtype = at::kFloat);
  /// Floats, or bytes on a grid.
  View allocate(const Dims& sizes, const Dims& order, kernels::Encoding encoding);
  View allocate_like(const View& like, const Dims& sizes, const Dims& order);
  /// Floats, or bytes on a grid, to which the value is bound. They lie inside a concat's result, or in a tensor
  /// for the caller, if that spares a copy.
  View allocate_result(const Value& value, const Dims& sizes, const Dims& order, kernels::Encoding encoding = {});
  /// A row of floats for each task.
  Matrix allocate_scratch(const Tasks& tasks, int64_t floats);
  /// A contiguous tensor, which may outlive the call.
  View allocate_tensor(const Dims& sizes, c10::ScalarType dtype);

  bool has_holes() const { return !holes_.empty(); }
  /// Those of the block in which the view lies, or null.
  const Holes* holes_in(const View& view) const;
  /// The matrix is a whole block of the arena.
  void add_holes(Holes holes);
  /// Their flags last until the end of this expression's steps.
  void remove_holes(const View& view);

  /// Whether the plan may keep these tensors, which were computed from shapes. If so, they count from now on.
  bool may_keep(const Stack& constants);

  // ---- Steps ----

  /// Into how many tasks it pays to split work that takes one core about this many cycles.
  int64_t threads_for(double cycles) const;

  /// `run` takes the frame. Views of the arena and of what is held get their addresses from it.
  void add_step(Work work, auto run) {
    plan_.steps.emplace_back(origin_, std::move(work), keep([run = std::move(run)](Frame& frame) {
                               run(frame);
                               return Stack();
                             }));
  }
  /// `run` takes the frame and one task.
  void add_step(Work work, const Tasks& tasks, auto run) {
    work.tasks = tasks.count();
    work.balance = tasks.balance();
    add_step(std::move(work), [tasks, run = std::move(run)](const Frame& frame) {
      tasks.run([&](const Task& task) { run(frame, task); });
    });
  }
  /// Moves a closure into the plan's memory.
  StepCall keep(auto closure) const { return {*plan_.closures, std::move(closure)}; }
  /// A step whose results are bound when it has run. Those that lie in the arena must be views of `operands`.
  /// `done` are the results, if the call was just made on constants.
  std::vector<Binding> add_open_step(Work work, StepCall call, std::span<const Binding> operands,
                                     std::optional<Stack> done = std::nullopt);
  /// The view for a tensor that lies in the arena, within one of these.
  View find_in_arena(const at::Tensor& tensor, std::span<const Binding> operands) const;
  /// For views, which ATen makes without reading or writing: the steps before them may not have run.
  Frame& frame() { return *frame_; }

  // ---- For the program ----

  /// Names the steps that are added from now on.
  void set_origin(std::string_view origin) { origin_ = origin; }
  /// Frees what was allocated for the last expression alone, and what only these values were bound to.
  void release(const Values& dying);
  /// Runs the steps that wait. If one throws, the rest never run.
  void catch_up();
  Plan finish(std::vector<Plan::Output> outputs, ArenaPool& pool);

 private:
  struct Block {
    ArenaLayout::Block place;
    int64_t holders = 1;
  };

  Binding hold(const c10::IValue& value);
  void count_holder(const Binding& binding, int change);

  const ValueTable* values_;
  Frame* frame_;
  Recorder* recorder_ = Recorder::active();
  int64_t threads_;
  Plan plan_;
  size_t steps_run_ = 0;
  std::string_view origin_;

  std::vector<Binding> slots_;
  ArenaLayout arena_;
  std::vector<Block> blocks_;
  std::map<uint32_t, Holes> holes_;  // By block. Each holds its flags.
  std::vector<int64_t> holders_of_held_;
  std::vector<Binding> temporaries_;  // Each counts as a holder until the next release.
  std::vector<std::pair<const Value*, View>> homes_;

  bool has_freed_much_ = false;
  size_t room_to_keep_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> kept_;

  const Plan* mismatched_ = nullptr;
  Mismatch mismatch_;
};

}  // namespace tracefold::runtime
