// The commands of `berth`, and their arguments. main.cc parses them; docs/cli.md
// describes them.

#ifndef BERTH_TOOLS_CLI_COMMANDS_H_
#define BERTH_TOOLS_CLI_COMMANDS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/compile.h"
#include "runtime/runtime.h"
#include "server/options.h"
#include "tools/cli/endpoint.h"

namespace berth::cli {

struct RequestArguments {
  std::optional<std::string> prompt;
  std::string prompt_file;  // It has been read into `prompt` when a command starts.
  std::vector<int32_t> tokens;
  bool chat = false;
  std::optional<std::string> system;
  uint32_t max_tokens = 0;
  double temperature = 0;
  int32_t top_k = 0;
  double top_p = 1;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  std::string owner;
  // These two are for embed and infer too.
  std::string priority = "normal";
  std::chrono::milliseconds timeout{};
};

// Each command reads the members that it has flags for.
struct Arguments {
  bool json = false;
  Endpoint endpoint;

  std::string source;  // A calbin, a folder, a GGUF file or a hub id.
  std::string name;    // A model, a virtual device, or a chip or domain.
  std::string output;
  std::string text;
  CompileOptions compile;
  RuntimeOptions runtime;
  RequestArguments request;

  // inspect
  bool disassemble = false;
  std::string program;
  // plan
  std::string profile;
  std::vector<uint32_t> chip_counts = {1, 2, 4, 8};
  // bench
  uint32_t prompt_tokens = 512;
  uint32_t new_tokens = 64;
  std::optional<uint32_t> sequences;
  uint32_t rounds = 1;
  std::vector<std::string> models;
  std::chrono::milliseconds duration{};
  // serve
  ServerOptions server;
  std::vector<std::string> loads;
  // load and vdevice
  std::vector<std::string> chips;
  std::string virtual_device;
  uint32_t kv_tokens = 0;
  bool replace = false;
  uint64_t expert_budget = 0;
  std::string assist_chip;
  uint64_t memory = 0;
  std::string owner;
  // embed and infer
  bool truncate = false;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // events
  bool follow = false;
  // fault
  std::string fault;
  uint32_t after_jobs = 0;
};

using CommandFunction = absl::Status(const Arguments&);

// Without a server.
CommandFunction CompileCommand, PackCommand, InspectCommand, VerifyCommand, TokenizeCommand;
CommandFunction PlanCommand, VersionCommand, RunCommand, BenchCommand, SoakCommand, ServeCommand,
    ProxyCommand;
// On models.
CommandFunction LoadCommand, UnloadCommand, ModelsCommand, UploadCommand, UploadsCommand;
CommandFunction GenerateCommand, EmbedCommand, InferCommand;
// On the node.
CommandFunction DevicesCommand, HealthCommand, EventsCommand, TopCommand, TimelineCommand;
CommandFunction CreateVdeviceCommand, ListVdevicesCommand, DeleteVdeviceCommand;
CommandFunction ResetCommand, CordonCommand, DrainCommand, UncordonCommand, FaultCommand;

// A runtime in this process, which reports its chips' faults on standard error.
absl::StatusOr<std::unique_ptr<Runtime>> StartRuntime(RuntimeOptions options);

// The path of a calbin: `source` itself if it is a file but not GGUF, or else its compiled form in
// the user's cache.
absl::StatusOr<std::filesystem::path> CalbinFor(const std::string& source, CompileOptions options);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMMANDS_H_
