// Opening, enumeration, structs of other sizes, and invalid arguments.

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "base/utf8.h"
#include "kernels/tensor.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

constexpr uint32_t kUnknown = 9999;

void RequireText(std::span<const char> array, std::string_view member) {
  const std::string_view text(array.data(), strnlen(array.data(), array.size()));
  Require(text.size() < array.size() && IsValidUtf8(text), member,
          " is not UTF-8 that ends in a NUL");
}

// Programs that the chip takes. There may be none.
std::vector<ProgramImage> ImagesOfEachKind(Rig& rig) {
  std::vector<ProgramImage> images;
  for (const Workload& workload : WorkloadsIfAny(rig))
    images.push_back(workload.programs[0].segments[0][0]);
  return images;
}

// Calls `visit(fill, a struct of its type)` for each call that fills a struct.
template <typename Visit>
void ForEachQuery(Rig& rig, const Visit& visit) {
  const uint32_t chip = rig.chip();
  visit([&](auto* out) { return CALL(rig, get_driver_info, out); }, berth_driver_info{});
  visit([&](auto* out) { return CALL(rig, get_device_info, 0, out); }, berth_device_info{});
  visit([&](auto* out) { return CALL(rig, get_chip_info, chip, out); }, berth_chip_info{});
  visit([&](auto* out) { return CALL(rig, query_health, chip, out); }, berth_chip_health{});
  visit([&](auto* out) { return CALL(rig, get_memory_statistics, chip, out); },
        berth_memory_statistics{});
  for (const ProgramImage& image : ImagesOfEachKind(rig))
    visit([&](auto* out) { return TryMeasure(rig, chip, image, out); }, berth_program_size{});
}

// Has a struct of `size` bytes filled. Up to `known`, it must say what a whole one says.
template <typename T, typename Fill>
void RequireFilledUpTo(const Fill& fill, size_t size, size_t known) {
  T whole = Sized<T>();
  fill(&whole).Must();
  Extended<T> other = {};
  const MutableBytes bytes = std::as_writable_bytes(std::span(&other, 1));
  std::ranges::fill(bytes.subspan(size), static_cast<std::byte>(kPoison));
  other.value.struct_size = whole.struct_size = size;
  std::vector expected(bytes.begin(), bytes.end());
  const Reply reply = fill(&other.value);
  reply.MustBe({BERTH_OK}, absl::StrCat("for a struct of ", size, " bytes"));
  Require(other.value.struct_size == size, reply.source, " changed struct_size");
  Require(std::ranges::equal(bytes.subspan(known), std::span(expected).subspan(known)),
          reply.source, " wrote past byte ", known, " of a struct of ", size, " bytes");
  // The first member after struct_size has at least 4 bytes.
  Require(std::ranges::equal(bytes.first(sizeof(size_t) + 4),
                             std::as_bytes(std::span(&whole, 1)).first(sizeof(size_t) + 4)),
          reply.source, " gave another answer in a struct of ", size, " bytes");
}

std::string Identity(const Inventory& inventory) {
  std::string text = GetText(inventory.info.name);
  for (const berth_device_info& device : inventory.devices) {
    absl::StrAppend(&text, " device ", GetText(device.hardware_id));
  }
  for (const berth_chip_info& chip : inventory.chips) {
    absl::StrAppend(&text, " chip ", chip.device, "/", chip.link_group, "/",
                    chip.reset_groups[BERTH_RESET_DOMAIN]);
  }
  return absl::StrCat(text, " kernels ", inventory.kernels.size());
}

CONFORMANCE_CASE(Abi, OpensAgainAfterClose, A1) {
  for (int i = 0; i < 3; ++i) {
    rig.Close();
    rig.TryOpen().Must();
    Require(rig.Health(rig.chip()).status == BERTH_OK, "a chip is not healthy after open()");
  }
}

CONFORMANCE_CASE(Abi, DescribesItself, A2) {
  const Inventory& inventory = rig.inventory();
  RequireText(inventory.info.name, "name");
  RequireText(inventory.info.version, "version");
  const std::string name = inventory.info.name;
  Require(!name.empty() && std::ranges::all_of(name, absl::ascii_islower), "its name, ",
          Quoted(name), ", is not lower-case letters");
  for (uint32_t index = 0; const berth_device_info& device : inventory.devices) {
    RequireText(device.model, "model");
    RequireText(device.hardware_id, "hardware_id");
    RequireText(device.bus_address, "bus_address");
    RequireText(device.firmware_version, "firmware_version");
    Require(std::ranges::count(inventory.chips, index, &berth_chip_info::device) > 0, "device ",
            index, " has no chip");
    ++index;
  }
  for (uint32_t chip = 0; chip < inventory.chips.size(); ++chip) {
    Require(rig.info(chip).max_jobs_in_flight > 0 && rig.info(chip).memory_bytes > 0, "chip ", chip,
            " has no memory, or takes no job");
    Require(rig.is_isolated() || rig.Reach(chip, BERTH_RESET_WORKER).empty(), "chip ", chip,
            " claims BERTH_RESET_WORKER, which is Berth's own");
    for (uint32_t level = 1; level <= BERTH_RESET_DOMAIN; ++level) {
      const std::vector<uint32_t> reach = rig.Reach(chip, level);
      Require(reach.empty() || std::ranges::includes(reach, rig.Reach(chip, level - 1)), "chip ",
              chip, "'s reset of level ", level, " reaches less than the one below it");
    }
  }
}

