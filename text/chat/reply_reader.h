#ifndef BERTH_TEXT_CHAT_REPLY_READER_H_
#define BERTH_TEXT_CHAT_REPLY_READER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat.h"

namespace berth {

// Takes an answer apart into reasoning, content and calls, while it is being written. The result
// does not depend on how the text is cut into pieces. What looks like a call and is none, such as
// one that the token limit cut short, is content. Not thread-safe.
class ReplyReader {
 public:
  // What has become certain.
  struct Parts {
    bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }

    std::string reasoning;
    std::string content;
    std::vector<ToolCall> calls;  // Each is whole, and has no id yet.
  };

  // In the bare format, only one of `tool_names` makes an object a call.
  ReplyReader(ReplyFormat format, std::vector<std::string> tool_names);

  // Adds to `parts`. With `is_last` it holds nothing back.
  void Read(std::string_view text, bool is_last, Parts& parts);

 private:
  enum class State {
    kBeforeReasoning,
    kReasoning,
    kBeforeContent,
    kContent,
    kTaggedCall,
    kBareCall
  };

  // Returns whether it has moved to another state, which may have work to do.
  bool Step(bool is_last, Parts& parts);
  // Moves the text before `tag` to `out`, without the white space that touches the tag. Returns
  // whether the tag was found. It then starts what is held.
  bool ReadUpTo(std::string_view tag, bool is_last, std::string& out);
  bool ReadTaggedCall(bool is_last, Parts& parts);
  std::optional<ToolCall> ParseCall(std::string_view text) const;
  void Enter(State state, size_t bytes_to_drop, bool drops_space);

  const ReplyFormat format_;
  const std::vector<std::string> tool_names_;
  State state_;
  std::string held_;
  bool drops_space_;  // Whether white space that comes next belongs to a tag.
  // How far the search for the end of a call has come.
  size_t scanned_ = 0;
  bool is_in_string_ = false;
};

}  // namespace berth

#endif  // BERTH_TEXT_CHAT_REPLY_READER_H_
