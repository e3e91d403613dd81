#include "tools/cli/yaml_message.h"

#include <yaml.h>

#include <set>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"

namespace berth::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr uint64_t kMaxFileBytes = kMiB;
// An alias counts each time that it is used.
constexpr size_t kMaxValues = 100'000;

std::string TextOf(const yaml_node_t& node) {
  if (node.type != YAML_SCALAR_NODE) return "";
  return {node.data.scalar.value, node.data.scalar.value + node.data.scalar.length};
}

bool IsNull(const yaml_node_t& node) {
  return node.type == YAML_SCALAR_NODE && node.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
         (node.data.scalar.length == 0 || TextOf(node) == "null" || TextOf(node) == "~");
}

class Reader {
 public:
  explicit Reader(yaml_document_t& document) : document_(document) {}

  absl::Status Read(const yaml_node_t& node, Message& message) {
    if (node.type != YAML_MAPPING_NODE) return Wrong(node, "expected keys with values");
    std::set<const FieldDescriptor*> seen;
    for (const yaml_node_pair_t& pair :
         std::span(node.data.mapping.pairs.start, node.data.mapping.pairs.top)) {
      const yaml_node_t& key = At(pair.key);
      const yaml_node_t& value = At(pair.value);
      const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(TextOf(key));
      if (field == nullptr) return Wrong(key, "there is no key ", Quoted(TextOf(key)), " here");
      if (!seen.insert(field).second) return Wrong(key, field->name(), " is given twice");
      if (IsNull(value)) continue;
      if (!field->is_repeated()) {
        BERTH_RETURN_IF_ERROR(ReadValue(value, *field, message));
        continue;
      }
      if (value.type != YAML_SEQUENCE_NODE) return Wrong(value, field->name(), " must be a list");
      for (const int item :
           std::span(value.data.sequence.items.start, value.data.sequence.items.top))
        BERTH_RETURN_IF_ERROR(ReadValue(At(item), *field, message));
    }
    return absl::OkStatus();
  }

 private:
  template <typename... Parts>
  static absl::Status Wrong(const yaml_node_t& node, const Parts&... parts) {
    return Invalid("line ", node.start_mark.line + 1, ": ", parts...);
  }

  const yaml_node_t& At(int index) { return *yaml_document_get_node(&document_, index); }

  absl::Status ReadValue(const yaml_node_t& node, const FieldDescriptor& field, Message& message) {
    if (++values_ > kMaxValues) return Wrong(node, "the file has over ", kMaxValues, " values");
    const auto& fields = *message.GetReflection();
    const FieldDescriptor::CppType type = field.cpp_type();
    if (type == FieldDescriptor::CPPTYPE_MESSAGE)
      return Read(node, field.is_repeated() ? *fields.AddMessage(&message, &field)
                                            : *fields.MutableMessage(&message, &field));
    if (node.type != YAML_SCALAR_NODE) return Wrong(node, field.name(), " must be a single value");
    const std::string text = TextOf(node);
    if (type == FieldDescriptor::CPPTYPE_STRING) {
      field.is_repeated() ? fields.AddString(&message, &field, text)
                          : fields.SetString(&message, &field, text);
    } else if (bool flag = false;
               type == FieldDescriptor::CPPTYPE_BOOL && absl::SimpleAtob(text, &flag)) {
      fields.SetBool(&message, &field, flag);
    } else if (uint32_t number = 0;
               type == FieldDescriptor::CPPTYPE_UINT32 && absl::SimpleAtoi(text, &number)) {
      fields.SetUInt32(&message, &field, number);
    } else if (const auto bytes = ParseBytes(text);
               type == FieldDescriptor::CPPTYPE_UINT64 && bytes.ok()) {
      fields.SetUInt64(&message, &field, *bytes);
    } else {
      return Wrong(node, field.name(), " is ", Quoted(text), ", and must be ",
                   type == FieldDescriptor::CPPTYPE_BOOL     ? "true or false"
                   : type == FieldDescriptor::CPPTYPE_UINT64 ? "a size, such as 4GiB"
                                                             : "a whole number");
    }
    return absl::OkStatus();
  }

  yaml_document_t& document_;
  size_t values_ = 0;
};

// The parser takes quadratic time for deep nesting, so that is found first.
absl::Status CheckDepth(const std::string& text) {
  constexpr int kMaxDepth = 16;
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  const absl::Cleanup release = [&] { yaml_parser_delete(&parser); };
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()),
                               text.size());
  int depth = 0;
  int documents = 0;
  for (yaml_event_t event; yaml_parser_parse(&parser, &event) != 0;) {
    const yaml_event_type_t type = event.type;
    yaml_event_delete(&event);
    if (type == YAML_STREAM_END_EVENT) return absl::OkStatus();
    if (type == YAML_DOCUMENT_START_EVENT && ++documents > 1)
      return Invalid("it has several documents, and may have one");
    if (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT) --depth;
    if ((type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT) &&
        ++depth > kMaxDepth)
      return Invalid("it is nested more than ", kMaxDepth, " deep");
  }
  return Invalid("line ", parser.problem_mark.line + 1, ": ", parser.problem);
}

absl::Status Parse(const std::string& text, Message& message) {
  BERTH_RETURN_IF_ERROR(CheckDepth(text));
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  const absl::Cleanup release = [&] { yaml_parser_delete(&parser); };
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text.data()),
                               text.size());
  yaml_document_t document;
  if (yaml_parser_load(&parser, &document) == 0)
    return Invalid("line ", parser.problem_mark.line + 1, ": ", parser.problem);
  const absl::Cleanup release_document = [&] { yaml_document_delete(&document); };
  const yaml_node_t* root = yaml_document_get_root_node(&document);
  return root != nullptr ? Reader(document).Read(*root, message) : Invalid("it is empty");
}

}  // namespace

absl::Status ReadYaml(const std::filesystem::path& path, Message& message) {
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxFileBytes));
  return Annotate(Parse(text, message), Quoted(path.native()));
}

}  // namespace berth::cli
