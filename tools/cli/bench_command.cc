// bench: of a calbin in this process, or of a model on a server.

#include <chrono>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "calbin/calbin.h"
#include "calbin/state_groups.h"
#include "calbin/verifier.h"
#include "runtime/runtime.h"
#include "server/batch.h"
#include "server/translation.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/local_runtime.h"
#include "tools/cli/soak_command.h"
#include "tools/cli/stream_timing.h"
#include "tools/cli/tensor_files.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct BenchArguments : SoakArguments {
  std::string source;
  PortFiles inputs;
  uint32_t rounds = 1;
  RuntimeOptions runtime;
  uint64_t expert_budget = 0;
  std::string assist_chip;
  std::optional<uint32_t> most_drafts;
};

constexpr const char* kModel = "model";

using Snapshot = std::function<absl::StatusOr<v1::Model>()>;

// What the model's jobs did between two snapshots.
void CountJobs(const v1::Model& before, const v1::Model& after, Bench& bench) {
  uint64_t lanes = 0;
  uint64_t lanes_used = 0;
  for (int i = 0; i < after.programs_size(); ++i) {
    const v1::Model::Program& now = after.programs(i);
    const v1::Model::Program& then = before.programs(i);
    const uint64_t jobs = now.jobs() - then.jobs();
    if (jobs == 0) continue;
    const uint64_t used = now.lanes_used() - then.lanes_used();
    Bench::Program& program = *bench.add_programs();
    program.set_name(now.name());
    program.set_jobs(jobs);
    program.set_fill(static_cast<double>(used) / static_cast<double>(jobs * now.lanes()));
    program.set_mean_ms(1000 * (now.seconds() - then.seconds()) / static_cast<double>(jobs));
    if (now.phase() != "decode") continue;
    lanes += jobs * now.lanes();
    lanes_used += used;
  }
  bench.set_batch_fill(static_cast<double>(lanes_used) /
                       static_cast<double>(std::max<uint64_t>(lanes, 1)));
  bench.set_preemptions(after.preemptions() - before.preemptions());
  bench.set_modelled_ms(1000 * (after.modelled_seconds() - before.modelled_seconds()));
}

// A job is counted just after its tokens have gone out.
absl::StatusOr<v1::Model> Settled(const Snapshot& snapshot) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return snapshot();
}

// Runs the rounds that a Bench asks for, and fills in its times.
using Timer = std::function<absl::Status(Bench& bench)>;

absl::Status Measure(const Timer& time, const Snapshot& snapshot, Bench& bench) {
  // The first pass touches the memory, and is not counted.
  Bench warm_up = bench;
  warm_up.set_rounds(1);
  warm_up.set_new_tokens(1);
  BERTH_RETURN_IF_ERROR(time(warm_up));
  BERTH_ASSIGN_OR_RETURN(const v1::Model before, Settled(snapshot));
  BERTH_RETURN_IF_ERROR(time(bench));
  BERTH_ASSIGN_OR_RETURN(const v1::Model after, Settled(snapshot));
  if (after.generation() != before.generation()) {
    return absl::AbortedError(
        "the model was swapped or recovered during the run. See `berth events`.");
  }
  CountJobs(before, after, bench);
  return absl::OkStatus();
}

absl::Status CheckFits(uint32_t context_length, const Bench& bench) {
  if (context_length == 0)
    return Invalid(
        "this model does not generate tokens. Measure its calbin with `berth bench FILE --input "
        "PORT=FILE.npy`");
  if (bench.prompt_tokens() + bench.new_tokens() < context_length) return absl::OkStatus();
  return Invalid(
      "--prompt-tokens and --new-tokens must add up to less than the model's context of ",
      context_length);
}

// Gives a runtime that has the calbin as kModel.
absl::StatusOr<std::unique_ptr<Runtime>> TimeLoad(const BenchArguments& arguments,
                                                  uint32_t kv_tokens, Bench& bench) {
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Runtime> runtime, StartRuntime(arguments.runtime));
  bench.set_device(runtime->Devices()[0].model);
  const auto start = std::chrono::steady_clock::now();
  BERTH_RETURN_IF_ERROR(runtime->Load({.name = kModel,
                                       .path = arguments.source,
                                       .kv_tokens = kv_tokens,
                                       .expert_budget_bytes = arguments.expert_budget,
                                       .assist_chip = arguments.assist_chip,
                                       .most_drafts = arguments.most_drafts}));
  bench.set_load_ms(
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  return runtime;
}

