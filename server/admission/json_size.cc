#include "server/admission/json_size.h"

#include <nlohmann/json.hpp>
#include <string>

#include "base/status.h"
#include "base/text_file.h"

namespace berth {
namespace {

// The parser's node, and the Json that stands for it while a list is read.
constexpr uint64_t kBytesPerValue = 128;

// Stops the parser at the first value beyond a limit.
class Counter final : public nlohmann::json::json_sax_t {
 public:
  bool null() override { return CountValue(); }
  bool boolean(bool /*value*/) override { return CountValue(); }
  bool number_integer(number_integer_t /*value*/) override { return CountValue(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return CountValue(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return CountValue();
  }
  bool string(string_t& /*value*/) override { return CountAllocated(); }
  bool binary(binary_t& /*value*/) override { return CountAllocated(); }
  bool key(string_t& /*value*/) override { return CountAllocated(); }
  bool start_object(size_t /*elements*/) override { return CountAllocated(); }
  bool start_array(size_t /*elements*/) override { return CountAllocated(); }
  bool end_object() override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

  uint64_t values() const { return values_; }
  uint64_t allocated() const { return allocated_; }

 private:
  bool CountValue() { return ++values_ <= kMaxJsonValues; }
  bool CountAllocated() { return ++allocated_ <= kMaxJsonStringsAndContainers && CountValue(); }

  uint64_t values_ = 0;
  uint64_t allocated_ = 0;
};

}  // namespace

absl::StatusOr<uint64_t> ParsedJsonSize(std::string_view text, std::string_view origin) {
  // Json::Parse() reads UTF-16 too.
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    BERTH_ASSIGN_OR_RETURN(const std::string plain, Annotate(AsPlainUtf8(text), origin));
    return ParsedJsonSize(plain, origin);
  }
  Counter counter;
  nlohmann::json::sax_parse(text, &counter, nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
  if (counter.allocated() > kMaxJsonStringsAndContainers) {
    return Invalid(origin, " has more than ", kMaxJsonStringsAndContainers,
                   " strings, keys, lists and objects, which is the limit");
  }
  if (counter.values() > kMaxJsonValues)
    return Invalid(origin, " has more than ", kMaxJsonValues, " values, which is the limit");
  return 2 * text.size() + kBytesPerValue * counter.values();
}

}  // namespace berth
