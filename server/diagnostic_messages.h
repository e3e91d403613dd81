// What the tests of chips find, as the API's messages.

#ifndef BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_
#define BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_

#include "diagnosis/profile.h"
#include "diagnosis/report.h"
#include "proto/berth.pb.h"

namespace berth {

v1::Diagnosis ToApi(const Diagnosis& diagnosis);
v1::Profile ToApi(const Profile& profile);

}  // namespace berth

#endif  // BERTH_SERVER_DIAGNOSTIC_MESSAGES_H_
