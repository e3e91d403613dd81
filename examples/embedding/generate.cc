// generate CALBIN PROMPT: loads a model and continues a text, with no server.

#include <berth/berth.h>

#include <iostream>

namespace {

berth::api::Status Run(const char* calbin, const char* prompt) {
  const auto runtime = berth::api::Runtime::Create();
  if (!runtime.ok()) return {runtime.code, runtime.message};
  if (auto loaded = runtime.value->Load("model", calbin); !loaded.ok()) return loaded;

  berth::api::GenerateRequest request;
  request.prompt = prompt;
  request.max_tokens = 32;
  return runtime.value->Generate("model", request, [](const berth::api::Token& token) {
    std::cout << token.text << (token.finish_reason.empty() ? "" : "\n") << std::flush;
    return true;
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: generate CALBIN PROMPT\n";
    return 2;
  }
  const berth::api::Status status = Run(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message << "\n";
  return status.ok() ? 0 : 1;
}
