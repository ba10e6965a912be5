// The profiler's two layers. Their fallback walks the rest of the chain itself, timing each step.
//
// The top one sees every call begin. `op.below` enters the chain under it, so the bottom one is
// there to pick such a call up again before the backend. Neither carries a call into the other
// language, which would convert its arguments and results.
#pragma once

#include <array>

#include "fastdispatch/registration.h"
#include "python/features/profile_record.h"

namespace fastdispatch::python {

/// A recording, and the fallbacks that feed it. The layers are on only while some profile is open.
class Profile : public Recording {
 public:
  using Recording::Recording;
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Each throws unless it is called once, and in this order.
  void begin();
  void end();

  /// For a forked child, which may never leave the blocks of its parent's profiles.
  static void stop_all();

 private:
  enum class Stage : std::uint8_t { New, Open, Ended };

  void stop();

  std::atomic<Stage> stage_{Stage::New};
  std::array<Registration, 2> fallbacks_;
};

}  // namespace fastdispatch::python
