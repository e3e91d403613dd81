#include "text/chat/reply_grammar.h"

#include <algorithm>

#include "base/status.h"
#include "base/utf8.h"
#include "text/grammar/json_schema.h"

namespace berth {
namespace {

using Rule = Grammar::Rule;

bool IsStrict(const JsonValue& tool) {
  const bool* is_strict = tool["function"]["strict"].As<bool>();
  return is_strict != nullptr && *is_strict;
}

// Any text up to the first `tag`, and then `after`. The tag's first byte occurs in it only once.
Rule TextUntil(Grammar& g, std::string_view tag, Rule after, bool may_end_first) {
  std::vector<Rule> seen(tag.size());  // By how much of the tag the text ends with.
  std::ranges::generate(seen, [&] { return g.Choice(); });
  seen.push_back(after);
  for (size_t i = 0; i < tag.size(); ++i) {
    const auto others = Grammar::ByteSet().set().reset(tag[0]).reset(tag[i]);
    g.AddOption(seen[i], g.Sequence({g.Literal(tag.substr(i, 1)), seen[i + 1]}));
    g.AddOption(seen[i], g.Sequence({g.Literal(tag.substr(0, 1)), seen[1]}));
    g.AddOption(seen[i], g.Sequence({g.Byte(others), seen[0]}));
    if (may_end_first) g.AddOption(seen[i], g.Literal(""));
  }
  return seen[0];
}

absl::StatusOr<Rule> AddCall(Grammar& g, const ChatOptions& options, CallFormat format) {
  const JsonValue anything = {true};
  const JsonValue nothing = {JsonValue::Object{{"properties", {JsonValue::Object()}}}};
  const Rule call = g.Choice();
  for (const JsonValue& tool : options.tools) {
    const auto* name = tool["function"]["name"].As<std::string>();
    if (name == nullptr) return Invalid("a tool has no name");
    if (!options.required_tool.empty() && *name != options.required_tool) continue;
    const JsonValue& given = tool["function"]["parameters"];
    const bool is_enforced = options.requires_call || IsStrict(tool);
    BERTH_ASSIGN_OR_RETURN(
        const Rule arguments,
        AddJsonSchema(g,
                      !is_enforced      ? anything
                      : given.is_null() ? nothing
                                        : given,
                      "the schema of the tool " + Quoted(*name), schema::kObject));
    const std::string opening =
        absl::StrCat(R"({"name": )", JsonString(*name),
                     format == CallFormat::kTagged ? R"(, "arguments": )" : R"(, "parameters": )");
    g.AddOption(call, g.Sequence({g.Literal(opening), arguments, g.Literal("}")}));
  }
  return call;
}

// The calls, or else content that is free. `is_free` is whether the latter is allowed.
absl::StatusOr<Rule> AddCalls(Grammar& g, const ChatOptions& options, CallFormat format,
                              bool is_free) {
  BERTH_ASSIGN_OR_RETURN(const Rule call, AddCall(g, options, format));
  if (format == CallFormat::kBare) {
    if (!is_free) return call;
    const Rule first = g.Byte(~g[g.ByteOf("{ \t\r\n")].bytes);
    return g.Choice({call, g.Sequence({first, g.Repeat(g.ByteIn(0, 255))})});
  }
  const Rule newline = g.Literal("\n");
  const Rule start = g.Literal(kCallStart);
  Rule rest = g.Sequence({newline, call, newline, g.Literal(kCallEnd)});
  if (options.allows_several_calls && options.required_tool.empty())
    rest = g.Sequence({rest, g.Repeat(g.Sequence({newline, start, rest}))});
  return is_free ? TextUntil(g, kCallStart, rest, /*may_end_first=*/true)
                 : g.Sequence({start, rest});
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Grammar>> ReplyGrammar(const std::optional<JsonValue>& schema,
                                                            const ChatOptions& options,
                                                            ReplyFormat format) {
  if (!schema && !options.requires_call && std::ranges::none_of(options.tools, IsStrict))
    return nullptr;
  auto grammar = std::make_shared<Grammar>();
  Grammar& g = *grammar;
  Rule reply = g.Choice();
  if (schema && !options.requires_call) {
    BERTH_ASSIGN_OR_RETURN(const Rule content, AddJsonSchema(g, *schema, "the answer's schema"));
    g.AddOption(reply, content);
  }
  if (format.calls != CallFormat::kNone) {
    BERTH_ASSIGN_OR_RETURN(const Rule calls,
                           AddCalls(g, options, format.calls, !schema && !options.requires_call));
    g.AddOption(reply, calls);
  }
  if (format.reasoning != ReplyFormat::Reasoning::kNone) {
    const Rule answer = g.Sequence({g.Repeat(g.Literal("\n"), 0, 2), reply});
    const Rule reasoned = TextUntil(g, kReasoningEnd, answer, /*may_end_first=*/false);
    reply = format.reasoning == ReplyFormat::Reasoning::kBegun
                ? reasoned
                : g.Choice({reply, g.Sequence({g.Literal(kReasoningStart), reasoned})});
  }
  if (!g.Finish(reply)) return Invalid("the schema allows no value, so there can be no answer");
  return grammar;
}

}  // namespace berth
