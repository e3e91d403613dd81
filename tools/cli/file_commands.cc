// compile, pack, verify, tokenize and version.

#include <iostream>

#include "abi/berth_driver.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "calbin/calbin.h"
#include "calbin/header.h"
#include "calbin/state_groups.h"
#include "compiler/pack.h"
#include "compiler/text_import.h"
#include "driver_shim/open_driver.h"
#include "executor/resident_model.h"
#include "text/tokenizer.h"
#include "tools/cli/bare_chips.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct CompileArguments : CommonArguments {
  std::string source;
  std::string output;
  CompileOptions compile;
  std::string target;
  std::string fallback;
  bool fits = false;
};

struct PackArguments : CommonArguments {
  std::string source;
  std::string output;
};

struct VerifyArguments : CommonArguments {
  std::string source;
  bool runs = false;
  std::vector<std::string> drivers = {"sim"};
};

// Runs the golden and then the long one, as one.
absl::Status RunGoldens(const Calbin& calbin, std::span<const std::string> drivers) {
  manifest::Manifest manifest = calbin.manifest();
  if (!manifest.native_driver().empty())
    return Unimplemented("--run does not run native programs. `berth conformance --model` does.");
  manifest.mutable_golden()->MergeFrom(manifest.long_golden());
  BERTH_ASSIGN_OR_RETURN(const BareChips bare, BareChips::Open(drivers, manifest.chips_size()));
  BERTH_ASSIGN_OR_RETURN(const auto model, ResidentModel::LoadAlone(calbin.With(manifest),
                                                                    bare.chips, kLongGoldenPages));
  const std::optional<JobFailure> failure = model->RunGolden(std::chrono::seconds(30));
  return failure ? model->GiveUp(*failure) : absl::OkStatus();
}

struct TokenizeArguments : CommonArguments {
  std::string source;
  std::string revision;
  std::string text;
};

absl::Status ReportFile(bool json, const Calbin& calbin, std::string_view verdict) {
  File file;
  file.set_path(Printable(calbin.path().native()));
  file.set_digest(calbin.digest());
  file.set_file_bytes(calbin.file_bytes());
  file.set_format_version(calbin.format_version());
  return Report(json, file,
                absl::StrFormat("%s %s: %s, digest %s\n", file.path(), verdict,
                                FormatBytes(file.file_bytes()), file.digest()));
}

absl::StatusOr<text_model::TextModel> TextModelOf(const std::string& source,
                                                  const std::string& revision) {
  if (IsCompiled(source)) {
    BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(source));
    return calbin->ReadTextModel();
  }
  BERTH_ASSIGN_OR_RETURN(ModelSource files,
                         ModelSource::Open(source, NewProgressBar(), {revision, PrintWarning}));
  BERTH_ASSIGN_OR_RETURN(text_model::TextModel text, ImportTextModel(files));
  files.WarnOfUnconfirmed();
  return text;
}

// The driver stays open for as long as the result. Null if there is no spec.
absl::StatusOr<std::optional<DriverTarget>> OpenTarget(const std::string& spec) {
  if (spec.empty()) return std::nullopt;
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Driver> driver, OpenDriver(spec));
  if (driver->inventory().chips.empty())
    return Invalid(Quoted(spec), " has no chip to compile for");
  return DriverTarget{
      driver->name(),
      [driver](const berth::Command& command) { return driver->CheckSupport(0, command); },
      driver->inventory().chips[0].memory_bytes,
      [driver](uint32_t space, const berth_tensor& tensor) {
        return driver->MeasureTensor(0, space, tensor);
      }};
}

absl::Status CompileCommand(const CompileArguments& arguments) {
  CompileOptions options = arguments.compile;
  options.progress = NewProgressBar();
  options.warn = PrintWarning;
  options.report = [](std::string_view line) { std::cerr << absl::StrCat("berth: ", line, "\n"); };
  BERTH_ASSIGN_OR_RETURN(options.target, OpenTarget(arguments.target));
  BERTH_ASSIGN_OR_RETURN(options.fallback, OpenTarget(arguments.fallback));
  if (arguments.fits) options.fit_bytes = options.target.value().memory_bytes;
  BERTH_RETURN_IF_ERROR(Compile(arguments.source, options, arguments.output));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.output));
  return ReportFile(arguments.json, *calbin, "is written");
}

