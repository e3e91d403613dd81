#include "server/protocol_terms.h"

#include "base/status.h"
#include "base/testing.h"

namespace berth {
namespace {

TEST(ProtocolTermsTest, ARemedyNamesTheFieldOfTheProtocolInUse) {
  const absl::Status status = Invalid("Shorten it, or use --truncate.");
  EXPECT_EQ(InTermsOf(Protocol::kCommandLine, status), status);
  EXPECT_EQ(InTermsOf(Protocol::kHttp, status), Invalid("Shorten it, or use the field truncate."));
  EXPECT_THAT(InTermsOf(Protocol::kOpenInference, Invalid("Give it --tokens, and no --stop.")),
              FailsWith("Give it the input input_ids, and no stop strings."));
}

TEST(ProtocolTermsTest, UsersTextAndOtherFlagsStay) {
  for (const char* text :
       {"there is no model \"a --stop b\"", "run `berth load --replace`", "Loaded: a--stop",
        "give --stop-all or --tokenset", "a larger --context"})
    EXPECT_EQ(InTermsOf(Protocol::kGrpc, Invalid(text)), Invalid(text));
}

}  // namespace
}  // namespace berth
