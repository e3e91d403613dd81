#ifndef BERTH_SERVER_PROXY_EVENT_STREAM_H_
#define BERTH_SERVER_PROXY_EVENT_STREAM_H_

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace berth {

// Follows one streamed completion, over any number of servers. It takes the checkpoints out, and
// passes events on only in whole groups, so that it always knows what the client has.
class EventStream {
 public:
  // Returns what the client is to get. A last event that says that the server is going is dropped.
  std::string Add(std::string_view bytes);

  bool has_ended() const { return has_ended_; }
  // False once the client has had anything that came without a checkpoint.
  bool can_resume() const { return can_resume_; }
  // The body that has the next server go on. It forgets what the client was not given.
  std::string Resume(const std::string& request_body);

 private:
  void Note(std::string_view checkpoint);

  std::string pending_;
  nlohmann::json checkpoint_;  // With all of its tokens.
  bool has_ended_ = false;
  bool can_resume_ = true;
};

// Whether the body of an HTTP error says that the server is going.
bool SaysServerIsGone(std::string_view body);

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_EVENT_STREAM_H_
