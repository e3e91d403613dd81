// embedding_client DECODER ENCODER TEXT TOKEN...: makes every call of the first release's berth.h,
// and prints what came back. It must stay C++17 that compiles against that header.

#include <berth/berth.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

namespace {

namespace api = berth::api;

void Check(const api::Status& status) {
  if (status.ok()) return;
  std::cerr << status.message << "\n";
  std::exit(1);
}

void UseEncoder(api::Runtime& runtime, const std::string& text) {
  const auto embedding = runtime.Embed("encoder", text);
  Check(embedding);
  std::cout << "embedding:";
  for (const float value : embedding.value) std::cout << " " << value;

  const std::string one("\1\0\0\0", 4);
  const auto outputs = runtime.Infer(
      "encoder", {{"input_ids", "i32", {1, 1}, one}, {"attention_mask", "i32", {1, 1}, one}});
  Check(outputs);
  std::cout << "\noutputs:";
  for (const api::Tensor& tensor : outputs.value) std::cout << " " << tensor.name;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  const auto created = api::Runtime::Create();
  Check(created);
  api::Runtime& runtime = *created.value;
  api::LoadOptions options;
  options.chips = {"sim0-1"};
  Check(runtime.Load("decoder", argv[1], options));
  Check(runtime.Load("encoder", argv[2]));
  Check(runtime.Reset("sim0-1"));
  UseEncoder(runtime, argv[3]);

  api::GenerateRequest request;
  for (int i = 4; i < argc; ++i) request.tokens.push_back(std::stoi(argv[i]));
  request.max_tokens = 6;
  const auto print = [](const api::Token& token) {
    std::cout << " " << token.id << " " << token.finish_reason;
    return true;
  };
  std::cout << "\ntokens:";
  Check(runtime.Generate("decoder", request, print));

  std::cout << "\nresets:";
  runtime.ForEachChip(
      [](const api::Chip& chip) { std::cout << " " << chip.id << "=" << chip.resets; });
  Check(runtime.Unload("decoder"));
  std::cout << "\nunloaded: " << static_cast<int>(runtime.Generate("decoder", request, print).code)
            << "\n";
}
