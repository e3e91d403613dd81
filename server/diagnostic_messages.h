// What the tests of chips find, as the API's messages.

#ifndef BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_
#define BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_

#include "diagnosis/profile.h"
#include "diagnosis/report.h"
#include "proto/berth.pb.h"
#include "runtime/failed_job.h"

namespace berth {

v1::Diagnosis ToApi(const Diagnosis& diagnosis);
v1::Profile ToApi(const Profile& profile);
v1::SupportDetails::FailedJob ToApi(const FailedJob& job);

}  // namespace berth

#endif  // BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_
