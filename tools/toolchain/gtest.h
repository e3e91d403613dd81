// Precompiled for tests. See common.h.

#include "common.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
