#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"

namespace duskdet {

// Keeps the most recently used programs of one back end, within a bound on their number and memory.
class ProgramCache {
 public:
  static constexpr std::size_t kMaxPrograms = 8;
  static constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;  // Of all but the newest together.

  // The program stays valid until the next call. `compile` is called if the cache lacks it.
  Program& find(Shape input, std::span<const ValueId> outputs,
                const std::function<std::unique_ptr<Program>()>& compile);

  void clear() { entries_.clear(); }
  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Shape input;
    std::vector<ValueId> outputs;
    std::unique_ptr<Program> program;
  };

  void make_room();

  std::list<Entry> entries_;  // Newest first.
};

}  // namespace duskdet
