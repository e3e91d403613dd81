#ifndef BERTH_SERVER_PROXY_CALL_MEMORY_H_
#define BERTH_SERVER_PROXY_CALL_MEMORY_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

// What a proxy remembers of one gRPC call, so that it can have the next server go on with it. All
// messages are serialized.
class CallMemory {
 public:
  // `method` is "/package.Service/Method". Only calls that run a model are ever repeated.
  static std::unique_ptr<CallMemory> For(std::string_view method);
  virtual ~CallMemory() = default;

  virtual void NoteRequest(const std::string& message) = 0;
  // Returns whether the client is to get it.
  virtual bool NoteResponse(const std::string& message) = 0;

  virtual bool can_resume() const = 0;
  // Whether the client has had all that it asked for so far.
  virtual bool is_answered() const = 0;
  // The requests that begin the call on the next server.
  virtual std::vector<std::string> Resume() = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_CALL_MEMORY_H_