absl::Status MeasureHere(const Timer& time, const Runtime& runtime, Bench& bench) {
  BERTH_RETURN_IF_ERROR(Measure(time, [&] { return ToApi(runtime.Models()[0]); }, bench));
  bench.set_peak_memory_bytes(PeakResidentBytes());
  return absl::OkStatus();
}

absl::Status MeasureTensors(const BenchArguments& arguments, Bench& bench) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<HostTensor> inputs, ReadInputs(arguments.inputs));
  BERTH_ASSIGN_OR_RETURN(const auto runtime, TimeLoad(arguments, /*kv_tokens=*/0, bench));
  bench.set_reserved_bytes(runtime->Models()[0].memory_bytes);
  BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, runtime->Describe(kModel));
  const auto run = [&](std::span<const HostTensor> row) { return runtime->Infer(kModel, row); };
  const auto create = [&](std::function<void()> wake) {
    return Batch::ForRows(signature, inputs, run, std::move(wake));
  };
  const auto call = [&] { return AwaitBatch(create, [] { return false; }).status(); };
  return MeasureHere([&](Bench& pass) { return TimeCalls(call, pass); }, *runtime, bench);
}

absl::Status MeasureFile(const BenchArguments& arguments, Bench& bench) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  const manifest::Decoder& decoder = calbin->manifest().decoder();
  BERTH_RETURN_IF_ERROR(CheckFits(decoder.context_length(), bench));
  const uint64_t pages =
      DivideRoundingUp(bench.prompt_tokens() + bench.new_tokens(), decoder.page_length()) *
      uint64_t{bench.sequences()};
  for (const manifest::Chip& chip : calbin->manifest().chips()) {
    bench.set_reserved_bytes(bench.reserved_bytes() +
                             ReservedBytes(calbin->manifest(), chip, pages + kGoldenPages));
  }

  const auto kv_tokens =
      static_cast<uint32_t>(std::min<uint64_t>(pages * decoder.page_length(), UINT32_MAX));
  BERTH_ASSIGN_OR_RETURN(const auto runtime, TimeLoad(arguments, kv_tokens, bench));
  const Generator generate = [&](const auto& prompt, uint32_t count,
                                 const auto& on_token) -> absl::Status {
    BERTH_ASSIGN_OR_RETURN(
        const std::shared_ptr<Answer> answer,
        runtime->Generate(kModel,
                          {.prompt = prompt, .max_tokens = count, .ignore_stop_tokens = true}));
    while (true) {
      const AnswerPart part = answer->Next();
      on_token();
      if (part.is_last) return part.status;
    }
  };
  const uint32_t vocabulary_size = runtime->Models()[0].vocabulary_size;
  return MeasureHere([&](Bench& pass) { return TimeStreams(generate, vocabulary_size, pass); },
                     *runtime, bench);
}

absl::Status MeasureServer(const BenchArguments& arguments, Bench& bench) {
  if (arguments.models.size() > 1)
    return Invalid("only a soak test, with --duration, takes several models");
  const std::string& name = arguments.models[0];
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(const v1::Model model, client.FindModel(name));
  BERTH_RETURN_IF_ERROR(CheckFits(model.context_length(), bench));
  BERTH_ASSIGN_OR_RETURN(const v1::Device device, client.DeviceOf(model));
  bench.set_device(device.model());
  const Generator generate = [&](const auto& prompt, uint32_t count, const auto& on_token) {
    v1::GenerateRequest request;
    request.set_model(name);
    request.mutable_tokens()->Add(prompt.begin(), prompt.end());
    request.set_max_tokens(count);
    request.set_ignore_eos(true);
    return client.Generate(request, [&](const v1::GenerateResponse& /*part*/) {
      on_token();
      return true;
    });
  };
  return Measure([&](Bench& pass) { return TimeStreams(generate, model.vocabulary_size(), pass); },
                 [&] { return client.FindModel(name); }, bench);
}

std::string Format(const Bench::Percentiles& times) {
  return absl::StrFormat("p50 %.1f, p90 %.1f, p99 %.1f, max %.1f ms", times.p50(), times.p90(),
                         times.p99(), times.max());
}

