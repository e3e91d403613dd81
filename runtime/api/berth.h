// Berth inside your own process, with no server. C++17, and the standard library alone.
//
//   c++ main.cc $(pkg-config --cflags --libs berth)
//
// A program that was built against this header works with every later libberth.so. For
// that, a struct that starts with struct_size may gain members at its end, as may one that
// only a callback sees. All other structs are frozen.

#ifndef BERTH_BERTH_H_
#define BERTH_BERTH_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace berth::api {

// gRPC's status codes, with the meanings that the API gives them.
enum class Code : int32_t {
  kOk = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
};

struct [[nodiscard]] Status {
  bool ok() const { return code == Code::kOk; }

  Code code = Code::kOk;
  std::string message;
};

// `value` means something only if ok().
template <typename T>
struct [[nodiscard]] Result : Status {
  T value{};
};

struct RuntimeOptions {
  size_t struct_size = sizeof(RuntimeOptions);
  std::vector<std::string> drivers = {"sim"};  // Specs, as --driver takes them.
  uint32_t threads = 0;                        // For the simulator. 0: all cores.
  bool allow_native = false;                   // Native programs cannot be verified.
};

struct LoadOptions {
  size_t struct_size = sizeof(LoadOptions);
  std::vector<std::string> chips;  // Pins the model. Else Berth chooses, and may move it.
  uint32_t kv_tokens = 0;          // The room that its sequences share. 0: one full context.
  bool replace = false;            // Swaps it for the model of this name, failing no request.
};

struct Message {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

struct GenerateRequest {
  size_t struct_size = sizeof(GenerateRequest);
  // Give one of these three.
  std::string prompt;
  std::vector<int32_t> tokens;
  std::vector<Message> messages;

  uint32_t max_tokens = 256;
  double temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;
  double top_p = 1;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  std::string owner;  // It reuses the prompts of this owner's requests, and of no others.
};

// Only callbacks see these two.
struct Token {
  int32_t id = 0;
  std::string text;           // Valid UTF-8. It can lag behind the tokens.
  std::string finish_reason;  // "stop" or "length" on the last one, and else empty.
};

struct Chip {
  std::string id;
  std::string state;  // "HEALTHY", and so on.
  std::string reason;
  std::string reset_domain;
  uint64_t memory_bytes = 0;
  uint64_t memory_used_bytes = 0;
  uint64_t resets = 0;
};

struct Tensor {
  std::string name;
  std::string type;  // "f32", "f16", "i64", "i32", "i8", "u8" or "bool".
  std::vector<uint32_t> shape;
  std::string data;  // Row-major.
};

// One node's chips and the models on them. It recovers from faults by itself, and a request
// goes on from its last token.
//
// Calls return when they are done, and callbacks run on the caller's thread. Any number of
// threads may call at once, and their requests are batched. None may during destruction.
class Runtime {
 public:
  static Result<std::unique_ptr<Runtime>> Create(const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // `path` is a calbin, from `berth compile` or `berth pack`.
  Status Load(const std::string& name, const std::string& path, const LoadOptions& options = {});
  Status Unload(const std::string& name);

  // If `on_token` returns false or throws, the request ends there.
  Status Generate(const std::string& model, const GenerateRequest& request,
                  const std::function<bool(const Token&)>& on_token);
  Result<std::vector<Tensor>> Infer(const std::string& model, const std::vector<Tensor>& inputs);
  Result<std::vector<float>> Embed(const std::string& model, const std::string& text);

  void ForEachChip(const std::function<void(const Chip&)>& visit) const;
  // Resets the domain of a chip, and succeeds only if its chips and models come back.
  Status Reset(const std::string& chip);

 private:
  struct Core;
  explicit Runtime(std::unique_ptr<Core> core);

  std::unique_ptr<Core> core_;
};

}  // namespace berth::api

#endif  // BERTH_BERTH_H_
