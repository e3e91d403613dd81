#include "tests/conformance/broken/wrapper.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/host.h"
#include "driver_shim/plugin.h"
#include "kernels/tensor.h"

namespace berth::broken {
namespace {

std::map<std::string_view, void (*)(berth_driver_api&)>& Bugs() {
  static std::map<std::string_view, void (*)(berth_driver_api&)> bugs;
  return bugs;
}

berth_open_args host = {};

std::vector<PlanPart> PartsOf(const berth_plan_desc& desc) {
  std::vector<PlanPart> parts;
  for (const berth_plan_part* part : std::span(desc.parts, desc.part_count))
    parts.push_back(PlanPart::From(*part));
  return parts;
}

// What DistortInputs() has seen go by.
struct Records {
  std::mutex mutex;
  std::map<const berth_host_memory*, std::byte*> addresses;
  std::map<const berth_program*, std::vector<Command>> commands;
  std::map<const berth_plan*, std::vector<PlanPart>> parts;
  std::map<uint64_t, std::pair<MutableBytes, std::vector<std::byte>>> true_inputs;  // By job.
};

Records& Seen() {
  static Records records;
  return records;
}

void RecordObjects(berth_driver_api& api) {
  api.register_host_memory = [](auto driver, auto chip, auto range, auto memory, auto error) {
    const berth_status status = Sim().register_host_memory(driver, chip, range, memory, error);
    const std::lock_guard lock(Seen().mutex);
    Seen().addresses[*memory] = static_cast<std::byte*>(range->address);
    return status;
  };
  api.load_program = [](auto driver, auto chip, auto desc, auto program, auto error) {
    const berth_status status = Sim().load_program(driver, chip, desc, program, error);
    const std::lock_guard lock(Seen().mutex);
    Seen().commands[*program] = ProgramImage::From(*desc).commands;
    return status;
  };
  api.create_plan = [](auto driver, auto desc, auto plan, auto error) {
    const berth_status status = Sim().create_plan(driver, desc, plan, error);
    const std::lock_guard lock(Seen().mutex);
    Seen().parts[*plan] = PartsOf(*desc);
    return status;
  };
}

}  // namespace

bool AddBug(const char* name, void (*plant)(berth_driver_api&)) noexcept {
  return Bugs().emplace(name, plant).second;
}

const berth_driver_api& Sim() {
  static const berth_driver_api& api =
      *LoadPlugin(FindDriverFile("libberth_sim.so").value()).value();
  return api;
}

void Deliver(const berth_completion& completion) { host.on_completion(host.context, &completion); }

void InterceptCompletions(berth_driver_api& api, std::function<void(berth_completion)> handle) {
  static const std::function<void(berth_completion)> handler = std::move(handle);
  api.open = [](const berth_open_args* args, auto driver, auto error) {
    berth_open_args own = host = CopyIn(*args);
    own.on_completion = [](void*, const berth_completion* completion) { handler(*completion); };
    return Sim().open(&own, driver, error);
  };
}

void RewriteCommands(berth_driver_api& api, void (*rewrite)(Command&)) {
  static const auto rewriter = rewrite;
  api.load_program = [](auto driver, auto chip, auto desc, auto program, auto error) {
    ProgramImage image = ProgramImage::From(*desc);
    std::ranges::for_each(image.commands, rewriter);
    return image.WithDesc(
        [&](const auto& own) { return Sim().load_program(driver, chip, &own, program, error); });
  };
}

void RewritePlans(berth_driver_api& api, void (*rewrite)(PlanPart&)) {
  static const auto rewriter = rewrite;
  api.create_plan = [](auto driver, auto desc, auto plan, auto error) {
    std::vector<PlanPart> parts = PartsOf(*desc);
    std::ranges::for_each(parts, rewriter);
    return CreatePlan(Sim(), driver, parts, plan, error);
  };
}

MutableBytes Sight::BytesOf(size_t index) const {
  const berth_operand& operand = command.operands[index];
  return operand.space == BERTH_SPACE_INPUT
             ? input.subspan(operand.location, TensorBytes(operand.tensor))
             : MutableBytes();
}

void DistortInputs(berth_driver_api& api, void (*distort)(const Sight&)) {
  static const auto distorter = distort;
  RecordObjects(api);
  api.submit = [](auto driver, const berth_job* job, auto error) {
    std::unique_lock lock(Seen().mutex);
    const std::vector<PlanPart>& parts = Seen().parts[job->plan];
    const berth_transfer& upload = parts[0].uploads[0];
    const MutableBytes input(Seen().addresses[upload.host] + upload.host_offset,
                             upload.device.size);
    Seen().true_inputs[job->id] = {input, {input.begin(), input.end()}};
    for (size_t chip = 0; chip < parts.size(); ++chip) {
      for (const Command& command : Seen().commands[parts[chip].program])
        distorter({command, chip, job->plan, input});
    }
    lock.unlock();
    return Sim().submit(driver, job, error);
  };
  InterceptCompletions(api, [](const berth_completion& completion) {
    const std::lock_guard lock(Seen().mutex);
    const auto& [input, truth] = Seen().true_inputs[completion.job_id];
    std::ranges::copy(truth, input.begin());
    Deliver(completion);
  });
}

}  // namespace berth::broken

const berth_driver_api* berth_get_driver_api() {
  static const berth_driver_api api = [] {
    berth_driver_api patched = berth::broken::Sim();
    if (const auto name = berth::EnvironmentVariable("BERTH_BUG"))
      berth::broken::Bugs().at (*name)(patched);
    return patched;
  }();
  return &api;
}
