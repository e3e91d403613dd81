#include "diagnosis/diagnosis.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "diagnosis/checks.h"
#include "diagnosis/rates.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;
using Result = Diagnosis::Check::Result;
using Verdict = Diagnosis::Verdict;

class Examination {
 public:
  Examination(const Bench& bench, const DiagnosisInputs& inputs)
      : bench_(bench), inputs_(inputs), diagnosis_{bench.chip.id, bench.level} {}

  absl::StatusOr<Diagnosis> Run() && {
    Do("driver", [&] { return AskDriver(); });
    Do("memory", [&] { return CheckMemory(bench_, part_); });
    Do("transfers", [&] { return CheckTransfers(bench_, part_); });
    bool has_computed = Do("ops", [&] { return CheckOps(bench_, part_); });
    Do("links", [&] { return CheckLinks(bench_, part_); });
    has_computed |= Do("witness", [&] { return RunWitness(); });
    has_computed |= Do("models", [&] { return ProbeModels(); });
    if (bench_.is_long()) Do("long goldens", [&] { return RunLongGoldens(); });
    if (Do("rates", [&] { return CompareRates(); }) && diagnosis_.verdict == Verdict::kDegraded)
      diagnosis_.checks.back().result = Result::kSlow;
    BERTH_RETURN_IF_ERROR(interruption_);
    if (diagnosis_.verdict == Verdict::kPassed && !has_computed)
      diagnosis_.verdict = Verdict::kUnknown;
    diagnosis_.action = Advice();
    return std::move(diagnosis_);
  }

 private:
  // Returns whether the check ran and found no fault.
  bool Do(const std::string& name, const std::function<Finding()>& check) {
    if (!interruption_.ok() || diagnosis_.verdict == Verdict::kFailed) return false;
    const Time start = Clock::now();
    const Finding finding = check();
    const absl::Status& status = finding.status();
    if (absl::IsAborted(status) || absl::IsCancelled(status)) interruption_ = status;
    const Result result = status.ok()         ? Result::kPassed
                          : CannotRun(status) ? Result::kSkipped
                                              : Result::kFailed;
    diagnosis_.checks.push_back(
        {name, result, finding.value_or(std::string(status.message())), Clock::now() - start});
    if (result != Result::kFailed) return status.ok();
    diagnosis_.verdict = Verdict::kFailed;
    diagnosis_.cause = status;
    diagnosis_.blames_link = name == "links";
    diagnosis_.failing_part = absl::IsDataLoss(status)               ? part_
                              : absl::IsDeadlineExceeded(status)     ? "its queue, which hangs"
                              : ToAbi(status) == BERTH_DEVICE_LOST   ? "its connection to the host"
                              : ToAbi(status) == BERTH_COMPUTE_FAULT ? "its compute unit"
                                                                     : "its driver";
    return false;
  }

  Finding AskDriver() const {
    BERTH_ASSIGN_OR_RETURN(const berth_chip_health health,
                           bench_.chip.driver->QueryHealth(bench_.chip.index));
    BERTH_RETURN_IF_ERROR(FromAbi(health.status, GetText(health.reason)));
    return absl::StrCat("it reports no fault. Memory errors: ", health.corrected_memory_errors,
                        " corrected, ", health.uncorrected_memory_errors, " not");
  }

  Finding RunWitness() {
    part_ = "its results for a whole model";
    if (inputs_.witness == nullptr) return Unimplemented("it is not installed");
    return CheckGolden(bench_, inputs_.witness);
  }

  Finding ProbeModels() {
    size_t passed = 0;
    for (const DiagnosisInputs::Model& model : inputs_.models) {
      part_ = "the golden of " + Quoted(model.name);
      const absl::Status status = model.probe();
      if (!CannotRun(status)) BERTH_RETURN_IF_ERROR(status);
      passed += status.ok() ? 1 : 0;
    }
    if (passed == 0) return Unimplemented("none is serving there");
    return absl::StrCat("goldens that pass: ", passed);
  }

  // The conformance suite's own models are small, and are installed with Berth.
  Finding RunLongGoldens() {
    std::error_code ignored;
    const std::set<std::filesystem::path> paths(
        std::filesystem::directory_iterator(InstallationFolder() / "share/berth/conformance",
                                            ignored),
        {});
    size_t passed = 0;
    std::string summary;
    for (const std::filesystem::path& path : paths) {
      if (!path.stem().native().ends_with("_f32")) continue;
      const auto calbin = Calbin::Open(path);
      if (!calbin.ok()) return Unimplemented(calbin.status().message());
      if (!(*calbin)->manifest().has_decoder()) continue;
      part_ = "its results for the model " + path.stem().native();
      const Finding finding = CheckLongGolden(bench_, *calbin);
      if (CannotRun(finding.status())) continue;
      BERTH_ASSIGN_OR_RETURN(summary, finding);
      ++passed;
    }
    if (passed == 0) return Unimplemented("none is installed that the chip can run");
    return absl::StrCat(passed, " models, with ", summary);
  }

  Finding CompareRates() {
    BERTH_ASSIGN_OR_RETURN(diagnosis_.rates, MeasureRates(bench_, inputs_.usual_rates));
    if (diagnosis_.rates.empty()) return Unimplemented("the chip has no op or no room for them");
    std::vector<std::string> texts;
    for (const auto& [name, rate] : diagnosis_.rates) {
      std::string& text = texts.emplace_back(DescribeRate(name, rate));
      const auto usual = inputs_.usual_rates.find(name);
      if (usual == inputs_.usual_rates.end()) continue;
      absl::StrAppendFormat(&text, " (%.0f%%)", 100 * rate / usual->second);
      if (rate >= kSlowShare * usual->second || diagnosis_.verdict == Verdict::kDegraded) continue;
      diagnosis_.verdict = Verdict::kDegraded;
      diagnosis_.failing_part = absl::StrCat("its ", name, " rate");
      diagnosis_.cause = absl::OutOfRangeError(
          absl::StrFormat("it is %.0f%% of the usual one", 100 * rate / usual->second));
    }
    return absl::StrJoin(texts, ", ") +
           (inputs_.usual_rates.empty() ? ". There is no history to compare them with" : "");
  }

  std::string Advice() const {
    const std::string& chip = bench_.chip.id;
    if (diagnosis_.verdict == Verdict::kPassed) return "";
    if (diagnosis_.verdict == Verdict::kUnknown)
      return "Free some of its memory, or load a model whose golden can test it, and try again.";
    if (diagnosis_.verdict == Verdict::kDegraded) {
      return absl::StrCat("Check its cooling, its power and its slot, and what else the host is ",
                          "running. If it stays slow, run `berth drain ", chip, "`.");
    }
    if (diagnosis_.blames_link) {
      return "Keep models that are split over both chips off them, and have the link checked. "
             "Models on one chip are safe.";
    }
    if (!absl::IsDataLoss(diagnosis_.cause))
      return absl::StrCat(
          "Diagnose it again once it has been reset. If it is FAILED in `berth health`, run `berth "
          "reset ",
          chip, "`.");
    return absl::StrCat("It gives wrong results. Run `berth reset ", chip,
                        "`, which takes it out of service if they stay wrong. Then send ",
                        "`berth support-bundle` to its vendor.");
  }

  const Bench& bench_;
  const DiagnosisInputs& inputs_;
  Diagnosis diagnosis_;
  std::string part_;
  absl::Status interruption_;
};

}  // namespace

absl::StatusOr<Diagnosis> Diagnose(const Bench& bench, const DiagnosisInputs& inputs) {
  return Examination(bench, inputs).Run();
}

}  // namespace berth