void AddCompile(Commands& commands) {
  auto [command, arguments] =
      commands.Add("compile", "Compile a model into a calbin", CompileCommand);
  command.Add("SOURCE", arguments.source, kSourceHelp).Required();
  command.Add("-o,--output", arguments.output, "The calbin to write").Label("FILE").Required();
  AddCompileFlags(command, arguments.compile);
  const Flag batch = AddBatchFlag(command, arguments.compile);
  AddPartitionFlags(command, arguments.compile);
  const Flag assist = command.AddSwitch("--assist", arguments.compile.assist,
                                        "Add programs that share long prompts with a second chip");
  const Flag target = command
                          .Add("--target", arguments.target,
                               "A driver: the ops that it lacks are replaced with simpler ones")
                          .Label("SPEC");
  const Flag fallback = command
                            .Add("--fallback", arguments.fallback,
                                 "A second driver, for the ops that the target still lacks")
                            .Label("SPEC")
                            .Needs(target);
  command
      .AddSwitch("--fit", arguments.fits,
                 "Size batches, prompt chunks and the KV cache to fill the target's chip")
      .Needs(target)
      .Excludes(batch)
      .Excludes(assist)
      .Excludes(fallback);
  command.Add("--dump", arguments.compile.dump, "Write each program's graph here, after each pass")
      .Label("DIR");
}

absl::Status PackCommand(const PackArguments& arguments) {
  BERTH_RETURN_IF_ERROR(Pack(arguments.source, arguments.output));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.output));
  return ReportFile(arguments.json, *calbin, "is written");
}

void AddPack(Commands& commands) {
  auto [command, arguments] =
      commands.Add("pack", "Wrap a vendor's native programs in a calbin", PackCommand);
  command
      .Add("MANIFEST", arguments.source,
           "A JSON file that lists the programs, with their ports and goldens")
      .Required();
  command.Add("-o,--output", arguments.output, "The calbin to write").Label("FILE").Required();
}

absl::Status VerifyCommand(const VerifyArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  BERTH_RETURN_IF_ERROR(calbin->VerifyContents());
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, calbin->ReadTextModel());
  if (text.has_tokenizer()) BERTH_RETURN_IF_ERROR(Tokenizer::Create(text.tokenizer()).status());
  if (arguments.runs) {
    BERTH_RETURN_IF_ERROR(RunGoldens(*calbin, arguments.drivers));
    return ReportFile(arguments.json, *calbin,
                      calbin->manifest().long_golden().empty()
                          ? "is sound, and passes its golden"
                          : "is sound, and passes both goldens");
  }
  return ReportFile(arguments.json, *calbin,
                    calbin->manifest().native_driver().empty()
                        ? "is sound"
                        : "is whole, but its native programs cannot be verified");
}

void AddVerify(Commands& commands) {
  auto [command, arguments] =
      commands.Add("verify", "Check a calbin's hashes and commands", VerifyCommand);
  command.Add("FILE", arguments.source, "A calbin").Required();
  const Flag run =
      command.AddSwitch("--run", arguments.runs, "Also run its golden, and a decoder's long one");
  command
      .AddRepeated("--driver", arguments.drivers,
                   "The driver to run on, or one for each of the calbin's chips (default: sim)")
      .Label("SPEC")
      .Needs(run);
}

absl::Status TokenizeCommand(const TokenizeArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text,
                         TextModelOf(arguments.source, arguments.revision));
  if (!text.has_tokenizer()) return Invalid(Quoted(arguments.source), " has no tokenizer.json");
  BERTH_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Create(text.tokenizer()));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, tokenizer->Encode(arguments.text));
  Tokens tokens;
  tokens.mutable_tokens()->Add(ids.begin(), ids.end());
  return Report(arguments.json, tokens, absl::StrJoin(ids, ",") + "\n");
}

void AddTokenize(Commands& commands) {
  auto [command, arguments] =
      commands.Add("tokenize", "Show the tokens of a text", TokenizeCommand);
  command.Add("SOURCE", arguments.source, kSourceOrCalbinHelp).Required();
  command.Add("--text", arguments.text, "The text").Required();
  AddRevisionFlag(command, arguments.revision);
}

absl::Status VersionCommand(const CommonArguments& arguments) {
  Version version;
  version.set_version(kVersion);
  version.set_calbin_format(kCalbinVersion);
  version.set_driver_abi(BERTH_ABI_MAJOR);
  return Report(arguments.json, version,
                absl::StrFormat("berth %s (calbin format %d, driver ABI %d)\n", kVersion,
                                kCalbinVersion, BERTH_ABI_MAJOR));
}

}  // namespace

void AddFileCommands(Commands& commands) {
  AddCompile(commands);
  AddPack(commands);
  AddVerify(commands);
  AddTokenize(commands);
  commands.Add("version", "Show the versions of Berth and its formats", VersionCommand);
}

}  // namespace berth::cli
