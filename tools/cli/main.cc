// The `berth` command: its flags, and its exit status.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "base/version.h"
#include "tools/cli/commands.h"
#include "tools/cli/completion.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

CLI::Validator Requires(std::string problem, bool (*holds)(const std::string&)) {
  return {[problem = std::move(problem), holds](std::string& value) {
            return holds(value) ? "" : problem;
          },
          ""};
}

// All that goes into a message of the API must be.
CLI::Validator Utf8() {
  return Requires("it is not valid UTF-8",
                  [](const std::string& value) { return IsValidUtf8(value); });
}

CLI::Validator NamedValue() {
  return Requires("expected a name, then =, then a path", [](const std::string& value) {
    const size_t equals = value.find('=');
    return equals > 0 && equals < value.size() - 1 && IsValidUtf8(value.substr(0, equals));
  });
}

// `berth conformance` is a program of its own, which this process becomes.
absl::Status HandOverConformance(std::vector<char*> words) {
  const auto command = std::find_if(words.begin() + 1, words.end(),
                                    [](std::string_view word) { return word != "--json"; });
  if (command == words.end() || *command != std::string_view("conformance"))
    return absl::OkStatus();
  std::string name = "berth conformance";
  words.erase(command);
  words[0] = name.data();
  words.push_back(nullptr);
  const std::string program = InstallationFolder() / "bin/berth-conformance";
  execv(program.c_str(), words.data());
  return absl::ErrnoToStatus(errno, "cannot run " + Quoted(program));
}

