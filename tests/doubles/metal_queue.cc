#include "tests/doubles/metal_queue.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <limits>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "tests/doubles/controls.h"
#include "tests/doubles/workgroup.h"

namespace berth::doubles::metal {
namespace {

using objc::Abort;
using objc::Find;
using objc::Message;
using objc::Word;

constexpr Word kCompleted = 4;
constexpr Word kFailed = 5;
constexpr Word kTimeout = 2;
constexpr Word kPageFault = 3;
constexpr Word kMostSharedBytes = 32768;

struct Dispatch {
  Kernel kernel = nullptr;
  std::array<Word, kArgumentBytes / 8> arguments{};
  Word shared_bytes = 0;
  Word groups = 0;
  Word threads = 0;
};

// The start of a block, as the compiler lays it out.
struct Block {
  void* own_class;
  Word flags;
  void (*invoke)(const void*, Word);
  const std::array<Word, 2>* description;  // The second is its size.
};

class Queue;

struct CommandBuffer : objc::Object {
  explicit CommandBuffer(Queue& queue);

  std::vector<std::vector<Dispatch>> stages = {{}};  // Barriers part them.
  Word awaited_fence = 0;
  Word updated_fence = 0;
  std::vector<Word> handler;
  bool is_encoding = false;
  bool is_committed = false;
  bool is_overdue = false;  // It has more workgroups than the control file "longest_submission".
  Word status = 0;
};

struct Encoder : objc::Object {
  explicit Encoder(CommandBuffer& commands) {
    commands.is_encoding = true;
    const auto encode = [&](std::string_view selector, auto method) {
      On(selector, [this, method](const Message& message) {
        if (has_ended) Abort("an encoder is used after endEncoding");
        method(message);
      });
    };
    encode("waitForFence:",
           [&](const Message& m) { commands.awaited_fence = Find<Fence>(m.words[0]).handle; });
    encode("updateFence:",
           [&](const Message& m) { commands.updated_fence = Find<Fence>(m.words[0]).handle; });
    encode("setComputePipelineState:",
           [&](const Message& m) { next.kernel = Find<Pipeline>(m.words[0]).kernel; });
    encode("setBytes:length:atIndex:", [&](const Message& m) {
      if (m.words[1] != kArgumentBytes || m.words[2] != 0)
        Abort("the bytes are not those of the kernel's buffer 0");
      std::memcpy(next.arguments.data(), m.Pointer<void>(0), kArgumentBytes);
    });
    encode("setThreadgroupMemoryLength:atIndex:", [&](const Message& m) {
      if (m.words[0] % 16 != 0 || m.words[0] > kMostSharedBytes)
        Abort("threadgroup memory is a multiple of 16 bytes, up to 32 KiB");
      next.shared_bytes = m.words[0];
    });
    encode("dispatchThreadgroups:threadsPerThreadgroup:", [&](const Message& m) {
      next.groups = m.sizes[0].width * m.sizes[0].height * m.sizes[0].depth;
      next.threads = m.sizes[1].width * m.sizes[1].height * m.sizes[1].depth;
      if (next.kernel == nullptr || next.groups == 0)
        Abort("a dispatch has no pipeline, or no threadgroups");
      commands.stages.back().push_back(next);
    });
    encode("memoryBarrierWithScope:", [&](const Message&) { commands.stages.emplace_back(); });
    encode("endEncoding", [&](const Message&) {
      has_ended = true;
      commands.is_encoding = false;
    });
  }
  ~Encoder() override {
    if (!has_ended) Abort("an encoder is released without endEncoding");
  }

  Dispatch next;
  bool has_ended = false;
};

bool Run(const Dispatch& dispatch, const Memory& memory) {
  // What is beyond its length must stay as it is.
  alignas(16) std::array<float, kMostSharedBytes / 4 + 4> shared{};
  const size_t length = dispatch.shared_bytes / 4;
  std::fill_n(shared.begin(), length, std::numeric_limits<float>::quiet_NaN());
  Launch launch(dispatch.groups, dispatch.threads,
                [&] { dispatch.kernel(dispatch.arguments.data(), shared.data()); });
  return launch.Run(std::array{&memory}) == Fault::kNone &&
         std::all_of(shared.begin() + length, shared.end(), [](float value) { return value == 0; });
}

// Whatever no barrier and no fence orders, it runs backwards.
class Queue : public objc::Object {
 public:
  Queue() {
    On("commandBuffer",
       [this](const Message&) { return (new CommandBuffer(*this))->Autorelease(); });
    On("addResidencySet:", [this](const Message& m) {
      (*sets_.insert(&Find<ResidencySet>(m.words[0])).first)->Retain();
    });
    On("removeResidencySet:", [this](const Message& m) {
      if (sets_.erase(&Find<ResidencySet>(m.words[0])) > 0)
        Find<ResidencySet>(m.words[0]).Release();
    });
  }
  ~Queue() override { std::ranges::for_each(sets_, &ResidencySet::Release); }