CONFORMANCE_CASE(Abi, ListsTheSameHardwareEachTime, A2) {
  rig.Close();
  rig.TryOpen().Must();
  const absl::StatusOr<Inventory> again = Inventory::Take(rig.api(), rig.driver());
  Require(again.ok(), again.status().message());
  Require(Identity(*again) == Identity(rig.inventory()), "it listed ",
          Quoted(Identity(rig.inventory())), " and then ", Quoted(Identity(*again)));
}

CONFORMANCE_CASE(Abi, FillsSmallerStructs, A3) {
  ForEachQuery(rig, []<typename T>(const auto& fill, T) {
    RequireFilledUpTo<T>(fill, sizeof(T) - 8, sizeof(T) - 8);
  });
}

CONFORMANCE_CASE(Abi, FillsLargerStructs, A4) {
  ForEachQuery(rig, []<typename T>(const auto& fill, T) {
    RequireFilledUpTo<T>(fill, sizeof(T) + 32, sizeof(T));
  });
}

CONFORMANCE_CASE(Abi, TakesLargerStructs, A4) {
  rig.Close();
  rig.ActAsALaterBerth();
  rig.TryOpen().Must();
  Loaded(rig, AnyWorkload(rig)).RunAllSteps();
}

CONFORMANCE_CASE(Abi, HasOnlyTheExtensionsThatItKnows, A5) {
  Require(rig.Extension("no-such-extension") == nullptr, "it has a table for an unknown name");
  const auto* faults =
      static_cast<const berth_faults_extension*>(rig.Extension(BERTH_FAULTS_EXTENSION));
  if (faults == nullptr) return;
  Require(BERTH_HAS_MEMBER(berth_faults_extension, faults, inject) && faults->inject != nullptr,
          "its table of faults has no inject()");
  rig.Call("inject", faults->inject, rig.driver(), rig.chip(), "no-such-fault", 0)
      .MustBe({BERTH_UNSUPPORTED}, "for an unknown fault");
}

CONFORMANCE_CASE(Abi, RefusesAnUnknownOption, A6) {
  rig.Close();
  const berth_option option = {"no_such_option", "1"};
  const Reply reply = rig.TryOpen({&option, 1});
  reply.MustBe({BERTH_INVALID_ARGUMENT}, "for an unknown option");
  Require(reply.message.find(option.key) != std::string::npos,
          "the error does not name the option");
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Abi, RefusesChipsThatDoNotExist, A6) {
  const Mapping host = Mapping::Shareable(4096).value();
  const auto range = Sized<berth_host_range>(
      {.address = host.bytes().data(), .size = 4096, .descriptor = host.descriptor()});
  const berth_tensor tensor = MakeTensor(BERTH_TYPE_F32, {4});
  const auto* faults =
      static_cast<const berth_faults_extension*>(rig.Extension(BERTH_FAULTS_EXTENSION));
  const std::vector<ProgramImage> images = ImagesOfEachKind(rig);
  for (const uint32_t chip : {rig.inventory().info.chip_count, UINT32_MAX}) {
    auto device = Sized<berth_device_info>();
    auto info = Sized<berth_chip_info>();
    auto statistics = Sized<berth_memory_statistics>();
    auto health = Sized<berth_chip_health>();
    berth_memory* memory = nullptr;
    berth_host_memory* registered = nullptr;
    berth_program* program = nullptr;
    auto size = Sized<berth_program_size>();
    const uint32_t no_device = chip == UINT32_MAX ? chip : rig.inventory().info.device_count;
    uint64_t bytes = 0;
    for (const Reply& reply :
         {CALL(rig, get_device_info, no_device, &device), CALL(rig, get_chip_info, chip, &info),
          CALL(rig, allocate, chip, 64, &memory),
          CALL(rig, get_memory_statistics, chip, &statistics),
          CALL(rig, register_host_memory, chip, &range, &registered),
          CALL(rig, measure_tensor, chip, BERTH_SPACE_PARAMETER, &tensor, &bytes),
          CALL(rig, query_health, chip, &health), CALL(rig, reset, chip, BERTH_RESET_DOMAIN)}) {
      reply.MustBe({BERTH_INVALID_ARGUMENT}, "for an index past the last");
    }
    if (faults != nullptr) {
      rig.Call("inject", faults->inject, rig.driver(), chip, "hang", 0)
          .MustBe({BERTH_INVALID_ARGUMENT, BERTH_UNSUPPORTED}, "for an index past the last");
    }
    for (const ProgramImage& image : images) {
      for (const Reply& reply :
           {TryMeasure(rig, chip, image, &size), TryLoad(rig, chip, image, &program)})
        reply.MustBe({BERTH_INVALID_ARGUMENT}, "for an index past the last");
    }
  }
}

