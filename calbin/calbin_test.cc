#include "calbin/calbin.h"

#include <functional>
#include <limits>

#include "base/byte_size.h"
#include "base/testing.h"
#include "calbin/expectation.h"
#include "calbin/verifier.h"
#include "calbin/writer.h"
#include "google/protobuf/text_format.h"

namespace berth {
namespace {

// One rms_norm from the input region to the output region.
constexpr std::string_view kManifest = R"pb(
  chips {
    parameters {
      tensor { type: 1 dimensions: 2 }
      section: 0
    }
    reservations { parameter_bytes: 8 io_slot_bytes: 16 }
  }
  programs {
    name: "norm"
    input_bytes: 8
    inputs {
      name: "x"
      tensor {
        type: 1
        dimensions: [ 1, 2 ]
      }
    }
    output_bytes: 8
    outputs {
      name: "y"
      tensor {
        type: 1
        dimensions: [ 1, 2 ]
      }
    }
    segments {
      streams {
        commands {
          op: 3
          operands {}
          operands {
            space: 4
            tensor {
              type: 1
              dimensions: [ 1, 2 ]
            }
          }
          operands {
            space: 1
            tensor { type: 1 dimensions: 2 }
          }
          operands {}
          operands {
            space: 5
            tensor {
              type: 1
              dimensions: [ 1, 2 ]
            }
          }
          attributes: 0
        }
      }
    }
  }
  golden {
    input: "12345678"
    expectations { section: 1 tolerance: 0.1 }
  }
)pb";

using Edit = std::function<void(manifest::Manifest&)>;

class CalbinTest : public testing::Test {
 protected:
  void Write(const Edit& edit = [](manifest::Manifest&) {}) {
    CalbinWriter writer = Must(CalbinWriter::Create(path_));
    CHECK(google::protobuf::TextFormat::ParseFromString(kManifest, &writer.manifest()));
    for (const std::string contents : {"weights!", "expected"}) {
      writer.BeginSection(contents);
      CHECK_OK(writer.Append(AsBytes(contents)));
    }
    edit(writer.manifest());
    CHECK_OK(std::move(writer).Commit());
  }

  std::string Contents() {
    Write();
    return Must(ReadFile(path_, kMiB));
  }

  absl::Status Check() {
    BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(path_));
    return calbin->VerifyContents();
  }

  absl::Status CheckWith(const Edit& edit) {
    Write(edit);
    return Check();
  }

  absl::Status CheckBytes(std::string_view contents) {
    File file = Must(File::OpenForWriting(path_));
    CHECK_OK(file.Resize(contents.size()));
    CHECK_OK(file.WriteAt(0, AsBytes(contents)));
    return Check();
  }

  std::filesystem::path path_ = NewTestFolder() / "model.calbin";
};

manifest::Stream& StreamOf(manifest::Manifest& manifest) {
  return *manifest.mutable_programs(0)->mutable_segments(0)->mutable_streams(0);
}

manifest::Operand& OperandOf(manifest::Manifest& manifest, int index) {
  return *StreamOf(manifest).mutable_commands(0)->mutable_operands(index);
}

// Of the output, as callers see it.
manifest::Port& SetShape(manifest::Manifest& manifest, const std::vector<uint32_t>& shape) {
  manifest::Port& port = *manifest.mutable_programs(0)->mutable_outputs(0);
  port.mutable_shape()->mutable_dimensions()->Add(shape.begin(), shape.end());
  return port;
}

TEST_F(CalbinTest, AGoldenMayExpectAnInfinityOnlyWhereThePortAllowsIt) {
  Write();
  const manifest::Manifest manifest = Must(Calbin::Open(path_))->manifest();
  manifest::Program program = manifest.programs(0);
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> expected = {-kInfinity, 1};
  const auto passes = [&](const std::vector<float>& actual) {
    return !Compare(program, manifest.golden(0).expectations(0), AsBytes(actual),
                    AsBytes(expected));
  };
  EXPECT_FALSE(passes(expected));
  program.mutable_outputs(0)->set_allows_non_finite(true);
  EXPECT_TRUE(passes({-kInfinity, 1.01F}));
  EXPECT_FALSE(passes({-kInfinity, 2}));
  EXPECT_FALSE(passes({kInfinity, 1}));
  EXPECT_FALSE(passes({0, 1}));
}

TEST_F(CalbinTest, SectionsComeBackAlignedAndWhole) {
  Write();
  const auto calbin = Must(Calbin::Open(path_));
  EXPECT_EQ(Must(calbin->ReadSection(1)), "expected");
  EXPECT_EQ(calbin->manifest().sections(1).offset(), 32 * kKiB);
}

TEST_F(CalbinTest, NoByteCanChangeUnnoticed) {
  std::string contents = Contents();
  for (size_t i = 0; i < contents.size(); i += i % kSectionAlignment < 256 ? 1 : 256) {
    contents[i] ^= 0x10;
    ASSERT_FALSE(CheckBytes(contents).ok()) << i;
    contents[i] ^= 0x10;
  }
  EXPECT_OK(CheckBytes(contents));
}

