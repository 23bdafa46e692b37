// `thimble doctor --self-test`: compares backends with the scalar one, on seeded layers of
// attention and on whole forward passes of tiny models. A CPU backend must give the same bits, and
// a device must stay within a tolerance.
#pragma once

#include <iosfwd>
#include <optional>

#include "tools/selftest/attention_case.hpp"
#include "tools/selftest/seeded_model.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// The limits for a tiny model's logits, at 8-bit keys and values. Any difference at all makes its
// activations round otherwise, so this is wider than that of attention alone.
inline constexpr Deviation kLogitTolerance = {0.08, 0.2};

// The kernel, the architecture and the compiler. Nothing in it identifies the machine or its owner.
std::string describe_system();

// An attempt to open a device.
struct FoundDevice {
  FoundDevice(std::string device_name, const std::string& image_folder);

  std::string name;
  std::unique_ptr<posix::Device> handle;
  thimble_status status;
  std::string detail;  // its description, or why it did not open
};

class SelfTest {
 public:
  SelfTest();

  void add(const std::string& name, const core::Backend& backend);
  void add(thimble_device& device);
  // Tests the backends that `name` stands for; "auto" is all that are here. A device that is here
  // but does not open has failed, and so has one that is asked for and is not here.
  void add_backends(const std::string& name, const std::vector<FoundDevice>& devices);

  // Prints the report, as text or else added to `as_json`. Throws if any check failed.
  void finish(std::optional<json::object> as_json, std::ostream& out) const;

 private:
  enum class Verdict : uint8_t { kPassed, kSkipped, kFailed };
  struct Check {
    std::string name;
    Verdict verdict;
    std::optional<Comparison> figures;  // a forward pass has no figure for encoding
    std::string error;
  };
  struct Subject {
    std::string name;
    std::string description;  // empty for a CPU backend
    bool exact;
    std::vector<Check> checks;

    [[nodiscard]] size_t count(Verdict verdict) const;
    [[nodiscard]] bool passed() const;
    [[nodiscard]] json::object to_json() const;
    void print(std::ostream& out) const;
  };
  struct Pass {
    std::string name;
    std::unique_ptr<HostedModel> model;
    std::vector<float> logits;
  };

  void run(Subject subject, core::Accelerator& attention, const core::Backend& backend,
           thimble_device* device);

  std::vector<Pass> passes_;  // with the scalar backend's logits
  std::vector<Subject> subjects_;
};

}  // namespace thimble::tools