  void Commit(CommandBuffer& commands) {
    Record("submissions");
    commands.Retain();
    pending_.push_back(&commands);
    if (std::exchange(is_running_, true)) return;
    Retain();
    std::thread(&Queue::RunPending, this).detach();
  }

 private:
  void RunPending() {
    std::unique_lock lock(objc::TheLock());
    while (!pending_.empty()) {
      const auto is_free = [&](const CommandBuffer* own) {
        return own->awaited_fence == 0 ||
               std::none_of(pending_.begin(), std::ranges::find(pending_, own),
                            [&](const CommandBuffer* earlier) {
                              return earlier->updated_fence == own->awaited_fence;
                            });
      };
      CommandBuffer& commands = **std::find_if(pending_.rbegin(), pending_.rend(), is_free);
      std::erase(pending_, &commands);
      Memory memory;
      std::vector<std::shared_ptr<void>> kept;
      for (const ResidencySet* set : sets_) {
        for (const Buffer* buffer : set->committed)
          memory[reinterpret_cast<Word>(kept.emplace_back(buffer->bytes).get())] = buffer->size;
      }
      lock.unlock();
      Word groups = 0;
      for (const Dispatch& dispatch : commands.stages | std::views::join) groups += dispatch.groups;
      commands.is_overdue =
          std::cmp_greater(groups, Peek("longest_submission").value_or(INT32_MAX));
      const bool is_well =
          !commands.is_overdue &&
          std::ranges::all_of(commands.stages, [&](const std::vector<Dispatch>& stage) {
            return std::all_of(stage.rbegin(), stage.rend(),
                               [&](const Dispatch& dispatch) { return Run(dispatch, memory); });
          });
      commands.status = is_well ? kCompleted : kFailed;
      if (!commands.handler.empty())
        reinterpret_cast<const Block*>(commands.handler.data())
            ->invoke(commands.handler.data(), commands.handle);
      lock.lock();
      commands.Release();
    }
    is_running_ = false;
    Release();
  }

  std::set<ResidencySet*> sets_;
  std::vector<CommandBuffer*> pending_;
  bool is_running_ = false;
};

CommandBuffer::CommandBuffer(Queue& queue) {
  const auto require_open = [this] {
    if (is_encoding || is_committed)
      Abort("the command buffer has an open encoder, or is committed");
  };
  On("computeCommandEncoderWithDispatchType:", [=, this](const Message&) {
    require_open();
    return (new Encoder(*this))->Autorelease();
  });
  On("addCompletedHandler:", [=, this](const Message& m) {
    require_open();
    handler.resize((*m.Pointer<Block>(0)->description)[1] / sizeof(Word));
    std::copy_n(m.Pointer<Word>(0), handler.size(), handler.begin());
  });
  On("commit", [=, this, &queue](const Message&) {
    require_open();
    is_committed = true;
    queue.Commit(*this);
  });
  On("status", [this](const Message&) { return status; });
  On("error", [this](const Message&) -> Word {
    if (status != kFailed) return 0;
    auto* error = new Object;
    error->On("code", [code = is_overdue ? kTimeout : kPageFault](const Message&) { return code; });
    error->On("localizedDescription",
              [text = is_overdue ? "GPU timeout" : "GPU page fault"](const Message&) {
                return (new objc::String(text))->Autorelease();
              });
    return error->Autorelease();
  });
}

}  // namespace

ResidencySet::ResidencySet() {
  On("addAllocation:", [this](const Message& m) { staged.insert(&Find<Buffer>(m.words[0])); });
  On("removeAllocation:", [this](const Message& m) { staged.erase(&Find<Buffer>(m.words[0])); });
  On("commit", [this](const Message&) {
    std::ranges::for_each(staged, &Buffer::Retain);
    std::ranges::for_each(std::exchange(committed, staged), &Buffer::Release);
  });
}

ResidencySet::~ResidencySet() { std::ranges::for_each(committed, &Buffer::Release); }

objc::Object* NewQueue() { return new Queue; }

}  // namespace berth::doubles::metal
