#include "tests/fuzz/targets.h"

#include <array>
#include <cstdlib>
#include <numeric>
#include <random>

#include "absl/log/check.h"
#include "base/file.h"
#include "compiler/compile.h"
#include "compiler/source/safetensors.h"
#include "compiler/text_import.h"
#include "driver_shim/driver_spec.h"
#include "text/chat/chat_template.h"
#include "text/grammar/constraint.h"
#include "text/grammar/json_schema.h"
#include "text/tokenizer.h"

namespace berth::fuzz {
namespace {

std::filesystem::path Stored(std::string_view name, std::string_view bytes) {
  CHECK_OK(CreateFolders(Scratch() / name));
  std::filesystem::path path = Scratch() / name / name;
  CHECK_OK(File::OpenForWriting(path)->WriteAt(0, AsBytes(bytes)));
  std::filesystem::resize_file(path, bytes.size());
  return path;
}

std::vector<std::string> Samples(std::string_view extension) {
  std::vector<std::string> samples;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/seeds")) {
    if (entry.path().extension() == extension)
      samples.push_back(ReadFile(entry.path(), 1 << 20).value());
  }
  return samples;
}

bool Tokenizes(const std::filesystem::path& path) {
  auto source = ModelSource::Open(path, IgnoreProgress);
  const auto text = source.ok() ? ImportTextModel(*source) : source.status();
  if (!text.ok() || !text->has_tokenizer()) return false;
  const auto tokenizer = Tokenizer::Create(text->tokenizer());
  const auto tokens =
      tokenizer.ok() ? (*tokenizer)->EncodePrompt(" ab ba<s>ab\n12 é😀  ") : tokenizer.status();
  if (!tokens.ok()) return false;
  std::string decoded;
  for (const int32_t token : *tokens) decoded += (*tokenizer)->TokenBytes(token);
  return !decoded.empty();
}

bool RunSafetensors(std::string_view input) {
  const auto tensors = OpenSafetensors(Stored("model.safetensors", input));
  if (!tensors.ok()) return false;
  for (const auto& [name, tensor] : *tensors) {
    if (tensor.type == 0 || tensor.shape.size() != 2 || tensor.shape[0] == 0) continue;
    std::vector<std::byte> last(tensor.row_bytes());
    CHECK_OK(tensor.ReadRows(tensor.shape[0] - 1, last));
  }
  return true;
}

bool RunGguf(std::string_view input) {
  const std::filesystem::path path = Stored("model.gguf", input);
  const bool tokenizes = Tokenizes(path);
  return Compile(path, {.context_length = 8, .batches = {1}}, Scratch() / "out.calbin").ok() &&
         tokenizes;
}

bool RunTokenizer(std::string_view input) {
  return Tokenizes(Stored("tokenizer.json", input).parent_path());
}

bool RunTemplate(std::string_view input) {
  text_model::ChatTemplate spec;
  spec.set_source(input);
  const ChatTemplate parsed(spec);
  parsed.FindCallFormat();
  return !parsed.SampleConversation().empty();
}

// Whatever the schema lets a writer finish must be JSON.
bool RunSchema(std::string_view input) {
  const auto schema = JsonValue::Parse(input, "");
  const auto grammar = std::make_shared<Grammar>();
  const auto rule = schema.ok() ? AddJsonSchema(*grammar, *schema, "") : schema.status();
  if (!rule.ok() || !grammar->Finish(*rule)) return false;
  std::array<char, 256> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<std::string_view> tokens;
  for (const char& byte : bytes) tokens.emplace_back(&byte, 1);
  Constraint constraint(grammar, std::make_shared<TokenTrie>(tokens), {});
  std::mt19937 random(input.size());
  for (std::string text; text.size() < 200;) {
    const auto allowed = constraint.Allowed();
    if (!allowed.ok()) return false;
    size_t token = random() % 256;
    while (((*allowed)[token / 64] >> token % 64 & 1) == 0) token = random() % 256;
    constraint.Advance(tokens[token]);
    text += tokens[token];
    if (!constraint.is_finished()) continue;
    const absl::Status status = JsonValue::Parse(text, "").status();
    CHECK(status.ok() || status.message().starts_with(" nests")) << status;
    break;
  }
  return true;
}

}  // namespace

const std::filesystem::path& Scratch() {
  static const struct Folder {
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::filesystem::path path;
  } kFolder = {[] {
    std::string pattern = std::filesystem::temp_directory_path() / "berth-fuzz-XXXXXX";
    CHECK(mkdtemp(pattern.data()) != nullptr);
    return pattern;
  }()};
  return kFolder.path;
}

const std::vector<Target>& Targets() {
  static const std::vector<Target> kTargets = {
      {"calbin", RunCalbin, CalbinSeeds},
      {"onnx", RunOnnx, OnnxSeeds},
      {"safetensors", RunSafetensors, [] { return Samples(".safetensors"); }},
      {"gguf", RunGguf, [] { return Samples(".gguf"); }},
      {"tokenizer", RunTokenizer, [] { return Samples(".json"); }},
      {"template", RunTemplate, [] { return Samples(".jinja"); }},
      {"schema", RunSchema, [] { return Samples(".schema"); }},
      {"driver_spec", [](std::string_view input) { return DriverSpec::Parse(input).ok(); },
       [] {
         return std::vector<std::string>{"sim:boards=2,memory=4GiB,isolate=true",
                                         "./libmine.so:name=own"};
       }}};
  return kTargets;
}

}  // namespace berth::fuzz
