#include "executor/probe_pacer.h"

#include "base/testing.h"

namespace berth {
namespace {

using std::chrono::milliseconds;

// How many jobs of 1 ms pass before a probe is due.
int JobsUntilDue(ProbePacer& pacer, size_t held = 0, size_t requests = 1) {
  int jobs = 0;
  for (; !pacer.is_due() && jobs < 100'000; ++jobs) pacer.NoteWork(milliseconds(1), held, requests);
  return jobs;
}

TEST(ProbePacerTest, ProbesTakeTheirShareOfABusyModelsTime) {
  ProbePacer pacer(0.01, /*holds_answers=*/false);
  pacer.NoteProbe(milliseconds(10));
  EXPECT_NEAR(JobsUntilDue(pacer), 990, 1);
  pacer.NoteProbe(milliseconds(5));
  EXPECT_NEAR(JobsUntilDue(pacer), 495, 1);
}

TEST(ProbePacerTest, TheFirstProbeComesAfterTheLeastWork) {
  ProbePacer pacer(0.01, /*holds_answers=*/false);
  EXPECT_EQ(JobsUntilDue(pacer), 201);
}

TEST(ProbePacerTest, OneSlowProbeHardlyDelaysTheNext) {
  ProbePacer pacer(0.01, /*holds_answers=*/false);
  pacer.NoteProbe(milliseconds(8));
  pacer.NoteProbe(milliseconds(5000));
  EXPECT_NEAR(JobsUntilDue(pacer), 990, 1);
}

TEST(ProbePacerTest, NoShareMeansNoProbeUnlessAnswersAreHeld) {
  ProbePacer off(0, /*holds_answers=*/false);
  ProbePacer holding(0, /*holds_answers=*/true);
  for (ProbePacer* pacer : {&off, &holding}) pacer->NoteProbe(milliseconds(10));
  EXPECT_EQ(JobsUntilDue(off), 100'000);
  EXPECT_NEAR(JobsUntilDue(holding), 240, 1);
}

TEST(ProbePacerTest, FinishedAnswersBringTheProbeForward) {
  ProbePacer pacer(0.01, /*holds_answers=*/true);
  pacer.NoteProbe(milliseconds(10));
  EXPECT_NEAR(JobsUntilDue(pacer, /*held=*/1, /*requests=*/4), 40, 1);
}

}  // namespace
}  // namespace berth
