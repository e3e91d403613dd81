#ifndef BERTH_EXECUTOR_STATE_GROUP_H_
#define BERTH_EXECUTOR_STATE_GROUP_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "executor/page_pool.h"
#include "proto/manifest.pb.h"

namespace berth {

// A state group that keeps less than every token: a window of them, or one recurrent slot. It owns
// the group's pages, and edits each sequence's table of them. KvSequence is its only user.
//
// It never runs out of pages, since calbin/state_groups.h has sized it for all that can be
// admitted. Lengths count tokens. Not thread-safe.
class StateGroup {
 public:
  // What a job's port gets. An entry below 1 is no page of the sequence's.
  using Table = std::vector<int32_t>;
  // The names of a sequence's first pages of tokens. Each stands for all tokens through its page.
  using Chain = std::span<const PrefixIndex::Prefix>;

  // `pages` does not include the golden's.
  static std::unique_ptr<StateGroup> Create(const manifest::StateGroup& rule, size_t pages,
                                            size_t page_length);
  virtual ~StateGroup() = default;

  // Whether its state can be reused only where a job has ended.
  virtual bool needs_checkpoints() const = 0;
  // The table of a sequence that has no state, and may grow to so many pages of tokens.
  virtual Table NewTable(size_t most_pages) const = 0;

  // Whether it has the state that a sequence needs to go on from the end of `chain`.
  virtual bool CanResume(Chain chain) const = 0;
  // Gives a table that state, in the place of what it had.
  virtual void Resume(Table& table, Chain chain) = 0;

  // Makes room for a job that takes the sequence to `length`. One of the next two follows.
  virtual void Reserve(Table& table, size_t length) = 0;
  virtual void Commit(Table& table) = 0;
  // `length` is the sequence's before the job.
  virtual void RollBack(Table& table, size_t length) = 0;

  // The sequence has `length` tokens, and `chain` has just grown from `known` to all of its whole
  // pages. Names what others could reuse, and lets go of what the sequence no longer needs.
  virtual void Publish(Table& table, Chain chain, size_t known, size_t length) = 0;

  // Gives back all of a table's pages.
  void Release(const Table& table);

  PagePool& pool() { return pool_; }

 protected:
  StateGroup(size_t pages, size_t page_length) : pool_(pages), page_length_(page_length) {}

  const PagePool& pool() const { return pool_; }
  size_t page_length() const { return page_length_; }

 private:
  PagePool pool_;
  size_t page_length_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_STATE_GROUP_H_
