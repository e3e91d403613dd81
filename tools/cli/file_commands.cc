// compile, pack, verify, tokenize and version.

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "calbin/calbin.h"
#include "calbin/header.h"
#include "compiler/pack.h"
#include "compiler/source/gguf.h"
#include "compiler/text_import.h"
#include "driver_shim/api/berth_driver.h"
#include "text/tokenizer.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

bool IsCompiled(const std::string& source) {
  return Exists(source) && !IsFolder(source) && !Gguf::HasMagic(source);
}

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

absl::StatusOr<text_model::TextModel> TextModelOf(const std::string& source) {
  if (IsCompiled(source)) {
    BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(source));
    return calbin->ReadTextModel();
  }
  BERTH_ASSIGN_OR_RETURN(ModelSource files, ModelSource::Open(source, NewProgressBar()));
  return ImportTextModel(files);
}

}  // namespace

absl::StatusOr<std::filesystem::path> CalbinFor(const std::string& source, CompileOptions options) {
  if (IsCompiled(source)) return source;
  options.progress = NewProgressBar();
  return CompileCached(source, options);
}

absl::Status CompileCommand(const Arguments& arguments) {
  CompileOptions options = arguments.compile;
  options.progress = NewProgressBar();
  BERTH_RETURN_IF_ERROR(Compile(arguments.source, options, arguments.output));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.output));
  return ReportFile(arguments.json, *calbin, "is written");
}

absl::Status PackCommand(const Arguments& arguments) {
  BERTH_RETURN_IF_ERROR(Pack(arguments.source, arguments.output));
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.output));
  return ReportFile(arguments.json, *calbin, "is written");
}

absl::Status VerifyCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  BERTH_RETURN_IF_ERROR(calbin->VerifyContents());
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, calbin->ReadTextModel());
  if (text.has_tokenizer()) BERTH_RETURN_IF_ERROR(Tokenizer::Create(text.tokenizer()).status());
  return ReportFile(arguments.json, *calbin,
                    calbin->manifest().native_driver().empty()
                        ? "is sound"
                        : "is whole, but its native programs cannot be verified");
}

absl::Status TokenizeCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, TextModelOf(arguments.source));
  if (!text.has_tokenizer()) return Invalid(Quoted(arguments.source), " has no tokenizer.json");
  BERTH_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Create(text.tokenizer()));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, tokenizer->Encode(arguments.text));
  Tokens tokens;
  tokens.mutable_tokens()->Add(ids.begin(), ids.end());
  return Report(arguments.json, tokens, absl::StrJoin(ids, ",") + "\n");
}

absl::Status VersionCommand(const Arguments& arguments) {
  Version version;
  version.set_version(kVersion);
  version.set_calbin_format(kCalbinVersion);
  version.set_driver_abi(BERTH_ABI_MAJOR);
  return Report(arguments.json, version,
                absl::StrFormat("berth %s (calbin format %d, driver ABI %d)\n", kVersion,
                                kCalbinVersion, BERTH_ABI_MAJOR));
}

}  // namespace berth::cli
