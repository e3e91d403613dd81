#ifndef BERTH_TESTS_CONFORMANCE_RIG_H_
#define BERTH_TESTS_CONFORMANCE_RIG_H_

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "driver_shim/abi.h"
#include "driver_shim/driver_spec.h"
#include "tests/conformance/case.h"

// Makes a call that takes the driver first and an error last.
#define CALL(rig, call, ...) (rig).Call(#call, (rig).api().call, (rig).driver(), __VA_ARGS__)

namespace berth::conformance {

// What a case's process shares with the runner, which reads it after a crash or a hang.
struct Progress {
  std::atomic<const char*> call = nullptr;  // The one that the driver has not returned from.
  std::atomic<uint64_t> jobs = 0;           // That gave the right output.
  std::atomic<uint64_t> refused_commands = 0;
  std::array<char, 256> description{};  // Empty until the driver has opened.
};

// What came of a call, or of a job.
struct [[nodiscard]] Reply {
  void Must() const { MustBe({BERTH_OK}); }
  // `occasion` goes on from "allocate()": "for 0 bytes".
  void MustBe(std::initializer_list<berth_status> allowed, std::string_view occasion = {}) const;

  std::string source;
  berth_status status = BERTH_OK;
  std::string message;
};

struct Ending : Reply {
  uint32_t chip = 0;
  std::string output;  // As it was during the completion.
};

// A struct of the ABI, with the zeroed members of some later version after it.
template <typename T>
struct Extended {
  T value;
  std::array<std::byte, 64> later{};
};

template <typename T>
using Owned = std::unique_ptr<T, std::function<void(T*)>>;

// An open driver, reached through its table of calls alone. The rig checks the rules that
// hold in every case: errors have a text, each job has one completion, and nothing leaks.
class Rig {
 public:
  Rig(const Subject& subject, Progress& progress);
  Rig(const Rig&) = delete;

  const Subject& subject() const { return subject_; }
  const berth_driver_api& api() const { return *api_; }
  berth_driver* driver() const { return driver_; }
  const Inventory& inventory() const { return inventory_; }
  uint32_t chip() const { return subject_.chip; }
  const berth_chip_info& info(uint32_t chip) const { return inventory_.chips[chip]; }
  bool is_isolated() const { return spec_.isolate.value_or(false); }

  template <typename Function, typename... Arguments>
  Reply Call(const char* name, Function function, Arguments... arguments) {
    berth_error error = {};
    progress_.call = name;
    const berth_status status = function(arguments..., &error);
    progress_.call = nullptr;
    return Judge(name, status, error);
  }

  // From now on, Wrap() gives structs their larger size.
  void ActAsALaterBerth() { is_later_ = true; }
  template <typename T>
  Extended<T> Wrap(T value = {}) const {
    value.struct_size = is_later_ ? sizeof(Extended<T>) : sizeof(T);
    return {value};
  }

  Reply TryOpen(std::span<const berth_option> further_options = {});
  // Objects that are left become the driver's to release.
  void Close();
  // Ends a case whose objects have all been released.
  void Finish();

  template <typename T>
  Owned<T> Own(const char* name, void (*release)(berth_driver*, T*), T* object) {
    Require(object != nullptr, "a call succeeded, and gave a null object");
    return {object, [=, this, life = life_](T* released) {
              progress_.call = name;
              if (life == life_) release(driver_, released);
              progress_.call = nullptr;
            }};
  }

  Owned<berth_memory> Allocate(uint32_t chip, uint64_t size);
  void Write(const berth_span& to, std::string_view bytes);
  std::string Read(const berth_span& from);
  berth_memory_statistics Statistics(uint32_t chip);
  berth_chip_health Health(uint32_t chip);
  // The chips that a reset reaches. Empty if the chip has none of that level.
  std::vector<uint32_t> Reach(uint32_t chip, uint32_t level) const;
  // Those that the rig's chip has, from `lowest` up. Without any, the case is unsupported.
  std::vector<uint32_t> ResetLevels(uint32_t lowest = 0) const;
  // `chip` first, and then all that are linked to it.
  std::vector<uint32_t> LinkedChips(uint32_t chip) const;

  // Null if the driver has no such extension.
  const void* Extension(const char* name);
  // The case is unsupported if the fault is.
  void Inject(uint32_t chip, const char* kind, uint32_t after_jobs = 0);

  // Sets `id`. `output` is copied during the job's completion, and must last until then.
  Reply Submit(berth_plan* plan, Bytes output, uint64_t& id);
  bool HasEnded(uint64_t id);
  Ending Await(uint64_t id);
  void CountCorrectJob() { ++progress_.jobs; }
  void CountRefusedCommand() { ++progress_.refused_commands; }

 private:
  struct Job {
    Bytes output;
    bool refused = false;
    std::optional<Ending> ending;
  };

  static Reply Judge(const char* name, berth_status status, const berth_error& error);
  void Complete(const berth_completion& completion);

  const Subject& subject_;
  Progress& progress_;
  DriverSpec spec_;
  const berth_driver_api* api_ = nullptr;
  berth_driver* driver_ = nullptr;
  uint64_t life_ = 0;  // Counts the closes.
  bool is_later_ = false;
  Inventory inventory_;
  std::vector<berth_memory_statistics> baseline_;  // By chip.

  std::mutex mutex_;
  std::condition_variable completed_;
  std::map<uint64_t, Job> jobs_;  // Guarded by mutex_.
};

// Gives a completion that must not come the time to come.
void Linger();

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_RIG_H_
