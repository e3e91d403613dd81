// The prebuilt Abseil drops a Status's reference in code that ThreadSanitizer cannot
// see, so it takes the last owner's delete for a race with the others' reads. The tsan
// configuration links this in that function's place, to show it the order.

#ifdef __SANITIZE_THREAD__

#include <mutex>

extern "C" {

void __real__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(void* status);

void __wrap__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(void* status) {
  // Not a spin lock: under ThreadSanitizer, a crowd of spinners can keep its holder from releasing.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  __real__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(status);
}

}  // extern "C"

#endif  // __SANITIZE_THREAD__
