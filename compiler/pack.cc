#include "compiler/pack.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/json_keys.h"
#include "base/npy.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "calbin/conversions.h"
#include "calbin/verifier.h"
#include "calbin/writer.h"
#include "kernels/named_tensor.h"

namespace berth {
namespace {

namespace fs = std::filesystem;
using Ports = google::protobuf::RepeatedPtrField<manifest::Port>;

constexpr double kDefaultTolerance = 1e-3;
constexpr std::array<std::string_view, 7> kPortTypes = {"f32", "f16", "i64", "i32",
                                                        "i8",  "u8",  "bool"};

std::vector<Json> NonEmpty(const Json& list) {
  std::vector<Json> elements = list.Elements();
  if (elements.empty()) list.Reject("and must list at least one");
  return elements;
}

std::string NameIn(const Json& object) {
  std::string name = object["name"].String();
  const auto is_plain = [](char c) { return absl::ascii_isgraph(c) && c != '='; };
  if (name.empty() || name.size() > 128 || !std::ranges::all_of(name, is_plain)) {
    object["name"].Reject("and must be 1 to 128 ASCII characters, with no space and no =");
  }
  return name;
}

// Returns the size of their region.
uint64_t ReadPorts(const Json& list, Ports& ports) {
  uint64_t end = 0;
  for (const Json& source : NonEmpty(list)) {
    AllowOnly(source, {"name", "type", "shape", "offset"});
    const std::string name = NameIn(source);
    if (std::ranges::count(ports, name, &manifest::Port::name) > 0) {
      source["name"].Reject("which an earlier port has too");
    }
    std::vector<uint32_t> shape;
    for (const Json& size : NonEmpty(source["shape"]))
      shape.push_back(size.Integer(1, kMaxDimension));
    const std::string type = source["type"].String();
    if (std::ranges::count(kPortTypes, type) == 0)
      source["type"].Reject("and must be one of " + absl::StrJoin(kPortTypes, ", "));
    const berth_tensor tensor = TensorNamed(type, shape);
    if (const absl::Status checked = CheckTensor(tensor); !checked.ok()) {
      source["shape"].Reject(absl::StrCat("but ", checked.message()));
      break;
    }
    const auto next = static_cast<int64_t>(RoundUp(end, kPortAlignment));
    const auto offset = static_cast<uint64_t>(source["offset"].Integer(0, kMaxIoRegionBytes, next));
    if (offset < end || offset % kPortAlignment != 0) {
      source["offset"].Reject(
          absl::StrCat("and must be a multiple of ", kPortAlignment, ", from ", next, " on"));
    }
    end = offset + TensorBytes(tensor);
    if (end > kMaxIoRegionBytes) source["shape"].Reject("which takes the ports past 1 GiB");
    manifest::Port& port = *ports.Add();
    port.set_name(name);
    *port.mutable_tensor() = ToManifest(tensor);
    port.set_offset(offset);
  }
  return end;
}

// ReadNpy() gives int64 and bool as i32. This undoes that for a port of either type, if it can.
void Restore(uint32_t port_type, NpyArray& array) {
  if (array.type != "i32") return;
  const std::span values = ViewAs<int32_t>(AsBytes(array.data));
  if (port_type == BERTH_TYPE_I64) {
    const std::vector<int64_t> wide(values.begin(), values.end());
    const std::span bytes = ViewAs<char>(AsBytes(wide));
    array = {"i64", array.shape, {bytes.begin(), bytes.end()}};
  } else if (port_type == BERTH_TYPE_BOOL &&
             std::ranges::all_of(values, [](int32_t value) { return value == 0 || value == 1; })) {
    array = {"bool", array.shape, {values.begin(), values.end()}};
  }
}

class Packer {
 public:
  Packer(fs::path folder, CalbinWriter& writer)
      : folder_(std::move(folder)), writer_(writer), manifest_(writer.manifest()) {}

  absl::Status Add(const Json& root) {
    AllowOnly(root, {"driver", "workspace_bytes", "parameters", "programs", "goldens"});
    const std::string driver = root["driver"].String();
    if (driver.empty() || !std::ranges::all_of(driver, absl::ascii_islower)) {
      root["driver"].Reject(
          "and must be the name that the driver gives itself: lower-case letters");
    }
    manifest_.set_native_driver(driver);
    const int64_t workspace_bytes = root["workspace_bytes"].Integer(0, kMaxWorkspaceBytes, 0);
    manifest::Chip& chip = *manifest_.add_chips();
    for (const Json& file : root["parameters"].Elements())
      BERTH_RETURN_IF_ERROR(AddParameter(file, chip));
    for (const Json& program : NonEmpty(root["programs"]))
      BERTH_RETURN_IF_ERROR(AddProgram(program));
    const std::vector<Json> goldens = NonEmpty(root["goldens"]);
    if (goldens.size() > kMaxGoldenSteps)
      return Invalid("a calbin has ", kMaxGoldenSteps, " goldens at most");
    for (const Json& golden : goldens) BERTH_RETURN_IF_ERROR(AddGolden(golden));
    *chip.mutable_reservations() = ComputeReservations(manifest_, chip, workspace_bytes);
    for (const auto& [key, value] :
         {std::pair<std::string_view, std::string_view>("native driver", driver),
          {"compiler", kVersion}}) {
      manifest::Property& property = *manifest_.add_properties();
      property.set_key(key);
      property.set_value(value);
    }
    return root.status();
  }

 private:
  absl::StatusOr<fs::path> PathIn(const Json& file) const {
    fs::path path = folder_ / file.String();
    BERTH_RETURN_IF_ERROR(file.status());
    return path;
  }

