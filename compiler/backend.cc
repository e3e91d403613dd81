#include "compiler/backend.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "calbin/writer.h"
#include "compiler/fit.h"
#include "compiler/parameter_writer.h"
#include "compiler/passes/passes.h"
#include "compiler/tensor_golden.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

// DUMP/PROGRAM/NN-PASS.txt
absl::Status Dump(const Graph& graph, size_t step, std::string_view pass, const fs::path& dump) {
  if (dump.empty()) return absl::OkStatus();
  std::string program = graph.name;
  std::ranges::replace_if(program, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  BERTH_RETURN_IF_ERROR(CreateFolders(dump / program));
  return WriteFile(dump / program / absl::StrFormat("%02d-%s.txt", step, pass), Print(graph));
}

absl::StatusOr<std::vector<std::vector<Recipe>>> EmitChecked(const ImportedModel& model,
                                                             const CompileOptions& options,
                                                             manifest::Manifest& manifest) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<ProgramGraphs> programs, model.build_programs(options));
  if (model.decoder) *manifest.mutable_decoder() = *model.decoder;
  BERTH_ASSIGN_OR_RETURN(auto recipes, EmitPrograms(programs, manifest));
  if (model.weights != nullptr) BERTH_RETURN_IF_ERROR(model.weights->Check(recipes));
  return recipes;
}

// "toy runs 12 commands (batch_matmul 4, matmul 8), and sim runs 3 (softmax 3), in 7 segments"
absl::StatusOr<std::string> DescribeSplit(const manifest::Manifest& manifest,
                                          const CompileOptions& options) {
  const manifest::Program& program = manifest.programs(0);
  std::vector<std::string> sides;
  for (int chip = 0; chip < manifest.chips_size(); ++chip) {
    std::map<std::string_view, int> counts;
    int total = 0;
    for (const manifest::Segment& segment : program.segments()) {
      for (const manifest::Command& command : segment.streams(chip).commands())
        ++counts[OpName(command.op())];
      total += segment.streams(chip).commands_size();
    }
    const std::string& driver = (chip == 0 ? options.target : options.fallback)->name;
    if (chip == 0 && total == 0)
      return Unimplemented("the driver ", driver,
                           " can run no part of the model. Try --weights f32.");
    sides.push_back(absl::StrCat(driver, " runs ", total, " commands (",
                                 absl::StrJoin(counts, ", ", absl::PairFormatter(" ")), ")"));
  }
  return absl::StrCat("in ", Printable(program.name()), ", ", absl::StrJoin(sides, ", and "),
                      sides.size() > 1 ? absl::StrCat(", in ", program.segments_size(), " segments")
                                       : ", and nothing falls back");
}

// Starts a calbin with the programs and parameters of the model.
absl::StatusOr<CalbinWriter> WriteModel(const ImportedModel& model, const CompileOptions& options,
                                        const fs::path& path) {
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, CalbinWriter::Create(path));
  BERTH_ASSIGN_OR_RETURN(const auto recipes, EmitChecked(model, options, writer.manifest()));
  if (options.fallback) {
    BERTH_ASSIGN_OR_RETURN(const std::string split, DescribeSplit(writer.manifest(), options));
    options.report(split);
  }
  BERTH_RETURN_IF_ERROR(WriteParameters(recipes, model.weights, options.progress, writer));
  return writer;
}

}  // namespace

absl::StatusOr<Graph> RunPasses(Graph graph, std::span<const Pass> passes, uint32_t weight_type,
                                const CompileOptions& options) {
  std::vector<Pass> all(passes.begin(), passes.end());
  all.push_back({"quantize", [&](Graph next) { return Quantize(std::move(next), weight_type); }});
  if (!options.kv.empty() && options.kv != "f16" && options.kv != "q8")
    return Invalid("--kv is f16 or q8, not ", Quoted(options.kv));
  if (!options.kv.empty() && weight_type == BERTH_TYPE_F32)
    return Invalid("--kv does not apply: with f32 weights, everything is f32");
  if (options.kv == "q8") all.push_back({"quantize-kv", QuantizeKv});
  const DriverTarget* fallback = options.fallback ? &*options.fallback : nullptr;
  if (fallback != nullptr && (!options.target || options.chips > 1 || options.assist))
    return Invalid("--fallback needs --target, and a model on one chip without --assist");
  if (options.target) {
    all.push_back({"decompose", [&](Graph next) {
                     return Decompose(std::move(next), *options.target, fallback != nullptr);
                   }});
  }
  all.push_back({"lower", Lower});
  if (options.target) {
    all.push_back({"fall-back", [&](Graph next) {
                     return FallBack(std::move(next), *options.target, fallback);
                   }});
  }
  BERTH_RETURN_IF_ERROR(Dump(graph, 0, "imported", options.dump));
  for (size_t step = 0; const Pass& pass : all) {
    BERTH_ASSIGN_OR_RETURN(graph, pass.run(std::move(graph)));
    BERTH_RETURN_IF_ERROR(Dump(graph, ++step, pass.name, options.dump));
  }
  return graph;
}

absl::StatusOr<manifest::Manifest> OutlineCalbin(const ImportedModel& model,
                                                 const CompileOptions& options) {
  manifest::Manifest manifest;
  BERTH_RETURN_IF_ERROR(EmitChecked(model, options, manifest).status());
  return manifest;
}

absl::Status WriteCalbin(const ImportedModel& model, const CompileOptions& options,
                         const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, WriteModel(model, options, output));
  // The golden of a split or decomposed model comes from the whole one, so that it checks those
  // passes too. That file is never committed.
  std::optional<CalbinWriter> whole;
  if (options.chips > 1 || options.target) {
    CompileOptions plain = options;
    plain.chips = 1;
    plain.target = plain.fallback = std::nullopt;
    plain.dump.clear();
    plain.progress = IgnoreProgress;
    BERTH_ASSIGN_OR_RETURN(CalbinWriter unsplit, WriteModel(model, plain, output));
    whole.emplace(std::move(unsplit));
  }
  manifest::Manifest& manifest = writer.manifest();
  const CalbinWriter& plain = whole ? *whole : writer;
  BERTH_RETURN_IF_ERROR(model.golden_inputs ? AddGolden(model.golden_inputs(manifest),
                                                        model.weight_type, plain, writer)
                                            : AddTensorGolden(model.weight_type, plain, writer));
  if (model.text) {
    manifest.set_text_section(writer.BeginSection("text"));
    BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(*model.text)));
  }
  if (model.task) {
    manifest.set_task_section(writer.BeginSection("task"));
    BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(*model.task)));
  }
  const auto describe = [&](std::string_view key, std::string_view value) {
    manifest::Property& property = *manifest.add_properties();
    property.set_key(key);
    property.set_value(value);
  };
  for (const auto& [key, value] : model.properties) describe(key, value);
  if (options.target) describe("target", options.target->name);
  if (options.fallback && manifest.chips_size() > 1) describe("fallback", options.fallback->name);
  if (options.fit_bytes > 0) BERTH_RETURN_IF_ERROR(FinishFitting(options, manifest));
  describe("compiler", kVersion);
  BERTH_RETURN_IF_ERROR(Annotate(writer.Verify(), "the model does not fit the calbin format"));
  return std::move(writer).Commit();
}

}  // namespace berth
