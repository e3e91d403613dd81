#include "simulator/forecast.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "base/arithmetic.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "calbin/state_groups.h"
#include "kernels/tensor.h"
#include "kernels/work.h"
#include "simulator/pacer.h"

namespace berth::sim {
namespace {

// The smallest that holds them all, or else the largest.
DecoderProgram ProgramFor(const manifest::Manifest& manifest, uint32_t tokens) {
  std::vector<DecoderProgram> programs;
  programs.reserve(manifest.programs_size());
  for (int i = 0; i < manifest.programs_size(); ++i)
    programs.push_back(DecoderProgram::Find(manifest, i).value());
  return std::ranges::min(programs, {}, [&](const DecoderProgram& program) {
    const auto [lanes, room] = program.shape();
    return std::pair(tokens - std::min(tokens, room), lanes * room);
  });
}

void RouteAtRandom(const Command& route, const Regions& regions, std::mt19937& random) {
  std::vector<float> experts(route.dimension(BERTH_ROUTE_SCORES, 1));
  std::iota(experts.begin(), experts.end(), -static_cast<float>(route.attributes[1]));
  auto* choices = regions.Find<float>(route.operands[BERTH_ROUTE_CHOICES]);
  for (size_t row = regions.LiveRows(route); row > 0; --row)
    choices = std::ranges::sample(
        experts, choices, std::ptrdiff_t{RowLength(route.tensor(BERTH_ROUTE_CHOICES))}, random);
}

class JobModel {
 public:
  JobModel(const manifest::Manifest& manifest, const Profile& profile, Forecast& total)
      : manifest_(manifest), profile_(profile), total_(total) {
    for (const manifest::Chip& chip : manifest.chips())
      workspace_.resize(
          std::max<uint64_t>(workspace_.size(), chip.reservations().workspace_bytes()));
  }

  void Add(const DecoderProgram& ports, const LaneInput& lane) {
    const manifest::Program& program = manifest_.programs(ports.index());
    input_.resize(program.input_bytes());
    ports.WriteInput({&lane, 1}, input_);
    for (int segment = 0; segment < program.segments_size(); ++segment) {
      std::vector<PartCost> parts;
      for (int chip = 0; chip < manifest_.chips_size(); ++chip) {
        if (!IsEmpty(program.segments(segment).streams(chip)))
          parts.push_back(CostOf(program, segment, chip, lane.first_position));
      }
      const PartCost slowest = Slowest(parts);
      total_.time += slowest.upload + slowest.compute + slowest.download;
    }
  }

 private:
  PartCost CostOf(const manifest::Program& program, int segment, int chip, uint32_t seed) {
    const manifest::Stream& stream = program.segments(segment).streams(chip);
    uint64_t uploaded = 0;
    uint64_t downloaded = 0;
    for (const Transfer& transfer : TransfersOf(program, segment, chip))
      (transfer.is_upload ? uploaded : downloaded) += transfer.size;
    for (const manifest::Handoff& handoff : stream.sends()) total_.handoff_bytes += handoff.size();
    PartCost cost = {.upload = profile_.TransferTime(uploaded),
                     .download = profile_.TransferTime(downloaded)};

    const Regions regions = {.workspace = workspace_.data(), .input = input_.data()};
    std::mt19937 random(seed);  // Every chip chooses the same experts.
    for (const manifest::Command& stored : stream.commands()) {
      const Command command = FromManifest(stored);
      if (command.op == BERTH_OP_ROUTE) RouteAtRandom(command, regions, random);
      AssumeIndices(command, regions);
      cost.compute += profile_.ComputeTime(command, regions, /*kv_page_counts=*/INT32_MAX);
      if (!berth_find_op(command.op)->collective) continue;
      const uint64_t bytes = LinkBytes(command, regions, manifest_.chips_size());
      cost.compute += profile_.LinkTime(bytes);
      total_.link_bytes += bytes;
    }
    return cost;
  }

  const manifest::Manifest& manifest_;
  const Profile& profile_;
  Forecast& total_;
  std::vector<std::byte> input_;
  std::vector<std::byte> workspace_;
};

}  // namespace

Forecast ForecastTokens(const manifest::Manifest& manifest, const Profile& profile,
                        uint32_t first_position, uint32_t tokens) {
  const uint32_t end = first_position + tokens;
  const std::vector<int32_t> zeros(end);
  const size_t pages = DivideRoundingUp(end, manifest.decoder().page_length());
  const FixedTables tables(manifest, pages, end);
  Forecast total;
  JobModel jobs(manifest, profile, total);
  for (uint32_t position = first_position; position < end;) {
    const DecoderProgram program = ProgramFor(manifest, end - position);
    const uint32_t count = std::min(end - position, program.shape().tokens);
    LaneInput lane = tables.Lane(std::span(zeros).first(count), position);
    lane.wants_logits = position + count == end;
    jobs.Add(program, lane);
    position += count;
  }
  return total;
}

}  // namespace berth::sim
