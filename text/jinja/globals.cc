// The functions that Jinja and transformers give every template.

#include <ctime>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace berth::jinja {
namespace {

Value Range(const Value& /*subject*/, const Arguments& arguments) {
  const auto [first, second, third] = arguments.Bind("start", "stop", "step");
  const int64_t stop = (second.is_undefined() ? first : second).integer();
  const int64_t step = third.is_undefined() ? 1 : third.integer();
  if (step == 0) Fail({"a range has a step of zero"});
  Items items;
  for (int64_t at = second.is_undefined() ? 0 : first.integer();
       step > 0 ? at < stop : at > stop;) {
    Push(items, Value::Integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::List(std::move(items));
}

Value Dict(const Value& /*subject*/, const Arguments& arguments) {
  return Value::Dict(EntriesOf(arguments));
}

Value Raise(const Value& /*subject*/, const Arguments& arguments) {
  constexpr size_t kLongest = 400;
  const Text message = Printed(arguments.Bind("message")[0]);
  throw Failure{.message = std::string(message.bytes().substr(0, kLongest)), .is_raised = true};
}

Value FormatNow(const Value& /*subject*/, const Arguments& arguments) {
  const Text format = arguments.Bind("format")[0].text();
  std::array<char, 1024> buffer{};
  SpendOnScanning(buffer.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const size_t size =
      std::strftime(buffer.data(), buffer.size(), std::string(format.bytes()).c_str(), &local);
  if (size == 0 && !format.empty()) Fail({"a date is too long"});
  return Value::String(Text({buffer.data(), size}, format.OriginOf(0, format.size())));
}

constexpr auto kGlobals = std::to_array<Builtin>(
    {{"range", Range}, {"dict", Dict}, {"raise_exception", Raise}, {"strftime_now", FormatNow}});

}  // namespace

std::span<const Builtin> Globals() { return kGlobals; }

}  // namespace berth::jinja
