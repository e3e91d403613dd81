// Calls that become several requests: the rows of a tensor, or a list of texts.

#ifndef BERTH_SERVER_BATCH_H_
#define BERTH_SERVER_BATCH_H_

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/access/gate.h"
#include "server/relay.h"

namespace berth {

// Runs a request for each item, a few at a time, and joins their outputs along the first dimension.
// It never waits. Destroying it cancels what is left. Not thread-safe.
class Batch {
 public:
  struct Result {
    std::vector<HostTensor> outputs;
    std::vector<Classification> classifications;  // By item, instead of outputs.
    size_t tokens = 0;
  };

  using RunRow = std::function<Session::Started(std::span<const HostTensor> row)>;

  // Runs a model on tensors, which may have several rows if the model's signature says so.
  // `wake` is as for a PolledRelay.
  static absl::StatusOr<Batch> Infer(const Session& session, const std::string& model,
                                     std::vector<HostTensor> inputs, Urgency urgency,
                                     std::function<void()> wake);
  // Infer(), for a caller that has a runtime and no session.
  static absl::StatusOr<Batch> ForRows(const ModelSignature& signature,
                                       std::vector<HostTensor> inputs, RunRow run,
                                       std::function<void()> wake);
  // The one output is f32, with a row for each text. `settings` is for all of the texts.
  static absl::StatusOr<Batch> Embed(const Session& session, const std::string& model,
                                     std::vector<std::string> texts, EmbedRequest settings,
                                     std::function<void()> wake);
  // `request_for` is asked for each of `count` items when that is due.
  static absl::StatusOr<Batch> Classify(const Session& session, const std::string& model,
                                        size_t count,
                                        std::function<ClassifyRequest(size_t item)> request_for,
                                        std::function<void()> wake);

  // Starts the requests that are due. Null until all are done. Not to be called after a result or
  // an error.
  absl::StatusOr<std::optional<Result>> Poll();

 private:
  using Start = std::function<Session::Started(size_t item)>;

  static absl::StatusOr<Batch> Create(size_t count, Start start, std::function<void()> wake);
  Batch(size_t count, Start start, std::function<void()> wake)
      : count_(count), start_(std::move(start)), wake_(std::move(wake)) {}
  absl::Status StartMore();
  absl::Status Join(std::vector<HostTensor> outputs);
  absl::Status Add(Classification classification);
  absl::Status CheckRoom(uint64_t item_bytes) const;
  absl::Status Naming(size_t item, const absl::Status& status) const;

  size_t count_;
  Start start_;
  std::function<void()> wake_;
  size_t done_ = 0;
  std::list<PolledRelay> running_;  // The items from done_ on.
  Result result_;
};

// Has `create` make a batch with the `wake` that it is given, and waits for the result.
absl::StatusOr<Batch::Result> AwaitBatch(
    absl::FunctionRef<absl::StatusOr<Batch>(std::function<void()> wake)> create,
    const HasLeft& has_left);

// Those that are named, in that order. With no name, all.
absl::StatusOr<std::vector<HostTensor>> SelectOutputs(std::vector<HostTensor> outputs,
                                                      std::span<const std::string> names);

}  // namespace berth

#endif  // BERTH_SERVER_BATCH_H_
