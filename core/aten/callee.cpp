#include <tracefold/core/aten/callee.h>

#include <tracefold/core/ops/op_table.h>
#include <tracefold/core/ops/opaque_table.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/forks.h>
#include <tracefold/core/support/strings.h>

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace tracefold {
namespace {

std::atomic<Callee::Resolver>& resolver() {
  static std::atomic<Callee::Resolver> installed = nullptr;
  return installed;
}

}  // namespace

Callee::Callee(c10::FunctionSchema schema, Function function)
    : name_(schema.name()),
      schema_(std::move(schema)),
      function_(std::move(function)),
      info_(&opaque_info({}, {}, false)),
      op_(op_of_call(qualified_name())),
      properties_(properties_of(name_, schema_->overload_name())),
      has_effect_(schema_->is_mutable() || schema_->returns().empty() || has(Property::Impure) ||
                  !(name_.starts_with("aten::") || name_.starts_with("prim::"))) {}

Callee::Callee(std::string name, std::any prototype, bool has_effect, Function function)
    : name_(std::move(name)),
      function_(std::move(function)),
      prototype_(std::move(prototype)),
      info_(&opaque_info({}, {}, false)),
      properties_(properties_of(name_, {})),
      has_effect_(has_effect) {}

std::shared_ptr<const Callee> Callee::from_dispatcher(const std::string& name, const std::string& overload) {
  const auto found = c10::Dispatcher::singleton().findSchema({name, overload});
  if (!found) return nullptr;
  const c10::OperatorHandle& op = *found;
  auto callee = std::make_shared<Callee>(op.schema(), [op](Stack& stack) { op.callBoxed(stack); });
  if (!name.starts_with("aten::") && !callee->has(Property::ReturnsNew)) return callee;

  const bool is_random = op.hasTag(at::Tag::nondeterministic_seeded) && !callee->has(Property::RandomInTraining);
  callee->has_effect_ = callee->has_effect_ || is_random;
  const bool is_pointwise =
      op.hasTag(at::Tag::pointwise) && !callee->has_effect_ && op.schema().returns().size() == 1;
  const bool is_composed = op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
  callee->info_ = &opaque_info(name, overload, is_pointwise);
  // A schema's alias marks can be trusted for an op with a kernel of its own. An op composed of others may return
  // an operand unmarked, as `einsum("ij->ji")` does.
  callee->declares_aliases_ = !callee->has(Property::HidesAliases) &&
                              (!is_composed || op.hasTag(at::Tag::pointwise) || op.schema().hasAnyAliasInfo() ||
                               callee->has(Property::MarksAliases));

  callee->reshapes_in_place_ =
      op.hasTag(at::Tag::inplace_view) || std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out);
  if (name.ends_with('_') && op.schema().is_mutable() && op.schema().returns().size() == 1 && callee->writes(0) &&
      !callee->reshapes_in_place_) {
    callee->info_ = &in_place_info();
  }
  return callee;
}

std::shared_ptr<const Callee> Callee::find(const std::string& qualified_name) {
  // One object for each name, so that equal calls compare equal.
  static std::mutex mutex;
  static std::unordered_map<std::string, std::shared_ptr<const Callee>> known;
  const ForkSafeLock lock(mutex);
  if (const auto found = known.find(qualified_name); found != known.end()) return found->second;

  const size_t dot = qualified_name.find('.');
  const std::string name = qualified_name.substr(0, dot);
  const std::string overload = dot == std::string::npos ? "" : qualified_name.substr(dot + 1);
  std::shared_ptr<const Callee> callee = from_dispatcher(name, overload);
  if (const Resolver resolve = resolver(); callee == nullptr && resolve != nullptr)
    callee = resolve(name, overload);
  if (callee != nullptr) known.emplace(qualified_name, callee);
  return callee;
}

std::shared_ptr<const Callee> Callee::get(const std::string& qualified_name) {
  auto callee = find(qualified_name);
  if (callee == nullptr) fail("the op {} is unknown; load the library that defines it", qualified_name);
  return callee;
}

void Callee::set_resolver(Resolver resolver_to_use) { resolver() = resolver_to_use; }

std::string Callee::qualified_name() const {
  return schema_ && !schema_->overload_name().empty() ? name_ + "." + schema_->overload_name() : name_;
}

bool Callee::is_aten(std::string_view names) const {
  constexpr std::string_view kPrefix = "aten::";
  return name_.starts_with(kPrefix) && is_among(std::string_view(name_).substr(kPrefix.size()), names);
}

void Callee::call(Stack& stack) const {
  if (!function_) fail("{} can run only inside its module", name_);
  function_(stack);
}

bool Callee::writes(size_t slot) const {
  if (!schema_) return has_effect_;
  const c10::AliasInfo* marks = schema_->arguments()[slot].alias_info();
  return marks != nullptr && marks->isWrite();
}

bool Callee::may_alias(size_t slot) const {
  return !declares_aliases_ || !schema_ || schema_->arguments()[slot].alias_info() != nullptr;
}

bool has_property(const Expr& expr, Property property) {
  return expr.callee() != nullptr && expr.callee()->has(property);
}

Value* argument_named(const Expr& expr, std::string_view name) {
  const c10::FunctionSchema* schema = expr.callee() != nullptr ? expr.callee()->schema() : nullptr;
  const auto slot = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return slot ? expr.operand(*slot) : nullptr;
}

}  // namespace tracefold
