#include "runtime/program_cache.h"

#include <algorithm>

#include "core/errors.h"

namespace duskdet {

Program& ProgramCache::find(Shape input, std::span<const ValueId> outputs,
                            const std::function<std::unique_ptr<Program>()>& compile) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.input == input && std::ranges::equal(entry.outputs, outputs);
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return *found->program;
  }
  std::unique_ptr<Program> program;
  try {
    program = compile();
  } catch (const OutOfMemory&) {
    if (entries_.empty()) throw;
    entries_.clear();
    program = compile();
  }
  make_room();
  entries_.push_front({input, {outputs.begin(), outputs.end()}, std::move(program)});
  return *entries_.front().program;
}

// The program that was used last always stays, so that alternating between two never recompiles.
void ProgramCache::make_room() {
  std::size_t idle_bytes = 0;
  for (const Entry& entry : entries_) idle_bytes += entry.program->bytes();
  while (entries_.size() >= kMaxPrograms || (entries_.size() > 1 && idle_bytes > kMaxIdleBytes)) {
    idle_bytes -= entries_.back().program->bytes();
    entries_.pop_back();
  }
}

}  // namespace duskdet
