#include "server/translation.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/access/access_log.h"

namespace berth {
namespace {

void Copy(const std::vector<std::string>& from,
          google::protobuf::RepeatedPtrField<std::string>* to) {
  to->Add(from.begin(), from.end());
}

uint64_t Nanoseconds(Time time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

absl::Status ReadAnswerForm(const v1::GenerateRequest& given, GenerateRequest& request) {
  request.min_p = given.min_p();
  request.penalties = {{given.logit_bias().begin(), given.logit_bias().end()},
                       given.has_repetition_penalty() ? given.repetition_penalty() : 1,
                       given.presence_penalty(),
                       given.frequency_penalty()};
  if (given.has_top_logprobs()) request.top_logprobs = given.top_logprobs();
  request.scores_prompt = given.prompt_logprobs();
  constexpr size_t kMaxJsonBytes = size_t{1} << 20;
  if (given.json_schema().size() + given.chat_template_kwargs().size() > kMaxJsonBytes)
    return Invalid("json_schema and chat_template_kwargs may have ", kMaxJsonBytes,
                   " bytes in all");
  if (!given.json_schema().empty()) {
    BERTH_ASSIGN_OR_RETURN(request.schema, JsonValue::Parse(given.json_schema(), "json_schema"));
  }
  if (given.chat_template_kwargs().empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const JsonValue arguments,
                         JsonValue::Parse(given.chat_template_kwargs(), "chat_template_kwargs"));
  if (arguments.As<JsonValue::Object>() == nullptr)
    return Invalid("chat_template_kwargs is not a JSON object");
  request.chat.template_arguments = *arguments.As<JsonValue::Object>();
  return absl::OkStatus();
}

v1::TokenLogprob LogprobOf(const ScoredToken& scored) {
  v1::TokenLogprob result;
  result.set_token(scored.token);
  result.set_logprob(scored.logprob);
  for (const TokenLogprob& other : scored.likeliest) *result.add_likeliest() = LogprobOf({other});
  return result;
}

v1::Model::State StateOf(ModelState state) {
  v1::Model::State result{};
  v1::Model::State_Parse(NameOf(state), &result);
  return result;
}

void AddReplicas(const ModelReport& model, v1::Model& result) {
  for (const ReplicaReport& replica : model.replicas) {
    v1::Model::Replica& added = *result.add_replicas();
    Copy(replica.chips, added.mutable_chips());
    added.set_state(StateOf(replica.state));
    added.set_reason(replica.reason);
    added.set_generation(replica.generation);
    added.set_digest(replica.digest);
    added.set_requests(replica.requests);
    added.set_unfinished_requests(replica.unfinished_requests);
  }
  if (!model.loading) return;
  v1::Model::Loading& loading = *result.mutable_loading();
  loading.set_state(StateOf(model.loading->state));
  loading.set_replica(model.loading->replica);
  loading.set_copied_bytes(model.loading->copied_bytes);
  loading.set_total_bytes(model.loading->total_bytes);
}

}  // namespace

LoadRequest FromApi(const v1::LoadModelRequest& request) {
  return {
      .name = request.name(),
      .path = request.path(),
      .chips = {request.chips().begin(), request.chips().end()},
      .virtual_device = request.virtual_device(),
      .kv_tokens = request.kv_tokens(),
      .replace = request.replace() || !request.if_digest().empty(),
      .expert_budget_bytes = request.expert_budget_bytes(),
      .assist_chip = request.assist_chip(),
      .holds_answers =
          request.has_hold_answers() ? std::optional(request.hold_answers()) : std::nullopt,
      .replicas = request.replicas(),
      .is_on_demand = request.has_on_demand() ? std::optional(request.on_demand()) : std::nullopt,
      .unpins = request.unpin(),
      .if_digest = request.if_digest(),
      .most_drafts = request.has_speculate() ? std::optional(request.speculate()) : std::nullopt};
}

VirtualDevice FromApi(const v1::VirtualDevice& device) {
  return {.name = device.name(),
          .chips = {device.chips().begin(), device.chips().end()},
          .memory_quota_bytes = device.memory_quota_bytes(),
          .owner = device.owner(),
          .reserved_bytes = device.reserved_bytes(),
          .share = std::max(device.share(), 1U)};
}

v1::History::Revision ToApi(const ModelSpec& revision) {
  v1::History::Revision result;
  result.set_revision(revision.revision);
  if (revision.loaded_unix_ms > 0)
    result.set_time(FormatTime(absl::ToChronoTime(absl::FromUnixMillis(revision.loaded_unix_ms))));
  result.set_digest(revision.digest);
  v1::LoadModelRequest& settings = *result.mutable_settings();
  settings.set_name(revision.own_name());
  settings.set_path(Printable(revision.path.native()));
  Copy(revision.pinned_chips, settings.mutable_chips());
  settings.set_virtual_device(revision.virtual_device);
  settings.set_kv_tokens(revision.kv_tokens);
  settings.set_expert_budget_bytes(revision.expert_budget_bytes);
  settings.set_assist_chip(revision.assist_chip);
  settings.set_hold_answers(revision.holds_answers);
  settings.set_speculate(revision.most_drafts);
  settings.set_replicas(revision.replicas);
  settings.set_on_demand(revision.is_on_demand);
  return result;
}

absl::StatusOr<Urgency> FromApi(const v1::Urgency& urgency) {
  constexpr double kLongestTimeout = 1e7;
  const double seconds = urgency.timeout_seconds();
  if (std::isnan(seconds) || seconds < 0 || seconds > kLongestTimeout) {
    return Invalid("the timeout must be from 0 to ", kLongestTimeout, " seconds, not ", seconds);
  }
  if (!v1::Urgency::Priority_IsValid(urgency.priority()))
    return Invalid("there is no priority ", urgency.priority());
  Urgency result;
  if (urgency.priority() == v1::Urgency::HIGH) result.priority = Priority::kHigh;
  if (urgency.priority() == v1::Urgency::LOW) result.priority = Priority::kLow;
  if (seconds > 0)
    result.deadline =
        std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(absl::Seconds(seconds));
  return result;
}

absl::StatusOr<GenerateRequest> FromApi(const v1::GenerateRequest& request) {
  const std::array given = {request.has_prompt(), request.tokens_size() > 0,
                            request.messages_size() > 0};
  if (std::ranges::count(given, true) != 1) {
    return Invalid("a request needs exactly one of a prompt, tokens and messages");
  }
  GenerateRequest result = {.prompt = request.prompt(),
                            .max_tokens = request.max_tokens(),
                            .temperature = request.temperature(),
                            .top_k = request.top_k(),
                            .top_p = request.has_top_p() ? request.top_p() : 1,
                            .stop_strings = {request.stop().begin(), request.stop().end()},
                            .ignore_stop_tokens = request.ignore_eos(),
                            .owner = request.owner()};
  BERTH_ASSIGN_OR_RETURN(result.urgency, FromApi(request.urgency()));
  if (request.has_seed()) result.seed = request.seed();
  if (request.has_resume()) {
    result.seed = request.resume().seed();
    result.digest = request.resume().digest();
    result.answered = {request.resume().tokens().begin(), request.resume().tokens().end()};
  }
  BERTH_RETURN_IF_ERROR(ReadAnswerForm(request, result));
  if (request.tokens_size() > 0)
    result.prompt = std::vector(request.tokens().begin(), request.tokens().end());
  if (request.messages_size() > 0) {
    auto& messages = result.prompt.emplace<std::vector<ChatMessage>>();
    for (const v1::Message& message : request.messages())
      messages.push_back({message.role(), message.content()});
  }
  return result;
}

absl::StatusOr<ClassifyRequest> FromApi(const v1::ClassifyRequest& request) {
  ClassifyRequest result = {{.truncate = request.truncate(), .most_labels = request.top()}};
  if (request.has_text()) result.input.text = request.text();
  if (request.has_text_pair()) result.input.second_text = request.text_pair();
  if (request.has_image()) result.input.image = request.image();
  BERTH_ASSIGN_OR_RETURN(result.urgency, FromApi(request.urgency()));
  return result;
}

absl::StatusOr<HostTensor> FromApi(const v1::Tensor& tensor) {
  return HostTensor::Named(tensor.name(), tensor.type(), tensor.shape(), tensor.data());
}

v1::GenerateResponse ToApi(const AnswerPart& part, const Answer& answer) {
  v1::GenerateResponse response;
  if (part.token) response.add_tokens(*part.token);
  response.set_text(part.text);
  if (part.start) {
    response.mutable_start()->set_seed(part.start->seed);
    response.mutable_start()->set_digest(part.start->digest);
  }
  if (part.score) *response.add_logprobs() = LogprobOf(*part.score);
  for (size_t i = 1; i < part.prompt_scores.size(); ++i)
    *response.add_prompt_logprobs() = LogprobOf(part.prompt_scores[i]);
  if (part.is_last) {
    response.set_finish_reason(part.finish_reason == FinishReason::kStop ? "stop" : "length");
    response.set_prompt_tokens(answer.prompt_tokens());
    response.set_reused_prompt_tokens(part.reused_prompt_tokens);
  }
  return response;
}

v1::ClassifyResponse ToApi(const Classification& classification) {
  v1::ClassifyResponse response;
  for (const Classification::Label& label : classification.labels) {
    v1::ClassifyResponse::Label& added = *response.add_labels();
    added.set_label(label.name);
    added.set_score(label.score);
    added.set_logit(classification.logits[label.index]);
    added.set_index(label.index);
  }
  for (const Classification::Entity& entity : classification.entities) {
    v1::ClassifyResponse::Entity& added = *response.add_entities();
    added.set_label(entity.label);
    added.set_score(entity.score);
    added.set_start(entity.start);
    added.set_end(entity.end);
    added.set_text(entity.text);
  }
  return response;
}

v1::Tensor ToApi(const HostTensor& tensor) {
  v1::Tensor result;
  result.set_name(tensor.name);
  result.set_type(tensor.type_name());
  result.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  result.set_data(tensor.bytes);
  return result;
}

v1::Model ToApi(const ModelReport& model) {
  v1::Model result;
  AddReplicas(model, result);
  result.set_on_demand(model.settings.is_on_demand);
  result.set_revision(model.settings.revision);
  result.set_name(model.name);
  result.set_owner(model.owner);
  result.set_state(StateOf(model.state));
  result.set_reason(model.reason);
  result.set_generation(model.generation);
  result.set_digest(model.digest);
  result.set_path(Printable(model.path));
  Copy(model.chips, result.mutable_chips());
  result.set_pinned(model.pinned);
  result.set_hold_answers(model.holds_answers);
  result.set_virtual_device(model.virtual_device);
  result.set_memory_bytes(model.memory_bytes);
  result.set_context_length(model.context_length);
  result.set_kv_tokens(model.kv_tokens);
  result.set_kv_tokens_used(model.kv_tokens_used);
  result.set_waiting_requests(model.load.waiting);
  result.set_running_requests(model.load.running + model.load.held);
  result.set_requests(model.counters.requests);
  result.set_prefilled_tokens(model.counters.prefilled_tokens);
  result.set_decoded_tokens(model.counters.decoded_tokens);
  result.set_reused_tokens(model.load.reused_tokens);
  result.set_preemptions(model.load.preemptions);
  result.set_speculate(model.settings.most_drafts);
  result.set_drafted_tokens(model.load.drafted_tokens);
  result.set_accepted_tokens(model.load.accepted_tokens);
  for (const ProgramCounters& program : model.counters.programs) {
    v1::Model::Program& added = *result.add_programs();
    added.set_name(program.name);
    added.set_phase(program.phase);
    added.set_lanes(program.lanes);
    added.set_jobs(program.jobs);
    added.set_lanes_used(program.lanes_used);
    added.set_seconds(program.times.seconds);
  }
  result.set_modelled_seconds(model.counters.modelled_seconds);
  result.set_vocabulary_size(model.vocabulary_size);
  result.set_kv_tokens_cached(model.kv_tokens_cached);
  result.set_job_slots(model.load.job_slots);
  if (model.expert_budget_bytes > 0) {
    v1::Model::Experts& experts = *result.mutable_experts();
    experts.set_budget_bytes(model.expert_budget_bytes);
    experts.set_resident_bytes(model.experts.resident_bytes);
    experts.set_pinned(model.experts.pinned);
    experts.set_hits(model.experts.hits);
    experts.set_misses(model.experts.misses);
  }
  if (!model.assist_chip.empty()) {
    v1::Model::Assist& assist = *result.mutable_assist();
    assist.set_chip(model.assist_chip);
    assist.set_percent(model.assist.percent);
    assist.set_reason(model.assist.reason);
    assist.set_chunks(model.assist.chunks);
    assist.set_failed_chunks(model.assist.failed_chunks);
  }
  return result;
}

v1::Device ToApi(const DeviceReport& device) {
  v1::Device result;
  result.set_id(device.id);
  result.set_driver(device.driver);
  result.set_driver_version(device.driver_version);
  result.set_model(device.model);
  result.set_hardware_id(device.hardware_id);
  result.set_bus_address(device.bus_address);
  result.set_firmware_version(device.firmware_version);
  result.set_numa_node(device.numa_node);
  result.set_absent(device.absent);
  result.set_isolated(device.isolated);
  result.set_deterministic(device.deterministic);
  for (const DeviceReport::Chip& chip : device.chips) {
    v1::Device::Chip& added = *result.add_chips();
    added.set_id(chip.id);
    added.set_memory_bytes(chip.memory_bytes);
    added.set_reset_domain(chip.reset_domain);
    Copy(chip.links, added.mutable_links());
  }
  return result;
}

v1::ListDevicesResponse::UnavailableDriver ToApi(const UnavailableDriver& driver) {
  v1::ListDevicesResponse::UnavailableDriver result;
  result.set_driver(driver.driver);
  result.set_reason(driver.reason);
  return result;
}

v1::ChipHealth ToApi(const ChipReport& chip) {
  v1::ChipHealth result;
  v1::ChipHealth::State state{};
  v1::ChipHealth::State_Parse(NameOf(chip.state), &state);
  result.set_id(chip.id);
  result.set_state(state);
  result.set_reason(chip.reason);
  result.set_action(chip.action);
  result.set_reset_domain(chip.reset_domain);
  Copy(chip.models, result.mutable_models());
  result.set_memory_bytes(chip.memory_bytes);
  result.set_memory_used_bytes(chip.memory_used_bytes);
  result.set_jobs_in_flight(chip.jobs_in_flight);
  result.set_jobs_completed(chip.jobs_completed);
  result.set_jobs_failed(chip.jobs_failed);
  result.set_resets(chip.resets);
  result.set_busy_seconds(ToSeconds(chip.busy_time));
  result.set_recoveries_left(chip.recoveries_left);
  if (chip.labels.contains("pod")) result.set_pod(chip.labels.at("pod"));
  result.set_submissions(chip.submissions);
  result.set_kernels_run(chip.kernels_run);
  result.set_corrected_memory_errors(chip.corrected_memory_errors);
  result.set_uncorrected_memory_errors(chip.uncorrected_memory_errors);
  result.set_temperature_celsius(chip.temperature_celsius);
  result.set_note(chip.note);
  return result;
}

v1::VirtualDevice ToApi(const VirtualDevice& device) {
  v1::VirtualDevice result;
  result.set_name(device.name);
  Copy(device.chips, result.mutable_chips());
  result.set_memory_quota_bytes(device.memory_quota_bytes);
  result.set_owner(device.owner);
  result.set_reserved_bytes(device.reserved_bytes);
  result.set_share(device.share);
  if (device.labels.contains("pod")) result.set_pod(device.labels.at("pod"));
  result.set_memory_used_bytes(device.memory_used_bytes);
  Copy(device.models, result.mutable_models());
  return result;
}

v1::Event ToApi(const Event& event) {
  v1::Event result;
  result.set_sequence(event.sequence);
  result.set_time(FormatTime(event.time));
  result.set_kind(event.kind);
  result.set_subject(event.subject);
  result.set_message(event.message);
  result.set_warning(event.is_warning);
  Copy(event.requests, result.mutable_requests());
  return result;
}

v1::Request ToApi(const RequestHistory& request) {
  using enum RequestHistory::Stage;
  constexpr std::array kStages = {"queued", "running", "preempted", "recovering", "held"};
  v1::Request result;
  result.set_id(request.id);
  result.set_model(request.model);
  result.set_owner(request.owner);
  result.set_time(FormatTime(request.arrived));
  if (request.outcome) {
    result.set_status(absl::StatusCodeToString(*request.outcome));
  } else {
    result.set_stage(kStages[static_cast<size_t>(request.stage)]);
  }
  result.set_seconds(ToSeconds(request.elapsed));
  result.set_queued_seconds(ToSeconds(request.time_in(kQueued)));
  result.set_running_seconds(ToSeconds(request.time_in(kRunning)));
  result.set_preempted_seconds(ToSeconds(request.time_in(kPreempted)));
  result.set_recovering_seconds(ToSeconds(request.time_in(kRecovering)));
  result.set_held_seconds(ToSeconds(request.time_in(kHeld)));
  result.set_first_token_seconds(ToSeconds(request.first_token.value_or(Duration())));
  result.set_new_tokens(request.new_tokens);
  result.set_preemptions(request.preemptions);
  result.set_replays(request.replays);
  result.set_failed_jobs(request.failed_jobs);
  result.set_suspect(request.is_suspect);
  return result;
}

v1::Job ToApi(const TimelineEntry& entry) {
  const JobRecord& record = entry.record;
  v1::Job result;
  result.set_model(entry.track->model);
  result.set_generation(record.generation);
  result.set_program(entry.program());
  result.set_chips(absl::StrJoin(entry.track->chips, ","));
  result.set_lanes(record.job.lanes);
  result.set_tokens(record.job.tokens);
  result.set_error(record.times.status.message());
  result.set_submitted_ns(Nanoseconds(record.submitted));
  result.set_completed_ns(Nanoseconds(record.completed));
  result.set_delivered_ns(Nanoseconds(record.delivered));
  result.set_upload_ns(record.times.upload.count());
  result.set_compute_ns(record.times.compute.count());
  result.set_download_ns(record.times.download.count());
  result.set_modelled_ns(record.times.modelled.count());
  result.set_slot(record.slot);
  Copy(entry.requests, result.mutable_requests());
  for (const SegmentSpan& span : record.segments) {
    v1::Job::Segment& segment = *result.add_segments();
    segment.set_chip(entry.track->ChipOf(span));
    segment.set_submitted_ns(Nanoseconds(span.submitted));
    segment.set_completed_ns(Nanoseconds(span.completed));
  }
  return result;
}

}  // namespace berth
