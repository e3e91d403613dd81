// The prebuilt Abseil drops a Status's reference in code that ThreadSanitizer cannot
// see, so it takes the last owner's delete for a race with the others' reads. The tsan
// configuration links this in that function's place, to show it the order.

#ifdef __SANITIZE_THREAD__

extern "C" {

void __real__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(void* status);

void __wrap__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(void* status) {
  // An atomic lock is one that it does see.
  static char lock = 0;
  while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) {
  }
  __real__ZNK4absl12lts_2026010715status_internal9StatusRep5UnrefEv(status);
  __atomic_clear(&lock, __ATOMIC_RELEASE);
}

}  // extern "C"

#endif  // __SANITIZE_THREAD__