absl::Status ReadPromptFile(RequestArguments& request) {
  constexpr uint64_t kMaxPromptFileBytes = 16 * kMiB;
  if (request.prompt_file.empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(request.prompt, ReadTextFile(request.prompt_file, kMaxPromptFileBytes));
  return absl::OkStatus();
}

Grammar GrammarOf(const CLI::App& app) {
  Grammar grammar = {app.get_name()};
  for (const CLI::Option* option : app.get_options()) {
    // A set of choices shows as "TEXT:{a,b}".
    const std::vector<std::string> type =
        absl::StrSplit(option->get_type_name(), absl::ByAnyChar("{}"));
    for (const std::string& name : option->get_lnames()) {
      Grammar::Flag& flag = grammar.flags.emplace_back("--" + name, option->get_expected_max() > 0);
      if (type.size() == 3) flag.choices = absl::StrSplit(type[1], ',');
    }
  }
  for (const CLI::App* inner : app.get_subcommands({})) {
    Grammar next = GrammarOf(*inner);
    if (!next.name.empty()) {
      grammar.commands.push_back(std::move(next));
      continue;
    }
    // It is a group of options.
    std::ranges::copy_if(next.flags, std::back_inserter(grammar.flags),
                         [](const Grammar::Flag& flag) { return flag.name != "--help"; });
  }
  return grammar;
}

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.fallthrough();
    app_.set_version_flag("--version", absl::StrCat("berth ", kVersion));
    app_.add_flag("--json", arguments_.json, "Print one JSON object");
    AddEndpoint();
    app_.footer("These flags may also follow a command.");
    AddFileCommands();
    AddServe();
    AddProxy();
    AddModelCommands();
    AddNodeCommands();
  }

  int Run(int argc, char** argv) {
    const bool json = std::count(argv, argv + argc, std::string_view("--json")) > 0;
    if (const absl::Status status = HandOverConformance({argv, argv + argc}); !status.ok()) {
      ReportFailure(json, status);
      return kFailure;
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& done) {
      return app_.exit(done);
    } catch (const CLI::ParseError& error) {
      std::string command = "berth";
      for (const CLI::App* level = &app_; !level->get_subcommands().empty();) {
        level = level->get_subcommands()[0];
        command += " " + level->get_name();
      }
      const std::vector<std::string> unknown = app_.remaining();
      ReportFailure(json, Invalid(command == "berth" && !unknown.empty()
                                      ? "there is no command " + Quoted(unknown[0])
                                      : error.what(),
                                  ". See `", command, " --help`."));
      return kWrongUsage;
    }
    if (!drivers_.empty()) arguments_.runtime.drivers = drivers_;
    absl::Status status = ReadPromptFile(arguments_.request);
    if (status.ok()) status = command_(arguments_);
    if (!status.ok()) ReportFailure(arguments_.json, status);
    return status.ok() ? 0 : kFailure;
  }

 private:
  CLI::App* Add(const std::string& name, const std::string& help,
                const std::function<CommandFunction>& command, CLI::App* parent = nullptr) {
    CLI::App* added = (parent != nullptr ? parent : &app_)->add_subcommand(name, help);
    added->group(parent != nullptr ? "Commands" : group_);
    return added->callback([this, command] { command_ = command; });
  }

  // A flag that is given once for each value.
  static CLI::Option* AddRepeated(CLI::App* command, const std::string& name,
                                  std::vector<std::string>& values, const std::string& help) {
    return command->add_option(name, values, help)->allow_extra_args(false);
  }

  template <typename T>
  static CLI::Option* AddList(CLI::App* command, const std::string& name, std::vector<T>& values,
                              const std::string& help) {
    return command->add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("LIST");
  }

  static CLI::Option* AddSeconds(CLI::App* command, const std::string& name,
                                 std::chrono::milliseconds& duration, double least,
                                 const std::string& help) {
    return command
        ->add_option_function<double>(
            name,
            [&duration](double seconds) {
              duration = std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
            },
            help)
        ->check(CLI::Range(least, 7 * 86400.0).description(""))
        ->type_name("SECONDS")
        ->default_str(absl::StrCat(static_cast<double>(duration.count()) / 1000));
  }

  CLI::App* WithName(CLI::App* command, const std::string& label, const std::string& help) {
    command->add_option(label, arguments_.name, help)->required()->check(Utf8());
    return command;
  }

  CLI::App* WithSource(CLI::App* command, const std::string& label, const std::string& help) {
    command->add_option(label, arguments_.source, help)->required();
    return command;
  }

  static CLI::Option* AddSize(CLI::App* command, const std::string& name, uint64_t& bytes,
                              const std::string& help) {
    return command
        ->add_option_function<std::string>(
            name, [&bytes](const std::string& size) { bytes = ParseBytes(size).value(); }, help)
        ->check(Requires("expected a size such as 512MiB or 4GiB",
                         [](const std::string& size) { return ParseBytes(size).value_or(0) > 0; }))
        ->type_name("SIZE");
  }

  void AddEndpoint() {
    Endpoint& endpoint = arguments_.endpoint;
    app_.add_option("--address", endpoint.address,
                    "The server: unix:PATH or HOST:PORT (default: $BERTH_ADDRESS)");
    app_.add_option("--token-file", endpoint.token_file,
                    "Holds the token (default: $BERTH_TOKEN is the token)");
    app_.add_flag("--tls", endpoint.uses_tls, "Use TLS on loopback too");
    app_.add_option("--ca", endpoint.tls.authority,
                    "Verifies the server (default: the system's authorities)")
        ->envname("BERTH_CA");
    CLI::Option* certificate =
        app_.add_option("--cert", endpoint.tls.certificate, "A client certificate")
            ->envname("BERTH_CERT");
    certificate->needs(app_.add_option("--key", endpoint.tls.key, "Its key")
                           ->envname("BERTH_KEY")
                           ->needs(certificate));
    app_.add_flag("--insecure", endpoint.insecure, "Use no TLS, even beyond loopback");
  }

  void AddAccess(CLI::App* serve) {
    ServerOptions& server = arguments_.server;
    CLI::Option* access = serve->add_option("--access", server.access_file,
                                            "A JSON file of credentials and their roles");
    CLI::Option* certificate = serve->add_option("--tls-cert", server.tls.certificate,
                                                 "A PEM certificate for every TCP port");
    certificate->needs(
        serve->add_option("--tls-key", server.tls.key, "Its key")->needs(certificate));
    CLI::Option* authority =
        serve->add_option("--client-ca", server.tls.authority, "Verifies clients' certificates")
            ->needs(certificate, access);
    // As from an unset variable, which must not leave the server open.
    for (CLI::Option* file : {access, certificate, authority})
      file->check(Requires("it is empty", [](const std::string& path) { return !path.empty(); }));
    serve->add_flag("--insecure", server.insecure,
                    "Allow ports beyond loopback without TLS or credentials");
    AddRepeated(serve, "--model-root", server.model_roots,
                "A folder that clients may load calbins from")
        ->type_name("DIR");
    serve->add_option("--upload-dir", server.uploads.folder, "Take uploads, and keep them here")
        ->type_name("DIR");
    AddSize(serve, "--upload-limit", server.uploads.file_limit, "For one upload")
        ->default_str(FormatBytes(server.uploads.file_limit));
    AddSize(serve, "--upload-quota", server.uploads.quota, "For all of them")
        ->default_str(FormatBytes(server.uploads.quota));
  }

  void AddCompileOptions(CLI::App* command) {
    CompileOptions& options = arguments_.compile;
    command
        ->add_option("--weights", options.weights,
                     "How to store a source's weights (default: a GGUF file's own, f32 for an "
                     "encoder, else q8)")
        ->check(CLI::IsMember({"f32", "f16", "bf16", "q8", "q4"}));
    command
        ->add_option("--context", options.context_length,
                     "The most tokens in a sequence (default: the model's, up to 8192)")
        ->check(CLI::Range(2U, UINT32_MAX).description(""));
  }

  void AddPartitionOptions(CLI::App* command) {
    command
        ->add_option("--chips", arguments_.compile.chips, "How many chips to split the model over")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    command->add_option("--parallel", arguments_.compile.parallel, "How to split it")
        ->check(
            CLI::IsMember(std::vector<std::string>(kPartitionNames.begin(), kPartitionNames.end())))
        ->capture_default_str();
  }

  void AddDriverOptions(CLI::App* command) {
    AddRepeated(command, "--driver", drivers_,
                "A driver's name or path, with options: sim:boards=2,memory=4GiB (default: sim)")
        ->type_name("SPEC");
    command
        ->add_option("--threads", arguments_.runtime.threads,
                     "Host threads for the simulator (default: all cores)")
        ->check(CLI::Range(1, 1024).description(""));
  }

  void AddJobsInFlight(CLI::App* command) {
    command
        ->add_option("--jobs-in-flight", arguments_.runtime.jobs_in_flight,
                     "Of each model, if its driver allows")
        ->check(CLI::Range(1, 2))
        ->capture_default_str();
  }

  void AddUrgency(CLI::App* command) {
    RequestArguments& request = arguments_.request;
    command->add_option("--priority", request.priority, "Among the model's requests")
        ->check(CLI::IsMember({"high", "normal", "low"}))
        ->capture_default_str();
    AddSeconds(command, "--timeout", request.timeout, 0.001,
               "Fail if it is unfinished after this long")
        ->default_str("none");
  }

  void AddKvTokens(CLI::App* command) {
    command
        ->add_option("--kv-tokens", arguments_.kv_tokens,
                     "KV room for all of its sequences (default: one full context)")
        ->check(CLI::Range(1U, UINT32_MAX).description(""));
  }

  void AddLoadOptions(CLI::App* command) {
    AddSize(command, "--expert-budget", arguments_.expert_budget,
            "The most that its experts may take of the chip; the rest are read when chosen");
    command
        ->add_option("--assist", arguments_.assist_chip,
                     "A chip of any driver that helps with long prompts")
        ->check(Utf8())
        ->type_name("CHIP");
  }

  void AddBatches(CLI::App* command) {
    AddList(command, "--batch", arguments_.compile.batches,
            "The batch sizes of its programs (default: 1,4,8,16)")
        ->check(CLI::Range(1U, kMaxDecodeBatch).description(""));
  }

  void AddRequest(CLI::App* command) {
    RequestArguments& request = arguments_.request;
    CLI::App* input = command->add_option_group("Input")->require_option(1);
    input->add_option("--prompt", request.prompt, "The text to continue")->check(Utf8());
    input->add_option("--prompt-file", request.prompt_file, "A file that holds it")
        ->type_name("FILE");
    CLI::Option* tokens =
        AddList(input, "--tokens", request.tokens, "The token ids to continue: 1,2,3");
    command->add_flag("--chat", request.chat, "Send the prompt as a user's message")
        ->excludes(tokens);
    command->add_option("--system", request.system, "A system prompt; implies --chat")
        ->check(Utf8())
        ->excludes(tokens);
    command
        ->add_option("--max-tokens", request.max_tokens,
                     "The most tokens to generate (default: 256)")
        ->check(CLI::Range(1U, UINT32_MAX).description(""));
    command->add_option("--temperature", request.temperature, "0, the default, is greedy")
        ->check(CLI::Range(0.0, 1e6).description(""));
    command->add_option("--top-k", request.top_k, "Sample from this many of the likeliest tokens")
        ->check(CLI::Range(0, INT32_MAX).description(""));
    command
        ->add_option("--top-p", request.top_p, "Sample from the likeliest tokens with this share")
        ->check(CLI::Range(1e-30, 1.0).description(""));
    command->add_option("--seed", request.seed, "Makes sampling repeatable");
    AddRepeated(command, "--stop", request.stop, "End before this text; may be repeated")
        ->check(Utf8());
    command->add_flag("--ignore-eos", request.ignore_eos, "Go on past the model's stop tokens");
  }

  void AddFileCommands() {
    group_ = "Without a server";
    const std::string source =
        "A Hugging Face folder, a GGUF file, or a hub id with or without :Q4_K_M";
    const std::string either = "A calbin, a Hugging Face folder, a GGUF file or a hub id";
    CLI::App* compile = WithSource(Add("compile", "Compile a model into a calbin", CompileCommand),
                                   "SOURCE", source);
    compile->add_option("-o,--output", arguments_.output, "The calbin to write")->required();
    AddCompileOptions(compile);
    AddBatches(compile);
    AddPartitionOptions(compile);
    compile->add_flag("--assist", arguments_.compile.assist,
                      "Add programs that share long prompts with a second chip");

    CLI::App* plan =
        WithSource(Add("plan", "Compare a model's partitions, without its weights", PlanCommand),
                   "SOURCE", source);
    plan->add_option("--profile", arguments_.profile, "A JSON file that describes a chip")
        ->type_name("FILE");
    AddList(plan, "--chips", arguments_.chip_counts,
            "The numbers of chips to try (default: 1,2,4,8)")
        ->check(CLI::Range(1, 64).description(""));
    plan->add_option("--prompt-tokens", arguments_.prompt_tokens, "Before the first decoded token")
        ->check(CLI::Range(1, 1 << 20).description(""))
        ->capture_default_str();
    AddCompileOptions(plan);
    AddBatches(plan);
    AddKvTokens(plan);

    WithSource(Add("pack", "Wrap a vendor's native programs in a calbin", PackCommand), "MANIFEST",
               "A JSON file that lists them, with their ports and goldens")
        ->add_option("-o,--output", arguments_.output, "The calbin to write")
        ->required();

    CLI::App* inspect =
        WithSource(Add("inspect", "Show a calbin's programs and reservations", InspectCommand),
                   "FILE", "A calbin");
    inspect->add_flag("-d,--disassemble", arguments_.disassemble, "List every command");
    inspect->add_option("--program", arguments_.program, "Show only this program");
    WithSource(Add("verify", "Check a calbin's hashes and commands", VerifyCommand), "FILE",
               "A calbin");
    WithSource(Add("tokenize", "Show the tokens of a text", TokenizeCommand), "SOURCE", either)
        ->add_option("--text", arguments_.text, "The text")
        ->required();

    CLI::App* run =
        WithSource(Add("run", "Generate text in this process", RunCommand), "SOURCE", either);
    AddRequest(run);
    run->add_option("--logits", arguments_.output,
                    "Write each generated token's logits to this .npy file");
    AddDriverOptions(run);
    AddCompileOptions(run);
    AddPartitionOptions(run);
    AddKvTokens(run);
    AddLoadOptions(run);

    AddBench();
    // HandOverConformance() has taken it before the flags are parsed.
    app_.add_subcommand("conformance", "Check a driver against the rules of the driver guide")
        ->group(group_);
    Add("version", "Show the versions of Berth and its formats", VersionCommand);
    const auto complete = [this](const Arguments& arguments) {
      Print(CompletionScript(GrammarOf(app_), arguments.name));
      return absl::OkStatus();
    };
    Add("completion", "Print a shell's completion script", complete)
        ->add_option("SHELL", arguments_.name, "The shell")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh"}));
  }

  void AddBench() {
    CLI::App* bench = Add("bench", "Measure a calbin here, or a model on a server", BenchCommand);
    CLI::App* subject = bench->add_option_group("Subject")->require_option(1);
    subject->add_option("FILE", arguments_.source, "A calbin, to run in this process");
    CLI::Option* model = AddRepeated(subject, "--model", arguments_.models,
                                     "A model on the server; a soak test takes several")
                             ->check(Utf8())
                             ->type_name("NAME");
    AddDriverOptions(bench);
    const auto tokens = CLI::Range(1, 1 << 20).description("");
    bench->add_option("--prompt-tokens", arguments_.prompt_tokens, "In each prompt")
        ->check(tokens)
        ->capture_default_str();
    bench->add_option("--new-tokens", arguments_.new_tokens, "Decode steps of each sequence")
        ->check(tokens)
        ->capture_default_str();
    bench
        ->add_option("--sequences", arguments_.sequences,
                     "At once (default: 1, and 16 in a soak test)")
        ->check(CLI::Range(1, 1024));
    bench->add_option("--rounds", arguments_.rounds, "How often to run them")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    AddSeconds(
        bench, "--duration", arguments_.duration, 1,
        "Run a soak test for this long: mixed traffic, swaps and faults, with every answer checked")
        ->needs(model);
    AddJobsInFlight(bench);
    AddLoadOptions(bench);
    for (const char* own :
         {"--driver", "--threads", "--jobs-in-flight", "--expert-budget", "--assist"})
      bench->get_option(own)->excludes(model);
  }

  void AddServe() {
    group_ = "With a server";
    RuntimeOptions& runtime = arguments_.runtime;
    CLI::App* serve = Add("serve", "Serve this node's chips", ServeCommand);
    AddRepeated(serve, "--listen", arguments_.server.grpc_addresses,
                "For gRPC: unix:PATH or HOST:PORT (default: the default socket)")
        ->type_name("ADDRESS");
    serve->add_option("--http", arguments_.server.http_address,
                      "Serve the OpenAI-style API on HOST:PORT");
    AddAccess(serve);
    AddDriverOptions(serve);
    serve->add_option("--state-dir", runtime.state_folder,
                      "Keep models, virtual devices and cordons here across restarts");
    AddRepeated(serve, "--load", arguments_.loads,
                "Load a calbin, a folder or a hub id at the start")
        ->check(NamedValue())
        ->type_name("NAME=SOURCE");
    AddCompileOptions(serve);
    serve->add_option("--metrics", arguments_.server.metrics_address,
                      "Serve Prometheus metrics on HOST:PORT");
    serve->add_flag("--allow-faults", arguments_.server.allow_faults, "Let clients inject faults");
    serve->add_flag("--allow-native", runtime.allow_native,
                    "Load native programs, which cannot be verified");
    AddJobsInFlight(serve);
    serve
        ->add_option("--max-requests", runtime.max_requests,
                     "The unfinished requests that one model may have")
        ->check(CLI::Range(1, 2000))
        ->capture_default_str();
    AddSeconds(serve, "--queue-timeout", runtime.queue_timeout, 0.01,
               "How long a request may wait to start");
    AddSeconds(serve, "--watchdog", runtime.watchdog, 0.01,
               "How long a chip with a job may show no progress");
    AddSeconds(serve, "--drain-timeout", runtime.drain_timeout, 0,
               "How long requests may go on at an unload, drain or SIGTERM");
    AddSeconds(serve, "--probe-interval", runtime.probe_interval, 0,
               "Between runs of each model's golden; 0 turns them off");
    serve
        ->add_option("--reset-budget", runtime.reset_budget,
                     "Recoveries of a reset domain within the window")
        ->capture_default_str();
    AddSeconds(serve, "--reset-window", runtime.reset_window, 0, "The window of the reset budget");

    kubelet::Options& kubelet = arguments_.server.kubelet;
    CLI::Option* plugin =
        serve->add_flag("--kubelet", kubelet.enabled, "Offer the chips to Kubernetes pods");
    serve
        ->add_option_function<std::string>(
            "--allocate-by",
            [&kubelet](const std::string& unit) { kubelet.allocates_domains = unit == "domain"; },
            "What a pod gets for each unit that it asks for")
        ->check(CLI::IsMember({"chip", "domain"}))
        ->default_str("chip")
        ->needs(plugin);
    serve->add_option("--kubelet-dir", kubelet.kubelet_folder, "Where kubelet has its sockets")
        ->type_name("DIR")
        ->capture_default_str()
        ->needs(plugin);
  }

  void AddProxy() {
    CLI::App* proxy =
        Add("proxy", "In a pod: load models onto its chips, and give them a port", ProxyCommand);
    AddRepeated(proxy, "--load", arguments_.loads, "A calbin, a folder or a hub id")
        ->check(NamedValue())
        ->type_name("NAME=SOURCE")
        ->required();
    AddRepeated(proxy, "--listen", arguments_.server.grpc_addresses,
                "For both gRPC and HTTP. Beyond loopback, it needs --insecure")
        ->type_name("HOST:PORT")
        ->required();
    AddCompileOptions(proxy);
    AddPartitionOptions(proxy);
    AddKvTokens(proxy);
  }

  void AddModelCommands() {
    const std::string model = "The model's name";
    CLI::App* load = WithName(Add("load", "Load a calbin, and wait until it is ready", LoadCommand),
                              "NAME", model);
    load->add_option("FILE", arguments_.source,
                     "An upload, or a calbin under a model root (default: NAME.calbin)")
        ->check(Utf8());
    AddList(load, "--chips", arguments_.chips, "Pin it to these chips: sim0-0,sim0-1")
        ->check(Utf8());
    load->add_option("--vdevice", arguments_.virtual_device, "Load it onto this virtual device")
        ->check(Utf8());
    AddKvTokens(load);
    AddLoadOptions(load);
    load->add_flag("--replace", arguments_.replace,
                   "Swap it for the model of this name, failing no request");
    WithName(Add("unload", "Unload a model, and wait until its memory is free", UnloadCommand),
             "NAME", model);
    CLI::App* generate =
        WithName(Add("generate", "Stream text from a model", GenerateCommand), "NAME", model);
    AddRequest(generate);
    generate
        ->add_option("--owner", arguments_.request.owner,
                     "Share prompt prefixes with this owner's requests alone")
        ->check(Utf8());

    CLI::App* embed = WithName(Add("embed", "Embed a text", EmbedCommand), "NAME", model);
    embed->add_option("--text", arguments_.text, "The text")->required()->check(Utf8());
    embed->add_flag("--truncate", arguments_.truncate,
                    "Cut a text that is too long, and do not refuse it");
    CLI::App* infer = WithName(Add("infer", "Run a model on tensors", InferCommand), "NAME", model);
    AddRepeated(infer, "--input", arguments_.inputs, "An input")
        ->check(NamedValue())
        ->type_name("PORT=FILE.npy")
        ->required();
    AddRepeated(infer, "--output", arguments_.outputs, "Where to write an output")
        ->check(NamedValue())
        ->type_name("PORT=FILE.npy");
    for (CLI::App* command : {generate, embed, infer}) AddUrgency(command);
    Add("models", "List the models", ModelsCommand);
    WithSource(WithName(Add("upload", "Send a calbin to the server", UploadCommand), "NAME",
                        "What `load` is to find it by"),
               "FILE", "A calbin");
    Add("uploads", "List the uploads", UploadsCommand)
        ->add_option("--delete", arguments_.name, "Delete this one")
        ->check(Utf8())
        ->type_name("NAME");
  }

  void AddNodeCommands() {
    Add("devices", "List the devices, their chips and their links", DevicesCommand);
    Add("health", "Show each chip's state; fails if one is unhealthy", HealthCommand);
    Add("events", "Show what has happened", EventsCommand)
        ->add_flag("-f,--follow", arguments_.follow, "Go on showing new events");
    Add("top", "Watch chips, models and events", TopCommand);
    Add("timeline", "Write the latest jobs as a trace for Perfetto", TimelineCommand)
        ->add_option("-o,--output", arguments_.output, "The JSON file to write")
        ->required();

    CLI::App* vdevice = app_.add_subcommand("vdevice", "Create, list and delete virtual devices")
                            ->group(group_)
                            ->require_subcommand(1);
    CLI::App* create =
        WithName(Add("create", "Create a virtual device", CreateVdeviceCommand, vdevice), "NAME",
                 "Its name");
    AddList(create, "--chips", arguments_.chips, "Its chips")->required()->check(Utf8());
    AddSize(create, "--memory", arguments_.memory,
            "The most that its models may take of those chips");
    create->add_option("--owner", arguments_.owner, "Whose it is")->check(Utf8());
    Add("list", "List the virtual devices", ListVdevicesCommand, vdevice);
    WithName(
        Add("delete", "Delete a virtual device that has no models", DeleteVdeviceCommand, vdevice),
        "NAME", "Its name");

    const std::string target = "A chip, a reset domain or a device";
    WithName(Add("reset", "Reset a domain, and check that it comes back", ResetCommand), "TARGET",
             target);
    WithName(Add("cordon", "Close chips to new models", CordonCommand), "TARGET", target);
    WithName(Add("drain", "Cordon chips, and move or suspend their models", DrainCommand), "TARGET",
             target);
    WithName(Add("uncordon", "Put chips back in service", UncordonCommand), "TARGET", target);
    CLI::App* fault =
        WithName(Add("fault", "Inject a fault, on a server with --allow-faults", FaultCommand),
                 "CHIP", "The chip");
    fault
        ->add_option("KIND", arguments_.fault,
                     "ccu-exception, hang, corrupt-output, device-lost, driver-crash, ...")
        ->required()
        ->check(Utf8());
    fault->add_option("--after-jobs", arguments_.after_jobs,
                      "Let the chip start this many jobs first");
  }

  CLI::App app_{"Berth: one set of controls for every accelerator on a node.", "berth"};
  std::string group_;
  Arguments arguments_;
  std::vector<std::string> drivers_;
  std::function<CommandFunction> command_;
};

}  // namespace
}  // namespace berth::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the flags above can throw.
int main(int argc, char** argv) {
  absl::InitializeLog();
  // The libraries' own logs would only repeat Berth's errors, less clearly.
  const bool debugging = berth::EnvironmentVariable("BERTH_DEBUG").has_value();
  absl::SetStderrThreshold(debugging ? absl::LogSeverityAtLeast::kInfo
                                     : absl::LogSeverityAtLeast::kFatal);
  if (debugging) absl::SetGlobalVLogLevel(1);
  return berth::cli::Parser().Run(argc, argv);
}
