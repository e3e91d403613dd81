// run and bench: a runtime inside this process.

#include <chrono>
#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "calbin/calbin.h"
#include "calbin/verifier.h"
#include "executor/kv_pages.h"
#include "runtime/runtime.h"
#include "server/translation.h"
#include "tools/cli/commands.h"
#include "tools/cli/generation.h"
#include "tools/cli/npy.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kModel = "model";

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::StatusOr<std::unique_ptr<Runtime>> StartRuntime(RuntimeOptions options) {
  options.probe_interval = {};
  options.on_event = [](const Event& event) {
    if (event.kind.starts_with("chip_"))
      std::cerr << "berth: " + event.subject + ": " + event.message + "\n";
  };
  return Runtime::Create(options);
}

// Writes rows as they come, so that a long answer needs no more memory than a short one.
class LogitsFile {
 public:
  explicit LogitsFile(ReplacementFile output) : output_(std::move(output)) {}

  absl::Status Add(const std::vector<float>& row) {
    shape_[1] = row.size();
    return output_.file().WriteAt(kNpyHeaderBytes + shape_[0]++ * AsBytes(row).size(),
                                  AsBytes(row));
  }

  absl::Status Commit() && {
    BERTH_ASSIGN_OR_RETURN(const std::string header, NpyHeader("f32", shape_));
    BERTH_RETURN_IF_ERROR(output_.file().WriteAt(0, AsBytes(header)));
    return std::move(output_).Commit();
  }

 private:
  ReplacementFile output_;
  std::array<uint32_t, 2> shape_{};
};

absl::Status Stream(Answer& answer, GenerationPrinter& printer, std::optional<LogitsFile>& logits) {
  for (bool done = false; !done;) {
    const AnswerPart part = answer.Next();
    BERTH_RETURN_IF_ERROR(part.status);
    if (logits) BERTH_RETURN_IF_ERROR(logits->Add(part.logits));
    printer.Add(ToApi(part, answer));
    done = part.is_last;
  }
  return logits ? std::move(*logits).Commit() : absl::OkStatus();
}

// Prefill is timed until every sequence has its first token, and decode from then on.
absl::Status Measure(Runtime& runtime, uint32_t vocabulary_size, uint32_t new_tokens,
                     Bench& bench) {
  std::mt19937 random(1);
  std::vector<std::shared_ptr<Answer>> answers;
  const Clock::time_point start = Clock::now();
  for (uint32_t i = 0; i < bench.sequences(); ++i) {
    std::vector<int32_t> prompt(bench.prompt_tokens());
    for (int32_t& token : prompt) token = static_cast<int32_t>(random() % vocabulary_size);
    BERTH_ASSIGN_OR_RETURN(
        answers.emplace_back(),
        runtime.Generate(
            kModel, {.prompt = prompt, .max_tokens = new_tokens + 1, .ignore_stop_tokens = true}));
  }
  for (const auto& answer : answers) BERTH_RETURN_IF_ERROR(answer->Next().status);
  bench.set_prefill_tokens_per_s(bench.prompt_tokens() * bench.sequences() / SecondsSince(start));

  const Clock::time_point prefilled = Clock::now();
  // The earlier sequences have decoded a little while the later ones prefilled.
  std::vector<uint32_t> left(answers.size(), new_tokens);
  for (size_t i = 0; i + 1 < answers.size(); ++i) {
    while (left[i] > 0) {
      const std::optional<AnswerPart> part = answers[i]->NextWithin({});
      if (!part) break;
      BERTH_RETURN_IF_ERROR(part->status);
      --left[i];
    }
  }
  double tokens = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    for (; left[i] > 0; --left[i], ++tokens) BERTH_RETURN_IF_ERROR(answers[i]->Next().status);
  }
  bench.set_decode_tokens_per_s(tokens / SecondsSince(prefilled));
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(GenerateRequest request, FromApi(ToRequest(arguments.request)));
  std::optional<LogitsFile> logits;
  if (!arguments.output.empty()) {
    BERTH_ASSIGN_OR_RETURN(ReplacementFile file, ReplacementFile::Create(arguments.output));
    logits.emplace(std::move(file));
    request.wants_logits = true;
  }
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, StartRuntime(arguments.runtime));
  BERTH_ASSIGN_OR_RETURN(const auto path, CalbinFor(arguments.source, arguments.compile));
  BERTH_RETURN_IF_ERROR(
      runtime->Load({.name = kModel, .path = path, .kv_tokens = arguments.kv_tokens}));
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Answer> answer, runtime->Generate(kModel, request));
  GenerationPrinter printer(arguments.json);
  return printer.Finish(Stream(*answer, printer, logits));
}

absl::Status BenchCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  const manifest::Decoder& decoder = calbin->manifest().decoder();
  if (!calbin->manifest().has_decoder())
    return Invalid("`berth bench` needs a model that generates tokens");
  const uint32_t length = arguments.prompt_tokens + arguments.new_tokens;
  if (length >= decoder.context_length()) {
    return Invalid(
        "--prompt-tokens and --new-tokens must add up to less than the model's context of ",
        decoder.context_length());
  }
  const uint32_t pages = DivideRoundingUp(length, decoder.page_length()) * arguments.sequences;
  Bench bench;
  bench.set_prompt_tokens(arguments.prompt_tokens);
  bench.set_new_tokens(arguments.new_tokens);
  bench.set_sequences(arguments.sequences);
  for (const manifest::Chip& chip : calbin->manifest().chips()) {
    bench.set_reserved_bytes(bench.reserved_bytes() +
                             ReservedBytes(chip.reservations(), pages + kGoldenPages));
  }

  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, StartRuntime(arguments.runtime));
  bench.set_device(runtime->Devices()[0].model);
  const Clock::time_point start = Clock::now();
  BERTH_RETURN_IF_ERROR(runtime->Load(
      {.name = kModel, .path = arguments.source, .kv_tokens = pages * decoder.page_length()}));
  bench.set_load_ms(1000 * SecondsSince(start));
  // The first pass touches the memory, and is not counted.
  for (const uint32_t new_tokens : {1U, arguments.new_tokens}) {
    BERTH_RETURN_IF_ERROR(Measure(*runtime, decoder.vocabulary_size(), new_tokens, bench));
  }
  bench.set_peak_memory_bytes(PeakResidentBytes());
  return Report(
      arguments.json, bench,
      FormatTable({{"device", bench.device()},
                   {"load", absl::StrFormat("%.0f ms", bench.load_ms())},
                   {"prefill", absl::StrFormat("%.1f tokens/s", bench.prefill_tokens_per_s())},
                   {"decode", absl::StrFormat("%.1f tokens/s", bench.decode_tokens_per_s())},
                   {"peak memory", FormatBytes(bench.peak_memory_bytes())},
                   {"reservations", FormatBytes(bench.reserved_bytes())}}));
}

}  // namespace berth::cli