TEST_F(CalbinTest, SaysWhatIsWrongWithAFile) {
  const std::string contents = Contents();
  const auto with = [&](size_t offset, char byte) {
    return std::string(contents).replace(offset, 1, 1, byte);
  };
  EXPECT_THAT(CheckBytes(""), FailsWith("is empty"));
  EXPECT_THAT(CheckBytes("GGUF and so on"), FailsWith("is not a calbin"));
  EXPECT_THAT(CheckBytes(contents.substr(0, 20)), FailsWith("is truncated"));
  EXPECT_THAT(CheckBytes(contents.substr(0, contents.size() - 1)), FailsWith("is truncated"));
  EXPECT_THAT(CheckBytes(contents + "x"), FailsWith("goes on past"));
  EXPECT_THAT(CheckBytes(with(8, 2)), FailsWith("format version 2, which is newer"));
  EXPECT_THAT(CheckBytes(with(kSectionAlignment, 'W')), FailsWith("corrupt: section \"weights!\""));
}

TEST_F(CalbinTest, AFieldFromALaterVersionIsRefusedAndNotIgnored) {
  EXPECT_THAT(CheckWith([](auto& m) { StreamOf(m).mutable_unknown_fields()->AddVarint(99, 1); }),
              FailsWith("newer Berth"));
}

TEST_F(CalbinTest, TheVerifierBoundsEveryReference) {
  const std::vector<std::pair<Edit, std::string>> cases = {
      {[](auto& m) { OperandOf(m, 4).set_location(4); }, "command 0: rms_norm: operand out"},
      {[](auto& m) { OperandOf(m, 2).set_location(1); }, "no parameter 1"},
      {[](auto& m) { OperandOf(m, 2).set_location(uint64_t{1} << 32); }, "no parameter"},
      {[](auto& m) { m.mutable_chips(0)->mutable_parameters(0)->mutable_tensor()->set_type(4); },
       "no parameter 0 that is f32[2]"},
      {[](auto& m) { m.mutable_chips(0)->mutable_parameters(0)->set_section(2); }, "no section 2"},
      {[](auto& m) { m.mutable_sections(0)->set_size(4); }, "it has 4 bytes"},
      {[](auto& m) { m.mutable_sections(1)->set_size(UINT64_MAX); }, "out of place"},
      {[](auto& m) { m.mutable_chips(0)->mutable_reservations()->set_parameter_bytes(1); },
       "reservations do not match"},
      {[](auto& m) { m.mutable_programs(0)->mutable_outputs(0)->set_offset(4); }, "port \"y\""},
      {[](auto& m) { m.mutable_programs(0)->mutable_outputs(0)->set_chip(1); }, "port \"y\""},
      {[](auto& m) { m.mutable_programs(0)->mutable_segments(0)->add_streams(); }, "each chip"},
      {[](auto& m) { StreamOf(m).set_native_section(0); }, "native stream"},
      {[](auto& m) { m.clear_golden(); }, "0 golden steps"},
      {[](auto& m) { m.mutable_golden(0)->set_program(1); }, "no program 1"},
      {[](auto& m) { m.mutable_golden(0)->set_input("1"); }, "wrong size"},
      {[](auto& m) { m.mutable_golden(0)->mutable_expectations(0)->set_tolerance(1e9); },
       "tolerance"},
      {[](auto& m) { m.mutable_golden(0)->mutable_expectations(0)->set_section(0); }, "not used"},
      {[](auto& m) { m.mutable_decoder()->set_context_length(8); }, "0 tokens a page"},
      {[](auto& m) { m.mutable_chips(0)->add_planes(); }, "1 planes"},
      {[](auto& m) {
         m.mutable_chips(0)->add_kv(), m.mutable_chips(0)->add_planes()->set_group(1);
       },
       "no state group 1"},
      {[](auto& m) { *m.add_long_golden() = m.golden(0); }, "1 steps of a long golden"},
      {[](auto& m) { m.set_text_section(7); }, "no section 7"},
      {[](auto& m) { m.set_task_section(8); }, "no section 8"},
      {[](auto& m) { m.mutable_golden(0)->clear_expectations(); }, "0 expectations"},
      {[](auto& m) { StreamOf(m).mutable_commands(0)->set_layer(1); }, "layer has no name"},
      {[](auto& m) { SetShape(m, {}); }, "which is not f32[]"},
      {[](auto& m) { SetShape(m, {1, 1, 1, 1, 1, 1, 1, 1, 2}); }, "has 9 dimensions"},
      {[](auto& m) { SetShape(m, {2}).set_padded_axis(1); }, "port \"y\""},
  };
  for (const auto& [edit, message] : cases) EXPECT_THAT(CheckWith(edit), FailsWith(message));
}

}  // namespace
}  // namespace berth
