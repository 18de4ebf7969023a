#include <tracefold/runtime/plan/binder.h>

#include <tracefold/core/support/error.h>
#include <tracefold/runtime/weights/slab.h>

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>

namespace tracefold::runtime {
namespace {

// The number under which the frame holds it, if it does.
std::optional<uint32_t> held_number(const Binding& binding) {
  if (const auto* box = std::get_if<Box>(&binding)) return box->number;
  const auto* view = std::get_if<View>(&binding);
  return view != nullptr && view->buffer.kind == Buffer::Kind::Held ? std::optional(view->buffer.number)
                                                                    : std::nullopt;
}

Binding as_binding(View view) { return Binding(std::in_place_type<View>, std::move(view)); }

// The C library maps a large block anew at each call. To fault it in by small pages takes longer than most layers.
at::Tensor empty_result(const Dims& sizes, c10::ScalarType dtype) {
  constexpr size_t kLeastMappedBytes = size_t{32} << 20U;
  at::Tensor tensor(at::detail::empty_cpu(sizes, dtype));
  if (tensor.nbytes() >= kLeastMappedBytes) prefer_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

}  // namespace

Binder::Binder(const ValueTable& values, Frame& frame, size_t most_kept_bytes)
    : values_(&values),
      frame_(&frame),
      threads_(at::get_num_threads()),
      slots_(values.slot_count()),
      room_to_keep_(most_kept_bytes) {}

void Binder::resume(const Plan& plan, Mismatch mismatch) {
  mismatched_ = &plan;
  mismatch_ = std::move(mismatch);
  steps_run_ = mismatch_.step;
}

const View* Binder::floats(const Value& value) const {
  const View* found = view(value);
  return found != nullptr && found->has_floats() ? found : nullptr;
}

std::optional<Dims> Binder::known_integers(const Value& list) const {
  if (list.producer() != nullptr && is_operand_list(*list.producer()))
    return known_integers(list.producer()->operands());
  const c10::IValue* whole = known(list);
  if (whole == nullptr || !whole->isIntList()) return std::nullopt;
  return Dims(c10::IntArrayRef(whole->toIntVector()));
}

std::optional<Dims> Binder::known_integers(std::span<Value* const> values) const {
  Dims integers;
  for (const Value* value : values) {
    const c10::IValue* integer = known(*value);
    if (integer == nullptr || !integer->isInt()) return std::nullopt;
    integers.push_back(integer->toInt());
  }
  return integers;
}

bool Binder::is_constant(const Value& value) const {
  const View* found = view(value);
  return found != nullptr ? found->is_constant() : known(value) != nullptr;
}

void Binder::bind(const Value& value, Binding binding) {
  Binding& slot = slots_[(*values_)[value].slot];
  count_holder(binding, 1);
  count_holder(slot, -1);
  slot = std::move(binding);
}

// An input has the number of its place, and one holder who never lets go.
void Binder::bind_inputs(const Values& inputs) {
  for (uint32_t number = 0; number < inputs.size(); ++number) {
    const c10::IValue& input = frame_->held(number);
    const Binding held = hold(input);
    bind(*inputs[number], is_bound_by_value(input) ? bind_constant(input) : held);
  }
  temporaries_.clear();
}

Binding Binder::hold(const c10::IValue& value) {
  const auto number = static_cast<uint32_t>(holders_of_held_.size());
  holders_of_held_.push_back(1);
  if (value.isTensor() && is_addressable(value.toTensor()))
    return temporaries_.emplace_back(as_binding(View::of(value.toTensor(), {Buffer::Kind::Held, number})));
  return temporaries_.emplace_back(std::in_place_type<Box>, number);
}

void Binder::count_holder(const Binding& binding, int change) {
  const auto* view = std::get_if<View>(&binding);
  if (view != nullptr && view->is_in_arena()) {
    Block& block = blocks_[view->buffer.number];
    block.holders += change;
    if (block.holders != 0) return;
    arena_.free(block.place);
    if (const auto holes = holes_.extract(view->buffer.number)) count_holder(as_binding(holes.mapped().flags), -1);
  } else if (const auto number = held_number(binding)) {
    holders_of_held_[*number] += change;
    if (holders_of_held_[*number] != 0) return;
    constexpr int64_t kMuch = 1 << 20;
    has_freed_much_ = has_freed_much_ || (view != nullptr && view->numel() >= kMuch);
    plan_.steps.back().frees.push_back(*number);
    if (plan_.steps.size() <= steps_run_) frame_->hold(*number, {});
  }
}

void Binder::release(const Values& dying) {
  for (const Value* value : dying) {
    bind(*value, Binding());
    if ((*values_)[*value].home != value) continue;
    if (const auto home = std::ranges::find(homes_, value, &std::pair<const Value*, View>::first);
        home != homes_.end()) {
      count_holder(as_binding(home->second), -1);
      homes_.erase(home);
    }
  }
  for (const Binding& temporary : temporaries_) count_holder(temporary, -1);
  temporaries_.clear();
}

View Binder::allocate(const Dims& sizes, const Dims& order, c10::ScalarType dtype) {
  const size_t element = c10::elementSize(dtype);
  const size_t used = arena_.bytes();
  const ArenaLayout::Block place = arena_.allocate(at::detail::computeStorageNbytesContiguous(sizes, element));
  frame_->reserve(arena_.bytes(), used);
  const Buffer buffer{Buffer::Kind::Arena, static_cast<uint32_t>(blocks_.size())};
  blocks_.push_back({place});
  temporaries_.push_back(as_binding({buffer}));
  return {buffer, static_cast<int64_t>(place.offset / element), sizes, dense_strides(sizes, order), dtype};
}

View Binder::allocate(const Dims& sizes, const Dims& order, kernels::Encoding encoding) {
  View view = allocate(sizes, order, encoding.has_bytes() ? at::kByte : at::kFloat);
  view.encoding = encoding;
  return view;
}

View Binder::allocate_like(const View& like, const Dims& sizes, const Dims& order) {
  return like.encoding.has_bytes() ? allocate(sizes, order, like.encoding) : allocate(sizes, order, like.dtype);
}

View Binder::allocate_result(const Value& value, const Dims& sizes, const Dims& order, kernels::Encoding encoding) {
  const ValueTable::Entry& entry = (*values_)[value];
  const View wanted{.sizes = sizes, .strides = dense_strides(sizes, order)};
  std::optional<View> result;
  if ((entry.is_returned || value.pins().any()) && !encoding.has_bytes() &&
      wanted.is_dense(row_major(wanted.rank()))) {
    result = allocate_tensor(sizes, at::kFloat);
  } else if (entry.home != nullptr && wanted.rank() > 2 && sizes[1] == value.shape().at(1) && order.back() == 1 &&
             wanted.is_dense(channels_last(wanted.rank()))) {
    // Only a step that asks for channels innermost can take gaps between its pixels. With axes of size 1, other
    // orders lie in the same way, but their steps write rows without gaps.
    Dims home_sizes = sizes;
    home_sizes[1] = entry.home->shape().at(1);
    auto home = std::ranges::find(homes_, entry.home, &std::pair<const Value*, View>::first);
    if (home == homes_.end()) {
      home = homes_.emplace(home, entry.home, allocate(home_sizes, channels_last(wanted.rank()), encoding));
      count_holder(as_binding(home->second), 1);
    }
    if (home->second.sizes == home_sizes && home->second.encoding == encoding)
      result = home->second.narrowed(1, entry.first_channel, sizes[1]);
  }
  if (!result) result = allocate(sizes, order, encoding);
  bind(value, *result);
  return *std::move(result);
}

Matrix Binder::allocate_scratch(const Tasks& tasks, int64_t floats) {
  if (floats == 0) return {};
  const auto stride = static_cast<int64_t>(aligned(floats * sizeof(float)) / sizeof(float));
  return Matrix::at(allocate({tasks.count() * stride}, {0}), tasks.count(), floats, stride);
}

View Binder::allocate_tensor(const Dims& sizes, c10::ScalarType dtype) {
  const Buffer buffer{Buffer::Kind::Held, static_cast<uint32_t>(holders_of_held_.size())};
  holders_of_held_.push_back(1);
  temporaries_.push_back(as_binding({buffer}));
  add_step({"allocate"}, [sizes, dtype, number = buffer.number](Frame& frame) {
    frame.hold(number, empty_result(sizes, dtype));
  });
  return {buffer, 0, sizes, dense_strides(sizes, row_major(std::ssize(sizes))), dtype};
}

const Holes* Binder::holes_in(const View& view) const {
  const auto found = view.is_in_arena() ? holes_.find(view.buffer.number) : holes_.end();
  return found != holes_.end() ? &found->second : nullptr;
}

void Binder::add_holes(Holes holes) {
  count_holder(as_binding(holes.flags), 1);
  const uint32_t block = holes.matrix.buffer.number;
  holes_.emplace(block, std::move(holes));
}

void Binder::remove_holes(const View& view) {
  temporaries_.push_back(as_binding(holes_.extract(view.buffer.number).mapped().flags));
}

bool Binder::may_keep(const Stack& constants) {
  constexpr size_t kMostUncountedBytes = 64;  // A trace computes its sizes in tensors.
  size_t bytes = 0;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages;
  for (const c10::IValue& constant : constants) {
    if (is_bound_by_value(constant) || constant.isIntList()) continue;
    if (!constant.isTensor() || !is_addressable(constant.toTensor())) return false;
    const c10::Storage& storage = constant.toTensor().storage();
    if (storage.nbytes() <= kMostUncountedBytes || storage.use_count() > 1 || constant.use_count() > 1) continue;
    bytes += storage.nbytes();
    storages.push_back(storage.getWeakStorageImpl());
  }
  if (bytes > room_to_keep_) return false;
  room_to_keep_ -= bytes;
  kept_.insert(kept_.end(), storages.begin(), storages.end());
  return true;
}

// Waking the threads costs the same however many get a task.
int64_t Binder::threads_for(double cycles) const {
  constexpr double kLeastCyclesToWake = 10'000;
  constexpr double kLeastCyclesOfTask = 500;
  return cycles < kLeastCyclesToWake
             ? 1
             : static_cast<int64_t>(std::min(cycles / kLeastCyclesOfTask, static_cast<double>(threads_)));
}

void Binder::catch_up() {
  if (steps_run_ >= plan_.steps.size()) return;
  for (const Step& step : std::span(plan_.steps).subspan(std::exchange(steps_run_, plan_.steps.size()))) {
    step.run(*frame_, recorder_);
    step.free(*frame_);
  }
}

std::vector<Binding> Binder::add_open_step(Work work, StepCall call, std::span<const Binding> operands,
                                           std::optional<Stack> done) {
  catch_up();
  const size_t index = plan_.steps.size();
  steps_run_ = std::max(steps_run_, index + 1);
  Step& step = plan_.steps.emplace_back(origin_, std::move(work), std::move(call));
  if (mismatched_ != nullptr && index < mismatch_.step) {
    step.results = mismatched_->steps[index].results;
    for (const Binding& result : step.results) {
      if (held_number(result)) hold({});
    }
    return step.results;
  }
  if (mismatched_ != nullptr && index == mismatch_.step) done = std::move(mismatch_.results);
  Stack actual = done ? *std::move(done) : step.run(*frame_, recorder_);
  for (const c10::IValue& result : actual) {
    if (result.isTensor() && is_addressable(result.toTensor()) && frame_->is_in_arena(result.toTensor())) {
      step.results.push_back(as_binding(find_in_arena(result.toTensor(), operands)));
    } else {
      step.results.push_back(is_bound_by_value(result) ? bind_constant(result) : hold(result));
    }
  }
  step.accept(actual, *frame_);
  return step.results;
}

View Binder::find_in_arena(const at::Tensor& tensor, std::span<const Binding> operands) const {
  const size_t first_byte = tensor.storage_offset() * tensor.itemsize();
  for (const Binding& operand : operands) {
    const auto* source = std::get_if<View>(&operand);
    if (source == nullptr || !source->is_in_arena()) continue;
    const auto [offset, bytes] = blocks_[source->buffer.number].place;
    if (tensor.numel() > 0 && (first_byte < offset || first_byte >= offset + bytes)) continue;
    View found = View::of(tensor, source->buffer);
    found.offset = tensor.storage_offset();
    return found;
  }
  fail("{} returned memory outside its operands", origin_);
}

Plan Binder::finish(std::vector<Plan::Output> outputs, ArenaPool& pool) {
  catch_up();
  plan_.outputs = std::move(outputs);
  plan_.arena_bytes = arena_.bytes();
  plan_.live_bytes = arena_.most_live_bytes();
  // By now, only the constants that a step reads are left.
  size_t kept_bytes = 0;
  for (const auto& kept : kept_) {
    if (const auto storage = kept.lock()) kept_bytes += storage->nbytes();
  }
  if (kept_bytes > 0) plan_.kept = pool.set_aside(kept_bytes);
  // The plan's small objects lie between the large tensors that ATen has freed, and would keep the heap from
  // shrinking or from serving a slightly larger shape.
  if (has_freed_much_) trim_heap();
  return std::move(plan_);
}

}  // namespace tracefold::runtime