Table Summary(const Bench& bench) {
  if (bench.has_call_ms())
    return {{"device", bench.device()}, {"each call", Format(bench.call_ms())}};
  const auto rate = [](double value) { return absl::StrFormat("%.1f tokens/s", value); };
  return {{"device", bench.device()},
          {"prefill", rate(bench.prefill_tokens_per_s())},
          {"decode", rate(bench.decode_tokens_per_s())},
          {"overall", rate(bench.overall_tokens_per_s())},
          {"first token", Format(bench.first_token_ms())},
          {"each token", Format(bench.token_latency_ms())},
          {"batch fill", absl::StrFormat("%.0f%%", 100 * bench.batch_fill())},
          {"pre-emptions", absl::StrCat(bench.preemptions())}};
}

std::string Format(const Bench& bench) {
  Table summary = Summary(bench);
  if (bench.modelled_ms() > 0) {
    summary.push_back({"modelled", absl::StrFormat("%.1f ms of jobs on the profile's hardware",
                                                   bench.modelled_ms())});
  }
  if (bench.reserved_bytes() > 0) {
    summary.insert(summary.end(), {{"load", absl::StrFormat("%.0f ms", bench.load_ms())},
                                   {"peak memory", FormatBytes(bench.peak_memory_bytes())},
                                   {"reservations", FormatBytes(bench.reserved_bytes())}});
  }
  Table programs = {{"PROGRAM", "JOBS", "FILL", "MEAN"}};
  for (const Bench::Program& program : bench.programs()) {
    programs.push_back({program.name(), absl::StrCat(program.jobs()),
                        absl::StrFormat("%.0f%%", 100 * program.fill()),
                        absl::StrFormat("%.1f ms", program.mean_ms())});
  }
  return FormatTable(summary) + "\n" + FormatTable(programs);
}

absl::Status BenchCommand(const BenchArguments& arguments) {
  if (arguments.duration.count() > 0) return SoakCommand(arguments);
  Bench bench;
  bench.set_rounds(arguments.rounds);
  if (!arguments.inputs.empty()) {
    BERTH_RETURN_IF_ERROR(MeasureTensors(arguments, bench));
    return Report(arguments.json, bench, Format(bench));
  }
  bench.set_prompt_tokens(arguments.prompt_tokens);
  bench.set_new_tokens(arguments.new_tokens);
  bench.set_sequences(arguments.sequences.value_or(1));
  BERTH_RETURN_IF_ERROR(arguments.models.empty() ? MeasureFile(arguments, bench)
                                                 : MeasureServer(arguments, bench));
  return Report(arguments.json, bench, Format(bench));
}

}  // namespace

void AddBenchCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("bench", "Measure a calbin here, or a model on a server", BenchCommand);
  Command subject = command.AddAlternatives("Subject");
  subject.Add("FILE", arguments.source, "A calbin, to run in this process");
  const Flag model = subject
                         .AddRepeated("--model", arguments.models,
                                      "A model on the server; a soak test takes several")
                         .Utf8()
                         .Label("NAME");
  const Flag input = AddInputFlag(command, arguments.inputs).Excludes(model);
  command.Add("--prompt-tokens", arguments.prompt_tokens, "The tokens in each prompt")
      .Between(1, 1 << 20)
      .ShowDefault()
      .Excludes(input);
  command.Add("--new-tokens", arguments.new_tokens, "The decode steps of each sequence")
      .Between(1, 1 << 20)
      .ShowDefault()
      .Excludes(input);
  command
      .Add("--sequences", arguments.sequences,
           "How many sequences run at once (default: 1, and 16 in a soak test)")
      .Between(1, 1024)
      .Excludes(input);
  command.Add("--rounds", arguments.rounds, "How often to run the sequences, or the inputs")
      .Between(1, 1000)
      .ShowDefault();
  command
      .AddSeconds("--duration", arguments.duration, 1,
                  "Run a soak test for this long: mixed traffic, swaps and faults, with every "
                  "answer checked")
      .Needs(model);
  AddDriverFlag(command, arguments.runtime).Excludes(model);
  AddThreadsFlag(command, arguments.runtime).Excludes(model);
  AddWeightCacheFlag(command, arguments.runtime).Excludes(model);
  AddJobsInFlightFlag(command, arguments.runtime).Excludes(model);
  AddExpertBudgetFlag(command, arguments.expert_budget).Excludes(model);
  AddAssistFlag(command, arguments.assist_chip).Excludes(model);
  AddSpeculateFlag(command, arguments.most_drafts).Excludes(model);
}

}  // namespace berth::cli
