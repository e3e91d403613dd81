// The runtime's own costs, on a decoder whose programs compute next to nothing: for each job,
// beside a bare round trip between two cores, and as clients and context grow tenfold.

#include <sched.h>
#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "base/host.h"
#include "base/percentile.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "calbin/verifier.h"
#include "calbin/writer.h"
#include "kernels/tensor.h"
#include "runtime/runtime.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 15;
constexpr uint32_t kContext = 8192;

double MicrosecondsSince(Time start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

// Returns the region's size with the port in it.
uint64_t Place(const NamedTensor& named, uint64_t region_bytes, manifest::Port& port) {
  port.set_name(named.name);
  *port.mutable_tensor() = ToManifest(named.tensor);
  port.set_offset(RoundUp(region_bytes, kPortAlignment));
  return port.offset() + TensorBytes(named.tensor);
}

// A program needs a command, so each casts its row count into the first logit. The other logits are
// the zeros of new memory.
std::filesystem::path WriteEmptyDecoder() {
  const std::filesystem::path path = UserCacheFolder() / "berth/benchmarks/empty.calbin";
  CHECK_OK(CreateFolders(path.parent_path()));
  CalbinWriter writer = CalbinWriter::Create(path).value();
  manifest::Manifest& manifest = writer.manifest();
  manifest::Decoder& decoder = *manifest.mutable_decoder();
  decoder.set_context_length(kContext);
  decoder.set_page_length(64);
  decoder.set_vocabulary_size(2);
  for (const DecoderShape shape : {DecoderShape{1, 1}, {16, 1}, {1, 256}}) {
    manifest::Program& program = *manifest.add_programs();
    program.set_name(absl::StrCat(shape.lanes, "x", shape.tokens));
    for (const NamedTensor& input : DecoderInputs(decoder, shape)) {
      program.set_input_bytes(Place(input, program.input_bytes(), *program.add_inputs()));
    }
    program.set_output_bytes(Place(DecoderOutput(decoder, shape), 0, *program.add_outputs()));
    const Command cast = {
        .op = BERTH_OP_CAST,
        .operands = {{},
                     {.space = BERTH_SPACE_INPUT,
                      .location = program.inputs(kRowCount).offset(),
                      .tensor = MakeTensor(BERTH_TYPE_I32, {1})},
                     {.space = BERTH_SPACE_OUTPUT, .tensor = MakeTensor(BERTH_TYPE_F32, {1})}}};
    *program.add_segments()->add_streams()->add_commands() = ToManifest(Completed(cast));
  }
  *manifest.add_chips()->mutable_reservations() = ComputeReservations(manifest, {}, 0);
  manifest::GoldenStep& golden = *manifest.add_golden();
  golden.set_input(std::string(manifest.programs(0).input_bytes(), '\0'));
  golden.add_expectations()->set_section(writer.BeginSection("golden"));
  CHECK_OK(writer.Append(AsBytes(std::array<float, 2>{})));
  CHECK_OK(std::move(writer).Commit());
  return path;
}

void PinTo(int nth) {
  cpu_set_t allowed;
  CHECK_EQ(sched_getaffinity(getpid(), sizeof(allowed), &allowed), 0);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && nth-- != 0) CPU_CLR(core, &allowed);
  }
  CHECK_EQ(sched_setaffinity(0, sizeof(allowed), &allowed), 0) << "it needs two cores";
}

double RoundTrip() {
  constexpr int kTrips = 5000;
  std::mutex mutex;
  std::condition_variable changed;
  int turn = 0;
  const auto play = [&](int side) {
    PinTo(side);
    for (int i = 0; i < kTrips; ++i) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return turn == side; });
      turn = 1 - side;
      lock.unlock();
      changed.notify_one();
    }
  };
  const Time start = Clock::now();
  {
    const std::array players = {std::jthread(play, 0), std::jthread(play, 1)};
  }
  return MicrosecondsSince(start) / kTrips;
}

// Microseconds for each generated token, prompts included.
double TimePerToken(Runtime& runtime, int clients, uint32_t tokens) {
  std::vector<std::shared_ptr<Answer>> answers;
  const Time start = Clock::now();
  for (int i = 0; i < clients; ++i) {
    answers.push_back(
        runtime.Generate("empty", {.prompt = std::vector{1}, .max_tokens = tokens, .seed = 1})
            .value());
  }
  for (const std::shared_ptr<Answer>& answer : answers) {
    for (uint32_t i = 0; i < tokens; ++i) CHECK_OK(answer->Next().status);
  }
  return MicrosecondsSince(start) / clients / tokens;
}

void Compare(std::string_view what, const std::function<double()>& measure,
             std::string_view base_name, const std::function<double()>& base) {
  std::vector<double> values;
  std::vector<double> bases;
  std::vector<double> ratios;
  for (int round = 0; round < kRounds; ++round) {
    ratios.push_back(values.emplace_back(measure()) / bases.emplace_back(base()));
  }
  std::cout << absl::StrFormat("| %s | %.2f | %s | %.2f | **%.2f** |\n", what,
                               Percentile(values, 50), base_name, Percentile(bases, 50),
                               Percentile(ratios, 50));
}

void Run() {
  const auto runtime = Runtime::Create({.probe_interval = {}}).value();
  CHECK_OK(runtime->Load({.name = "empty", .path = WriteEmptyDecoder(), .kv_tokens = 1 << 20}));
  const auto per_token = [&](int clients, uint32_t tokens) {
    return [&runtime, clients, tokens] { return TimePerToken(*runtime, clients, tokens); };
  };
  std::cout << "| Measure | µs | Beside | µs | Ratio |\n|---|---|---|---|---|\n";
  Compare("a job", per_token(1, 5000), "a bare round trip", RoundTrip);
  Compare("a token, with 1,000 clients", per_token(1000, 200), "100 clients", per_token(100, 200));
  Compare("a token, up to a context of 8,000", per_token(16, 8000), "800", per_token(16, 800));
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(bugprone-exception-escape): a benchmark that fails may end abruptly.
int main() { berth::Run(); }