CONFORMANCE_CASE(Abi, RefusesValuesThatMeanNothing, A6) {
  const std::initializer_list<berth_status> refusals = {BERTH_INVALID_ARGUMENT, BERTH_UNSUPPORTED};
  berth_memory* memory = nullptr;
  CALL(rig, allocate, rig.chip(), 0, &memory).MustBe({BERTH_INVALID_ARGUMENT}, "for 0 bytes");
  CALL(rig, reset, rig.chip(), kUnknown).MustBe(refusals, "for an unknown level");
  const berth_tensor tensor = MakeTensor(kUnknown, {4});
  uint64_t bytes = 0;
  CALL(rig, measure_tensor, rig.chip(), BERTH_SPACE_PARAMETER, &tensor, &bytes)
      .MustBe(refusals, "for an unknown type");
  const berth_tensor plain = MakeTensor(BERTH_TYPE_F32, {4});
  CALL(rig, measure_tensor, rig.chip(), kUnknown, &plain, &bytes)
      .MustBe(refusals, "for an unknown space");
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Abi, RefusesProgramsThatItCannotRun, A8) {
  Require(rig.api().supports(rig.driver(), rig.chip(), kUnknown, BERTH_TYPE_F32) == 0 &&
              rig.api().supports(rig.driver(), rig.chip(), BERTH_OP_MATMUL, kUnknown) == 0,
          "supports() claims an op or a type that does not exist");
  const RegionSizes regions = {.input = 256, .output = 256};
  const auto refuse = [&](const ProgramImage& image, berth_status status, std::string_view what) {
    berth_program* program = nullptr;
    auto size = Sized<berth_program_size>();
    TryLoad(rig, rig.chip(), image, &program).MustBe({status}, what);
    TryMeasure(rig, rig.chip(), image, &size).MustBe({status}, what);
  };
  refuse({.commands = {{.op = kUnknown}}, .regions = regions}, BERTH_UNSUPPORTED,
         "for an unknown op");
  const bool runs_native = rig.inventory().info.runs_native_programs != 0;
  const berth_status foreign = runs_native ? BERTH_INVALID_ARGUMENT : BERTH_UNSUPPORTED;
  for (const size_t size : {1, 4, 19, 20, 4100}) {
    refuse({.native_binary = std::string(size, '?'), .regions = regions}, foreign,
           "for a foreign native binary");
  }
  for (ProgramImage image : ImagesOfEachKind(rig)) {
    if (image.commands.empty()) continue;
    image.commands.insert(image.commands.begin(), {.op = kUnknown});
    refuse(image, BERTH_UNSUPPORTED, "for an unknown op before known ones");
    std::ranges::reverse(image.commands);
    refuse(image, BERTH_UNSUPPORTED, "for an unknown op after known ones");
  }
}

// It may take such a binary for its own, which is then never run. It must not crash.
CONFORMANCE_CASE(Abi, SurvivesADamagedBinaryOfItsOwn, A9) {
  for (const ProgramImage& whole : ImagesOfEachKind(rig)) {
    const std::string& binary = whole.native_binary;
    const auto offer = [&](std::string damaged) {
      ProgramImage image = whole;
      image.native_binary = std::move(damaged);
      berth_program* program = nullptr;
      const Reply reply = TryLoad(rig, rig.chip(), image, &program);
      reply.MustBe({BERTH_OK, BERTH_INVALID_ARGUMENT, BERTH_UNSUPPORTED}, "for a damaged binary");
      if (reply.status == BERTH_OK)
        rig.Own("unload_program", rig.api().unload_program, program).reset();
    };
    for (size_t size = 1; size < std::min<size_t>(binary.size(), 64); ++size)
      offer(binary.substr(0, size));
    for (size_t extra = 1; !binary.empty() && extra <= 65536; extra *= 4)
      offer(binary + std::string(extra, '\1'));
  }
}

}  // namespace
}  // namespace berth::conformance