  absl::StatusOr<uint32_t> AddSection(const std::string& name, std::string_view bytes) {
    const uint32_t section = writer_.BeginSection(name);
    BERTH_RETURN_IF_ERROR(writer_.Append(AsBytes(bytes)));
    return section;
  }

  absl::Status AddParameter(const Json& file, manifest::Chip& chip) {
    BERTH_ASSIGN_OR_RETURN(const fs::path path, PathIn(file));
    BERTH_ASSIGN_OR_RETURN(const NpyArray array, ReadNpy(path, kMaxIoRegionBytes));
    const berth_tensor tensor = TensorNamed(array.type, array.shape);
    BERTH_RETURN_IF_ERROR(Annotate(CheckTensor(tensor), Quoted(path.native())));
    BERTH_ASSIGN_OR_RETURN(const uint32_t section,
                           AddSection(absl::StrCat("parameter ", file.name()), array.data));
    manifest::Parameter& parameter = *chip.add_parameters();
    *parameter.mutable_tensor() = ToManifest(tensor);
    parameter.set_section(section);
    return absl::OkStatus();
  }

  absl::Status AddProgram(const Json& source) {
    AllowOnly(source, {"name", "binary", "inputs", "outputs"});
    manifest::Program& program = *manifest_.add_programs();
    program.set_name(NameIn(source));
    program.set_input_bytes(ReadPorts(source["inputs"], *program.mutable_inputs()));
    program.set_output_bytes(ReadPorts(source["outputs"], *program.mutable_outputs()));
    BERTH_ASSIGN_OR_RETURN(const fs::path path, PathIn(source["binary"]));
    BERTH_ASSIGN_OR_RETURN(const std::string binary, ReadFile(path, kMaxBlobBytes));
    if (binary.empty()) return Invalid(Quoted(path.native()), " is empty");
    BERTH_ASSIGN_OR_RETURN(const uint32_t section, AddSection(program.name(), binary));
    program.add_segments()->add_streams()->set_native_section(section);
    return absl::OkStatus();
  }

  // The bytes that a golden gives for a port.
  absl::StatusOr<std::string> ReadValues(const Json& file, const manifest::Port& port) const {
    BERTH_ASSIGN_OR_RETURN(const fs::path path, PathIn(file));
    BERTH_ASSIGN_OR_RETURN(NpyArray array, ReadNpy(path, kMaxManifestBytes));
    Restore(FromManifest(port.tensor()).type, array);
    const berth_tensor given = TensorNamed(array.type, array.shape);
    if (given != FromManifest(port.tensor())) {
      return Invalid(Quoted(path.native()), " holds ", Describe(given), ", and the port ",
                     Quoted(port.name()), " is ", Describe(FromManifest(port.tensor())));
    }
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (given.type == BERTH_TYPE_F32 &&
        !std::ranges::all_of(ViewAs<float>(AsBytes(array.data)), is_finite)) {
      return Invalid(Quoted(path.native()), " holds a value that is not finite");
    }
    return std::move(array.data);
  }

  absl::Status AddGolden(const Json& source) {
    AllowOnly(source, {"program", "inputs", "outputs", "tolerance"});
    const auto& programs = manifest_.programs();
    const auto program =
        std::ranges::find(programs, source["program"].String(), &manifest::Program::name);
    if (program == programs.end()) source["program"].Reject("which is not one of the programs");
    const double tolerance = source["tolerance"].Number(kDefaultTolerance);
    if (tolerance < 0 || tolerance >= 1)
      source["tolerance"].Reject("and must be at least 0 and below 1");
    BERTH_RETURN_IF_ERROR(source.status());
    for (const auto& [side, ports] :
         {std::pair("inputs", &program->inputs()), {"outputs", &program->outputs()}}) {
      for (const Json& file : source[side].Members()) {
        if (std::ranges::count(*ports, file.name(), &manifest::Port::name) == 0) {
          file.Reject("and the program has no such port");
        }
      }
    }

    manifest::GoldenStep& step = *manifest_.add_golden();
    step.set_program(program - programs.begin());
    step.mutable_input()->resize(program->input_bytes());
    for (const manifest::Port& port : program->inputs()) {
      BERTH_ASSIGN_OR_RETURN(const std::string bytes,
                             ReadValues(source["inputs"][port.name()], port));
      step.mutable_input()->replace(port.offset(), bytes.size(), bytes);
    }
    for (uint32_t index = 0; const manifest::Port& port : program->outputs()) {
      BERTH_ASSIGN_OR_RETURN(const std::string bytes,
                             ReadValues(source["outputs"][port.name()], port));
      BERTH_ASSIGN_OR_RETURN(const uint32_t section, AddSection("golden " + port.name(), bytes));
      manifest::Expectation& expectation = *step.add_expectations();
      expectation.set_output(index++);
      expectation.set_section(section);
      expectation.set_tolerance(tolerance);
    }
    return absl::OkStatus();
  }

  const fs::path folder_;
  CalbinWriter& writer_;
  manifest::Manifest& manifest_;
};

}  // namespace

absl::Status Pack(const fs::path& manifest, const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(const Json root, Json::Read(manifest));
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, CalbinWriter::Create(output));
  BERTH_RETURN_IF_ERROR(Packer(manifest.parent_path(), writer).Add(root));
  BERTH_RETURN_IF_ERROR(Annotate(writer.Verify(), "the model does not fit the calbin format"));
  return std::move(writer).Commit();
}

}  // namespace berth
