#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/calbin.h"
#include "calbin/conversions.h"
#include "calbin/ports.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/reservations.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct InspectArguments : CommonArguments {
  std::string source;
  bool disassemble = false;
  std::string program;
};

using Ports = google::protobuf::RepeatedPtrField<Inspection::Port>;

void AddPorts(const google::protobuf::RepeatedPtrField<manifest::Port>& ports, Ports& out) {
  for (const manifest::Port& port : ports) {
    Inspection::Port& added = *out.Add();
    added.set_name(port.name());
    added.set_tensor(Describe(port.tensor().type(), ShapeOf(port)));
  }
}

Inspection::Program InspectProgram(const manifest::Manifest& manifest,
                                   const manifest::Program& program, bool disassemble) {
  Inspection::Program result;
  result.set_name(program.name());
  result.set_segments(program.segments_size());
  AddPorts(program.inputs(), *result.mutable_inputs());
  AddPorts(program.outputs(), *result.mutable_outputs());
  for (int segment = 0; segment < program.segments_size(); ++segment) {
    for (int chip = 0; chip < program.segments(segment).streams_size(); ++chip) {
      const manifest::Stream& stream = program.segments(segment).streams(chip);
      result.set_commands(result.commands() + stream.commands_size());
      if (!disassemble) continue;
      result.add_disassembly(absl::StrCat("segment ", segment, ", chip ", chip, ":"));
      if (stream.has_native_section()) result.add_disassembly("  (a native binary)");
      for (const manifest::Command& command : stream.commands()) {
        std::string line = "  " + Disassemble(FromManifest(command));
        if (command.layer() > 0)
          line += "  # " + Printable(manifest.layers(static_cast<int>(command.layer()) - 1));
        result.add_disassembly(line);
      }
    }
  }
  return result;
}

// What a sequence keeps: "every token, a window of 512, a recurrent slot".
std::string DescribeState(const manifest::Manifest& manifest) {
  std::vector<std::string> groups;
  if (std::ranges::any_of(manifest.chips(),
                          [](const auto& chip) { return chip.reservations().kv_page_bytes() > 0; }))
    groups.emplace_back("every token");
  for (const manifest::StateGroup& group : manifest.decoder().state_groups())
    groups.push_back(group.is_recurrent() ? "a recurrent slot"
                                          : absl::StrCat("a window of ", group.window()));
  return absl::StrJoin(groups, ", ");
}

std::string Format(const Inspection& file, const manifest::Manifest& manifest) {
  Table facts = {{"file", file.path()},
                 {"size", FormatBytes(file.file_bytes())},
                 {"format", absl::StrCat(file.format_version())},
                 {"digest", file.digest()}};
  for (const manifest::Property& property : manifest.properties())
    facts.push_back({property.key(), property.value()});
  facts.push_back({"tokenizer", file.has_tokenizer() ? "yes" : "no"});
  if (manifest.has_decoder()) {
    facts.insert(facts.end(),
                 {{"context", absl::StrCat(file.context_length(), " tokens, in pages of ",
                                           file.kv_page_tokens())},
                  {"state", DescribeState(manifest)},
                  {"vocabulary", absl::StrCat(file.vocabulary_size())},
                  {"stop tokens", absl::StrJoin(file.stop_tokens(), ",")},
                  {"chat format", file.chat_format()}});
  }

  const auto list = [](const Ports& ports) {
    return absl::StrJoin(ports, " ", [](std::string* out, const Inspection::Port& port) {
      absl::StrAppend(out, port.name(), ":", port.tensor());
    });
  };
  Table programs = {{"PROGRAM", "SEGMENTS", "COMMANDS", "OUTPUTS"}};
  // A decoder's inputs are the runtime's business.
  if (!manifest.has_decoder()) programs[0].emplace_back("INPUTS");
  std::string disassembly;
  for (const Inspection::Program& program : file.programs()) {
    programs.push_back({program.name(), absl::StrCat(program.segments()),
                        absl::StrCat(program.commands()), list(program.outputs())});
    if (!manifest.has_decoder()) programs.back().push_back(list(program.inputs()));
    if (program.disassembly().empty()) continue;
    absl::StrAppend(&disassembly, "\n", Printable(program.name()), "\n",
                    absl::StrJoin(program.disassembly(), "\n"), "\n");
  }

  Table chips = {{"CHIP", "PARAMETERS", "WORKSPACE", "KV PAGE", "LONGEST SEQUENCE", "I/O SLOT",
                  "DEFAULT LOAD"}};
  for (const Inspection::Chip& chip : file.chips()) {
    chips.push_back({absl::StrCat(chips.size() - 1), FormatBytes(chip.parameter_bytes()),
                     FormatBytes(chip.workspace_bytes()), FormatBytes(chip.kv_page_bytes()),
                     FormatBytes(chip.sequence_bytes()), FormatBytes(chip.io_slot_bytes()),
                     FormatBytes(chip.total_bytes())});
  }
  return absl::StrCat(FormatTable(facts), "\n", FormatTable(programs), "\n", FormatTable(chips),
                      disassembly);
}

absl::Status InspectCommand(const InspectArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, calbin->ReadTextModel());
  const manifest::Manifest& manifest = calbin->manifest();
  Inspection file;
  file.set_path(Printable(arguments.source));
  file.set_digest(calbin->digest());
  file.set_file_bytes(calbin->file_bytes());
  file.set_format_version(calbin->format_version());
  for (const manifest::Property& property : manifest.properties()) {
    (*file.mutable_properties())[property.key()] = property.value();
  }
  file.set_context_length(manifest.decoder().context_length());
  file.set_kv_page_tokens(manifest.decoder().page_length());
  file.set_vocabulary_size(manifest.decoder().vocabulary_size());
  file.set_has_tokenizer(text.has_tokenizer());
  if (text.has_chat()) {
    file.set_chat_format(text.chat().style() == text_model::ChatFormat::STYLE_LLAMA3 ? "llama3"
                                                                                     : "chatml");
  }
  if (text.has_chat_template()) file.set_chat_format("jinja");
  *file.mutable_stop_tokens() = text.stop_tokens();
  for (const manifest::Program& program : manifest.programs()) {
    if (!arguments.program.empty() && program.name() != arguments.program) continue;
    *file.add_programs() = InspectProgram(manifest, program, arguments.disassemble);
  }
  if (file.programs().empty()) return Invalid("there is no program ", Quoted(arguments.program));
  *file.mutable_chips() = ReservationsOf(manifest, 0);
  return Report(arguments.json, file, Format(file, manifest));
}

}  // namespace

void AddInspectCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("inspect", "Show a calbin's programs and reservations", InspectCommand);
  command.Add("FILE", arguments.source, "A calbin").Required();
  command.AddSwitch("-d,--disassemble", arguments.disassemble, "List every command");
  command.Add("--program", arguments.program, "Show only this program").Label("NAME");
}

}  // namespace berth::cli
