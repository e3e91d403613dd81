#include "text/chat/reply_reader.h"

#include "base/testing.h"
#include "text/chat/reply_grammar.h"
#include "text/grammar/automaton.h"

namespace berth {
namespace {

using enum ReplyFormat::Reasoning;
constexpr ReplyFormat kTagged = {kPossible, CallFormat::kTagged};
constexpr ReplyFormat kBare = {kNone, CallFormat::kBare};

// "reasoning|content|calls", which must be the same for pieces of every size.
std::string Read(ReplyFormat format, std::string_view text) {
  std::string first;
  for (size_t size = text.size(); size > 0; --size) {
    ReplyReader reader(format, {"f"});
    ReplyReader::Parts parts;
    for (size_t at = 0; at < text.size(); at += size)
      reader.Read(text.substr(at, size), at + size >= text.size(), parts);
    std::string result = absl::StrCat(parts.reasoning, "|", parts.content, "|");
    for (const ToolCall& call : parts.calls) result += call.name + call.arguments;
    if (first.empty()) first = result;
    EXPECT_EQ(result, first) << size;
  }
  return first;
}

TEST(ReplyReaderTest, ReasoningComesApartOnlyAtTheStart) {
  EXPECT_EQ(Read(kTagged, "\n<think>\na < b\n</think>\n\nYes. "), "a < b|Yes. |");
  EXPECT_EQ(Read({kBegun}, "a</think>b</think>"), "a|b</think>|");
  EXPECT_EQ(Read({kBegun}, "cut short </thi"), "cut short </thi||");
  EXPECT_EQ(Read(kTagged, " <thin, <think>"), "| <thin, <think>|");
  EXPECT_EQ(Read({}, " <think>a</think><tool_call>"), "| <think>a</think><tool_call>|");
}

TEST(ReplyReaderTest, TaggedCalls) {
  EXPECT_EQ(Read(kTagged,
                 "On it.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\":1,\"a\":2}}\n"
                 "</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>\n"),
            R"(|On it.|f{"z": 1, "a": 2}g{})");
  EXPECT_EQ(Read(kTagged, R"(<tool_call>{"name": "f", "arguments": {"a": "\"</tool_call>"}})"),
            R"(||f{"a": "\"</tool_call>"})");
  EXPECT_EQ(Read(kTagged, R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1}"}</tool_call>)"),
            R"(||f{"a": 1})");
  EXPECT_EQ(Read(kTagged, R"(a <tool_call>no</tool_call> b<tool_call>{"name": "\)"),
            R"(|a <tool_call>no</tool_call> b<tool_call>{"name": "\|)");
}

TEST(ReplyReaderTest, ABareObjectIsACallOnlyIfItNamesATool) {
  EXPECT_EQ(Read(kBare, R"( {"name": "f", "parameters": {"a": 1}})"), R"(||f{"a": 1})");
  EXPECT_EQ(Read(kBare, R"({"name": "Ann", "parameters": {}})"),
            R"(|{"name": "Ann", "parameters": {}}|)");
  EXPECT_EQ(Read(kBare, "Use {braces}."), "|Use {braces}.|");
}

TEST(ReplyReaderTest, TextIsNotHeldBackLongerThanItMustBe) {
  ReplyReader reader(kTagged, {});
  ReplyReader::Parts parts;
  reader.Read("a <b <tool", false, parts);
  EXPECT_EQ(parts.content, "a <b");
}

TEST(ReplyGrammarTest, AStrictToolBindsOnlyItsCalls) {
  const JsonValue tool = Must(JsonValue::Parse(
      R"({"function": {"name": "f", "strict": true, "parameters": {"required": ["a"]}}})", ""));
  const auto matches = [&](ReplyFormat format, bool requires_call, std::string_view text) {
    Automaton automaton(Must(ReplyGrammar({}, {{tool}, requires_call}, format)));
    Automaton::State state = automaton.Start();
    for (const char byte : text) state = automaton.Next(state, static_cast<uint8_t>(byte));
    return automaton.IsMatch(state);
  };
  const std::string call =
      "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>";
  EXPECT_TRUE(matches(kTagged, false, "Only <tool> words"));
  EXPECT_TRUE(matches(kTagged, false, "Well <" + call + "\n" + call));
  EXPECT_FALSE(matches(kTagged, false, "<<tool_call>\n{}\n</tool_call>"));
  EXPECT_TRUE(matches(kTagged, true, "<think>hm</think>\n\n" + call));
  EXPECT_FALSE(matches(kTagged, true, "Well " + call));
  EXPECT_TRUE(matches(kBare, false, "Only {words}"));
  EXPECT_TRUE(matches(kBare, false, R"({"name": "f", "parameters": {"a": 1}})"));
  EXPECT_FALSE(matches(kBare, false, R"({"name": "f", "parameters": {}})"));
}

}  // namespace
}  // namespace berth
